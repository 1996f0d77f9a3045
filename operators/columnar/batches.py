"""Columnar batches of input records, in topic order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from operators.compiled.arrays import Array, FloatArray, IntArray
lazy from operators.columnar.dictionary_column import DictionaryColumn

EventId = str | int
Label = str | int | bool
# Aliases are evaluated lazily, unlike dataclass annotations, so importing this module does not load numba.
type KeyColumn = DictionaryColumn[bytes | None]
type LabelColumn = DictionaryColumn[Label | None]

NO_TIME = np.iinfo(np.int64).min
"""The `ts` of a record that could not be deserialized."""
_ROW_OVERHEAD_BYTES = 80
"""An estimate, excluding the features."""


class RowErrorKind(Enum):
    MALFORMED = auto()
    OVERSIZE = auto()
    TOMBSTONE = auto()


class RowError(NamedTuple):
    """Why a record could not be deserialized. `message` goes into its dead letter."""

    message: str
    kind: RowErrorKind = RowErrorKind.MALFORMED


@dataclass
class FeatureBatch:
    ids: Sequence[EventId]
    id_hashes: Array
    """uint64, shape (rows, 2): the 128-bit hash of the id's text."""
    ts: IntArray
    kafka_ts: IntArray
    """-1 where there is none."""
    has_time: Array
    """bool. False where the time field is missing, and `ts` is `kafka_ts`."""
    keys: KeyColumn
    """Each event's model key. None selects the partition's model."""
    x: FloatArray
    """One row per event. NaN marks a missing value."""
    widths: Array
    """int32. The length of a list; for named features, one past the last column that is set."""
    is_named: Array
    """bool. Whether the row's features are a map rather than a list."""
    row_errors: dict[int, RowError] = field(default_factory=dict)
    """By row index. An invalid row stays in the batch, with `ts` set to `NO_TIME`."""

    @property
    def nbytes(self) -> int:
        return self.x.nbytes + _ROW_OVERHEAD_BYTES * len(self.ts)


@dataclass
class LabelBatch:
    id_hashes: Array
    ts: IntArray
    kafka_ts: IntArray
    has_time: Array
    y: LabelColumn
    """None only in a row that has an error."""
    row_errors: dict[int, RowError] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return _ROW_OVERHEAD_BYTES * len(self.ts)


type SourceLookup = Callable[[int], dict[str, Any]]
"""Maps a row index to its source metadata for a dead letter: plain data, with the record as `value`."""


@dataclass
class MergedBatch:
    """Features and labels in merge order."""

    features: FeatureBatch
    labels: LabelBatch
    record_flags: Array
    feature_times: IntArray
    expiry_times: IntArray
    lagging_partitions: Array
    """These four are the columns of `event_time.merge.MergeOrder`."""
    input_states: Array
    """The inputs' watermarks after this batch."""
    get_feature_source: SourceLookup
    get_label_source: SourceLookup
    first_forms: list[int] = field(default_factory=list)
    """The widths of the first few buffered feature records, which may be outside this batch."""
