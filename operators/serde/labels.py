"""Label validation, and the canonical name of a label's class."""

import re
from typing import Any

from operators import limits
from operators.columnar.batches import Label
from operators.serde.ids import MESSAGEPACK_INTEGERS, is_exact_integer
from operators.serde.row_errors import DeserializationError, format_value

_INTEGER_TEXT = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_BOOLEANS = {"false": False, "true": True}


def get_class_name(label: Label | float) -> str:
    """Return the text that all representations of a class share.

    >>> {get_class_name(label) for label in (0, "0", 0.0, "0.0", False, "false", "FALSE")}
    {'0'}
    """
    value = parse_label(label) if isinstance(label, str) else label
    return str(value) if isinstance(value, str) or not float(value).is_integer() else str(int(value))


def parse_label(text: str) -> Label:
    """Parse `text` as an integer or a boolean, or else return it unchanged."""
    match = _INTEGER_TEXT.fullmatch(text)
    return int(match[1]) if match else _BOOLEANS.get(text.lower(), text)


def convert_label(value: Any, field: str) -> Label:
    value_type = type(value)
    if value_type is bool or (value_type is int and value in MESSAGEPACK_INTEGERS):
        return value
    if value_type is str and 0 < len(value) <= limits.MAX_NAME_LENGTH:
        return value
    if is_exact_integer(value):
        return int(value)
    if value is None:
        raise DeserializationError(f"no label: the field {field!r} is missing; see label-field and label-value")
    raise DeserializationError(
        f"bad label: {field!r} is {format_value(value)}, "
        f"not an integer, a boolean or 1 to {limits.MAX_NAME_LENGTH} characters"
    )
