"""Map a flat float64 state to named blocks, to store it, validate it and grow it."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from operators.compiled.arrays import Array, FloatArray, IntArray

Shape = tuple[int, int]
"""`(feature_count, class_count)`."""

MAX_EXACT_COUNT = 2**53
"""The first integer that float64 cannot increment: the upper bound for a counter in a state."""
_CACHED_SHAPE_COUNT = 128
_CHUNK_BYTES = 1 << 20
"""Rows are copied in chunks of this size, which stay in the CPU cache while every block is visited."""


class _BlockDescriptor(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """In elements of `dtype`."""
    offset: int
    strides: tuple[int, ...]
    """Both in bytes."""

    def get_view(self, states: FloatArray) -> Array:
        """Return the block of every row of the C-contiguous `states`."""
        shape, strides = (len(states), *self.shape), (states.strides[0], *self.strides)
        return (
            np.ndarray(shape, self.dtype, states, self.offset, strides) if all(shape) else np.empty(shape, self.dtype)
        )


def require_range(name: str, values: Array, low: float, high: float) -> None:
    """Raise ValueError unless `low <= value < high` for every element of `values`. NaN is out of range."""
    if values.size == 0 or (low <= values.min().item() and values.max().item() < high):
        return
    is_valid = (values >= np.float64(low)) & (values < np.float64(high))
    index = np.unravel_index(is_valid.argmin(), values.shape)
    raise ValueError(f"{name}[{', '.join(map(str, index))}]={values[index]} is outside [{low}, {high})")


class StateLayout:
    """The layout of the flat states that three functions define.

    `get_blocks(state, feature_count, class_count)` returns a named tuple of views, which may be nested, and
        the state's size. A view may reinterpret its elements, for example as float32.
    `initialize_state(state, feature_count, class_count)` initializes a zeroed state.
    `validate(blocks, shape)` takes the output of `split_states`, and raises ValueError if a kernel could not
        safely use a value as an index, count or loop bound.
    """

    def __init__(
        self,
        get_blocks: Callable[..., tuple[Any, int]],
        initialize_state: Callable[..., None],
        validate: Callable[[dict[str, Array], Shape], None] | None = None,
    ) -> None:
        self._get_blocks = get_blocks
        self._initialize_state = initialize_state
        self._validate = validate
        self._get_descriptors = lru_cache(_CACHED_SHAPE_COUNT)(self._create_descriptors)

    def get_size(self, shape: Shape) -> int:
        """Return the length of a state, in float64 elements."""
        return self._get_blocks(np.empty(0), *shape)[1]

    def create_state(self, shape: Shape) -> FloatArray:
        state = np.zeros(self.get_size(shape))
        self._initialize_state(state, *shape)
        return state

    def get_block_indexes(self, shape: Shape) -> dict[str, IntArray]:
        """Return each block's float64 indexes in a state, by dotted name."""
        return {name: view.view(np.float64).astype(np.int64) for name, view in self._iterate_index_views(shape)}

    def grow_states(self, states: FloatArray, old: Shape, new: Shape) -> FloatArray:
        """Return rows of states in the shape `new`. Elements that `old` lacks get their initial values."""
        states, grown = np.ascontiguousarray(states), np.tile(self.create_state(new), (len(states), 1))
        new_descriptors = self._get_descriptors(new)
        for name, source in self._get_descriptors(old).items():
            target = new_descriptors[name]
            overlap = slice(None), *map(slice, map(min, source.shape, target.shape, strict=True))
            target.get_view(grown)[overlap] = source.get_view(states)[overlap]
        return grown

    def split_states(self, states: FloatArray, shape: Shape) -> dict[str, Array]:
        """Copy rows of states into named, typed, C-contiguous blocks whose first axis is the row."""
        descriptors = self._get_descriptors(shape)
        blocks = {name: np.empty((len(states), *block.shape), block.dtype) for name, block in descriptors.items()}
        for rows in _iterate_chunks(states):
            chunk = np.ascontiguousarray(states[rows])
            for name, descriptor in descriptors.items():
                blocks[name][rows] = descriptor.get_view(chunk)
        return blocks

    def join_blocks(self, blocks: dict[str, Array], shape: Shape, row_count: int) -> FloatArray:
        """Invert `split_states`. Raise ValueError unless kernels can safely run on every row."""
        self._check_block_types(blocks, shape, row_count)
        if self._validate:
            self._validate(blocks, shape)
        states = np.zeros((row_count, self.get_size(shape)))
        for rows in _iterate_chunks(states):
            for name, descriptor in self._get_descriptors(shape).items():
                descriptor.get_view(states[rows])[...] = blocks[name][rows]
        return states

    def _check_block_types(self, blocks: dict[str, Array], shape: Shape, row_count: int) -> None:
        for name, block in blocks.items():
            if not isinstance(block, np.ndarray):
                raise ValueError(f"block {name} has type {type(block).__name__}, expected an array")
        # Creating descriptors allocates a state, so reject a corrupt `shape` before creating them.
        size, byte_count = self.get_size(shape), sum(block.nbytes for block in blocks.values())
        if row_count and 8 * size > byte_count + _CHUNK_BYTES:
            raise ValueError(f"blocks have {byte_count} bytes, but one state of shape {shape} has {8 * size}")
        descriptors = self._get_descriptors(shape)
        if names := blocks.keys() ^ descriptors.keys():
            raise ValueError(f"blocks {sorted(names, key=str)} are missing or unknown")
        for name, descriptor in descriptors.items():
            block, expected_shape = blocks[name], (row_count, *descriptor.shape)
            if (block.shape, block.dtype) != (expected_shape, descriptor.dtype):
                raise ValueError(
                    f"block {name} has shape {block.shape} and type {block.dtype}, "
                    f"expected {expected_shape} and {descriptor.dtype}"
                )

    def _create_descriptors(self, shape: Shape) -> dict[str, _BlockDescriptor]:
        # A block's first value is its index. Its address would not do, since numba copies the records that it returns.
        return {
            name: _BlockDescriptor(view.dtype, view.shape, 8 * int(view.view(np.float64).flat[:1].sum()), view.strides)
            for name, view in self._iterate_index_views(shape)
        }

    def _iterate_index_views(self, shape: Shape) -> Iterator[tuple[str, Array]]:
        """The views do not own their memory, so they are valid only during the iteration."""
        index_state = np.arange(float(self.get_size(shape)))
        yield from _iterate_views(self._get_blocks(index_state, *shape)[0])


def _iterate_views(blocks: Any, prefix: str = "") -> Iterator[tuple[str, Array]]:
    """Yield the dotted name and the view of each block in nested tuples, depth first."""
    if isinstance(blocks, np.ndarray):
        yield prefix.rstrip("."), blocks
        return
    for name, child in zip(getattr(blocks, "_fields", range(len(blocks))), blocks, strict=True):
        yield from _iterate_views(child, f"{prefix}{name}.")


def _iterate_chunks(states: FloatArray) -> Iterator[slice]:
    chunk_size = max(_CHUNK_BYTES // (8 * max(states.shape[1], 1)), 1)
    return (slice(start, start + chunk_size) for start in range(0, len(states), chunk_size))
