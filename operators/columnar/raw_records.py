"""Kafka records as columns, with no Python object per record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from operators.columnar.messagepack_column import MessagePackColumn
from operators.compiled.arrays import IntArray
from operators.limits import MAX_RECORD_BYTES

_SIZE_SUFFIX_BYTES = 8


@dataclass
class RawRecords:
    values: MessagePackColumn[bytes | None]
    """An oversize value is truncated, but still exceeds the limit. `get_original_size` returns its true size."""
    keys: MessagePackColumn[bytes | None]
    timestamps: IntArray
    """Kafka's timestamps, with -1 for none."""
    has_truncated_values: bool = False

    @classmethod
    def from_messages(cls, messages: Sequence[Any]) -> RawRecords:
        """Convert confluent-kafka `Message` objects."""
        timestamps = np.fromiter([message.timestamp()[1] for message in messages], np.int64, len(messages))
        values, keys = (
            map(getattr(type(messages[0]), name), messages) if messages else () for name in ("value", "key")
        )
        # A message's length is its value's.
        if has_oversize := max(map(len, messages), default=0) > MAX_RECORD_BYTES:
            values = map(_truncate_value, values)
        return cls(MessagePackColumn.from_values(values), MessagePackColumn.from_values(keys), timestamps, has_oversize)

    @classmethod
    def concatenate(cls, parts: Sequence[RawRecords]) -> RawRecords:
        return cls(
            MessagePackColumn.concatenate([part.values for part in parts]),
            MessagePackColumn.concatenate([part.keys for part in parts]),
            np.concatenate([part.timestamps for part in parts]),
            any(part.has_truncated_values for part in parts),
        )

    @property
    def nbytes(self) -> int:
        return self.values.data.nbytes + self.keys.data.nbytes

    def __getitem__(self, rows: slice) -> RawRecords:
        return RawRecords(self.values[rows], self.keys[rows], self.timestamps[rows], self.has_truncated_values)


def get_original_size(value: bytes) -> int:
    """Return the size that one of `RawRecords.values` had before truncation."""
    is_truncated = len(value) == MAX_RECORD_BYTES + _SIZE_SUFFIX_BYTES
    return int.from_bytes(value[MAX_RECORD_BYTES:]) if is_truncated else len(value)


def _truncate_value(value: bytes | None) -> bytes | None:
    if value is None or len(value) <= MAX_RECORD_BYTES:
        return value
    return value[:MAX_RECORD_BYTES] + len(value).to_bytes(_SIZE_SUFFIX_BYTES)
