"""The `afstream model` commands."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from operators.columnar.predictions import SIGNAL_NAMES
from operators.errors import UserError
from operators.inference import model_file
from operators.inference.model_file_contents import ModelFile
from operators.inference.model_summary import summarize_model
from operators.inference.trained_model import TrainedModel
from operators.serde.keys import format_key
from pipeline.cli.options import EXISTING_FILE, OUTPUT_FILE, check_output_directory, json_option, with_settings
from pipeline.cli.run import with_worker_settings
from pipeline.kafka import clients
from pipeline.reporting.terminal.terminal import TextTable, print_json, print_tables
from pipeline.reporting.terminal.text import format_count, format_number
from pipeline.runtime.config import WorkerConfig
from pipeline.settings import ConnectionConfig, TelemetryConfig
from pipeline.transfer.exporting import export_app_models
from pipeline.transfer.import_planner import ImportSelection
from pipeline.transfer.importing import import_app_models

_MAX_SHOWN_MODELS = 20

_file_argument = click.argument("file", type=EXISTING_FILE)


def _create_keys_option(help_text: str) -> Any:
    return click.option("--key", "keys", multiple=True, type=os.fsencode, metavar="KEY", help=help_text)


@click.group()
def command() -> None:
    """Export, show and import models."""


@command.command("export")
@click.argument("file", type=OUTPUT_FILE, callback=check_output_directory)
@_create_keys_option("Only this key. Repeat it for more.")
@click.option("--shared", is_flag=True, help="Only the partitions' shared models, and any keys that are given.")
@click.option("--challenger", metavar="MODEL", help="This challenger, as --model names it, not the champion.")
@with_settings(connection=ConnectionConfig)
def export_command(
    file: Path, keys: tuple[bytes, ...], shared: bool, challenger: str | None, connection: ConnectionConfig
) -> None:
    """Write an app's models, as last committed, to FILE. Its workers may be running."""
    with clients.translate_kafka_errors():
        exported = export_app_models(connection, challenger, frozenset(keys), shared)
    model_file.write_model_file(file, exported)
    click.echo(f"Wrote {_describe_file(exported)}.")


@command.command("show")
@_file_argument
@_create_keys_option(f"Only this key. Without it, tables are of the {_MAX_SHOWN_MODELS} models with the most labels.")
@json_option
def show_command(file: Path, keys: tuple[bytes, ...], as_json: bool) -> None:
    """Print λ, memory and the weights by feature name."""
    contents = model_file.read_model_file(file)
    selected = [trained for key in keys for trained in contents.get_models_for_key(key)]
    selected = (
        selected
        or sorted(contents.trained_models, key=lambda trained: -trained.label_count)[
            : None if as_json else _MAX_SHOWN_MODELS
        ]
    )
    summaries = [_build_summary(contents, trained) for trained in selected]
    if as_json:
        print_json({"model": contents.model.spec, "models": summaries})
    else:
        truncation_note = (
            f" These {len(selected)} have the most labels."
            if len(selected) < len(contents.trained_models) and not keys
            else ""
        )
        print_tables(f"{_describe_file(contents)}.{truncation_note}", _build_tables(summaries))


@command.command("import")
@_file_argument
@_create_keys_option("Give only this key a model. Repeat it for more.")
@click.option("--new-keys", is_flag=True, help="Start every new key, and each shared model, from one model.")
@click.option("--from-key", type=os.fsencode, metavar="KEY", help="Whose model --key or --new-keys gives.")
@click.option("--replace", is_flag=True, help="Overwrite models that are already trained.")
@with_worker_settings
@json_option
def import_command(
    file: Path,
    keys: tuple[bytes, ...],
    new_keys: bool,
    from_key: bytes | None,
    replace: bool,
    as_json: bool,
    telemetry: TelemetryConfig,
    **settings: Any,
) -> None:
    """Warm-start an app from FILE, while it has no running worker. Give it the settings that run gets."""
    if from_key is not None and not (keys or new_keys):
        raise UserError("--from-key needs --key or --new-keys, to select the keys that receive that model")
    config, contents = WorkerConfig(**settings), model_file.read_model_file(file)
    if not any(trained.classes for trained in contents.trained_models):
        raise UserError(f"{file} contains no model that has been trained")
    if config.record_format.model_key == "none" and (
        keys or (not new_keys and all(trained.key for trained in contents.trained_models))
    ):
        raise UserError("with model-key none, no key has a model of its own: pass --new-keys and --from-key")
    with clients.translate_kafka_errors():
        summary = import_app_models(config, contents, ImportSelection(keys, new_keys, from_key), replace)
    if as_json:
        print_json(summary._asdict())
    else:
        template_note = ", and the initial model for new keys" * summary.for_new_keys
        click.echo(
            f"Imported {_format_model_counts(summary.keys, summary.shared_models)}{template_note}; "
            f"replaced {summary.replaced:,}. Run the app with --model {summary.model}"
        )


def _describe_file(file: ModelFile) -> str:
    keys = [trained.key for trained in file.trained_models]
    return f"{file.model.spec}: {_format_model_counts(len(set(keys) - {None}), keys.count(None))}"


def _format_model_counts(key_count: int, shared_count: int) -> str:
    return f"{format_count(key_count, 'key')} and {format_count(shared_count, 'shared model')}"


def _build_summary(file: ModelFile, trained: TrainedModel) -> dict[str, Any]:
    summary = summarize_model(file.model, trained, file.get_feature_names(trained))
    by_class = {
        name: {str(label): value for label, value in summary[name].items()} for name in ("intercepts", "weights")
    }
    return {"key": format_key(trained.key), "partition": trained.partition, **summary, **by_class}


def _build_tables(summaries: list[dict[str, Any]]) -> Iterator[TextTable]:
    rows = [
        [
            _get_display_name(summary),
            str(summary["partition"]),
            f"{summary['n']:,}",
            *(format_number(summary[signal]) for signal in SIGNAL_NAMES),
        ]
        for summary in summaries
    ]
    yield TextTable("Models", ["key", "partition", "labels", "λ", "gradient", "memory"], rows)
    for summary in summaries:
        if weights := list(summary["weights"].values()):
            names = sorted(weights[0], key=lambda name: -max(abs(column[name]) for column in weights))
            rows = [[name, *(format_number(column[name]) for column in weights)] for name in names]
            yield TextTable(
                f"Weights: {_get_display_name(summary)}, partition {summary['partition']}, "
                f"against class {summary['classes'][0]}",
                ["feature", *(f"class {label}" for label in summary["weights"])],
                [["(intercept)", *map(format_number, summary["intercepts"].values())], *rows],
            )


def _get_display_name(summary: dict[str, Any]) -> str:
    return "(shared)" if summary["key"] is None else summary["key"]
