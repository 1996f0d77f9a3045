"""Keeps a join by partition from committing the expiry of events whose labels are in other partitions.

A backlog is processed faster than the monitor polls. So a commit that ends many waits first has the monitor poll,
and is aborted if the join must change. The events are then still waiting in the checkpoint.
"""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from pipeline.kafka.clients import Offsets
from pipeline.runtime.committer import TaskCommitter
from pipeline.runtime.copartitioning import CopartitioningMonitor
from pipeline.runtime.stream_task import StreamTask

_ENDED_FRACTION = 1 / 8
"""Of the events waiting at the last poll. It approximates the fraction of label-wait that has since passed."""
_SUSPECT_ENDED_FRACTION = 1 / 1024
_POLL_BUDGET_SECONDS = 2.0
_POLL_TIME_FRACTION = 0.02


class JoinModeChangedError(Exception):
    """The open transaction must be aborted, and the tasks restored."""


class JoinModeGuard:
    def __init__(self, until_end: bool) -> None:
        self._until_end = until_end
        self._budget_seconds, self._budget_updated_at = _POLL_BUDGET_SECONDS, time.monotonic()
        """A token bucket of the time that commits may wait for polls."""

    def watch_tasks(self, monitor: CopartitioningMonitor, tasks: Sequence[StreamTask[Any]]) -> None:
        self._monitor, self._tasks = monitor, [task for task in tasks if not task.get_status().config.by_id]
        self._committed = self._at_poll = self._count_outcomes()
        self._polled_at = monitor.polled_at
        self._unjoined_count, self._unjoined_offsets = self._committed["unjoined"], self._get_label_offsets()
        """The lowest count of unjoined labels since labels were last suspect, and the offsets at that commit."""

    def check_commit(self) -> None:
        """Raise JoinModeChangedError if the uncommitted results may have lost labels."""
        if not any(task.needs_commit for task in self._tasks):
            return
        counts, monitor = self._count_outcomes(), self._monitor
        if monitor.polled_at != self._polled_at:
            self._polled_at, self._at_poll = monitor.polled_at, self._committed
        if monitor.is_sampling:
            label_offsets = self._get_label_offsets()
            self._report_unjoined_labels(counts["unjoined"], label_offsets)
            if self._needs_poll(counts, label_offsets):
                self._poll_within_budget()
        is_lossy = any(counts[name] > self._committed[name] for name in ("ended", "unjoined"))
        if monitor.join_by_id_reason and is_lossy:
            raise JoinModeChangedError
        self._committed = counts

    def _count_outcomes(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for task in self._tasks:
            counts.update(task.get_status().counts)
        counts["ended"] = counts["expired"] + counts["defaulted"] + counts["orphaned"] + counts["unmatched"]
        counts["unjoined"] = counts["parked"] + counts["orphaned"] + counts["unmatched"]
        return counts

    def _get_label_offsets(self) -> Offsets:
        return {cursor.partition: cursor.processed_offset for task in self._tasks for cursor in task.label_cursors}

    def _report_unjoined_labels(self, unjoined_count: int, label_offsets: Offsets) -> None:
        # In tidy input, a batch can end between a label and a feature with the same time.
        is_suspect = unjoined_count > self._unjoined_count + len(self._tasks)
        if is_suspect:
            self._monitor.add_suspect_labels(
                {
                    partition: range(start, label_offsets[partition])
                    for partition, start in self._unjoined_offsets.items()
                }
            )
        if is_suspect or unjoined_count <= self._unjoined_count:
            self._unjoined_count, self._unjoined_offsets = unjoined_count, label_offsets

    def _needs_poll(self, counts: Counter[str], label_offsets: Offsets) -> bool:
        ended_count, waiting_count = counts["ended"] - self._at_poll["ended"], self._at_poll["waiting"]
        if self._monitor.has_suspect_labels:
            return self._until_end or ended_count > _SUSPECT_ENDED_FRACTION * waiting_count
        sampled_offsets = self._monitor.sampled_offsets
        has_unsampled_labels = any(offset > sampled_offsets.get(key, 0) for key, offset in label_offsets.items())
        return has_unsampled_labels and ended_count > _ENDED_FRACTION * waiting_count

    def _poll_within_budget(self) -> None:
        """Suspect labels may overdraw the budget, so that routine polls cannot starve theirs."""
        started_at = time.monotonic()
        refill_seconds = _POLL_TIME_FRACTION * (started_at - self._budget_updated_at)
        self._budget_seconds = min(_POLL_BUDGET_SECONDS, self._budget_seconds + refill_seconds)
        if self._budget_seconds > (-_POLL_BUDGET_SECONDS if self._monitor.has_suspect_labels else 0):
            self._monitor.poll_inputs()
        self._budget_updated_at = time.monotonic()
        self._budget_seconds -= self._budget_updated_at - started_at


class GuardedCommitter(TaskCommitter):
    def __init__(self, guard: JoinModeGuard, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._guard = guard

    def commit(self) -> None:
        self._guard.check_commit()
        super().commit()
