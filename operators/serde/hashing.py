"""MurmurHash3 (x64, 128 bits, seed 0) of each item's text, in one compiled loop over a MessagePack column.

Calling a hashing library per id costs five times as much. Checkpoints store these hashes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from operators.columnar.messagepack import UINT_64, get_span, read_byte, read_integer
from operators.columnar.messagepack_column import PADDING_BYTES, MessagePackColumn
from operators.compiled.arrays import Array
from operators.compiled.kernel import kernel

_C1, _C2 = np.uint64(0x87C37B91114253D5), np.uint64(0x4CF5AD432745937F)
_ADD1, _ADD2 = np.uint64(0x52DCE729), np.uint64(0x38495AB5)
_FINAL1, _FINAL2 = np.uint64(0xFF51AFD7ED558CCD), np.uint64(0xC4CEB9FE1A85EC53)
_FIVE, _TEN = np.uint64(5), np.uint64(10)
_MAX_DECIMAL_LENGTH = 21


def hash_ids(ids: Sequence[Any] | Array) -> Array:
    """Like `hash_texts`, but also accepts integers beyond 64 bits."""
    try:
        return hash_texts(ids)
    except OverflowError:
        return hash_texts(list(map(str, ids)))


def hash_texts(items: Sequence[Any] | Array) -> Array:
    """Return uint64, shape (rows, 2). Text is hashed as UTF-8, an integer in decimal, and None as empty."""
    hashes = np.empty((len(items), 2), np.uint64)
    digits = np.empty(_MAX_DECIMAL_LENGTH + PADDING_BYTES, np.uint8)
    _hash_items(MessagePackColumn.from_values(items).data, digits, hashes)
    return hashes


@kernel
def _hash_items(data: Array, digits: Array, hashes: Array) -> None:
    offset = 0
    for row in range(len(hashes)):
        start, end = get_span(data, offset)
        is_integer, integer = read_integer(data, offset)
        if is_integer or read_byte(data, offset) == UINT_64:
            start = _write_decimal(integer, is_integer and integer < 0, digits)
            hashes[row, 0], hashes[row, 1] = _compute_murmur3(digits, start, _MAX_DECIMAL_LENGTH)
        else:
            hashes[row, 0], hashes[row, 1] = _compute_murmur3(data, start, end)
        offset = end


@kernel(inline=True)
def _write_decimal(integer: int, is_negative: bool, digits: Array) -> int:
    """Write `integer` right-aligned in `digits[:_MAX_DECIMAL_LENGTH]`, and return its start."""
    quotient, start = np.uint64(-integer if is_negative else integer), _MAX_DECIMAL_LENGTH
    while quotient or start == _MAX_DECIMAL_LENGTH:
        start -= 1
        digits[start], quotient = quotient % _TEN + np.uint64(ord("0")), quotient // _TEN
    digits[start - 1] = ord("-")
    return start - is_negative


@kernel(inline=True)
def _compute_murmur3(data: Array, start: int, end: int) -> tuple[Any, Any]:
    h1 = h2 = np.uint64(0)
    for offset in range(start, end, 16):
        is_full_block = offset + 16 <= end
        h1 ^= _rotate_left(_read_little_endian(data, offset, end) * _C1, 31) * _C2
        if is_full_block:
            h1 = (_rotate_left(h1, 27) + h2) * _FIVE + _ADD1
        h2 ^= _rotate_left(_read_little_endian(data, offset + 8, end) * _C2, 33) * _C1
        if is_full_block:
            h2 = (_rotate_left(h2, 31) + h1) * _FIVE + _ADD2
    h1, h2 = h1 ^ np.uint64(end - start), h2 ^ np.uint64(end - start)
    h1, h2 = _finalize_hash(h1 + h2), _finalize_hash(h1 + h2 + h2)
    return h1 + h2, h1 + h2 + h2


@kernel(inline=True)
def _read_little_endian(data: Array, offset: int, end: int) -> Any:
    """Read 8 bytes, with those from `end` on as zero."""
    word = 0
    for index in range(8):  # A constant trip count compiles to one load.
        word |= read_byte(data, offset + index) << 8 * index
    return np.uint64(word if end - offset >= 8 else word & (1 << 8 * max(0, end - offset)) - 1)


@kernel(inline=True)
def _rotate_left(word: Any, bits: int) -> Any:
    return word << np.uint64(bits) | word >> np.uint64(64 - bits)


@kernel(inline=True)
def _finalize_hash(word: Any) -> Any:
    word = (word ^ word >> np.uint64(33)) * _FINAL1
    word = (word ^ word >> np.uint64(33)) * _FINAL2
    return word ^ word >> np.uint64(33)
