"""Removes features from flat states and resets classes in them, for any layout."""

from collections.abc import Sequence

import numpy as np

from operators.compiled.arrays import FloatArray
from operators.compiled.layout import Shape, StateLayout

_TRAILING_PROBE = 200
"""A feature count above the width of every block that covers only the first features."""


def select_features(layout: StateLayout, states: FloatArray, shape: Shape, kept: Sequence[int]) -> FloatArray:
    """Return rows of states whose feature j was feature `kept[j]`. Entries without a source get initial values."""
    new_shape = len(kept), shape[1]
    selected = np.tile(layout.create_state(new_shape), (len(states), 1))
    new_blocks = layout.get_block_indexes(new_shape)
    # A block may cover only the first features, or only those after them.
    leading, trailing = (_find_axes(layout, (count, 2), (count + 1, 2), 0) for count in (1, _TRAILING_PROBE))
    for name, sources in layout.get_block_indexes(shape).items():
        targets = new_blocks[name]
        for axis in range(sources.ndim):
            target = source = np.arange(targets.shape[axis])
            if (offset := leading.get((name, axis), trailing.get((name, axis)))) is not None:
                source = np.where(target < offset, target, np.take(kept, target - offset, mode="clip") + offset)
            has_source = source < sources.shape[axis]
            sources, targets = sources.take(source[has_source], axis), targets.take(target[has_source], axis)
        selected[:, targets.ravel()] = states[:, sources.ravel()]
    return selected


def reset_class(layout: StateLayout, state: FloatArray, shape: Shape, class_index: int) -> None:
    """Give the entries of one class their initial values. A block may have none for class 0, its reference."""
    initial, blocks = layout.create_state(shape), layout.get_block_indexes(shape)
    for (name, axis), offset in _find_axes(layout, (1, 2), (1, 3), 1).items():
        if 0 <= class_index + offset < blocks[name].shape[axis]:
            indexes = blocks[name].take(class_index + offset, axis)
            state[indexes] = initial[indexes]


def _find_axes(layout: StateLayout, shape: Shape, grown_shape: Shape, dimension: int) -> dict[tuple[str, int], int]:
    """Return the block axes that grow by 1 with `shape[dimension]`, each with its length minus that count."""
    grown_blocks = layout.get_block_indexes(grown_shape)
    return {
        (name, axis): length - shape[dimension]
        for name, indexes in layout.get_block_indexes(shape).items()
        for axis, length in enumerate(indexes.shape)
        if grown_blocks[name].shape[axis] == length + 1
    }
