"""Decodes Avro records to maps. Logical timestamps, dates, decimals and UUIDs become Python objects."""

import json
from collections.abc import Callable
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

_MAX_DECIMAL_BYTES = 128
_read_decimal = LOGICAL_READERS["bytes-decimal"]


def _read_bounded_decimal(data: bytes, *schemas: Any) -> Any:
    """Decoding a decimal is quadratic in its length: a megabyte takes over a minute."""
    if len(data) > _MAX_DECIMAL_BYTES:
        raise ValueError(f"a decimal has {len(data)} bytes, and the limit is {_MAX_DECIMAL_BYTES}")
    return _read_decimal(data, *schemas)


LOGICAL_READERS["bytes-decimal"] = _read_bounded_decimal


def create_avro_decoder(schema: str, references: dict[str, str]) -> Callable[[bytes], Any]:
    named_schemas: dict[str, Any] = {}
    for text in references.values():
        parse_schema(json.loads(text), named_schemas)
    parsed = parse_schema(json.loads(schema), named_schemas)
    _check_bounded(parsed, named_schemas, ())

    def decode_payload(payload: bytes) -> Any:
        stream = BytesIO(payload)
        record = schemaless_reader(stream, parsed)
        if stream.tell() < len(payload):
            raise ValueError(f"{len(payload) - stream.tell()} trailing bytes")
        return record

    return decode_payload


def _check_bounded(schema: Any, named_schemas: dict[str, Any], ancestors: tuple[str, ...]) -> bool:
    """Return whether a value takes any bytes. Reject arrays of empty items, which can exhaust memory."""
    if isinstance(schema, str):
        return (
            _check_bounded(named_schemas[schema], named_schemas, ancestors)
            if schema in named_schemas
            else schema != "null"
        )
    if isinstance(schema, list):
        for branch in schema:
            _check_bounded(branch, named_schemas, ancestors)
        return True
    kind = schema["type"]
    if kind in ("record", "error"):
        if schema["name"] in ancestors:
            return True
        path = (*ancestors, schema["name"])
        return sum(_check_bounded(field["type"], named_schemas, path) for field in schema["fields"]) > 0
    if kind == "array" and not _check_bounded(schema["items"], named_schemas, ancestors):
        raise ValueError("an array's items are always empty")
    if kind == "map":
        _check_bounded(schema["values"], named_schemas, ancestors)
    return kind != "null" and schema.get("size") != 0
