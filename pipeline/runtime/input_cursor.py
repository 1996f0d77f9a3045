"""A task's position in one input partition, and the size of what it has buffered."""

from collections import deque
from typing import Any

from operators.event_time.input_buffer import InputBuffer
from pipeline.kafka.clients import Partition
from pipeline.runtime.record_batch import CompactRecordBatch, RecordBatch


class InputCursor:
    def __init__(self, partition: Partition, buffer: InputBuffer[Any], fetch_offset: int) -> None:
        self.partition = partition
        self.buffer = buffer
        self.fetch_offset = fetch_offset
        """The next offset to append to `buffer`."""
        self._chunks: deque[tuple[int, int]] = deque()
        """The row count and byte count of each appended chunk that may still be buffered."""
        self._chunk_rows = self._chunk_bytes = 0
        self._large_value_bytes = self._large_values_end_offset = 0

    @property
    def processed_offset(self) -> int:
        """The next offset to process."""
        return self.buffer.next_record.offset if self.buffer.row_count else self.fetch_offset

    @property
    def large_value_bytes(self) -> int:
        """The decompressed size of the largest buffered value that is stored compressed, or 0."""
        if self._large_value_bytes and self.processed_offset >= self._large_values_end_offset:
            self._large_value_bytes = 0
        return self._large_value_bytes

    def append_rows(self, rows: Any, records: RecordBatch) -> None:
        self.buffer.append_rows(rows, records)
        byte_count = rows.nbytes + records.nbytes
        self._chunks.append((len(records), byte_count))
        self._chunk_rows += len(records)
        self._chunk_bytes += byte_count
        if isinstance(records, CompactRecordBatch):
            self._large_value_bytes = max(self._large_value_bytes, records.max_value_bytes)
            self._large_values_end_offset = int(records.offsets[-1]) + 1

    def get_buffered_bytes(self) -> int:
        """A partly processed chunk counts in proportion to its remaining rows."""
        while self._chunks:
            row_count, byte_count = self._chunks[0]
            if (processed_count := self._chunk_rows - self.buffer.row_count) < row_count:
                return self._chunk_bytes - byte_count * processed_count // row_count
            self._chunks.popleft()
            self._chunk_rows -= row_count
            self._chunk_bytes -= byte_count
        return 0
