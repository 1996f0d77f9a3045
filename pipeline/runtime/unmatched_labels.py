"""Detects labels that every task drops in a join by id, where no task can tell them from another task's labels."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from confluent_kafka import KafkaException

from pipeline.kafka.group import CommittedOffsets, fetch_committed_offsets
from pipeline.runtime.stalls import build_runtime_alert
from pipeline.runtime.stream_task import StreamTask
from pipeline.settings import ConnectionConfig

POLL_INTERVAL_SECONDS = 5.0
_MAX_LOST_FRACTION = 0.01
_MIN_WINDOW_LABELS = 1000


class _Sample(NamedTuple):
    """The tasks commit at different offsets, so the count of labels that none has claimed is known only in bounds."""

    label_count: int
    min_unclaimed_count: int
    max_unclaimed_count: int
    dropped_counts: list[int]
    parked_counts: list[int]

    @classmethod
    def from_counts(cls, task_counts: Sequence[Mapping[str, int]]) -> _Sample:
        valid = [counts["labels"] - counts["malformed_labels"] for counts in task_counts]
        dropped = [counts["unmatched"] + counts["orphaned"] for counts in task_counts]
        parked = [counts["parked"] for counts in task_counts]
        claimed_count = sum(valid) - sum(dropped) - sum(parked)
        return cls(min(valid), min(valid) - claimed_count, max(valid) - claimed_count, dropped, parked)


class LabelLossEstimator:
    """An unclaimed label may only be early. It counts as lost once it cannot still be parked in every task."""

    def __init__(self) -> None:
        self._baseline: _Sample | None = None
        self._suspect: _Sample | None = None
        """The first sample since the baseline with too many unclaimed labels."""

    def add_sample(self, task_counts: Sequence[Mapping[str, int]]) -> float | None:
        """Return the fraction of the labels since the last estimate that were lost, or None until it is known."""
        sample = _Sample.from_counts(task_counts)
        baseline = self._baseline = self._baseline or sample
        if (label_count := sample.label_count - baseline.label_count) < _MIN_WINDOW_LABELS:
            return None
        max_lost_count = _MAX_LOST_FRACTION * label_count
        lost_count = sample.min_unclaimed_count - baseline.max_unclaimed_count
        if lost_count > max_lost_count:
            suspect = self._suspect = self._suspect or sample
            counts = zip(sample.dropped_counts, suspect.dropped_counts, suspect.parked_counts, strict=True)
            has_dropped_suspects = all(dropped - dropped_before >= parked for dropped, dropped_before, parked in counts)
            if not has_dropped_suspects and lost_count - min(sample.parked_counts) <= max_lost_count:
                return None
        elif sample.max_unclaimed_count - baseline.min_unclaimed_count > max_lost_count:
            if baseline.max_unclaimed_count - baseline.min_unclaimed_count > max_lost_count:
                self._baseline, self._suspect = sample, None
            return None
        self._baseline, self._suspect = sample, None
        return max(0, lost_count) / label_count


class UnmatchedLabelMonitor:
    """Runs in the worker that owns partition 0, and compares the counters that all tasks have committed."""

    def __init__(self, connection: ConnectionConfig, task: StreamTask) -> None:
        self.task = task
        self._connection, self._task_count = connection, task.get_status().config.partitions
        self._estimator = LabelLossEstimator()
        self._executor = ThreadPoolExecutor(1, "unmatched-labels")
        self._request: Future[CommittedOffsets] | None = None
        self._next_poll_at = 0.0

    def check_counts(self) -> list[dict[str, Any]]:
        """Return the alerts to publish, without blocking. Raise what the request raised, unless it is a Kafka error."""
        if self._request is None and monotonic() >= self._next_poll_at:
            self._request = self._executor.submit(fetch_committed_offsets, self._connection, self._task_count)
        if self._request is None or not self._request.done():
            return []
        request, self._request, self._next_poll_at = self._request, None, monotonic() + POLL_INTERVAL_SECONDS
        with suppress(KafkaException):
            counts = [metadata.counts for _, metadata in request.result().values() if metadata and metadata.by_id]
            if len(counts) == self._task_count and (fraction := self._estimator.add_sample(counts)) is not None:
                return self._update_alert(fraction)
        return []

    def close(self) -> None:
        self._executor.shutdown(wait=False)

    def _update_alert(self, lost_fraction: float) -> list[dict[str, Any]]:
        app, open_id = self._connection.app, self.task.unmatched_alert_id
        if (lost_fraction > _MAX_LOST_FRACTION) == bool(open_id):
            return []
        if open_id:
            self.task.unmatched_alert_id = None
            alert = build_runtime_alert(app, 0, "recovered", "The condition unmatched-labels has cleared.")
            return [alert | {"condition": "unmatched-labels", "closes": open_id}]
        message = (
            f"{lost_fraction:.1%} of recent labels matched no feature in any partition. "
            "Check id-field and label-id-field, and whether the feature source omits events."
        )
        alert = build_runtime_alert(app, 0, "unmatched-labels", message)
        self.task.unmatched_alert_id = alert["id"]
        return [alert]
