"""`afstream status`: a consumer group's workers, lag and counts."""

import click

from pipeline.cli.options import json_option, with_settings
from pipeline.kafka import clients
from pipeline.kafka.status import AppStatus, PartitionStatus, fetch_status
from pipeline.reporting.terminal.terminal import TextTable, print_json, print_tables
from pipeline.reporting.terminal.text import format_count
from pipeline.settings import ConnectionConfig

_PARTITION_COUNTERS = ("predicted", "learnt", "waiting")


@click.command()
@with_settings(connection=ConnectionConfig)
@json_option
def command(connection: ConnectionConfig, as_json: bool) -> None:
    """Show a consumer group's workers, its lag, and its record counts by outcome."""
    with clients.translate_kafka_errors():
        status = fetch_status(connection)
    if as_json:
        print_json(status)
    else:
        tables = _build_partition_table(status.shards), _build_count_table(status.counts)
        print_tables(_format_heading(status), tables)


def _format_heading(status: AppStatus) -> str:
    heading = f"{status.app}: {status.state}, with {format_count(status.workers, 'worker')}"
    if not status.join:
        return f"{heading}\nNothing has been committed yet."
    stalls = [f"Stalled: {partition.stalled['message']}" for partition in status.shards if partition.stalled]
    return "\n".join([heading, f"Model {', challenged by '.join(status.models)}; joined {status.join}.", *stalls])


def _build_partition_table(statuses: list[PartitionStatus]) -> TextTable:
    header = "partition", "worker", "feature lag", "label lag", *_PARTITION_COUNTERS
    rows = [
        [
            str(status.partition),
            status.worker or "–",
            *(f"{lag:,}" for lag in (status.feature_lag, status.label_lag)),
            *(f"{status.counts.get(name, 0):,}" for name in _PARTITION_COUNTERS),
        ]
        for status in statuses
    ]
    return TextTable("Partitions", header, rows)


def _build_count_table(counts: dict[str, int]) -> TextTable:
    rows = [[name.replace("_", " "), f"{count:,}"] for name, count in counts.items() if count]
    return TextTable("Counts", ["", "committed"], rows)
