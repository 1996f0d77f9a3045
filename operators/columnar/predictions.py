"""A batch of predictions, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from operators.columnar.batches import EventId, KeyColumn
from operators.compiled.arrays import FloatArray, IntArray

SIGNAL_NAMES = ("lambda", "gradient", "memory")
"""The columns of a classifier's report."""


@dataclass
class PredictionBatch:
    """One row for each predicted event. Classes are indexes into the partition's labels."""

    ids: Sequence[EventId]
    keys: KeyColumn
    ts: IntArray
    y: IntArray
    """-1 until the model has learnt a label."""
    proba: FloatArray
    """A column for each class: NaN for one that the model has not learnt, and all NaN until it has two."""
    n: IntArray
    score: FloatArray | None
    """The positive class's probability, or NaN. None if no positive class is set."""
