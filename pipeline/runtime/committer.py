"""Writes the tasks' outputs and checkpoints into the open transaction, and commits it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from operators.processor.results import ProcessorResult
from pipeline.checkpoint.writer import StateRecord
from pipeline.kafka.clients import Offsets, Partition
from pipeline.runtime.clock import Clock
from pipeline.runtime.output_writer import OutputWriter
from pipeline.runtime.sizing import AdaptiveCommitSizer
from pipeline.runtime.stream_task import StreamTask
from pipeline.runtime.transaction import TransactionalProducer
from pipeline.telemetry.stats import WorkerStats

type ResultListener = Callable[[ProcessorResult], None]

_CHANGELOG_FLUSH_BYTES = 256 << 10
"""The changelog is sent during processing, so that a commit has little left to flush."""
_MAX_TRANSACTION_SECONDS = 1.5


@dataclass
class _UncommittedOutputs:
    """Withheld from the stats and the listener until the transaction commits."""

    alerts: list[dict[str, Any]] = field(default_factory=list)
    signals: list[dict[str, Any]] = field(default_factory=list)
    results: list[ProcessorResult] = field(default_factory=list)


class TaskCommitter:
    """After any exception, the caller must discard the committer, its producer and its tasks."""

    def __init__(
        self,
        tasks: Sequence[StreamTask],
        *,
        producer: TransactionalProducer,
        output_writer: OutputWriter,
        state_topic: str,
        group_metadata: Any,
        fetch_end_offsets: Callable[[list[Partition]], Offsets],
        stats: WorkerStats,
        listener: ResultListener | None = None,
        clock: Clock = time.monotonic,
    ) -> None:
        self._tasks = tasks
        self._producer = producer
        self._output_writer = output_writer
        self._state_topic = state_topic
        self._group_metadata = group_metadata
        self._fetch_end_offsets = fetch_end_offsets
        self._stats = stats
        self._listener = listener
        self._clock = clock
        self._sizer = AdaptiveCommitSizer()
        self._uncommitted = _UncommittedOutputs()
        self._committed_at = clock()
        self._snapshot_candidates = [task for task in tasks if not task.checkpoint_writer.snapshot_keys]
        """New tasks, and those committed since `begin_snapshots`. A task that has not changed writes nothing."""

    @property
    def is_commit_due(self) -> bool:
        interval_start = self._producer.opened_at or self._committed_at
        return self._clock() - interval_start > self._sizer.interval_seconds

    @property
    def seconds_until_deadline(self) -> float | None:
        """How long the open transaction may remain open, even while a batch is processed. None if there is none."""
        if self._producer.opened_at is None:
            return None
        max_seconds = min(_MAX_TRANSACTION_SECONDS, self._producer.timeout_seconds / 3)
        return max(0.0, self._producer.opened_at + max_seconds - self._clock())

    @property
    def is_writing_snapshot(self) -> bool:
        return any(task.checkpoint_writer.is_writing_snapshot for task in self._tasks)

    def send_result(self, task: StreamTask, result: ProcessorResult) -> None:
        self._output_writer.send_result(task.partition, result)
        self._uncommitted.alerts += result.alerts
        self._uncommitted.signals += result.signals
        if self._listener:
            self._uncommitted.results.append(result)
        if task.unflushed_bytes > _CHANGELOG_FLUSH_BYTES:
            self._send_state_records(task, task.flush_changelog())

    def send_alerts(self, partition: int, alerts: list[dict[str, Any]]) -> None:
        self._output_writer.send_alerts(partition, alerts)
        self._uncommitted.alerts += alerts

    def begin_snapshots(self) -> None:
        """Copy the state of the tasks whose snapshots are due. No transaction or batch may be in progress."""
        candidates, self._snapshot_candidates = self._snapshot_candidates, []
        for task in candidates:
            # A changelog cannot be restored without a snapshot, so the first snapshot is never deferred.
            # Later ones are written one at a time, because each holds a copy of its processor's state.
            writer = task.checkpoint_writer
            if writer.is_snapshot_due and not (
                writer.snapshot_keys and (self.is_writing_snapshot or task.needs_commit)
            ):
                task.flush_changelog()  # Only a new task has unflushed changes, and its snapshot includes them.
                state_partition = self._state_topic, task.partition
                task.begin_snapshot(self._fetch_end_offsets([state_partition])[state_partition])

    def continue_snapshots(self) -> None:
        """Start a transaction with the next snapshot chunks. Does nothing if a transaction is open."""
        if self._producer.opened_at is None:
            for task in self._tasks:
                if task.checkpoint_writer.snapshot_keys:
                    self._send_state_records(task, task.continue_snapshot(self._sizer.fraction))

    def commit(self) -> None:
        """Commit the outputs, changelog and offsets of every task that has changed."""
        if changed_tasks := [task for task in self._tasks if task.needs_commit]:
            self._commit_tasks(changed_tasks)
            self._snapshot_candidates += changed_tasks
        self._committed_at = self._clock()

    def _commit_tasks(self, tasks: list[StreamTask]) -> None:
        started_at = self._clock()
        for task in tasks:
            self._write_checkpoint(task)
        offsets = [offset for task in tasks for offset in task.prepare_offset_commit()]
        opened_at = self._producer.opened_at or started_at
        self._producer.commit_transaction(offsets, self._group_metadata)
        finished_at = self._clock()
        self._sizer.record_commit(finished_at - started_at)
        outputs, self._uncommitted = self._uncommitted, _UncommittedOutputs()
        self._stats.record_commit(
            {task.partition: task.get_status() for task in tasks},
            outputs.alerts,
            outputs.signals,
            commit_seconds=finished_at - started_at,
            latency_seconds=finished_at - opened_at,
        )
        if self._listener:
            for result in outputs.results:
                self._listener(result)

    def _write_checkpoint(self, task: StreamTask) -> None:
        self._send_state_records(task, task.flush_changelog())
        if not task.checkpoint_writer.snapshot_keys:
            self._send_state_records(task, task.continue_snapshot())

    def _send_state_records(self, task: StreamTask, records: list[StateRecord]) -> None:
        if records:
            keys, values = zip(*records, strict=True)
            self._producer.send_records(self._state_topic, task.partition, keys, values)
