"""Consumes one input topic into the tasks' input buffers, and maintains each buffer's fetch status."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from operators.columnar.raw_records import RawRecords
from operators.event_time.merge import DRAINED, HAS_MORE, LOOKAHEAD
from pipeline.kafka.clients import Offsets
from pipeline.runtime import backpressure
from pipeline.runtime.input_cursor import InputCursor
from pipeline.runtime.record_batch import ConsumerRecordBatch, RecordBatch
from pipeline.runtime.record_fetcher import MAX_PENDING_BYTES, MESSAGES_PER_CONSUME, RecordFetcher
from pipeline.runtime.stalls import StallCause
from pipeline.schemas.errors import RegistryUnavailableError
from pipeline.settings import ConnectionConfig

UNRESPONSIVE_SECONDS = 5.0
"""A partition that has more records, and delivers none for this long, is unresponsive."""


class TopicConsumer:
    def __init__(
        self,
        connection: ConnectionConfig,
        cursors: list[InputCursor],
        end_offsets: Offsets,
        until_end: bool,
        deserialize: Callable[[int, RawRecords], Any],
    ) -> None:
        """`cursors` must share one topic. `deserialize(partition, records)` returns the rows to buffer."""
        self.registry_cause: StallCause | None = None
        """Set while deserialization waits for the schema registry."""
        self._topic = cursors[0].partition[0]
        self._until_end = until_end
        self._deserialize = deserialize
        self._cursors = cursors
        self._bytes_per_row = MAX_PENDING_BYTES  # The worst case, until a batch has been measured.
        groups = defaultdict(list)
        for cursor in cursors:
            groups[cursor.partition[1]].append(cursor)
        max_bytes = backpressure.MAX_BUFFERED_BYTES // len(groups)
        self._flows = {
            partition: backpressure.PartitionFlow(group, end_offsets[self._topic, partition], until_end, max_bytes)
            for partition, group in groups.items()
        }
        self._fetcher = RecordFetcher(connection, self._topic, self._get_positions())

    @property
    def has_starved_task(self) -> bool:
        """Whether a task's merge is blocked on records that the broker is known to have."""
        return any(
            cursor.buffer.fetch_status == HAS_MORE and cursor.buffer.row_count <= LOOKAHEAD for cursor in self._cursors
        )

    def get_lag(self) -> Offsets:
        return {
            (self._topic, partition): max(0, flow.end_offset - min(cursor.processed_offset for cursor in flow.cursors))
            for partition, flow in self._flows.items()
        }

    def fill_buffers(self, max_count: int, timeout_seconds: float = 0) -> bool:
        """Return whether a record or an EOF event arrived.

        If deserialization raises, the records remain pending and the next call retries them.
        """
        has_received = self._deserialize_records()
        if not has_received:
            self.fetch_records(max_count, timeout_seconds)
            has_received = self._deserialize_records()
        self._update_end_offsets()
        backlog_count = 0
        for partition, flow in self._flows.items():
            if flow.update_position(self._fetcher.fetch_seconds):
                self._fetcher.set_position(partition, flow.position)
            backlog_count += 0 if flow.position is None else flow.end_offset - flow.position
        self._fetcher.adjust_fetch_size(self._get_positions(), backlog_count)
        return has_received

    def fetch_records(self, max_count: int, timeout_seconds: float = 0) -> None:
        """Fetch for the next `fill_buffers`. It uses no processor, so it may overlap with processing."""
        max_count = min(max_count, max(MESSAGES_PER_CONSUME, MAX_PENDING_BYTES // self._bytes_per_row))
        if self._needs_records(max_count):
            self._fetcher.fetch_records(max_count, timeout_seconds)

    def update_fetch_statuses(self, blocks_if_unresponsive: bool = False) -> None:
        self._update_end_offsets()
        for flow in self._flows.values():
            flow.update_fetch_statuses(blocks_if_unresponsive and self._is_unresponsive(flow))

    def is_starved(self, cursor: InputCursor) -> bool:
        return self._flows[cursor.partition[1]].is_starved(cursor)

    def find_stall_cause(self, cursor: InputCursor) -> StallCause | None:
        """Return why `cursor` cannot get the records that it needs, or None if it needs none or is getting them."""
        flow = self._flows[cursor.partition[1]]
        if flow.is_starved(cursor) and flow.is_behind_transaction(cursor):
            return StallCause(*cursor.partition, "open-transaction", f"at offset {cursor.fetch_offset}")
        if flow.is_starved(cursor) and self._is_unresponsive(flow):
            return StallCause(*cursor.partition, "no-response", self._fetcher.describe_last_error())
        return None

    def close(self) -> None:
        self._fetcher.close()

    def _get_positions(self) -> dict[int, int | None]:
        return {partition: flow.position for partition, flow in self._flows.items()}

    def _is_unresponsive(self, flow: backpressure.PartitionFlow) -> bool:
        return flow.position is not None and self._fetcher.fetch_seconds - flow.active_at > UNRESPONSIVE_SECONDS

    def _update_end_offsets(self) -> None:
        for partition, flow in () if self._until_end else self._flows.items():
            if flow.position is not None and flow.position >= flow.end_offset:
                flow.active_at = self._fetcher.fetch_seconds  # An idle partition is not unresponsive.
            flow.end_offset = max(flow.end_offset, self._fetcher.get_high_watermark(partition))

    def _needs_records(self, row_count: int) -> bool:
        return any(
            cursor.buffer.row_count <= row_count + LOOKAHEAD
            and not (self._until_end and cursor.buffer.fetch_status == DRAINED)
            for cursor in self._cursors
        )

    def _deserialize_records(self) -> bool:
        """Move the pending records into the buffers, and return whether anything was pending."""
        batches, eof_offsets = self._fetcher.pending_batches, self._fetcher.pending_eof_offsets
        had_pending = bool(batches or eof_offsets)
        for partition in list(batches):
            try:
                self._append_to_buffers(partition, ConsumerRecordBatch.concatenate(batches[partition]))
            except RegistryUnavailableError as error:
                self.registry_cause = StallCause(self._topic, partition, "schema-registry", str(error))
                raise
            del batches[partition]
        self.registry_cause = None
        while eof_offsets:
            # This skips trailing transaction markers, which occupy offsets but are never delivered.
            partition, offset = eof_offsets.popitem()
            flow = self._flows[partition]
            if (position := flow.position) is not None:
                flow.last_stable_offset = offset
                cursors = [cursor for cursor in flow.cursors if cursor.fetch_offset >= position]
                flow.record_delivery(cursors, max(offset, position), self._fetcher.fetch_seconds)
        return had_pending

    def _append_to_buffers(self, partition: int, batch: ConsumerRecordBatch) -> None:
        flow = self._flows[partition]
        cursors, end_offset = flow.get_accepting_cursors(), flow.clamp_offset(int(batch.offsets[-1]) + 1)
        # Every slice ends at end_offset, so slices of equal length are identical and share their rows.
        chunks: dict[int, tuple[Any, RecordBatch]] = {}
        for cursor in cursors:
            if unread := batch.slice_by_offset(cursor.fetch_offset, end_offset):
                if (row_count := len(unread)) not in chunks:
                    rows = self._deserialize(partition, unread.records)
                    self._bytes_per_row = (unread.nbytes + rows.nbytes) // row_count
                    fits_lookahead = 1.25 * LOOKAHEAD * self._bytes_per_row < flow.max_cursor_bytes
                    is_retained = fits_lookahead and not unread.records.has_truncated_values
                    chunks[row_count] = rows, unread if is_retained else unread.compact_records()
                cursor.append_rows(*chunks[row_count])
                cursor.fetch_offset = end_offset
        flow.record_delivery(cursors, end_offset, self._fetcher.fetch_seconds)
