"""The event time of each record: its time field, or else its Kafka timestamp."""

from functools import partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from operators import limits
from operators.columnar.batches import NO_TIME, RowError
from operators.compiled.arrays import IntArray
from operators.serde.row_errors import DeserializationError, RowErrors, convert_column, format_value
from operators.serde.timestamps import (
    MAX_TIMESTAMP,
    MIN_TIMESTAMP,
    UNIT_THRESHOLDS,
    TimestampError,
    TimeUnit,
    parse_timestamp,
    try_parse_zoned_timestamps,
)

_MILLISECOND_LIST_TYPES = {
    "ms": list[Annotated[int, Meta(ge=MIN_TIMESTAMP, le=MAX_TIMESTAMP)]],
    "auto": list[Annotated[int, Meta(ge=UNIT_THRESHOLDS[0], lt=UNIT_THRESHOLDS[1])]],
}


def parse_time_field(values: list[Any], field: str, unit: TimeUnit, row_errors: RowErrors) -> IntArray:
    """Return epoch milliseconds, with `NO_TIME` where a value is missing or invalid."""
    if (timestamps := try_parse_zoned_timestamps(values)) is not None:
        return timestamps
    parse = partial(_parse_time_value, field, unit)
    passthrough_type = _MILLISECOND_LIST_TYPES.get(unit)
    return np.array(convert_column(parse, values, NO_TIME, row_errors, passthrough_type), np.int64)


def resolve_event_times(times: IntArray, kafka_timestamps: IntArray, row_errors: RowErrors) -> IntArray:
    """Default missing `times` to `kafka_timestamps` (-1 if absent), and reject those too far ahead."""
    max_times = kafka_timestamps + limits.MAX_FUTURE_MS
    if not len(times) or (times.min() > NO_TIME and times.max() <= max_times.min()):
        return times
    has_kafka_timestamp = (kafka_timestamps >= 0) & (kafka_timestamps <= MAX_TIMESTAMP)
    times = np.where((times == NO_TIME) & has_kafka_timestamp, kafka_timestamps, times)
    for row in np.flatnonzero(times == NO_TIME).tolist():
        message = "no time: the record has neither a time field nor a Kafka timestamp"
        row_errors.setdefault(row, RowError(message))
    for row in np.flatnonzero(has_kafka_timestamp & (times > max_times)).tolist():
        message = (
            f"time in the future: {times[row]} is over an hour ahead of the Kafka timestamp "
            f"{kafka_timestamps[row]}; see time-unit, and give ISO times their zone"
        )
        row_errors.setdefault(row, RowError(message))
    return times


def _parse_time_value(field: str, unit: TimeUnit, value: Any) -> int:
    if value is None:
        return NO_TIME
    try:
        return parse_timestamp(value, unit)
    except TimestampError as error:
        hint = "; see time-unit" if error.is_out_of_range else ""
        raise DeserializationError(f"bad time: {field!r} is {format_value(value)}, {error.reason}{hint}") from None
