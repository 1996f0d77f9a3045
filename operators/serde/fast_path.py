"""The fast path decoder: one compiled loop over a batch of standard records.

It accepts only records that need no conversion. Any other record sends its whole batch to the general
decoder, which produces the same rows and reports the errors.
"""

from typing import Any, NamedTuple

import numpy as np
from msgspec import json
from msgspec.msgpack import Encoder, encode

from operators import limits
from operators.columnar.batches import NO_TIME
from operators.columnar.dictionary_column import DictionaryColumn
from operators.columnar.messagepack import (
    FALSE,
    FIX_MAP,
    TRUE,
    copy_bytes,
    get_span,
    is_string,
    read_big_endian,
    read_byte,
    read_integer,
)
from operators.columnar.messagepack_column import MessagePackColumn
from operators.compiled.arrays import Array, FloatArray, IntArray
from operators.compiled.kernel import kernel
from operators.serde.documents import DECODE_ERRORS, decode_documents
from operators.serde.fast_path_features import FieldNames, ScalarBuffer, append_scalar, read_list, read_map
from operators.serde.timestamps import MAX_TIMESTAMP, MIN_TIMESTAMP

_ID, _TS, _X, _Y = (int.from_bytes(encode(name)) for name in ("id", "ts", "x", "y"))

_decode_json, _encode_messagepack = json.Decoder().decode, Encoder().encode


class StandardBatch(NamedTuple):
    ids: MessagePackColumn[Any]
    ts: IntArray
    """`NO_TIME` where absent."""
    names: list[str]
    """The field name of each column of `x`. Empty for lists and labels."""
    x: FloatArray
    scalars: DictionaryColumn[Any]
    """The `y` of labels, or the texts of maps."""
    text_indexes: Array
    """For each value of a map, the index of its text in `scalars`, or -1."""


def try_decode_standard_batch(values: MessagePackColumn[Any], are_labels: bool) -> StandardBatch | None:
    """Return None unless each record has `id`, optionally `ts`, and `y` or an `x` like the first one's."""
    first = values.data[slice(*get_span(values.data, 0))].tobytes() if values else b""
    first_x = [] if are_labels else decode_documents([first], None, {})[0].get("x")
    if not (are_labels or _is_supported_x(first_x)):
        return None
    try:
        if first[:1] != b"{":
            return _try_scan_batch(values, first_x)
        # Try the first record alone, so that a non-standard batch is not decoded twice.
        if not _try_scan_batch(_transcode_json([first]), first_x):
            return None
        return _try_scan_batch(_transcode_json(values.tolist()), first_x)
    except DECODE_ERRORS:
        return None


def _is_supported_x(x: Any) -> bool:
    is_named = type(x) is dict and set(map(type, x)) == {str}
    return (is_named or type(x) is list) and 0 < len(x) <= limits.MAX_COLUMNS


def _try_scan_batch(values: MessagePackColumn[Any], first_x: Any) -> StandardBatch | None:
    data, row_count, width = values.data, len(values), len(first_x)
    if not row_count or width * row_count > len(data):
        return None
    names = list(first_x) if type(first_x) is dict else []
    ts, ids = np.empty(row_count, np.int64), np.empty_like(data)
    name_column = MessagePackColumn.from_values(names)
    x = np.full((row_count, width), np.nan) if names else np.empty((row_count, width))
    text_indexes = np.full((row_count, len(names)), -1, np.int32)
    scalars = ScalarBuffer(np.empty_like(data), np.zeros(2, np.int64))
    field_names = FieldNames(name_column.data, name_column.bounds)
    if not (ids_end := _scan_records(data, ids, ts, field_names, x, scalars, text_indexes)):
        return None
    id_column = MessagePackColumn.from_buffer(ids, ids_end, row_count)
    scalar_column = MessagePackColumn.from_buffer(scalars.data, *scalars.sizes.tolist())
    return StandardBatch(id_column, ts, names, x, DictionaryColumn.from_values(scalar_column), text_indexes)


def _transcode_json(values: list[Any]) -> MessagePackColumn[bytes]:
    """Convert JSON to MessagePack, which is faster than extracting the fields in Python."""
    if max(map(len, values)) > limits.MAX_RECORD_BYTES:
        return MessagePackColumn.from_values([])
    return MessagePackColumn.from_values(map(_encode_messagepack, map(_decode_json, values)))


@kernel
def _scan_records(
    data: Array, ids: Array, ts: IntArray, names: FieldNames, x: FloatArray, scalars: ScalarBuffer, text_indexes: Array
) -> int:
    """Return the bytes written to `ids`, or 0 on failure. If `x` has no columns, the records are labels."""
    offset = ids_end = 0
    for row in range(len(ts)):
        offset, end = get_span(data, offset)
        if not 0 < end - offset <= limits.MAX_RECORD_BYTES:
            return 0
        field_count, offset = read_byte(data, offset) - FIX_MAP, offset + 1
        if not 2 <= field_count <= 3:
            return 0
        ts[row], has_id, has_payload = NO_TIME, False, False
        for _ in range(field_count):
            value_start = get_span(data, offset)[1]
            if not offset < value_start < min(end, offset + 4):
                return 0
            name, offset = read_big_endian(data, offset, value_start), get_span(data, value_start)[1]
            if offset > end:
                return 0
            is_integer, integer = read_integer(data, value_start)
            if name == _ID and not has_id and (is_integer or _is_short_ascii(data, value_start)):
                has_id, ids_end = True, copy_bytes(data, value_start, offset, ids, ids_end)
            elif name == _TS and is_integer and MIN_TIMESTAMP <= integer <= MAX_TIMESTAMP:
                ts[row] = integer
            elif has_payload or name != (_X if x.shape[1] else _Y):
                return 0
            elif text_indexes.shape[1]:
                has_payload = True
                offset = read_map(data, value_start, end, names, x[row], text_indexes[row], scalars)
            elif x.shape[1]:
                has_payload, offset = True, read_list(data, value_start, end, x[row])
            elif is_integer or FALSE <= read_byte(data, value_start) <= TRUE or _is_short_ascii(data, value_start):
                has_payload = True
                append_scalar(data, value_start, offset, scalars)
            else:
                return 0
            if offset > end:
                return 0
        if not (has_id and has_payload and offset == end):
            return 0
    return ids_end


@kernel(inline=True, entry_point=True)
def _is_short_ascii(data: Array, offset: int) -> bool:
    """Return whether the item is a string of 1 to 255 ASCII characters."""
    start, end = get_span(data, offset)
    if not (is_string(data, offset) and 0 < end - start < 256):
        return False
    bits = 0
    for position in range(start, end):
        bits |= read_byte(data, position)
    return bits < 0x80
