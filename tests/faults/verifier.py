"""Derives an app's expected output from its input topics, and reports every violation.

It shares no code with the merge, the join or the deserializers, and uses only the product's restore to read
the state topic. Inputs must have the default record format.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from itertools import chain, pairwise, zip_longest

import msgpack
import msgspec
import numpy as np

from operators.errors import UserError
from operators.join.outcomes import EVENT_OUTCOMES, FEATURE_OUTCOMES, LABEL_OUTCOMES
from operators.processor.model_export import get_label_counts
from pipeline.checkpoint import codec
from pipeline.kafka import clients
from pipeline.kafka.range_reader import read_ranges
from pipeline.kafka.topics import fetch_partition_counts
from pipeline.runtime.restore import restore_task
from tests.support.app import OUTPUT_TOPICS

NO_LABEL_TS = np.iinfo(np.int64).max


class InputRecord(msgspec.Struct, gc=False, kw_only=True):
    id: int | str
    ts: int | None = None
    true_ts: int | None = None
    delivery: int = 0


class Feature(InputRecord):
    x: tuple[float, ...]


class Label(InputRecord):
    y: int


class Prediction(msgspec.Struct, gc=False):
    id: int | str
    n: int


def find_violations(app, baseline=None, verifier_type=None):
    """`app` must have no lag. `baseline` has processed the same complete history without faults."""
    violations = []
    for partition in range(fetch_partition_counts(app.admin, app.topics.inputs)[app.topics.features]):
        try:
            messages = list((verifier_type or TidyPartitionVerifier)(app, partition).find_violations(baseline))
        except UserError as error:
            messages = [f"state: {error}"]
        violations += [f"{message} (partition {partition})" for message in messages]
    return violations


def read_committed_records(app, topic_kind, partition):
    topic_partition = getattr(app.topics, topic_kind), partition
    start_offset = clients.fetch_start_offsets(app.admin, [topic_partition])[topic_partition]
    end_offset = clients.fetch_end_offsets(app.admin, [topic_partition])[topic_partition]
    ranges = {topic_partition: range(start_offset, end_offset)}
    for records in read_ranges(app.connection, ranges, timeout_seconds=90):
        yield from records


def restore_processor(app, partition):
    """Restore from the state topic alone, ignoring the group's offsets."""
    return restore_task(app.connection, app.admin, partition, None).processor


class InputRecords:
    def __init__(self, app, topic_kind, partitions, record_type):
        self.record_count = 0
        self.first_by_id = {}
        """Each id's first valid record."""
        self.first_by_key = defaultdict(list)
        self.malformed_offsets = []
        decode = msgspec.msgpack.Decoder(record_type).decode
        for record in chain.from_iterable(read_committed_records(app, topic_kind, index) for index in partitions):
            self.record_count += 1
            try:
                value = decode(record.value())
            except msgspec.DecodeError:
                self.malformed_offsets.append((record.topic(), record.offset()))
            else:
                if self.first_by_id.setdefault(value.id, value) is value:
                    self.first_by_key[record.key()].append(value)


class PartitionVerifier(ABC):
    """The checks that hold for any input. `is_backlog` means that all input preceded the first worker."""

    def __init__(self, app, partition):
        self.app, self.partition = app, partition
        self.processor = restore_processor(app, partition)
        status = self.processor.get_status()
        self.model_config, self.counts = status.config.model_config, status.counts
        self.default_label = self.model_config.default_label
        label_partition_count = fetch_partition_counts(app.admin, app.topics.inputs)[app.topics.labels]
        label_partitions = range(label_partition_count) if status.config.by_id else [partition]
        self.features = InputRecords(app, "features", [partition], Feature)
        self.labels = InputRecords(app, "labels", label_partitions, Label)
        self.events_by_key = self.features.first_by_key
        decode = msgspec.msgpack.Decoder(Prediction).decode
        self.predictions = [decode(record.value()) for record in self._read_records("predictions")]
        self.prediction_label_counts = {prediction.id: prediction.n for prediction in self.predictions}

    def find_violations(self, baseline):
        is_backlog = baseline is not None
        if [prediction.id for prediction in self.predictions] != list(self.features.first_by_id):
            yield self._describe_prediction_mismatch()
        else:
            yield from self._check_label_counts_increase()
            yield from self.check_label_timing(is_backlog)
        yield from self._check_labels_learnt_once()
        yield from self._check_outcomes()
        yield from self.check_join(is_backlog)
        if baseline:
            yield from self._compare_with_baseline(baseline)

    @abstractmethod
    def check_label_timing(self, is_backlog):
        """Check each prediction's `n`, which counts the labels that its key has learnt."""

    @abstractmethod
    def check_join(self, is_backlog):
        """Check which labels were joined."""

    def _read_records(self, topic_kind):
        return read_committed_records(self.app, topic_kind, self.partition)

    def _describe_prediction_mismatch(self):
        actual, expected = (Counter(prediction.id for prediction in self.predictions), self.features.first_by_id)
        return (
            f"predictions: expected one for each valid event, in order: "
            f"{len(expected.keys() - actual.keys())} are missing, {actual.total() - len(actual)} duplicated "
            f"and {len(actual.keys() - expected.keys())} unexpected"
        )

    def _check_label_counts_increase(self):
        for key, events in self.events_by_key.items():
            label_counts = (self.prediction_label_counts[event.id] for event in events)
            if any(previous > count for previous, count in pairwise(label_counts)):
                yield f"rollback: the label count of {key} decreased"

    def _check_labels_learnt_once(self):
        signal_counts, signal_interval = defaultdict(list), self.model_config.signal_every
        for record in self._read_records("signals"):
            signal_counts[record.key()].append(msgpack.unpackb(record.value())["n"])
        label_counts = get_label_counts(self.processor)
        if sum(label_counts.values()) != self.counts["learnt"] + self.counts["defaulted"]:
            yield "learnt: the models' label counts differ from the join's"
        for key, events in self.events_by_key.items():
            label_count = label_counts.get(key, 0)
            max_count = sum(self.default_label is not None or event.id in self.labels.first_by_id for event in events)
            if label_count > max_count:
                yield f"learnt: {key} has learnt {label_count} labels from {max_count} labelled events"
            if signal_counts[key] != list(range(signal_interval, label_count + 1, signal_interval)):
                yield f"signals: the signals of {key} do not count each of its {label_count} labels once"

    def _check_outcomes(self):
        counts, features, labels = self.counts, self.features, self.labels
        dead_letters = [msgpack.unpackb(record.value()) for record in self._read_records("dead_letters")]
        offsets_by_reason = defaultdict(list)
        for dead_letter in dead_letters:
            offsets_by_reason[dead_letter["reason"]].append((dead_letter["topic"], dead_letter["offset"]))
        expected_equal = {
            "features": (features.record_count, counts["features"], sum(map(counts.get, FEATURE_OUTCOMES))),
            "labels": (labels.record_count, counts["labels"], sum(map(counts.get, LABEL_OUTCOMES))),
            "events": (len(features.first_by_id), counts["predicted"], sum(map(counts.get, EVENT_OUTCOMES))),
            "malformed features": (len(features.malformed_offsets), counts["malformed_features"]),
            "malformed labels": (len(labels.malformed_offsets), counts["malformed_labels"]),
            "conflicting labels": (len(offsets_by_reason["conflicting-label"]), counts["conflicting"]),
            "orphan labels": (len(offsets_by_reason["orphan-label"]), counts["orphaned"]),
            "dead letters": (len(dead_letters), len(set().union(*offsets_by_reason.values()))),
        }
        for name, values in expected_equal.items():
            if len(set(values)) > 1:
                yield f"outcomes: the counts of {name} differ: {values}"
        if sorted(offsets_by_reason["malformed"]) != sorted(features.malformed_offsets + labels.malformed_offsets):
            yield "outcomes: the malformed dead letters differ from the malformed input records"

    def _compare_with_baseline(self, baseline):
        for topic_kind in OUTPUT_TOPICS:
            outputs = (self._read_normalized_output(app, topic_kind) for app in (self.app, baseline))
            if any(actual != expected for actual, expected in zip_longest(*outputs)):
                yield f"baseline: the {topic_kind} differ from the baseline's"
        # Snapshots contain length-prefixed app names, both alone and in the shared input topics' names.
        assert len(self.app.name) == len(baseline.name), "the app names must have equal lengths"
        actual, expected = (
            _encode_snapshot(processor).replace(baseline.name.encode(), self.app.name.encode())
            for processor in (self.processor, restore_processor(baseline, self.partition))
        )
        if actual != expected:
            yield "baseline: the snapshot differs from the baseline's"

    def _read_normalized_output(self, app, topic_kind):
        for record in read_committed_records(app, topic_kind, self.partition):
            value = record.value()
            yield (record.key(), app.normalize_alert(msgpack.unpackb(value)) if topic_kind == "alerts" else value)


class TidyPartitionVerifier(PartitionVerifier):
    """For co-partitioned inputs that are in event time order within each partition."""

    def check_label_timing(self, is_backlog):
        has_default = self.default_label is not None
        for key, events in self.events_by_key.items():
            label_counts = np.array([self.prediction_label_counts[event.id] for event in events])
            event_ts, label_ts, is_on_time = self._get_times(events)
            if is_backlog and not has_default:
                learnt_ts = np.sort(np.maximum(label_ts, event_ts + 1)[is_on_time])
                max_counts = np.searchsorted(learnt_ts, event_ts, "right")
                if (label_counts < max_counts).any():
                    yield f"order: a prediction for {key} did not use all the labels known at its time"
            else:
                is_learnable = (label_ts != NO_LABEL_TS) | has_default
                max_counts = np.cumsum(is_learnable) - is_learnable
            if (label_counts > max_counts).any():
                yield f"leak: a prediction for {key} used a label from its future"

    def check_join(self, is_backlog):
        _, label_ts, is_on_time = self._get_times(self.features.first_by_id.values())
        joined_count, on_time_count = self.counts["learnt"] + self.counts["held"], is_on_time.sum()
        # Live, a late label still joins if the watermark has not yet expired its event.
        if not on_time_count <= joined_count <= (on_time_count if is_backlog else (label_ts != NO_LABEL_TS).sum()):
            yield f"joined: {joined_count} labels were joined, and {on_time_count} arrived on time"

    def _get_times(self, events):
        """Return the events' times, their labels' times, and whether each label is within label-wait."""
        labels = self.labels.first_by_id
        event_ts = np.array([event.ts for event in events], np.int64)
        label_ts = np.array([labels[event.id].ts if event.id in labels else NO_LABEL_TS for event in events], np.int64)
        return event_ts, label_ts, label_ts <= event_ts + self.model_config.label_wait_ms


def _encode_snapshot(processor):
    return b"".join(codec.encode(processor.create_snapshot()))
