"""A worker's statistics and health. The worker thread writes them, and the metrics server reads them."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from prometheus_client import Histogram

from operators.processor.results import ProcessorStatus

type Phase = Literal["starting", "joining", "restoring", "working", "standing-by"]

BUCKET_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
LIVENESS_TIMEOUT_SECONDS = 120.0
"""The maximum time between heartbeats. Every blocking call in the worker's loop has a shorter timeout."""
READINESS_TIMEOUT_SECONDS = 30.0
"""The maximum time between commits while there is lag."""
_SIGNAL_WINDOW = 20
"""The reciprocal of the smoothing factor of the signals' moving averages."""


@dataclass
class WorkerStats:
    """A reader on another thread must copy a dict before iterating over it."""

    phase: Phase = "starting"
    commit_count: int = 0
    recovery_count: int = 0
    lag: dict[tuple[str, int], int] = field(default_factory=dict)
    """Unprocessed records, by topic and partition."""
    stalls: dict[int, str] = field(default_factory=dict)
    """The message of each open `stalled` alert, by task partition."""
    statuses: dict[int, ProcessorStatus] = field(default_factory=dict)
    """The status of each assigned partition, as of its last commit or restore."""
    outcome_counts: Counter[str] = field(default_factory=Counter)
    """The join outcomes that this process has committed."""
    alert_counts: Counter[str] = field(default_factory=Counter)
    signal_means: dict[str, float] = field(default_factory=dict)
    """Exponential moving averages of the committed signals, across all keys."""
    clock: Callable[[], float] = time.monotonic

    def __post_init__(self) -> None:
        self._heartbeat_at = self._committed_at = self.clock()
        self.commit_histogram = _create_histogram("commit", "Writing the checkpoint and committing.")
        self.latency_histogram = _create_histogram("latency", "From a commit's first prediction until it is visible.")
        self.restore_histogram = _create_histogram("restore", "From an assignment until its tasks are ready.")

    @property
    def is_live(self) -> bool:
        """Whether the loop is running. It also runs while the worker is idle or retrying during an outage."""
        return self.phase == "starting" or self.clock() - self._heartbeat_at < LIVENESS_TIMEOUT_SECONDS

    @property
    def is_ready(self) -> bool:
        """Whether the assigned tasks are restored, none is stalled, and they have no lag or a recent commit."""
        is_overdue = any(self.lag.values()) and self.clock() - self._committed_at >= READINESS_TIMEOUT_SECONDS
        return self.is_live and self.phase in ("working", "standing-by") and not (is_overdue or self.stalls)

    def record_heartbeat(self) -> None:
        self._heartbeat_at = self.clock()

    def clear_assignment(self) -> None:
        self.phase, self.lag, self.stalls, self.statuses = "joining", {}, {}, {}

    def record_restore(self, statuses: Mapping[int, ProcessorStatus], elapsed_seconds: float) -> None:
        """The counts in `statuses` become the baseline, so that restored outcomes are not counted again."""
        self.statuses = dict(statuses)
        self._committed_at = self.clock()
        self.restore_histogram.observe(elapsed_seconds)

    def record_commit(
        self,
        statuses: Mapping[int, ProcessorStatus],
        alerts: Sequence[dict[str, Any]],
        signals: Sequence[dict[str, Any]],
        commit_seconds: float,
        latency_seconds: float,
    ) -> None:
        """Every partition in `statuses` must have been passed to `record_restore`."""
        self.commit_count += 1
        self._committed_at = self.clock()
        self.commit_histogram.observe(commit_seconds)
        self.latency_histogram.observe(latency_seconds)
        for partition, status in statuses.items():
            previous_counts = self.statuses[partition].counts
            self.outcome_counts.update({name: count - previous_counts[name] for name, count in status.counts.items()})
        self.statuses.update(statuses)
        self.alert_counts.update(alert["kind"] for alert in alerts)
        # Earlier signals would have under 5% of the weight in total.
        for signal in signals[-3 * _SIGNAL_WINDOW :]:
            for name in ("error", "lambda", "memory"):
                mean = self.signal_means.get(name, signal[name])
                self.signal_means[name] = mean + (signal[name] - mean) / _SIGNAL_WINDOW


def _create_histogram(name: str, description: str) -> Histogram:
    return Histogram(f"afstream_{name}_seconds", description, buckets=BUCKET_SECONDS, registry=None)
