"""What one classifier predicted for each pending event, kept until the event's label."""

from typing import Self

import numpy as np

from operators.compiled.arrays import Array, IntArray
from operators.compiled.growth import grow_rows
from operators.compiled.layout import require_range
from operators.state.schema import PredictionsSnapshot
from operators.state.slots import NONE
from operators.state.validation import join_table, require_array, split_table

# The status of a prediction's context, which is what the classifier needs again to learn the event.
MISSING, VALID, STALE = range(3)

PREDICTION_DTYPE = np.dtype([("context_status", np.int8), ("class_count", np.int8), ("y", np.int8)])
"""`class_count` and `y` are in the class order of the model that predicted."""


class StoredPredictions:
    """Rows are the pending event store's slots."""

    def __init__(self, slot_count: int = 0) -> None:
        """Events that are already in slots have no prediction from this classifier."""
        self.table = np.zeros(slot_count, PREDICTION_DTYPE)
        self.table["y"] = NONE
        self.proba = np.zeros((slot_count, 2), np.float32)
        self.contexts = np.zeros((slot_count, 0), np.float32)

    def ensure_capacity(self, slot_count: int) -> None:
        self.table = grow_rows(self.table, slot_count)
        self.proba = grow_rows(self.proba, slot_count)
        self.contexts = grow_rows(self.contexts, slot_count)

    def select_slots(self, slots: IntArray) -> None:
        self.table, self.proba, self.contexts = self.table[slots], self.proba[slots], self.contexts[slots]

    def remap_classes(self, slots: IntArray, new_indexes: IntArray, class_counts: Array) -> None:
        """For events whose model was replaced. `new_indexes` maps each event's old classes, or is `NONE`."""
        table, rows = self.table[slots], np.arange(len(slots))
        new_indexes = np.where(np.arange(new_indexes.shape[1]) < table["class_count"][:, None], new_indexes, NONE)
        proba = np.zeros((len(slots), new_indexes.shape[1] + 1), np.float32)  # NONE is the extra column.
        proba[rows[:, None], new_indexes] = self.proba[slots]
        table["y"] = np.where(table["y"] == NONE, NONE, new_indexes[rows, table["y"]])
        table["class_count"] = np.where(table["class_count"] < 2, table["class_count"], class_counts)
        table["context_status"][table["context_status"] == VALID] = STALE
        self.table[slots], self.proba[slots] = table, proba[:, :-1]

    def create_snapshot(self, slots: IntArray) -> PredictionsSnapshot:
        return PredictionsSnapshot(
            split_table(self.table, slots), self.proba.take(slots, 0), self.contexts.take(slots, 0)
        )

    @classmethod
    def from_snapshot(
        cls, snapshot: PredictionsSnapshot, event_count: int, class_capacity: int, context_size: int
    ) -> Self:
        table = join_table("predictions", snapshot.table, PREDICTION_DTYPE, event_count)
        require_array("predictions.proba", snapshot.proba, np.float32, event_count, class_capacity)
        require_array("predictions.contexts", snapshot.contexts, np.float32, event_count, context_size)
        require_range("predictions.class_count", table["class_count"], 0, class_capacity + 1)
        require_range("predictions.y", table["y"], NONE, class_capacity)
        predictions = cls()
        predictions.table, predictions.proba, predictions.contexts = table, snapshot.proba, snapshot.contexts
        return predictions
