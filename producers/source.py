"""The interface between event sources and the `produce` and `evaluate` commands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from operators.columnar.batches import EventId, Label
from operators.compiled.arrays import Array, FloatArray, IntArray


@dataclass(frozen=True)
class EventBatch:
    """Consecutive events. `ts` is strictly increasing, within and across batches."""

    ids: Sequence[EventId]
    ts: IntArray
    keys: Sequence[bytes | None]
    x: FloatArray | Mapping[str, Array]
    """A matrix whose rows are sent as lists, or columns by name (float64 with NaN, or objects with None)."""
    y: Sequence[Label | None]
    """None for an event that is never labelled."""
    label_ts: IntArray | None = None
    """The time at which each label became available, if the source records it."""
    original_ts: IntArray | None = None
    """The event times before `make_strictly_increasing` broke ties."""


@dataclass(frozen=True)
class Source:
    name: str
    read_batches: Callable[[], Iterator[EventBatch]]
    """Reads the source from its start, in bounded memory."""
    event_count: int | None = None
    has_timestamps: bool = True
    """False if `ts` is only the row number."""
    feature_names: Sequence[str] | None = None
    """The column names, if `EventBatch.x` is a matrix."""
    notes: Sequence[str] = ()
    """Messages for the user about how the input was interpreted."""


def make_strictly_increasing(ts: IntArray, previous_ts: int | None) -> IntArray:
    """Move each tie in the sorted `ts` to the next unused millisecond after `previous_ts`."""
    offsets = np.arange(len(ts))
    base_ts = np.maximum.accumulate(ts - offsets)
    return (base_ts if previous_ts is None else np.maximum(base_ts, previous_ts + 1)) + offsets


def read_ahead[Batch](batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield `batches` while a background thread produces the next one. numpy and DuckDB release the GIL.

    >>> list(read_ahead(iter("abc")))
    ['a', 'b', 'c']
    """
    with ThreadPoolExecutor(1, "source") as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch
