import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click

from operators.config import ModelConfig
from operators.durations import format_duration
from operators.serde.record_format import RecordFormat
from pipeline.check.report import check_topics
from pipeline.cli.options import json_option, with_settings
from pipeline.kafka import clients
from pipeline.reporting.terminal.terminal import print_json
from pipeline.reporting.terminal.text import escape_control_characters
from pipeline.schemas.registry import RegistryConfig, create_framed_decoder
from pipeline.settings import ConnectionConfig, RuntimeConfig

_MAX_FIELDS_SHOWN = 40


@click.command()
@with_settings(
    connection=ConnectionConfig,
    record_format=RecordFormat,
    registry=RegistryConfig,
    model_config=ModelConfig,
    runtime_config=RuntimeConfig,
)
@click.option(
    "--sample",
    type=click.IntRange(100, 2_000_000),
    default=100_000,
    show_default=True,
    help="Records to read of each topic.",
)
@json_option
def command(
    connection: ConnectionConfig,
    record_format: RecordFormat,
    registry: RegistryConfig,
    model_config: ModelConfig,
    runtime_config: RuntimeConfig,
    sample: int,
    as_json: bool,
) -> None:
    """Sample both input topics, and report how a run with these settings would handle them.

    Writes nothing. Exits with 1 if something would stop the app from learning.
    """
    decode_framed, join = create_framed_decoder(registry), runtime_config.join
    with clients.translate_kafka_errors():
        report = check_topics(connection, record_format, decode_framed, model_config, join, sample)
    if as_json:
        print_json(report)
    else:
        for name, text in _format_lines(report):
            click.echo(f"{name:<10}{escape_control_characters(text)}")
    if not report["ok"]:
        raise SystemExit(1)


def _format_lines(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    features, labels, join, waiting = (report[name] for name in ("features", "labels", "join", "waiting"))
    for name, topic in (("Features", features), ("Labels", labels)):
        if topic["partitions"]:
            counts = f"{topic['records']:,} records in {topic['partitions']} partitions, {topic['sampled']:,} read"
            yield name, f"{topic['topic']}: {counts}"
    if features["width"]:
        yield "Columns", f"{features['width']}: {_format_fields(features['columns']) or 'a list of numbers'}"
        yield "Keys", f"{features['keys']:,} seen" if features["keys"] else "none, so one model a partition"
    if labels["classes"]:
        yield "Classes", ", ".join(f"{name} ({count:,})" for name, count in labels["classes"].items())
    if join["joined"]:
        yield "Join", ", because ".join(filter(None, (join["mode"], join["because"])))
        yield "Joined", f"{join['joined']:,} of the labels read"
        yield "Delay", ", ".join(f"{name} {format_duration(ms)}" for name, ms in report["delay_ms"].items())
    if waiting:
        size = f"about {waiting['events']:,} events in {waiting['bytes'] / 2**20:,.1f} MB"
        yield "Waiting", f"{size}, at {waiting['events_per_second']:,.4g} events a second"
    for finding in report["findings"]:
        yield finding["level"].capitalize(), finding["message"]
    yield "Result", "ready to run" if report["ok"] else "not ready"


def _format_fields(columns: list[str]) -> str:
    """List each field once, with its column count if it has several."""
    counts = Counter(re.split("[=#]", column)[0] for column in columns)
    names = [name if count == 1 else f"{name} ({count})" for name, count in counts.items()]
    return ", ".join(names[:_MAX_FIELDS_SHOWN] + ["…"] * (len(names) > _MAX_FIELDS_SHOWN))
