"""Detects a task that has input and makes no progress, and reports what it waits for."""

import logging
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from pipeline.runtime.clock import Clock
from pipeline.runtime.stream_task import StreamTask

logger = logging.getLogger("afstream")

STALL_TIMEOUT_SECONDS = 15.0
_CHECK_INTERVAL_SECONDS = 0.5
_MAX_DETAIL_LENGTH = 200
"""The alert is stored in the offset metadata, which Kafka limits to 4,096 bytes."""
_REASON_TEXTS = frozendict(
    {
        "open-transaction": "an upstream transaction is open",
        "no-response": "the broker has more records, but has not delivered them",
        "schema-registry": "the schema registry does not respond",
        "event-time": "its next record cannot be ordered by event time until more input arrives",
    }
)


class StallCause(NamedTuple):
    topic: str
    partition: int
    reason: Literal["open-transaction", "no-response", "schema-registry", "event-time"]
    detail: str | None = None

    def format_text(self) -> str:
        detail = f" ({self.detail[:_MAX_DETAIL_LENGTH]})" if self.detail else ""
        return f"{self.topic}, partition {self.partition}: {_REASON_TEXTS[self.reason]}{detail}"


class StallMonitor:
    """Maintains each task's `stall`. Its alerts depend on the wall clock, so they are not the processor's."""

    def __init__(
        self,
        app: str,
        tasks: Sequence[StreamTask],
        find_cause: Callable[[StreamTask], StallCause | None],
        clock: Clock = time.monotonic,
    ) -> None:
        self._app, self._tasks, self._find_cause, self._clock = app, tasks, find_cause, clock
        self._checked_at = clock()
        self._progress = {task.partition: (task.processed_offsets, clock()) for task in tasks}
        """Each task's offsets, and the time since which it has had input and stayed at them."""
        self._had_input = dict.fromkeys(self._progress, True)

    def check_tasks(self) -> list[tuple[StreamTask, dict[str, Any]]]:
        """Return the alerts to publish. Call it only between batches."""
        if (now := self._clock()) - self._checked_at < _CHECK_INTERVAL_SECONDS:
            return []
        self._checked_at = now
        return [(task, alert) for task in self._tasks for alert in self._check_task(task, now)]

    def _check_task(self, task: StreamTask, now: float) -> list[dict[str, Any]]:
        old_offsets, waiting_since = self._progress[task.partition]
        has_progressed = task.processed_offsets != old_offsets or task.is_drained
        if has_progressed or not self._had_input[task.partition]:
            waiting_since = now
        self._progress[task.partition] = task.processed_offsets, waiting_since
        self._had_input[task.partition] = not task.is_drained
        is_overdue = now - waiting_since >= STALL_TIMEOUT_SECONDS
        if not (is_overdue or (task.stall and has_progressed)):
            return []
        cause = None if task.is_drained else self._find_cause(task)
        # Progress on other inputs does not close the alert, or sparse input would open and close it repeatedly.
        is_same_cause = cause and task.stall and cause[:3] == tuple(task.stall[name] for name in cause._fields[:3])
        if cause and is_same_cause and (is_overdue or cause.reason != "event-time"):
            return []
        alerts = [self._close_stall(task, task.stall)] if task.stall else []
        if cause and is_overdue:
            alerts.append(self._open_stall(task, cause))
        return alerts

    def _open_stall(self, task: StreamTask, cause: StallCause) -> dict[str, Any]:
        fields = {"topic": cause.topic, "partition": cause.partition, "reason": cause.reason}
        logger.warning("stalled", extra={"task": task.partition, **fields, "cause": cause.format_text()})
        message = f"Partition {task.partition} has input and makes no progress. It waits for {cause.format_text()}."
        task.stall = build_runtime_alert(self._app, task.partition, "stalled", message) | fields
        return task.stall

    def _close_stall(self, task: StreamTask, stall: dict[str, Any]) -> dict[str, Any]:
        logger.info("recovered", extra={"task": task.partition})
        task.stall = None
        alert = build_runtime_alert(self._app, task.partition, "recovered", "The condition stalled has cleared.")
        return alert | {"condition": "stalled", "closes": stall["id"]}


def build_runtime_alert(app: str, partition: int, kind: str, message: str) -> dict[str, Any]:
    """Unlike a processor's alert, it has a random id, and the wall-clock time as its `ts`."""
    alert_id, now_ms = f"{app}-{partition}-{uuid.uuid4().hex[:16]}", int(time.time() * 1000)
    return {"id": alert_id, "key": None, "ts": now_ms, "n": None, "kind": kind, "message": message}
