"""Configures a replay: a worker of another app that reads this app's inputs up to their end offsets."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain

import msgspec
import numpy as np
from confluent_kafka.admin import AdminClient

from operators.columnar.batches import NO_TIME
from operators.columnar.raw_records import RawRecords
from operators.errors import UserError
from operators.features.encoder import FeatureEncoder
from pipeline.kafka import clients
from pipeline.kafka.range_reader import read_ranges
from pipeline.kafka.topics import fetch_input_partitions
from pipeline.runtime.config import WorkerConfig
from pipeline.settings import ConnectionConfig

_SAMPLED_OFFSET_COUNT = 100
_SAMPLED_TIMESTAMP_COUNT = 9
"""The median of this many timestamps estimates a partition's oldest event time despite an outlier."""


def create_replay_config(live: WorkerConfig, into: str, start: int | None, end: int | None) -> WorkerConfig:
    """Return the config of the app `into`, which replays the event times [start, end) of `live`."""
    if into == live.connection.app:
        raise UserError("--into must name another app: a replay does not modify the live app")
    if start is not None and end is not None and start >= end:
        raise UserError("--from must be earlier than --to")
    settings = {
        "app": into,
        "features-topic": live.topics.features,
        "labels-topic": live.topics.labels,
        "bootstrap": live.connection.bootstrap,
        "kafka": live.connection.kafka,
    }
    try:
        connection = msgspec.convert(settings, ConnectionConfig)
    except msgspec.ValidationError:
        raise UserError("--into takes letters, digits, '.', '_' and '-'") from None
    config = replace(live, connection=connection, until_end=True, start=start, end=end)
    with clients.translate_kafka_errors():
        _check_labels_retained(config, clients.create_admin_client(connection))
    return config


def _check_labels_retained(config: WorkerConfig, admin: AdminClient) -> None:
    """Raise if retention has deleted labels in the range: their events would expire or be defaulted."""
    topics = config.topics
    partitions = fetch_input_partitions(admin, topics)
    start_offsets = clients.fetch_start_offsets(admin, partitions)
    end_offsets = clients.fetch_end_offsets(admin, partitions)

    def read_timestamps(partition: clients.Partition) -> list[int]:
        return _read_oldest_timestamps(config, partition, range(start_offsets[partition], end_offsets[partition]))

    label_timestamps = {
        partition: read_timestamps((topic, partition))
        for topic, partition in partitions
        if topic == topics.labels and start_offsets[topic, partition]
    }
    if not label_timestamps:
        return
    for partition, timestamps in label_timestamps.items():
        if not timestamps:
            raise UserError(f"every label in partition {partition} of {topics.labels} has been deleted")
    labels_start = max(timestamps[len(timestamps) // 2] for timestamps in label_timestamps.values())
    feature_timestamps = (read_timestamps(partition) for partition in partitions if partition[0] == topics.features)
    features_start = min(chain.from_iterable(feature_timestamps), default=labels_start)
    if max(features_start, NO_TIME if config.start is None else config.start) < labels_start:
        iso_time = datetime.fromtimestamp(labels_start / 1000, UTC).isoformat(timespec="milliseconds")
        raise UserError(
            f"retention has deleted labels from {topics.labels} that this range needs. "
            f"Labels are complete only for later events: pass --from {iso_time}"
        )


def _read_oldest_timestamps(config: WorkerConfig, partition: clients.Partition, offsets: range) -> list[int]:
    """Return the event times of the first valid records in `offsets`, sorted."""
    batches = read_ranges(config.connection, {partition: offsets[:_SAMPLED_OFFSET_COUNT]})
    records = RawRecords.from_messages(list(chain.from_iterable(batches)))
    deserializer = config.create_deserializer()
    if partition[0] == config.topics.labels:
        timestamps = deserializer.deserialize_labels(records).ts
    else:
        timestamps = deserializer.deserialize_features(records, FeatureEncoder()).ts
    return np.sort(timestamps[timestamps != NO_TIME][:_SAMPLED_TIMESTAMP_COUNT]).tolist()
