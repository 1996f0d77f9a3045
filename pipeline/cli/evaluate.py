from pathlib import Path

import click

from operators.config import ModelConfig
from operators.inference import model_file
from operators.processor.model_export import export_models
from pipeline.cli.options import OUTPUT_FILE, check_output_directory, with_settings
from pipeline.cli.reporting import add_report_options, present_report
from pipeline.cli.sources import create_source_group
from pipeline.evaluation.offline import create_processor, process_source
from pipeline.evaluation.report import EvaluationReport
from pipeline.reporting.terminal.compiling import report_compilation
from pipeline.reporting.terminal.terminal import create_progress_bar
from producers.source import Source
from producers.timing import LabelTiming


@click.option(
    "--save-model",
    "model_path",
    type=OUTPUT_FILE,
    callback=check_output_directory,
    help="Write what the first model has learnt to this file, for afstream model or Python.",
)
@with_settings(model_config=ModelConfig)
@add_report_options
def evaluate_source(
    source: Source,
    timing: LabelTiming,
    model_config: ModelConfig,
    model_path: Path | None,
    as_json: bool,
    report_path: Path | None,
) -> None:
    with report_compilation(), create_progress_bar() as progress_bar:
        task = progress_bar.add_task("Evaluating", total=source.event_count)
        processor = create_processor(source, timing, model_config)
        report = EvaluationReport(source.name, source.has_timestamps)
        for result in process_source(processor, source, timing):
            report.add_result(result)
            progress_bar.advance(task, len(result.predictions.ts))
    # Write the model first: printing the report exits the process if standard output is closed.
    if model_path:
        model = model_file.ModelFile(*export_models(processor), source.feature_names or None)
        model_file.write_model_file(model_path, model)
    present_report(report, as_json, report_path)


command = create_source_group("evaluate", "Score models on a source, with no broker.", evaluate_source)
