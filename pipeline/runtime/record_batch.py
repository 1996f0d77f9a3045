"""Consumed records, retained while buffered to supply offsets and dead letters."""

from abc import abstractmethod
from collections.abc import Sequence
from compression import zstd
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from operators.columnar.raw_records import RawRecords, get_original_size
from operators.compiled.arrays import IntArray
from pipeline.kafka.clients import Partition

_MAX_DEAD_LETTER_VALUE_BYTES = 256 << 10
_MAX_DEAD_LETTER_KEY_BYTES = 4096
_COMPACT_ROW_OVERHEAD_BYTES = 200


class RecordContent(NamedTuple):
    """What a dead letter quotes of a record. `size` is that of the value before truncation."""

    key: bytes | None
    value: bytes | None
    size: int


@dataclass
class RecordBatch(Sequence[Any]):
    """Consecutive records of one partition, as a sequence of `RecordReference`."""

    partition: Partition
    offsets: IntArray

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def get_content(self, row: int) -> RecordContent: ...

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, row: Any) -> Any:
        return RecordReference(self, range(len(self))[row])


@dataclass
class ConsumerRecordBatch(RecordBatch):
    records: RawRecords

    @classmethod
    def concatenate(cls, batches: list[ConsumerRecordBatch]) -> ConsumerRecordBatch:
        if len(batches) == 1:
            return batches[0]
        records = RawRecords.concatenate([batch.records for batch in batches])
        return cls(batches[0].partition, np.concatenate([batch.offsets for batch in batches]), records)

    @property
    def nbytes(self) -> int:
        return self.records.nbytes

    def get_content(self, row: int) -> RecordContent:
        key, value = self.records.keys[row], self.records.values[row]
        return RecordContent(
            key and key[:_MAX_DEAD_LETTER_KEY_BYTES],
            value and value[:_MAX_DEAD_LETTER_VALUE_BYTES],
            get_original_size(value or b""),
        )

    def slice_by_offset(self, start_offset: int, end_offset: int) -> ConsumerRecordBatch:
        """Return the records with an offset in [start_offset, end_offset)."""
        if start_offset <= self.offsets[0] and self.offsets[-1] < end_offset:
            return self
        rows = slice(*self.offsets.searchsorted([start_offset, end_offset]).tolist())
        return ConsumerRecordBatch(self.partition, self.offsets[rows], self.records[rows])

    def compact_records(self) -> RecordBatch:
        """Return a truncated and compressed copy, unless a sample shows that it would not halve the size."""
        sample = self.get_content(len(self) // 2).value or b""
        sample_bytes = len(zstd.compress(sample, 1)) + _COMPACT_ROW_OVERHEAD_BYTES
        if 2 * sample_bytes * len(self) > self.nbytes and not self.records.has_truncated_values:
            return self
        compressor = zstd.ZstdCompressor(1)
        contents = [
            # The compressor's output buffer may be overallocated, so it is copied.
            RecordContent(key, value and bytes(memoryview(compressor.compress(value, compressor.FLUSH_FRAME))), size)
            for key, value, size in map(self.get_content, range(len(self)))
        ]
        return CompactRecordBatch(self.partition, self.offsets, contents)


@dataclass
class CompactRecordBatch(RecordBatch):
    """Lets the merge's lookahead fit in the buffer limit when records are large."""

    compressed_contents: list[RecordContent]

    @property
    def nbytes(self) -> int:
        content_bytes = sum(len(key or b"") + len(value or b"") for key, value, _ in self.compressed_contents)
        return content_bytes + _COMPACT_ROW_OVERHEAD_BYTES * len(self)

    @property
    def max_value_bytes(self) -> int:
        return min(_MAX_DEAD_LETTER_VALUE_BYTES, max(content.size for content in self.compressed_contents))

    def get_content(self, row: int) -> RecordContent:
        key, value, size = self.compressed_contents[row]
        return RecordContent(key, value and zstd.decompress(value), size)


class RecordReference(NamedTuple):
    batch: RecordBatch
    row: int

    @property
    def offset(self) -> int:
        return int(self.batch.offsets[self.row])

    def get_source_metadata(self) -> dict[str, Any]:
        """Return the dead letter fields that identify this record, with its key and value truncated."""
        topic, partition = self.batch.partition
        content = self.batch.get_content(self.row)
        return {"topic": topic, "partition": partition, "offset": self.offset, **content._asdict()}
