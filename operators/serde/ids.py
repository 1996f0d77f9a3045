"""Event ids. They are compared as text, so 7 and "7" are the same event."""

from decimal import Decimal
from typing import Any
from uuid import UUID

from operators import limits
from operators.columnar.batches import EventId
from operators.serde.row_errors import DeserializationError, format_value

MESSAGEPACK_INTEGERS = range(-(2**63), 2**64)


def is_exact_integer(value: Any) -> bool:
    """Return whether `value` is an integral float or decimal that is small enough to be exact."""
    return type(value) in (float, Decimal) and abs(value) < 2**53 and value == int(value)


def convert_id(value: Any, field: str) -> EventId:
    value_type = type(value)
    if value_type is str and 0 < len(value) <= limits.MAX_ID_LENGTH:
        return value
    if value_type is int and value.bit_length() <= limits.MAX_ID_LENGTH:
        return value if value in MESSAGEPACK_INTEGERS else str(value)
    if is_exact_integer(value):
        return int(value)
    if value_type is UUID:
        return str(value)
    if value_type is bytes:
        return convert_id(value.hex(), field)
    if value is None:
        raise DeserializationError(f"no id: the field {field!r} is missing")
    raise DeserializationError(
        f"bad id: {field!r} is {format_value(value)}, not an integer or 1 to {limits.MAX_ID_LENGTH} characters"
    )
