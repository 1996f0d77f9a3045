"""The parser of ISO 8601 texts and epoch numbers, for records, files, options and arrays. Needs no numba."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import repeat
from operator import floordiv, sub
from typing import Any, Literal

import numpy as np

from operators.compiled.arrays import Array, IntArray
from operators.errors import UserError
from operators.serde.row_errors import format_value

type EpochUnit = Literal["s", "ms", "us", "ns"]
TimeUnit = Literal["auto", "s", "ms", "us", "ns"]

MIN_TIMESTAMP, MAX_TIMESTAMP = -62_135_596_800_000, 253_402_300_799_999
"""The years 1 to 9999, in epoch milliseconds."""
TICKS_PER_SECOND: dict[EpochUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
UNIT_THRESHOLDS = (10**11, 10**14, 10**17)
"""The smallest magnitudes that `auto` reads as ms, us and ns. Correct from March 1973 to the year 5138."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_UNITS = tuple(TICKS_PER_SECOND)
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_COMPACT_DATE_LENGTHS = {"auto": (8, 12, 14), "ms": (8,)}
_INVALID = "not ISO 8601 (2025-03-01, 2025-03-01T12:30:00Z) or an epoch number"
_OUT_OF_RANGE = "outside the years 1 to 9999"


class TimestampError(UserError):
    def __init__(self, value: Any, reason: str) -> None:
        super().__init__(f"{format_value(value)} is not a time: it is {reason}")
        self.reason = reason
        self.is_out_of_range = reason == _OUT_OF_RANGE


def parse_timestamp(value: Any, unit: TimeUnit = "auto") -> int:
    """Convert a text, number, `date`, `datetime` or `datetime64` to epoch milliseconds, or raise.

    `unit` applies to epoch numbers; `auto` infers it from the magnitude. A time without an offset is in UTC.
    A text of digits is a date if it is a valid YYYYMMDD from 1900 to 2099 and `unit` is `auto` or `ms`;
    with `auto`, so are YYYYMMDDhhmm and YYYYMMDDhhmmss. Floats are rounded, and other values floored.

    >>> {parse_timestamp(value) for value in ("1996-05-07T10:00+10:00", "19960507", 831_427_200)}
    {831427200000}
    """
    try:
        timestamp = _convert_value(_parse_text(value, unit) if isinstance(value, str) else value, unit)
    except ValueError, OverflowError:
        raise TimestampError(value, _INVALID) from None
    if not MIN_TIMESTAMP <= timestamp <= MAX_TIMESTAMP:
        raise TimestampError(value, _OUT_OF_RANGE)
    return timestamp


def parse_timestamps(values: Sequence[Any] | Array, unit: TimeUnit = "auto") -> IntArray:
    """Apply `parse_timestamp` to a column. The first invalid or missing value raises `TimestampError`.

    >>> parse_timestamps(np.array([1.7e9, 1.7e12, 1.7e15])).tolist()
    [1700000000000, 1700000000000, 1700000000000]
    """
    if isinstance(values, np.ndarray) and values.dtype.kind in "iufM":
        timestamps = _convert_array(values, unit)
    else:
        values = values.tolist() if isinstance(values, np.ndarray) else values
        timestamps = try_parse_zoned_timestamps(values)
    if timestamps is None:
        return np.fromiter(map(parse_timestamp, values, repeat(unit)), np.int64, len(values))
    return timestamps


def infer_epoch_unit(number: float) -> EpochUnit:
    return _UNITS[bisect_right(UNIT_THRESHOLDS, abs(number))]


def try_parse_zoned_timestamps(values: Sequence[Any]) -> IntArray | None:
    """Fast path for ISO 8601 texts or datetimes that all have an offset. Return None for other columns."""
    if not len(values) or type(values[0]) not in (str, datetime):
        return None
    datetimes = map(datetime.fromisoformat, values) if type(values[0]) is str else values
    try:
        elapsed = map(sub, datetimes, repeat(_EPOCH))
        timestamps = np.fromiter(map(floordiv, elapsed, repeat(_MILLISECOND)), np.int64)
    except TypeError, ValueError:
        return None
    return timestamps if _is_in_range(timestamps) else None


def _parse_text(text: str, unit: TimeUnit) -> datetime | float:
    text = text.strip()
    if number := _NUMBER.fullmatch(text):
        if number.lastindex:
            return float(text)
        if len(text) in _COMPACT_DATE_LENGTHS.get(unit, ()) and text.startswith(("19", "20")):
            with suppress(ValueError):
                return datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}")
        return int(text)
    # BigQuery and Ruby append " UTC", and Java appends the zone id in brackets.
    return datetime.fromisoformat(text.partition("[")[0].upper().removesuffix(" UTC").removesuffix(" GMT"))


def _convert_value(value: Any, unit: TimeUnit) -> int:
    if isinstance(value, datetime):
        return ((value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return int(value) * 1000 // _get_ticks_per_second(int(value), unit)
    if isinstance(value, float | np.floating | Decimal):
        return round(float(value) * 1000 / _get_ticks_per_second(float(value), unit))
    if isinstance(value, date):
        return (value - _EPOCH.date()) // _MILLISECOND
    if isinstance(value, np.datetime64) and not np.isnat(value):
        return int(value.astype("datetime64[ms]").astype(np.int64))
    raise ValueError(f"unsupported type {type(value).__name__}")


def _get_ticks_per_second(number: float, unit: TimeUnit) -> int:
    return TICKS_PER_SECOND[infer_epoch_unit(number) if unit == "auto" else unit]


def _convert_array(values: Array, unit: TimeUnit) -> IntArray | None:
    """Vectorised `_convert_value`. Return None if any value is invalid, or does not fit int64."""
    if values.dtype.kind == "M":
        timestamps = values.astype("datetime64[ms]").astype(np.int64)
        return timestamps if _is_in_range(timestamps) else None
    is_float = values.dtype.kind == "f"
    # Bounding the magnitude first rejects NaN, and keeps the arithmetic below from overflowing.
    numbers: Array = values.astype(np.float64)
    if not (np.abs(numbers) < 2.0**63).all():
        return None
    numbers = numbers if is_float else values.astype(np.int64)
    ticks: Any
    if unit == "auto":
        unit_indexes = np.searchsorted(UNIT_THRESHOLDS, np.abs(numbers), side="right")
        ticks = np.array(list(TICKS_PER_SECOND.values()))[unit_indexes]
    else:
        ticks = TICKS_PER_SECOND[unit]
    if is_float:
        milliseconds = np.rint(numbers * 1000 / ticks)
    else:
        seconds, remainders = np.divmod(numbers, ticks)
        milliseconds = seconds * 1000.0 + remainders * 1000 // ticks
    return milliseconds.astype(np.int64) if _is_in_range(milliseconds) else None


def _is_in_range(timestamps: Array) -> bool:
    return bool(timestamps.min(initial=0) >= MIN_TIMESTAMP and timestamps.max(initial=0) <= MAX_TIMESTAMP)
