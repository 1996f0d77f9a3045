"""Monitors, for the app's whole life, whether the inputs can be joined by partition. That selects the join mode."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Mapping
from copy import replace
from dataclasses import dataclass

import numpy as np
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from operators.errors import UserError
from operators.processor.id_lookup import contains_any_event
from operators.processor.partition_processor import PartitionProcessor
from pipeline.kafka import clients, join_probe
from pipeline.kafka.clients import Offsets, Partition
from pipeline.kafka.group import create_offset_consumer, request_committed_offsets
from pipeline.kafka.topic_checks import check_not_deleted
from pipeline.kafka.topics import fetch_partition_counts, list_partitions
from pipeline.runtime.config import WorkerConfig
from pipeline.schemas.errors import RegistryUnavailableError

logger = logging.getLogger("afstream")

_CONCLUSIVE_RECORD_COUNT = 2000
"""Until both inputs have this many records, the whole topics are sampled each time that they double."""
_SMALL_RECORD_COUNT = 100
"""Below this, any new record triggers a sample."""
_HEALTHY_LABEL_COUNT = 100
"""An app that has joined this many labels by partition was not started with a wrong join setting."""
_MAX_UNRESOLVED_LABELS = 100_000
_TICK_SECONDS = 0.5
_POLL_INTERVAL_SECONDS = 10.0
_SUSPECT_POLL_INTERVAL_SECONDS = 2.0
_IMBALANCE_CONFIRMATION_SECONDS = 5.0
"""A producer may write one partition shortly before another."""


@dataclass(frozen=True)
class PartitioningInfo:
    feature_partition_count: int
    label_partition_count: int
    join_by_id_reason: str | None
    """Why each task must read every label partition. None if the inputs are joined by partition."""


class CopartitioningMonitor:
    """Polls from a thread. A poll samples only the records written since the last, and none once there is a reason."""

    def __init__(self, config: WorkerConfig, admin: AdminClient) -> None:
        self.processors: Mapping[int, PartitionProcessor] = {}
        """The worker's, by partition. They know the ids of features that were not sampled."""
        self.sampled_offsets: Offsets = {}
        self.polled_at = -math.inf
        """The monotonic time at which the last complete poll began."""
        self._config, self._admin = config, admin
        self._deserializer = config.create_deserializer()
        self._consumer = create_offset_consumer(config.connection)
        self._partitioning: PartitioningInfo | None = None
        self._reason = "join is set to by-id" if config.runtime.join == "by-id" else None
        self._is_healthy = False
        self._has_unique_ids = True
        self._has_logged_reason = False
        self._whole_sample_record_count = -1
        self._suspect_ranges: dict[Partition, range] = {}
        self._unresolved_labels: dict[int, int] = {}
        self._imbalance: str | None = None
        self._imbalance_deadline = -math.inf
        self._error: BaseException | None = None
        self._poll_lock, self._suspect_lock, self._stop_event = threading.Lock(), threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._poll_until_closed, name="copartitioning-monitor", daemon=True)
        self._thread.start()

    @property
    def join_by_id_reason(self) -> str | None:
        return None if self._config.runtime.join == "by-partition" else self._reason

    @property
    def is_sampling(self) -> bool:
        return not (self._reason or (self._partitioning and self._partitioning.feature_partition_count == 1))

    @property
    def has_suspect_labels(self) -> bool:
        return bool(self._suspect_ranges)

    def get_partitioning(self) -> PartitioningInfo | None:
        """Return None until the first successful poll. Raise any exception that has ended the thread."""
        if self._error:
            raise self._error
        return self._partitioning

    def add_suspect_labels(self, ranges: Mapping[Partition, range]) -> None:
        """Have the next poll read these offsets, among which are labels that found no feature."""
        with self._suspect_lock:
            self._suspect_ranges |= {
                partition: range(self._suspect_ranges.get(partition, offsets).start, offsets.stop)
                for partition, offsets in ranges.items()
                if offsets
            }

    def poll_inputs(self) -> None:
        """Update the partitioning from the inputs as they are now. Any thread may call it."""
        with self._poll_lock:
            started_at, partitioning = time.monotonic(), self._fetch_partition_counts()
            counts = partitioning.feature_partition_count, partitioning.label_partition_count
            if self._is_joined_by_id(counts[0]):
                self._reason = self._reason or join_probe.describe_count_mismatch(*counts) or "the app joins by id"
            elif not self._reason and counts != (1, 1):
                try:
                    self._probe_inputs(partitioning)
                except RegistryUnavailableError as error:
                    logger.warning("waiting for the schema registry", extra={"cause": str(error)})
                    return
            self._partitioning = replace(partitioning, join_by_id_reason=self.join_by_id_reason)
            self.polled_at = started_at

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join(1)

    def _poll_until_closed(self) -> None:
        try:
            with contextlib.closing(self._consumer):
                while not self._stop_event.is_set():
                    self._poll_if_due()
                    self._stop_event.wait(_TICK_SECONDS)
        except BaseException as error:
            self._error = error

    def _poll_if_due(self) -> None:
        is_confirming = self._imbalance and self.polled_at < self._imbalance_deadline
        is_urgent = self.is_sampling and (self.has_suspect_labels or is_confirming)
        interval_seconds = _SUSPECT_POLL_INTERVAL_SECONDS if is_urgent else _POLL_INTERVAL_SECONDS
        try:
            if time.monotonic() > self.polled_at + interval_seconds or self._have_young_inputs_grown():
                self.poll_inputs()
        except KafkaException as exception:
            if clients.is_access_denied(exception.args[0]):
                raise clients.to_user_error(exception) from None

    def _have_young_inputs_grown(self) -> bool:
        if not (self._partitioning and self.is_sampling and self._whole_sample_record_count < _CONCLUSIVE_RECORD_COUNT):
            return False
        return self._is_whole_sample_due(self._fetch_end_offsets(self._partitioning))

    def _is_whole_sample_due(self, end_offsets: Offsets) -> bool:
        previous_count, record_count = self._whole_sample_record_count, self._count_records(end_offsets)
        growth_factor = 1 if record_count < _SMALL_RECORD_COUNT else 2
        return previous_count < _CONCLUSIVE_RECORD_COUNT and record_count > growth_factor * previous_count

    def _count_records(self, end_offsets: Offsets) -> int:
        """Return the record count of the smaller input."""
        inputs = self._config.topics.inputs
        return min(sum(offset for (topic, _), offset in end_offsets.items() if topic == name) for name in inputs)

    def _fetch_end_offsets(self, partitioning: PartitioningInfo) -> Offsets:
        partition_counts = dict.fromkeys(self._config.topics.inputs, partitioning.feature_partition_count)
        return clients.fetch_end_offsets(self._admin, list_partitions(partition_counts))

    def _fetch_partition_counts(self) -> PartitioningInfo:
        topics = self._config.topics
        partition_counts = fetch_partition_counts(self._admin, topics.all)
        if self._partitioning and len(partition_counts) < len(topics.all):
            check_not_deleted(self._admin, topics)
        if not partition_counts.keys() >= set(topics.inputs):
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))
        return PartitioningInfo(partition_counts[topics.features], partition_counts[topics.labels], None)

    def _is_joined_by_id(self, partition_count: int) -> bool:
        """Return whether any task has committed in that mode, which the others must then follow."""
        if not self.is_sampling:
            return False
        committed = request_committed_offsets(self._consumer, self._config.topics.features, range(partition_count))
        commits = [metadata for _, metadata in committed.values() if metadata]
        if self._partitioning is None:
            joined_count = sum(commit.counts.get(name, 0) for commit in commits for name in ("learnt", "held"))
            self._is_healthy = joined_count >= _HEALTHY_LABEL_COUNT
        return self._config.runtime.join == "auto" and any(commit.by_id for commit in commits)

    def _probe_inputs(self, partitioning: PartitioningInfo) -> None:
        feature_count, label_count = partitioning.feature_partition_count, partitioning.label_partition_count
        if mismatch := join_probe.describe_count_mismatch(feature_count, label_count):
            self._is_healthy &= label_count > feature_count
            self._apply_verdict(mismatch, None)
            return
        end_offsets, suspect_ranges = self._fetch_end_offsets(partitioning), self._suspect_ranges.copy()
        is_whole, evidence, doubt = self._is_whole_sample_due(end_offsets), None, None
        if end_offsets != self.sampled_offsets or suspect_ranges:
            result = self._sample_inputs({} if is_whole else self.sampled_offsets, suspect_ranges)
            evidence, doubt = result.evidence, join_probe.get_placement_reason(result) if is_whole else result.suspicion
        imbalance = self._imbalance if time.monotonic() > self._imbalance_deadline else None
        self._apply_verdict(evidence or self._resolve_labels(), doubt or imbalance)
        # After the verdict, since a commit does not wait for a poll of labels that appear to have been sampled.
        self.sampled_offsets = end_offsets
        if is_whole:
            self._whole_sample_record_count = self._count_records(end_offsets)
        with self._suspect_lock:
            self._suspect_ranges = dict(self._suspect_ranges.items() - suspect_ranges.items())

    def _apply_verdict(self, evidence: str | None, doubt: str | None) -> None:
        """`evidence` is of a label outside its feature's partition, and `doubt` is a weaker reason to join by id."""
        if self._config.runtime.join != "by-partition":
            self._reason = evidence or doubt
            return
        if evidence and not self._is_healthy:
            raise UserError(f"the topics cannot be joined by partition: {evidence}. Leave join at auto")
        if evidence or (doubt and not self._has_logged_reason):
            logger.warning("join by-partition may lose labels: leave join at auto", extra={"cause": evidence or doubt})
            self._reason, self._has_logged_reason = evidence, True

    def _sample_inputs(
        self, sampled_offsets: Offsets, suspect_ranges: dict[Partition, range]
    ) -> join_probe.ProbeResult:
        config, model_config = self._config, self._config.model_config
        sample = join_probe.sample_inputs(
            config.connection, self._admin, config.topics, sampled_offsets, suspect_ranges
        )
        default_wait_ms = None if model_config.default_label is None else model_config.label_wait_ms
        result = join_probe.probe_sample(sample, self._deserializer, default_wait_ms, self._has_unique_ids)
        self._has_unique_ids &= result.has_unique_ids
        self._is_healthy |= result.copartitioned_count >= _HEALTHY_LABEL_COUNT
        unresolved_labels = self._unresolved_labels | result.unresolved_labels if self._has_unique_ids else {}
        self._unresolved_labels = dict(list(unresolved_labels.items())[-_MAX_UNRESOLVED_LABELS:])
        # The history before the first poll needs no confirmation.
        if self._partitioning and not self._imbalance:
            self._imbalance_deadline = time.monotonic() + _IMBALANCE_CONFIRMATION_SECONDS
        self._imbalance = result.imbalance
        return result

    def _resolve_labels(self) -> str | None:
        """Look up the labels whose features were not sampled among the events of the other partitions' tasks."""
        id_hashes = np.fromiter(self._unresolved_labels, np.int64)
        partitions = np.fromiter(self._unresolved_labels.values(), np.int64)
        for partition, processor in self.processors.items():
            if (is_foreign := partitions != partition).any() and contains_any_event(processor, id_hashes[is_foreign]):
                return "labels are in other partitions than their features"
        return None
