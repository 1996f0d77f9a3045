"""Encodes predictions as MessagePack in one compiled loop, with no Python map per prediction."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.msgpack import decode

from operators.columnar.batches import Label
from operators.columnar.dictionary_column import DictionaryColumn
from operators.columnar.messagepack import (
    ARRAY_32,
    BIN_32,
    FIX_MAP,
    FLOAT_64,
    INT_64,
    MAP_32,
    NIL,
    START,
    UINT_32,
    copy_bytes,
    get_span,
    make_constants,
    write_tagged_32,
    write_tagged_64,
)
from operators.columnar.messagepack_column import MessagePackColumn
from operators.columnar.predictions import PredictionBatch
from operators.compiled.arrays import Array, FloatArray, IntArray
from operators.compiled.kernel import kernel

_FIELDS = ("id", "key", "ts", "y", "p", "proba", "n", "score")
_ID, _KEY, _TS, _Y, _P, _PROBA, _N, _SCORE, _CLASSES = make_constants(*range(len(_FIELDS) + 1))
_ROW_OVERHEAD_BYTES = 96
"""An upper bound on a record's size, excluding its id, key, label and probabilities."""
_CHUNK_ROWS = 1000
"""Small enough for a chunk to stay in the CPU cache until it is sent."""


def encode_predictions(
    predictions: PredictionBatch, keys: DictionaryColumn[str | None], classes: Sequence[Label], class_names: list[str]
) -> Iterator[list[bytes]]:
    """Yield the encoded records in chunks."""
    ids = MessagePackColumn.from_values(predictions.ids)
    constant_tokens = [*_FIELDS, *(*pair for pair in zip(classes, class_names, strict=True))]
    tokens = MessagePackColumn.from_values(constant_tokens + keys.values)
    key_bounds = tokens.bounds[len(constant_tokens) :]
    max_key_bytes = int(np.diff(key_bounds).max(initial=0))
    row_bytes = _ROW_OVERHEAD_BYTES + int(key_bounds[0]) + max_key_bytes + 9 * len(class_names)
    out = np.empty(len(ids.data) + min(len(ids), _CHUNK_ROWS) * row_bytes, np.uint8)
    columns: tuple[Array, ...] = (
        keys.codes + np.int64(len(constant_tokens)),
        np.ascontiguousarray(predictions.ts, np.int64),
        np.ascontiguousarray(predictions.y, np.int64),
        np.ascontiguousarray(predictions.n, np.int64),
        np.ascontiguousarray(predictions.proba[:, : len(class_names)], np.float64),
        np.ascontiguousarray([] if predictions.score is None else predictions.score, np.float64),
    )
    id_start = 0
    for start in range(0, len(ids), _CHUNK_ROWS):
        chunk = (column[start : start + _CHUNK_ROWS] for column in columns)
        id_start, end = _write_records(ids.data, id_start, tokens.data, tokens.bounds, out, *chunk)
        yield decode(out[:end].data)


@kernel
def _write_records(
    ids: Array,
    id_start: int,
    tokens: Array,
    bounds: IntArray,
    out: Array,
    keys: IntArray,
    ts: IntArray,
    y: IntArray,
    n: IntArray,
    proba: FloatArray,
    score: FloatArray,
) -> tuple[int, int]:
    """Write an array with one binary item per record, so that one call to `decode` splits them.

    Return the offset of the next id, and the end of the array.
    """
    offset = write_tagged_32(out, START, ARRAY_32, len(ts))
    for row in range(len(ts)):
        record_start = offset
        out[offset + 5] = FIX_MAP + (8 if len(score) else 7)
        id_end = get_span(ids, id_start)[1]
        offset = copy_bytes(ids, id_start, id_end, out, _write_token(tokens, bounds, _ID, out, offset + 6))
        offset = _write_token(tokens, bounds, _KEY, out, offset)
        offset = _write_token(tokens, bounds, keys[row], out, offset)
        id_start = id_end
        offset = _write_integer(ts[row], out, _write_token(tokens, bounds, _TS, out, offset))
        offset = _write_token(tokens, bounds, _Y, out, offset)
        if y[row] >= 0:
            offset = _write_token(tokens, bounds, _CLASSES + 2 * y[row], out, offset)
        else:
            offset = _write_float(np.nan, out, offset)
        p = proba[row, y[row]] if 0 <= y[row] < proba.shape[1] else np.nan
        offset = _write_float(p, out, _write_token(tokens, bounds, _P, out, offset))
        offset = _write_token(tokens, bounds, _PROBA, out, offset)
        offset = _write_probabilities(proba[row], tokens, bounds, out, offset)
        offset = _write_integer(n[row], out, _write_token(tokens, bounds, _N, out, offset))
        if len(score):
            offset = _write_float(score[row], out, _write_token(tokens, bounds, _SCORE, out, offset))
        write_tagged_32(out, record_start, BIN_32, offset - record_start - 5)
    return id_start, offset


@kernel(inline=True, entry_point=True)
def _write_probabilities(proba: FloatArray, tokens: Array, bounds: IntArray, out: Array, offset: int) -> int:
    count = 0
    for p in proba:
        count += p == p
    if count < 16:
        out[offset], offset = FIX_MAP + count if count else NIL, offset + 1
    else:
        offset = write_tagged_32(out, offset, MAP_32, count)
    for class_index, p in enumerate(proba):
        if p == p:
            offset = _write_token(tokens, bounds, _CLASSES + 2 * class_index + 1, out, offset)
            offset = _write_float(p, out, offset)
    return offset


@kernel(inline=True, entry_point=True)
def _write_token(tokens: Array, bounds: IntArray, token: int, out: Array, offset: int) -> int:
    return copy_bytes(tokens, bounds[np.uint64(token)], bounds[np.uint64(token + 1)], out, offset)


@kernel(inline=True, entry_point=True)
def _write_integer(number: int, out: Array, offset: int) -> int:
    if 0 <= number < 1 << 32:
        return write_tagged_32(out, offset, UINT_32, number)
    return write_tagged_64(out, offset, INT_64, number)


@kernel(inline=True, entry_point=True)
def _write_float(number: float, out: Array, offset: int) -> int:
    """Write NaN as nil."""
    if number != number:
        out[offset] = NIL
        return offset + 1
    return write_tagged_64(out, offset, FLOAT_64, np.float64(number).view(np.int64))
