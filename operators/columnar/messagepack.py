"""Kernels that read and write MessagePack scalars in a uint8 array. Writers return the end offset."""

from typing import Any

import numpy as np

from operators.compiled.arrays import Array
from operators.compiled.kernel import kernel


def make_constants(*numbers: int) -> Any:
    """Convert to int64, because numba specialises a kernel for each integer literal that it is passed."""
    return np.array(numbers, np.int64)


START, NIL, FALSE, TRUE, BIN_8, BIN_16, BIN_32 = make_constants(0, 0xC0, *range(0xC2, 0xC7))
FLOAT_32, FLOAT_64, UINT_8, UINT_16, UINT_32, UINT_64 = make_constants(*range(0xCA, 0xD0))
INT_8, INT_16, INT_32, INT_64 = make_constants(*range(0xD0, 0xD4))
STR_8, STR_16, STR_32, ARRAY_16, ARRAY_32, MAP_16, MAP_32 = make_constants(*range(0xD9, 0xE0))
FIX_MAP, FIX_ARRAY, FIX_STR, NEGATIVE_FIXINT = make_constants(0x80, 0x90, 0xA0, 0xE0)


@kernel(inline=True, entry_point=True)
def read_byte(data: Array, offset: int) -> int:
    """An unsigned index avoids numba's check for negative indexes."""
    return np.int64(data[np.uint64(offset)])  # type: ignore[return-value]


@kernel(inline=True, entry_point=True)
def read_big_endian(data: Array, start: int, end: int) -> int:
    number = 0
    if end - start == 8:
        for index in range(8):  # A constant trip count compiles to one load.
            number = number << 8 | read_byte(data, start + index)
    else:
        for offset in range(start, end):
            number = number << 8 | read_byte(data, offset)
    return number


@kernel(inline=True, entry_point=True)
def write_tagged_32(out: Array, offset: int, tag: int, number: int) -> int:
    out[np.uint64(offset)] = tag
    for index in range(4):
        out[np.uint64(offset + 4 - index)] = number >> 8 * index & 0xFF
    return offset + 5


@kernel(inline=True, entry_point=True)
def write_tagged_64(out: Array, offset: int, tag: int, number: Any) -> int:
    out[np.uint64(offset)] = tag
    for index in range(8):
        out[np.uint64(offset + 8 - index)] = number >> 8 * index & 0xFF
    return offset + 9


@kernel(inline=True, entry_point=True)
def copy_bytes(data: Array, start: int, end: int, out: Array, offset: int) -> int:
    """Copy whole 8-byte words, so both arrays need 7 bytes of padding."""
    for word_start in range(0, end - start, 8):
        word = read_big_endian(data, start + word_start, start + word_start + 8)
        for index in range(8):
            out[np.uint64(offset + word_start + 7 - index)] = word >> 8 * index & 0xFF
    return offset + end - start


@kernel(inline=True, entry_point=True)
def are_bytes_equal(data: Array, start: int, end: int, other: Array, offset: int) -> bool:
    """Compare whole 8-byte words, so both arrays need 7 bytes of padding."""
    for word_start in range(0, end - start, 8):
        word = read_big_endian(data, start + word_start, start + word_start + 8)
        if (word ^ read_big_endian(other, offset + word_start, offset + word_start + 8)) >> 8 * max(
            0, start + word_start + 8 - end
        ):
            return False
    return True


@kernel(inline=True, entry_point=True)
def is_string(data: Array, offset: int) -> bool:
    return FIX_STR <= read_byte(data, offset) < NIL or STR_8 <= read_byte(data, offset) <= STR_32


@kernel(inline=True, entry_point=True)
def get_span(data: Array, offset: int) -> tuple[int, int]:
    """Return the start and end of a scalar's payload. Any other item counts as its tag alone."""
    tag = read_byte(data, offset)
    if FIX_STR <= tag < NIL:
        return offset + 1, offset + 1 + tag - FIX_STR
    if FLOAT_32 <= tag <= INT_64:
        return offset + 1, offset + 1 + (1 << (tag & 3))
    if BIN_8 <= tag <= BIN_32 or STR_8 <= tag <= STR_32:
        start = offset + 1 + (1 << (tag - (BIN_8 if tag <= BIN_32 else STR_8)))
        return start, start + read_big_endian(data, offset + 1, start)
    return offset + 1, offset + 1


@kernel(inline=True, entry_point=True)
def read_integer(data: Array, offset: int) -> tuple[bool, int]:
    """Return whether the item is an integer that fits int64, and its value."""
    tag = read_byte(data, offset)
    if tag < FIX_MAP or tag >= NEGATIVE_FIXINT:
        return True, tag if tag < FIX_MAP else tag - 256
    if not UINT_8 <= tag <= INT_64:
        return False, 0
    size = 1 << (tag & 3)
    number = read_big_endian(data, offset + 1, offset + 1 + size)
    if tag <= UINT_64:
        return number >= 0, number
    return True, number << 64 - 8 * size >> 64 - 8 * size
