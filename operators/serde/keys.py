"""Model keys, from the Kafka key or from a field."""

from contextlib import suppress
from typing import Any

from operators import limits
from operators.columnar.batches import KeyColumn
from operators.columnar.dictionary_column import DictionaryColumn
from operators.compiled.arrays import Array
from operators.serde.documents import FramedDecoder
from operators.serde.hashing import hash_texts
from operators.serde.row_errors import DeserializationError, RowErrors, convert_column, format_value

_MAX_SCHEMA_ID = 1 << 20
"""Above any real id. Without this bound, every 8-byte card number would be looked up as a schema."""


def parse_key_field(values: list[Any], field: str, row_errors: RowErrors) -> KeyColumn:
    def convert_key(value: Any) -> bytes | None:
        if isinstance(value, dict | list) or (isinstance(value, int) and value.bit_length() > limits.MAX_KEY_BYTES):
            raise DeserializationError(f"bad key: {field!r} is {format_value(value)}, not text or a number")
        return value if value is None or type(value) is bytes else str(value).encode()

    return DictionaryColumn.from_values(convert_column(convert_key, values, None, row_errors))


def format_key(key: bytes | None) -> str | None:
    """Return the key as it appears in outputs."""
    return None if key is None else key.decode(errors="backslashreplace")


def resolve_model_keys(
    keys: KeyColumn, id_hashes: Array, decode_framed: FramedDecoder | None, row_errors: RowErrors
) -> KeyColumn:
    """Replace with None (the partition's model) each key that is empty or equals its event's id."""
    present = list(filter(None, keys.values))
    if len(present) < len(keys.values):
        keys = DictionaryColumn([key or None for key in keys.values], keys.codes)
    if not present:
        return keys
    if max(map(len, present)) > limits.MAX_KEY_BYTES:
        keys = DictionaryColumn.from_values(convert_column(_check_key_length, list(keys), None, row_errors))
    hash_matches = hash_texts(keys.values).take(keys.codes, axis=0) == id_hashes
    if min(present) < b"#":  # A key that needs unwrapping starts with a quote or a control byte.
        unwrapped = [key and _unwrap_key(key, decode_framed) for key in keys.values]
        hash_matches |= hash_texts(unwrapped).take(keys.codes, axis=0) == id_hashes
    return keys.replace_with_none(hash_matches.all(axis=1)) if hash_matches.any() else keys


def _check_key_length(key: bytes | None) -> bytes | None:
    if key and len(key) > limits.MAX_KEY_BYTES:
        raise DeserializationError(f"bad key: {len(key)} bytes, and the limit is {limits.MAX_KEY_BYTES}")
    return key


def _unwrap_key(key: bytes, decode_framed: FramedDecoder | None) -> bytes:
    """Return the text of a key that a JSON, Java integer or Schema Registry serialiser wrote."""
    if key[0] == key[-1] == ord('"'):
        return key[1:-1]
    if key[0] == 0 and 0 < int.from_bytes(key[:5]) < _MAX_SCHEMA_ID and decode_framed:
        with suppress(DeserializationError):
            value = decode_framed(key)
            parts = list(value.values()) if isinstance(value, dict) else [value]
            return str(parts[0]).encode() if len(parts) == 1 else key
    if key[0] < ord(" ") and len(key) in (4, 8):
        return b"%d" % int.from_bytes(key)
    return key
