"""`afstream replay`: reprocess an app's input history into another app."""

from pathlib import Path
from typing import Any

import click

from operators.errors import UserError
from operators.serde.timestamps import TimestampError, parse_timestamp
from pipeline.cli.reporting import add_report_options, present_report
from pipeline.cli.run import with_worker_settings
from pipeline.evaluation.report import EvaluationReport
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.process import run_worker_process
from pipeline.runtime.replay import create_replay_config
from pipeline.settings import TelemetryConfig


@click.command()
@click.option("--into", required=True, metavar="APP", help="The target app, for the outputs and the state.")
@click.option("--from", "start", metavar="TIME", help="The first event time, as ISO 8601 or epoch milliseconds.")
@click.option("--to", "end", metavar="TIME", help="Stop before this event time.")
@with_worker_settings
@add_report_options
def command(
    into: str,
    start: str | None,
    end: str | None,
    as_json: bool,
    report_path: Path | None,
    telemetry: TelemetryConfig,
    **settings: Any,
) -> None:
    """Run the app's history through a new model, into another app, and score it.

    Features are selected by event time, and joined with all their labels. An interrupted replay resumes
    from its checkpoint, and scores the remainder.
    """
    source = WorkerConfig(**settings)
    config = create_replay_config(source, into, _parse_bound("--from", start), _parse_bound("--to", end))
    report = EvaluationReport(f"{source.connection.app} replayed into {into}")
    if not run_worker_process(config, telemetry, report.add_result):
        raise UserError("the replay was stopped before its end. Run it again to resume")
    if not report.build_summary()["events"]:
        click.echo(f"No event was left to replay: the range is empty, or {into} already has it.", err=True)
    present_report(report, as_json, report_path)


def _parse_bound(flag: str, text: str | None) -> int | None:
    try:
        return None if text is None else parse_timestamp(text.strip(), "ms")
    except TimestampError:
        raise UserError(
            f"{flag} {text!r} is not a time: use 2025-03-01, 2025-03-01T12:30:00Z or epoch milliseconds"
        ) from None
