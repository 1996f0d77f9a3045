"""The fetch and process loop over the tasks of one assignment."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from operators.columnar.batches import MergedBatch
from operators.errors import UserError
from operators.processor.results import ProcessorResult
from pipeline.kafka.group import fetch_committed_offsets
from pipeline.runtime.committer import TaskCommitter
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.input_reader import InputReader
from pipeline.runtime.sizing import AdaptiveBatchSizer
from pipeline.runtime.stalls import StallMonitor
from pipeline.runtime.stream_task import StreamTask
from pipeline.runtime.unmatched_labels import UnmatchedLabelMonitor
from pipeline.telemetry.stats import WorkerStats

_IDLE_POLL_TIMEOUT_SECONDS = 0.05
_MAX_DECOMPRESSED_BYTES = 32 << 20
"""The most that the compressed records of one iteration may expand to, should all become dead letters."""


class TaskRunner:
    def __init__(
        self,
        config: WorkerConfig,
        tasks: Sequence[StreamTask],
        reader: InputReader,
        committer: TaskCommitter,
        stats: WorkerStats,
    ) -> None:
        self._config = config
        self._tasks = deque(tasks)
        self._reader = reader
        self._committer = committer
        self._stats = stats
        self._batch_sizer = AdaptiveBatchSizer(len(tasks))
        self._executor = ThreadPoolExecutor(1, "processor")
        self._is_idle = False
        self._is_snapshot_check_due = False
        """Set by a commit during a batch, which cannot begin snapshots."""
        self._stall_monitor = StallMonitor(config.connection.app, tasks, reader.find_stall_cause)
        # Its alerts depend on timing, so it would make the outputs of a run with until_end nondeterministic.
        self._label_monitors = [
            UnmatchedLabelMonitor(config.connection, task)
            for task in tasks
            if task.partition == 0 and task.get_status().config.by_id and not config.until_end
        ]
        self._load_open_alerts()
        committer.begin_snapshots()

    @property
    def is_drained(self) -> bool:
        return all(task.is_drained for task in self._tasks)

    @property
    def is_finished(self) -> bool:
        """Whether all known input has been processed and committed."""
        return self.is_drained and not any(task.needs_commit for task in self._tasks)

    def run_once(self) -> None:
        """Fetch input, process at most one batch for each task, and commit if a commit is due."""
        has_received = self._reader.fill_buffers(_IDLE_POLL_TIMEOUT_SECONDS if self._is_idle else 0)
        self._committer.continue_snapshots()
        has_processed = self._process_batches()
        is_drained = self.is_drained
        is_waiting = self._is_idle and not has_received
        if is_drained or is_waiting or self._is_snapshot_check_due or self._committer.is_commit_due:
            self.commit()
        has_more_input = not is_drained and (has_received or has_processed)
        self._is_idle = not (has_more_input or self._committer.is_writing_snapshot)

    def commit(self) -> None:
        """Call it only between iterations."""
        label_alerts = [(monitor.task, alert) for monitor in self._label_monitors for alert in monitor.check_counts()]
        for task, alert in self._stall_monitor.check_tasks() + label_alerts:
            self._committer.send_alerts(task.partition, [alert])
            task.needs_offset_commit = True
        self._stats.stalls = {task.partition: task.stall["message"] for task in self._tasks if task.stall}
        self._committer.commit()
        self._committer.begin_snapshots()
        self._is_snapshot_check_due = False
        self._stats.lag = self._reader.get_lag()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        for monitor in self._label_monitors:
            monitor.close()
        self._reader.close()

    def _load_open_alerts(self) -> None:
        """Adopt the alerts that a previous owner left open, so that they are closed and not raised twice."""
        if restored_tasks := [task for task in self._tasks if task.checkpoint_writer.snapshot_keys]:
            partition_count = 1 + max(task.partition for task in restored_tasks)
            committed = fetch_committed_offsets(self._config.connection, partition_count)
            for task in restored_tasks:
                if metadata := committed[task.partition][1]:
                    task.stall, task.unmatched_alert_id = metadata.stall or None, metadata.unmatched_alert_id or None

    def _process_batches(self) -> bool:
        """Return whether any task had a batch. Kernels release the GIL, so prefetching overlaps with them."""
        futures: list[tuple[StreamTask, Future[ProcessorResult]]] = []
        max_batch_count = self._batch_sizer.max_batch_count
        for task in list(self._tasks):
            if len(futures) < max_batch_count:
                self._tasks.rotate(-1)
                if batch := task.take_batch(self._get_batch_size(task)):
                    futures.append((task, self._executor.submit(self._process_batch, task, batch)))
        if futures and not self.is_drained:
            self._reader.prefetch_records()
        for task, future in futures:
            result = self._await_result(future)
            task.complete_batch()
            self._send_result(task, result)
        return bool(futures)

    def _get_batch_size(self, task: StreamTask) -> int:
        # The batch-size setting applies to each of the two inputs.
        batch_size = min(2 * self._config.runtime.batch_size, self._batch_sizer.batch_size)
        if value_bytes := max(cursor.large_value_bytes for cursor in (task.feature_cursor, *task.label_cursors)):
            return min(batch_size, 1 + _MAX_DECOMPRESSED_BYTES // (value_bytes * len(self._tasks)))
        return batch_size

    def _await_result(self, future: Future[ProcessorResult]) -> ProcessorResult:
        """Commit the earlier batches first if the transaction would otherwise outlast its deadline."""
        timeout_seconds = self._committer.seconds_until_deadline
        if timeout_seconds is not None and not (timeout_seconds and wait([future], timeout_seconds).done):
            self._committer.commit()
            self._is_snapshot_check_due = True
        return future.result()

    def _process_batch(self, task: StreamTask, batch: MergedBatch) -> ProcessorResult:
        started_at = time.monotonic()
        result = task.process_batch(batch)
        self._batch_sizer.record_batch(len(batch.record_flags), time.monotonic() - started_at)
        return result

    def _send_result(self, task: StreamTask, result: ProcessorResult) -> None:
        if (field := self._config.record_format.label_time_field) and result.status.has_repeated_label_times:
            raise UserError(
                f"label-time-field {field!r} only repeats each feature's own time, so a replay would "
                "learn labels before they were known. Set it to the field with the label's arrival time, "
                "or leave it unset"
            )
        self._committer.send_result(task, result)
