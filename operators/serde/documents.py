"""Decodes record values to maps, from MessagePack, JSON or the Schema Registry wire format."""

import json
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import msgspec

from operators import limits
from operators.columnar.batches import RowErrorKind
from operators.columnar.raw_records import get_original_size
from operators.serde.row_errors import DeserializationError, RowErrors

type Document = dict[Any, Any]
type FramedDecoder = Callable[[bytes], Any]
"""Decodes the Schema Registry wire format. Any error but `DeserializationError` fails the whole batch."""

DECODE_ERRORS = (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError, MemoryError)
TOO_DEEP_MESSAGE = f"too deep: the record is nested over {limits.MAX_DEPTH} levels"

_MESSAGEPACK_MAP_TAGS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])
_decode_messagepack = msgspec.msgpack.Decoder(dict, ext_hook=lambda _, content: bytes(content)).decode
_decode_json = msgspec.json.Decoder(dict).decode


def _is_messagepack(value: bytes) -> bool:
    return value[0] in _MESSAGEPACK_MAP_TAGS


def decode_documents(values: list[Any], decode_framed: FramedDecoder | None, row_errors: RowErrors) -> list[Document]:
    """Return one map per value, which is empty if the value is invalid."""
    documents: list[Document] = []
    # An item takes at least one byte, so short records cannot exceed MAX_RECORD_VALUES.
    are_short = max(map(len, filter(None, values)), default=0) <= limits.MAX_RECORD_VALUES
    remaining = iter(values)
    for value in remaining:
        if are_short and value and value[0]:
            decode = _decode_messagepack if _is_messagepack(value) else _decode_json
            try:
                # On an error, `extend` keeps the earlier documents, and `remaining` resumes after it.
                documents.append(decode(value))
                documents.extend(map(decode, remaining))
                break
            except DECODE_ERRORS:
                value = values[len(documents)]
        try:
            documents.append(_decode_document(value, decode_framed))
        except DeserializationError as error:
            row_errors[len(documents)] = error.row_error
            documents.append({})
    return documents


def _decode_document(value: bytes | None, decode_framed: FramedDecoder | None) -> Document:
    if not value:
        raise DeserializationError("no value: the record is a tombstone, or empty", RowErrorKind.TOMBSTONE)
    if len(value) > limits.MAX_RECORD_BYTES:
        raise DeserializationError(
            f"too large: {get_original_size(value)} bytes, and the limit is {limits.MAX_RECORD_BYTES}",
            RowErrorKind.OVERSIZE,
        )
    document = _decode_framed(value, decode_framed) if value[0] == 0 else _decode_plain(value)
    if not isinstance(document, dict):
        raise DeserializationError("malformed: the value is not a map of fields")
    if len(value) > limits.MAX_RECORD_VALUES:
        _check_value_count(document)
    return document


def get_nested_field(documents: Sequence[Document], path: str) -> list[Any]:
    """Return each document's value at the dotted `path`, or None."""
    values = list(map(dict.get, documents, repeat(path)))
    head, dot, rest = path.partition(".")
    if not dot:
        return values
    parents = [parent if type(parent) is dict else {} for parent in get_nested_field(documents, head)]
    inner = get_nested_field(parents, rest)
    return [nested if value is None else value for value, nested in zip(values, inner, strict=True)]


def _decode_framed(value: bytes, decode_framed: FramedDecoder | None) -> Any:
    if decode_framed is None:
        raise DeserializationError("malformed: it begins like Avro, Protobuf or JSON Schema; set schema-registry")
    return decode_framed(value)


def _decode_plain(value: bytes) -> Any:
    try:
        return _decode_messagepack(value) if _is_messagepack(value) else decode_json(value)
    except RecursionError:
        raise DeserializationError(TOO_DEEP_MESSAGE) from None
    except DECODE_ERRORS as error:
        raise DeserializationError(f"malformed: not a MessagePack map or a JSON object ({error})") from None


def decode_json(value: bytes) -> Any:
    try:
        return _decode_json(value)
    except msgspec.DecodeError:
        # Python writes unquoted NaN and Infinity, and .NET a byte-order mark. Strict JSON forbids both.
        document = json.loads(value.decode("utf-8-sig"))
        msgspec.json.encode(document)  # Rejects the lone surrogates that `json` accepts.
        return document


def _check_value_count(document: Document) -> None:
    stack: list[Any] = [document]
    count = 0
    while stack:
        container = stack.pop()
        count += len(container)
        if count > limits.MAX_RECORD_VALUES:
            raise DeserializationError(
                f"too large: the record holds over {limits.MAX_RECORD_VALUES} values", RowErrorKind.OVERSIZE
            )
        items = container.values() if type(container) is dict else container
        stack += [item for item in items if type(item) in (dict, list)]
