"""An app's lag and counts, read from its committed offsets without joining its consumer group."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from confluent_kafka.admin import AdminClient

from pipeline.kafka import clients
from pipeline.kafka.group import describe_group, fetch_committed_offsets, sum_label_offsets
from pipeline.kafka.topics import Topics, fetch_input_partitions
from pipeline.settings import ConnectionConfig


@dataclass(frozen=True)
class PartitionStatus:
    partition: int
    worker: str | None
    feature_lag: int
    label_lag: int
    counts: dict[str, int]
    """By join outcome. Empty before the partition's first commit."""
    stalled: dict[str, Any] | None = None
    """The open `stalled` alert, which says what the partition's worker waits for."""


@dataclass(frozen=True)
class AppStatus:
    """The field names are those of `afstream status --json`."""

    app: str
    state: str
    workers: int
    models: list[str]
    join: str | None
    feature_lag: int
    label_lag: int
    counts: dict[str, int]
    shards: list[PartitionStatus]


def fetch_status(connection: ConnectionConfig, client: AdminClient | None = None) -> AppStatus:
    client, topics = client or clients.create_admin_client(connection), Topics.from_connection(connection)
    inputs = fetch_input_partitions(client, topics)
    committed = fetch_committed_offsets(connection, sum(topic == topics.features for topic, _ in inputs))
    start_offsets = clients.fetch_start_offsets(client, inputs)
    end_offsets = clients.fetch_end_offsets(client, inputs)
    state, assignments = describe_group(connection, client)
    owners = {partition: member for member, partitions in assignments.items() for partition in partitions}
    statuses = []
    total_counts: Counter[str] = Counter()
    for partition, (offset, metadata) in sorted(committed.items()):
        features = topics.features, partition
        feature_lag = end_offsets[features] - max(offset, start_offsets[features])
        label_lag = sum_label_offsets(end_offsets, topics, partition, metadata) - (
            metadata.labels_read if metadata else sum_label_offsets(start_offsets, topics, partition, None)
        )
        counts = metadata.counts if metadata else {}
        total_counts.update(counts)
        stall = metadata.stall if metadata and metadata.stall and partition in owners else None
        statuses.append(PartitionStatus(partition, owners.get(partition), feature_lag, label_lag, counts, stall))
    commits = [metadata for _, metadata in committed.values() if metadata]
    is_joined_by_id = any(commit.by_id for commit in commits)
    return AppStatus(
        app=connection.app,
        state=state,
        workers=len(assignments),
        models=commits[0].models if commits else [],
        join=None if not commits else "by-id" if is_joined_by_id else "by-partition",
        feature_lag=sum(status.feature_lag for status in statuses),
        label_lag=(max if is_joined_by_id else sum)([status.label_lag for status in statuses]),
        counts=dict(total_counts),
        shards=statuses,
    )
