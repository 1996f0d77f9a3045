"""Kernels that read the `x` of a standard record: a list of numbers, or a map of numbers and texts.

Each reader returns the offset after `x`, or an offset beyond the record's `end` if `x` does not conform.
"""

from typing import NamedTuple

import numpy as np

from operators.columnar.messagepack import (
    ARRAY_16,
    FALSE,
    FIX_ARRAY,
    FIX_MAP,
    FLOAT_32,
    FLOAT_64,
    MAP_16,
    NIL,
    TRUE,
    are_bytes_equal,
    copy_bytes,
    get_span,
    is_string,
    read_big_endian,
    read_byte,
    read_integer,
)
from operators.compiled.arrays import Array, FloatArray, IntArray
from operators.compiled.kernel import kernel

_MAX_NAME_PROBES = 64
"""Bounds the search for an out-of-order field, which would otherwise be quadratic in a record's width."""


class FieldNames(NamedTuple):
    """The `data` and `bounds` of a `MessagePackColumn` of the names that a map may have."""

    data: Array
    bounds: IntArray


class ScalarBuffer(NamedTuple):
    """An append-only buffer of MessagePack scalars."""

    data: Array
    sizes: IntArray
    """The bytes used, and the item count."""


@kernel(inline=True, entry_point=True)
def append_scalar(data: Array, start: int, end: int, scalars: ScalarBuffer) -> int:
    """Return the appended item's index."""
    scalars.sizes[0] = copy_bytes(data, start, end, scalars.data, scalars.sizes[0])
    scalars.sizes[1] += 1
    return scalars.sizes[1] - 1


@kernel(inline=True, entry_point=True)
def read_list(data: Array, offset: int, end: int, x: FloatArray) -> int:
    length, offset = _read_container_header(data, offset, FIX_ARRAY, ARRAY_16)
    if length != len(x):
        return end + 1
    for column in range(length):
        if offset >= end:
            return end + 1
        x[column], offset = _read_number(data, offset, end)
    return offset


@kernel(inline=True, entry_point=True)
def read_map(
    data: Array, offset: int, end: int, names: FieldNames, x: FloatArray, text_indexes: Array, texts: ScalarBuffer
) -> int:
    """Write numbers to `x`. Append texts to `texts`, and write their indexes to `text_indexes`."""
    length, offset = _read_container_header(data, offset, FIX_MAP, MAP_16)
    if not 0 < length <= len(x):
        return end + 1
    column = -1
    for _ in range(length):
        if offset >= end:
            return end + 1
        value_start = get_span(data, offset)[1]
        column = _find_column(data, offset, value_start, names, column) if value_start < end else -1
        if column < 0:
            return end + 1
        offset = get_span(data, value_start)[1]
        if offset > end:
            return offset
        if is_string(data, value_start):
            x[column], text_indexes[column] = np.nan, append_scalar(data, value_start, offset, texts)
        else:
            text_indexes[column] = -1
            x[column], offset = _read_number(data, value_start, end)
    return offset


@kernel(inline=True, entry_point=True)
def _read_container_header(data: Array, offset: int, fix_tag: int, tag_16: int) -> tuple[int, int]:
    """Return the length of a list or map (-1 for another type), and the offset of its first item."""
    tag = read_byte(data, offset)
    if tag == tag_16:
        return read_big_endian(data, offset + 1, offset + 3), offset + 3
    return tag - fix_tag if fix_tag <= tag < fix_tag + 16 else -1, offset + 1


@kernel(inline=True, entry_point=True)
def _find_column(data: Array, start: int, end: int, names: FieldNames, column: int) -> int:
    """Return the name's column, or -1. Start after `column`, since field order is usually fixed."""
    count = len(names.bounds) - 1
    for _ in range(min(count, _MAX_NAME_PROBES)):
        column = column + 1 if column + 1 < count else 0
        name_start, name_end = names.bounds[column], names.bounds[column + 1]
        if name_end - name_start == end - start and are_bytes_equal(data, start, end, names.data, name_start):
            return column
    return -1


@kernel(inline=True, entry_point=True)
def _read_number(data: Array, offset: int, end: int) -> tuple[float, int]:
    """Return the number (NaN if null or not finite), and the offset after it."""
    tag = read_byte(data, offset)
    if tag == FLOAT_64:
        number, offset = np.int64(read_big_endian(data, offset + 1, offset + 9)).view(np.float64), offset + 9
    elif tag == FLOAT_32:
        bits = read_big_endian(data, offset + 1, offset + 5)
        number, offset = np.float64(np.uint32(bits).view(np.float32)), offset + 5
    elif tag == NIL or FALSE <= tag <= TRUE:
        number, offset = np.float64(np.nan if tag == NIL else tag - FALSE), offset + 1
    else:
        is_integer, integer = read_integer(data, offset)
        number, offset = np.float64(integer), get_span(data, offset)[1] if is_integer else end + 1
    return number if abs(number) < np.inf else np.nan, offset
