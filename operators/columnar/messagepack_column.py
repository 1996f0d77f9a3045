"""A column of scalars that stays in MessagePack, which kernels read without an object per row."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.msgpack import decode, encode

from operators.columnar.messagepack import ARRAY_32, get_span
from operators.compiled.arrays import Array, IntArray
from operators.compiled.kernel import kernel

PADDING_BYTES = 16
"""Follows the last item, so that a kernel can load whole words that start inside it."""


class MessagePackColumn[Value](Sequence[Value]):
    """`data` holds the concatenated items, followed by `PADDING_BYTES` bytes.

    >>> column = MessagePackColumn.from_values([7, "seven", None, b"8"])
    >>> list(column[1:]), column[3], column.bounds.tolist()
    (['seven', None, b'8'], b'8', [0, 1, 7, 8, 11])
    """

    def __init__(self, data: Array, row_count: int) -> None:
        data.flags.writeable = False  # Otherwise kernels would also be compiled for writable arrays.
        self.data, self._row_count = data, row_count

    @classmethod
    def from_values(cls, values: Iterable[Value] | Array) -> MessagePackColumn[Value]:
        if isinstance(values, MessagePackColumn):
            return values
        items = [*(values.tolist() if isinstance(values, np.ndarray) else values), *[None] * PADDING_BYTES]
        header_size = 3 if len(items) < 1 << 16 else 5
        return cls(np.frombuffer(encode(items), np.uint8, offset=header_size), len(items) - PADDING_BYTES)

    @classmethod
    def from_buffer(cls, buffer: Array, end: int, row_count: int) -> MessagePackColumn[Any]:
        """Copy the items that a kernel wrote to `buffer[:end]`."""
        return cls(buffer[: end + PADDING_BYTES].copy(), row_count)

    @classmethod
    def concatenate(cls, parts: Sequence[MessagePackColumn[Value]]) -> MessagePackColumn[Value]:
        data = np.concatenate([*(part.data[:-PADDING_BYTES] for part in parts[:-1]), parts[-1].data])
        return cls(data, sum(part._row_count for part in parts))

    @cached_property
    def bounds(self) -> IntArray:
        """The start offset of each item, followed by the end of the last."""
        bounds = np.zeros(self._row_count + 1, np.int64)
        _find_item_ends(self.data, bounds[1:])
        return bounds

    def tolist(self) -> list[Value]:
        header = bytes([ARRAY_32]) + self._row_count.to_bytes(4)
        return decode(b"".join([header, self.data[:-PADDING_BYTES].data]))

    def __len__(self) -> int:
        return self._row_count

    def __iter__(self) -> Iterator[Value]:
        return iter(self.tolist())

    def __getitem__(self, rows: Any) -> Any:
        """Return a value for an index, or a column for a slice with step 1."""
        selected = range(self._row_count)[rows]
        if isinstance(selected, int):
            return decode(self.data[self.bounds[selected] : self.bounds[selected + 1]].data)
        if len(selected) == self._row_count:
            return self
        start, end = self.bounds[selected.start], self.bounds[selected.start + len(selected)]
        return MessagePackColumn(self.data[start : end + PADDING_BYTES], len(selected))


@kernel
def _find_item_ends(data: Array, ends: IntArray) -> None:
    offset = 0
    for row in range(len(ends)):
        offset = ends[row] = get_span(data, offset)[1]
