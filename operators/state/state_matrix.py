"""The flat states of a partition's models, as the rows of one array."""

import numpy as np

from operators.compiled.arrays import Array, IntArray
from operators.compiled.growth import grow_rows
from operators.compiled.layout import Shape, StateLayout
from operators.state.schema import Blocks


class StateMatrix:
    """A model with fewer classes than the matrix has capacity for uses only the start of its row."""

    def __init__(self, layout: StateLayout) -> None:
        self.layout = layout
        self.rows = np.zeros((0, 0))
        self.sizes = np.zeros(0, np.int64)
        """A state's length, indexed by its class capacity."""

    def ensure_capacity(self, model_count: int) -> None:
        self.rows = grow_rows(self.rows, model_count)

    def resize_rows(self, shape: Shape, model_count: int) -> None:
        """Make rows long enough for `shape`. Spare rows stay untouched, so that they take no memory."""
        feature_count, class_capacity = shape
        sizes = [self.layout.get_size((feature_count, count)) for count in range(2, class_capacity + 1)]
        self.sizes = np.array([0, 0, *sizes])
        if max(sizes) > self.rows.shape[1]:
            old_rows, self.rows = self.rows[:model_count], np.zeros((len(self.rows), max(sizes)))
            self.rows[: len(old_rows), : old_rows.shape[1]] = old_rows

    def reset_states(self, models: IntArray | list[int], shape: Shape) -> None:
        state = self.layout.create_state(shape)
        self.rows[models, : len(state)] = state

    def grow_states(self, models: IntArray | list[int], old_shape: Shape, new_shape: Shape) -> None:
        """Call `resize_rows` first. With no features in `old_shape`, the states start afresh."""
        if not old_shape[0]:
            self.reset_states(models, new_shape)
            return
        grown = self.layout.grow_states(self.rows[models, : self.layout.get_size(old_shape)], old_shape, new_shape)
        self.rows[models, : grown.shape[1]] = grown

    def split_blocks(self, feature_count: int, class_capacities: Array) -> dict[int, Blocks]:
        """Return the states as named blocks, grouped by the class capacity of each row."""
        return {
            capacity: self.layout.split_states(self.rows[models, : self.sizes[capacity]], (feature_count, capacity))
            for capacity, models in group_by_capacity(class_capacities).items()
            if feature_count
        }

    def load_blocks(self, groups: dict[int, Blocks], feature_count: int, class_capacities: Array) -> None:
        """Invert `split_blocks`. Raise ValueError if the blocks do not fit the layout."""
        expected = group_by_capacity(class_capacities) if feature_count else {}
        if groups.keys() != expected.keys():
            raise ValueError(f"states have class capacities {sorted(groups)}, not {sorted(expected)}")
        for capacity, models in expected.items():
            states = self.layout.join_blocks(groups[capacity], (feature_count, capacity), len(models))
            self.resize_rows((feature_count, capacity), len(class_capacities))
            self.rows[models, : states.shape[1]] = states


def group_by_capacity(class_capacities: Array) -> dict[int, IntArray]:
    """Return the indexes that have each capacity, in ascending order of capacity."""
    return {capacity: np.flatnonzero(class_capacities == capacity) for capacity in np.unique(class_capacities).tolist()}
