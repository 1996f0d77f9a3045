"""`afstream produce`: writes a source's features and labels to Kafka."""

import math
import time
from collections.abc import Iterable, Iterator

import click

from operators import limits
from operators.config import ModelConfig
from operators.durations import format_duration
from operators.errors import UserError
from pipeline.cli.options import json_option, with_settings
from pipeline.cli.sources import create_source_group
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics, create_missing_topics
from pipeline.reporting.terminal.terminal import create_progress_bar, print_json
from pipeline.settings import ConnectionConfig, NewTopicConfig
from producers.kafka_writer import PRODUCER_PROPERTIES, KafkaWriter, RateLimit
from producers.serialization import RecordFormat
from producers.source import EventBatch, Source, read_ahead
from producers.timing import DelayedLabels, LabelTiming, schedule_labels

_POSITIVE = click.FloatRange(0, min_open=True)


@click.option("--rate", type=_POSITIVE, help="Events per second.  [default: full speed]")
@click.option("--speed", type=_POSITIVE, help="Replay in event time, accelerated by this factor.")
@click.option("--format", type=click.Choice(["msgpack", "json"]), default="msgpack", show_default=True)
@with_settings(connection=ConnectionConfig, topic_config=NewTopicConfig, model_config=ModelConfig)
@json_option
def produce_events(
    source: Source,
    timing: LabelTiming,
    rate: float | None,
    speed: float | None,
    format: RecordFormat,
    connection: ConnectionConfig,
    topic_config: NewTopicConfig,
    model_config: ModelConfig,
    as_json: bool,
) -> None:
    rate_limit, topics = _create_rate_limit(source, rate, speed), Topics.from_connection(connection)
    batches = _warn_about_timestamps(read_ahead(schedule_labels(source, timing)), model_config.label_wait_ms)
    with clients.translate_kafka_errors(), create_progress_bar() as bar:
        admin_client = clients.create_admin_client(connection)
        create_missing_topics(admin_client, topics, topic_config, model_config.label_wait_ms, topics.inputs)
        client = clients.create_producer(connection, **PRODUCER_PROPERTIES)
        writer, start_time = KafkaWriter(client, *topics.inputs, format, rate_limit), time.monotonic()
        task = bar.add_task("Sending", total=source.event_count)
        writer.write_batches(batches, lambda event_count: bar.update(task, completed=event_count))
    event_count, label_count = writer.event_count, writer.label_count
    if as_json:
        print_json({"events": event_count, "labels": label_count, "seconds": time.monotonic() - start_time})
    else:
        click.echo(f"Sent {event_count:,} events to {topics.features} and {label_count:,} labels to {topics.labels}.")


def _create_rate_limit(source: Source, rate: float | None, speed: float | None) -> RateLimit:
    if math.isnan(rate or 0) or math.isnan(speed or 0):
        raise UserError("--rate and --speed must be numbers.")
    if rate and speed:
        raise UserError("--rate and --speed are mutually exclusive.")
    if speed and not source.has_timestamps:
        raise UserError(f"{source.name} has no timestamps, which --speed requires. Set --time, or use --rate.")
    return RateLimit(rate, speed)


def _warn_about_timestamps(
    batches: Iterable[tuple[EventBatch, DelayedLabels]], label_wait_ms: int
) -> Iterator[tuple[EventBatch, DelayedLabels]]:
    """Pass `batches` through, and warn once about late labels and once about future timestamps."""
    max_delay_ms, has_future_ts = 0, False
    for events, labels in batches:
        previous_max_ms, max_delay_ms = max_delay_ms, int(labels.delays_ms.max(initial=max_delay_ms))
        if max_delay_ms > label_wait_ms >= previous_max_ms:
            click.echo(
                f"Labels arrive {format_duration(max_delay_ms)} or more after their events, "
                f"but label-wait is {format_duration(label_wait_ms)}. "
                "A worker would count them as late: raise its --label-wait.",
                err=True,
            )
        max_ts = int(max(events.ts.max(initial=0), labels.ts.max(initial=0)))
        if not has_future_ts and (has_future_ts := max_ts > time.time() * 1000 + limits.MAX_FUTURE_MS):
            click.echo("Some times are over an hour in the future. A worker will dead-letter them.", err=True)
        yield events, labels


command = create_source_group("produce", "Send a source's features and labels.", produce_events)
