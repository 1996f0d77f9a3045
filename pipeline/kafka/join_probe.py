"""Samples the two input topics to determine whether they can be joined by partition."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka.admin import AdminClient

from operators.columnar.batches import FeatureBatch, LabelBatch
from operators.columnar.raw_records import RawRecords
from operators.features.deserializer import RecordDeserializer
from operators.features.encoder import FeatureEncoder
from operators.serde.hashing import hash_texts
from pipeline.kafka import clients
from pipeline.kafka.clients import Partition
from pipeline.kafka.partitioners import compute_murmur2_partition
from pipeline.kafka.range_reader import read_windows
from pipeline.kafka.topics import Topics, fetch_partition_counts, list_partitions
from pipeline.settings import ConnectionConfig

_SAMPLE_SIZE_PER_TOPIC = 8000
_SUSPECT_SAMPLE_SIZE = 100_000
_WINDOW_COUNT = 8
_MIN_WINDOW_LENGTH = 25
_TAIL_LENGTH = 100
"""The newest records of a partition are always sampled."""
_MIN_EVIDENCE_COUNT = 20
_MAX_REPEATED_FRACTION = 0.01
_MAX_LABEL_RATE_RATIO = 20
_SILENCE_LABEL_WAITS = 3
_RECENT_LABEL_COUNT = 9

_KEYED_OTHERWISE = "labels are keyed otherwise than their features, and so are in other partitions"
_PARTITIONERS_DIFFER = "the same key is in different partitions of the two topics, so their partitioners differ"


@dataclass(frozen=True)
class InputSample:
    features: list[clients.Record]
    labels: list[clients.Record]
    feature_end_offsets: list[int]
    label_end_offsets: list[int]
    """By partition."""


@dataclass
class ProbeResult:
    """Each text is a reason to join by id."""

    evidence: str | None = None
    """A label is not in its feature's partition."""
    suspicion: str | None = None
    """Labels whose features were not sampled have keys unlike any feature's."""
    imbalance: str | None = None
    """A partition has too few labels to advance its label watermark."""
    is_inconclusive: bool = False
    has_unique_ids: bool = True
    """False if an id is unique only within its partition, and so does not identify a feature in another."""
    copartitioned_count: int = 0
    unresolved_labels: dict[int, int] = field(default_factory=dict)
    """The partition, by id hash, of each label whose id and key match no sampled feature."""


class _Row(NamedTuple):
    partition: int
    key: bytes | None
    id_hash: int
    is_keyed_by_id: bool
    ts: int


def sample_inputs(
    connection: ConnectionConfig,
    client: AdminClient,
    topics: Topics,
    sampled_offsets: Mapping[Partition, int] = frozendict(),
    suspect_ranges: Mapping[Partition, range] = frozendict(),
) -> InputSample:
    """Read evenly spaced windows of the records after `sampled_offsets`, and `suspect_ranges` more densely."""
    partition_counts = fetch_partition_counts(client, topics.inputs)
    partitions = list_partitions(partition_counts)
    start_offsets = clients.fetch_start_offsets(client, partitions)
    end_offsets = clients.fetch_end_offsets(client, partitions)
    windows = {}
    for partition in partitions:
        start, end = start_offsets[partition], end_offsets[partition]
        offsets = range(max(start, min(sampled_offsets.get(partition, 0), end - _TAIL_LENGTH)), end)
        windows[partition] = _select_windows(offsets, _SAMPLE_SIZE_PER_TOPIC // partition_counts[partition[0]])
        if suspect := suspect_ranges.get(partition):
            offsets = range(max(start, suspect.start), min(end, suspect.stop))
            windows[partition] += _select_windows(offsets, _SUSPECT_SAMPLE_SIZE // len(suspect_ranges))
    unique = {
        (record.topic(), record.partition(), record.offset()): record for record in read_windows(connection, windows)
    }
    features, labels = ([unique[key] for key in sorted(unique) if key[0] == topic] for topic in topics.inputs)
    feature_end_offsets, label_end_offsets = (
        [end_offsets[topic, index] for index in range(partition_counts.get(topic, 0))] for topic in topics.inputs
    )
    return InputSample(features, labels, feature_end_offsets, label_end_offsets)


def find_join_by_id_reason(
    sample: InputSample, deserializer: RecordDeserializer, require_evidence: bool = False
) -> str | None:
    """Return why each task must consume every label partition, or None if the inputs can be joined by partition."""
    result = probe_sample(sample, deserializer)
    return result.evidence if require_evidence else get_placement_reason(result) or result.imbalance


def get_placement_reason(result: ProbeResult) -> str | None:
    """For a sample of the whole topics. Joining by id is correct and only slower, so doubt selects it."""
    doubt = "nothing in the sample shows that labels are keyed as their features are"
    return result.evidence or result.suspicion or (doubt if result.is_inconclusive else None)


def describe_count_mismatch(feature_count: int, label_count: int) -> str | None:
    if feature_count == label_count:
        return None
    return f"features have {feature_count} partitions and labels have {label_count}"


def probe_sample(
    sample: InputSample,
    deserializer: RecordDeserializer,
    default_wait_ms: int | None = None,
    has_unique_ids: bool = True,
) -> ProbeResult:
    """`default_wait_ms` is label-wait if there is a default label. `has_unique_ids` is that of earlier samples."""
    partition_count = len(sample.feature_end_offsets)
    mismatch = describe_count_mismatch(partition_count, len(sample.label_end_offsets))
    if mismatch or partition_count == 1 or not sample.features or not sample.labels:
        return ProbeResult(mismatch)
    feature_batch = deserializer.deserialize_features(RawRecords.from_messages(sample.features), FeatureEncoder())
    features = _list_valid_rows(sample.features, feature_batch)
    labels = _list_valid_rows(sample.labels, deserializer.deserialize_labels(RawRecords.from_messages(sample.labels)))
    if not features or not labels:
        return ProbeResult()
    result = _match_labels(features, labels, partition_count, has_unique_ids)
    if result.has_unique_ids:
        result.imbalance = _find_sparse_partition(sample) or _find_silent_partition(features, labels, default_wait_ms)
    return result


def _select_windows(offsets: range, sample_size: int) -> list[range]:
    """The first window starts at the first offset, and the last ends at the last."""
    length = max(_MIN_WINDOW_LENGTH, sample_size // _WINDOW_COUNT)
    if len(offsets) <= length * _WINDOW_COUNT:
        return [offsets]
    starts = (index * (len(offsets) - length) // (_WINDOW_COUNT - 1) for index in range(_WINDOW_COUNT))
    return [offsets[start : start + length] for start in starts]


def _list_valid_rows(records: list[clients.Record], batch: FeatureBatch | LabelBatch) -> list[_Row]:
    keys = [record.key() for record in records]
    rows = map(
        _Row,
        [record.partition() for record in records],
        keys,
        batch.id_hashes[:, 0].astype(np.int64).tolist(),
        (hash_texts(keys) == batch.id_hashes).all(axis=1).tolist(),
        batch.ts.tolist(),
        strict=True,
    )
    return [row for index, row in enumerate(rows) if index not in batch.row_errors]


def _match_labels(features: list[_Row], labels: list[_Row], partition_count: int, has_unique_ids: bool) -> ProbeResult:
    partitions_by_id: dict[int, set[int]] = defaultdict(set)
    partitions_by_key: dict[bytes | None, set[int]] = defaultdict(set)
    for feature in features:
        partitions_by_id[feature.id_hash].add(feature.partition)
        partitions_by_key[feature.key].add(feature.partition)
    partitions_by_key.pop(None, None)
    has_unique_ids &= _is_single_valued(partitions_by_id)
    has_stable_keys = _is_single_valued(partitions_by_key)
    copartitioned, unresolved = [], []
    for label in labels:
        key_partitions, id_partitions = partitions_by_key.get(label.key), partitions_by_id.get(label.id_hash)
        if id_partitions and (has_unique_ids or label.partition in id_partitions):
            expected_partitions = id_partitions
        elif key_partitions and (has_stable_keys or label.partition in key_partitions):
            expected_partitions = key_partitions
        else:
            unresolved.append(label)
            continue
        if label.partition not in expected_partitions:
            return ProbeResult(_PARTITIONERS_DIFFER if key_partitions else _KEYED_OTHERWISE)
        copartitioned.append(label)
    has_few_keys = len({label.key for label in copartitioned}) < _MIN_EVIDENCE_COUNT
    return ProbeResult(
        suspicion=_compare_keying(features + copartitioned, unresolved, partition_count),
        is_inconclusive=len(unresolved) > len(copartitioned) and has_few_keys,
        has_unique_ids=has_unique_ids,
        copartitioned_count=len(copartitioned),
        unresolved_labels={label.id_hash: label.partition for label in unresolved},
    )


def _is_single_valued(partitions_by_value: Mapping[Any, set[int]]) -> bool:
    repeated_count = sum(len(partitions) > 1 for partitions in partitions_by_value.values())
    return repeated_count <= _MAX_REPEATED_FRACTION * len(partitions_by_value)


def _compare_keying(references: list[_Row], labels: list[_Row], partition_count: int) -> str | None:
    """Find a property of the keys of all `references` that many `labels` lack."""
    properties: list[tuple[str, Callable[[_Row], bool]]] = [
        (_KEYED_OTHERWISE, lambda row: row.key is not None),
        (_KEYED_OTHERWISE, lambda row: row.is_keyed_by_id),
        (_KEYED_OTHERWISE, lambda row: not row.is_keyed_by_id),
    ]
    if len({row.key for row in references}) >= _MIN_EVIDENCE_COUNT:
        reason = "the two topics' producers use different partitioners"
        properties += [
            (reason, lambda row: row.partition == compute_murmur2_partition(row.key or b"", partition_count)),
            (reason, lambda row: row.partition == zlib.crc32(row.key or b"") % partition_count),
        ]
    for reason, has_property in properties:
        if sum(not has_property(label) for label in labels) >= _MIN_EVIDENCE_COUNT and all(
            map(has_property, references)
        ):
            return reason
    return None


def _find_sparse_partition(sample: InputSample) -> str | None:
    """End offsets count the whole history, so the result depends on neither the sample nor retention."""
    total_features, total_labels = sum(sample.feature_end_offsets), sum(sample.label_end_offsets)
    counts = zip(sample.feature_end_offsets, sample.label_end_offsets, strict=True)
    for partition, (feature_count, label_count) in enumerate(counts):
        other_labels = total_labels - label_count
        expected_count = min(other_labels, feature_count * other_labels / max(1, total_features - feature_count))
        if expected_count >= _MAX_LABEL_RATE_RATIO * max(1, label_count):
            return f"label partition {partition} has {label_count:,} records, and the others have {other_labels:,}"
    return None


def _find_silent_partition(features: list[_Row], labels: list[_Row], default_wait_ms: int | None) -> str | None:
    """Find a partition whose labels stopped long before those of another, although it has later features."""
    if default_wait_ms is None:
        return None
    feature_times, label_times = _get_recent_times(features), _get_recent_times(labels)
    # A median, so that a few wrong times do not make the other partitions appear silent.
    latest_time = max(map(median_low, label_times.values()))
    for partition, times in label_times.items():
        has_later_features = partition in feature_times and median_low(feature_times[partition]) > max(times)
        if has_later_features and max(times) + _SILENCE_LABEL_WAITS * default_wait_ms < latest_time:
            return f"label partition {partition} has been silent for over {_SILENCE_LABEL_WAITS} times label-wait"
    return None


def _get_recent_times(rows: list[_Row]) -> dict[int, list[int]]:
    times = defaultdict(list)
    for row in rows:
        times[row.partition].append(row.ts)
    return {partition: values[-_RECENT_LABEL_COUNT:] for partition, values in times.items()}
