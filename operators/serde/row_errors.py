"""Per-row error handling: an invalid record is dead-lettered without failing its batch."""

from collections.abc import Callable
from typing import Any

import msgspec

from operators.columnar.batches import RowError, RowErrorKind

type RowErrors = dict[int, RowError]
"""The first error of each invalid row, by row index."""

_CHUNK_SIZE = 256
_MAX_FORMATTED_LENGTH = 40


class DeserializationError(Exception):
    """One record is invalid. The message becomes its dead letter's `detail`."""

    def __init__(self, message: str, kind: RowErrorKind = RowErrorKind.MALFORMED) -> None:
        super().__init__(message)
        self.row_error = RowError(message, kind)


def convert_column[Item](
    convert: Callable[[Any], Item],
    values: list[Any],
    placeholder: Item,
    row_errors: RowErrors,
    passthrough_type: Any = None,
) -> list[Item]:
    """Apply `convert` to each value. A row that fails gets `placeholder`, and an entry in `row_errors`.

    `passthrough_type` is a list type whose items `convert` would return unchanged. A chunk that matches it
    is validated in one msgspec call.
    """
    converted: list[Item] = []
    for start in range(0, len(values), _CHUNK_SIZE):
        chunk = values[start : start + _CHUNK_SIZE]
        if passthrough_type and _matches_type(chunk, passthrough_type):
            converted += chunk
            continue
        for value in chunk:
            try:
                converted.append(convert(value))
            except DeserializationError as error:
                row_errors.setdefault(len(converted), error.row_error)
                converted.append(placeholder)
    return converted


def format_value(value: Any) -> str:
    """Return an escaped, truncated representation of `value` for an error message."""
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    text = repr(value[: _MAX_FORMATTED_LENGTH + 1] if isinstance(value, str | bytes) else value)
    return text if len(text) <= _MAX_FORMATTED_LENGTH else f"{text[:_MAX_FORMATTED_LENGTH]}…"


def _matches_type(values: list[Any], list_type: Any) -> bool:
    try:
        msgspec.convert(values, list_type)
    except msgspec.ValidationError, OverflowError:
        return False
    return True
