"""A dictionary-encoded column, so that keys and labels are processed once per distinct value."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from operators.columnar.messagepack import are_bytes_equal, copy_bytes, get_span, read_byte
from operators.columnar.messagepack_column import MessagePackColumn
from operators.compiled.arrays import Array
from operators.compiled.kernel import kernel

_FNV_PRIME = 0x100000001B3


class DictionaryColumn[Value](Sequence[Value]):
    """Row i is `values[codes[i]]`. `values` may hold duplicates and unreferenced entries.

    >>> column = DictionaryColumn.from_values([b"a", None, b"a", 1, True])
    >>> column.values, column.codes.tolist(), list(column[1:3])
    ([b'a', None, 1, True], [0, 1, 0, 2, 3], [None, b'a'])
    """

    def __init__(self, values: list[Value], codes: Array) -> None:
        self.values, self.codes = values, codes

    @classmethod
    def from_values(cls, rows: Sequence[Value]) -> DictionaryColumn[Value]:
        """Encode MessagePack scalars. Of a `MessagePackColumn`, only the distinct values are decoded."""
        data = MessagePackColumn.from_values(rows).data
        codes, distinct = np.empty(len(rows), np.int32), np.empty_like(data)
        buckets = np.zeros((2 << len(rows).bit_length(), 2), np.int64)
        end, count = _encode_dictionary(data, buckets, codes, distinct)
        return cls(MessagePackColumn.from_buffer(distinct, end, count).tolist(), codes)

    @classmethod
    def concatenate(cls, parts: Sequence[DictionaryColumn[Value]]) -> DictionaryColumn[Value]:
        codes, start = [], 0
        for part in parts:
            codes.append(part.codes + start)
            start += len(part.values)
        return cls([*part.values for part in parts], np.concatenate(codes))

    def replace_with_none(self, rows: Array | list[int]) -> DictionaryColumn[Value | None]:
        """Return a copy with None in `rows`, which is a boolean mask or a list of indexes."""
        values = np.fromiter(self, object, len(self))
        values[rows] = None
        return DictionaryColumn.from_values(values.tolist())

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[Value]:
        return iter(np.fromiter(self.values, object, len(self.values))[self.codes].tolist())

    def __getitem__(self, rows: Any) -> Any:
        """Return a value for an index, or a column for a slice or an array."""
        if not isinstance(rows, slice | np.ndarray):
            return self.values[self.codes[rows]]
        selected = DictionaryColumn(self.values, self.codes[rows])
        if len(self.values) > len(selected):
            values = list(map(self.values.__getitem__, selected.codes.tolist()))
            return DictionaryColumn(values, np.arange(len(values), dtype=np.int32))
        return selected


@kernel
def _encode_dictionary(data: Array, buckets: Array, codes: Array, distinct: Array) -> tuple[int, int]:
    """Return the end and count of the items in `distinct`. A bucket holds (item offset, code + 1)."""
    offset, count, distinct_end, mask = 0, 0, 0, len(buckets) - 1
    for row in range(len(codes)):
        end, item_hash = get_span(data, offset)[1], 0
        for position in range(offset, end):
            item_hash = (item_hash ^ read_byte(data, position)) * _FNV_PRIME
        bucket = (item_hash ^ item_hash >> 32) & mask
        while buckets[bucket, 1] and not are_bytes_equal(data, offset, end, data, buckets[bucket, 0]):
            bucket = (bucket + 1) & mask
        if not buckets[bucket, 1]:
            count, distinct_end = count + 1, copy_bytes(data, offset, end, distinct, distinct_end)
            buckets[bucket, 0], buckets[bucket, 1] = offset, count
        codes[row], offset = buckets[bucket, 1] - 1, end
    return distinct_end, count
