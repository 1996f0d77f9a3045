import re
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest

from operators.compiled.layout import StateLayout, require_range

Blocks = namedtuple("Blocks", "index weights nested")
Nested = namedtuple("Nested", "pairs even odd")
SHAPE = (3, 2)


def get_blocks(state, feature_count, class_count):
    end = 1 + class_count * feature_count
    if len(state) == 0:
        return (), end + 6
    nested = Nested(state[end : end + 2].view(np.float32), state[end + 2 :: 2], state[end + 3 :: 2])
    return Blocks(state[:1], state[1:end].reshape(class_count, feature_count), nested), end + 6


def initialize_state(state, *shape):
    get_blocks(state, *shape)[0].weights[:] = -1


def validate_blocks(blocks, shape):
    require_range("index", blocks["index"], 0, shape[1])


LAYOUT = StateLayout(get_blocks, initialize_state, validate_blocks)


def make_states(row_count, shape=SHAPE):
    """Return states of random bits, which include NaN payloads, with a valid `index`."""
    size = LAYOUT.get_size(shape)
    states = np.random.default_rng(0).integers(2**64, size=(row_count, size), dtype=np.uint64).view(float)
    states[:, 0] = 1
    return states


@pytest.mark.parametrize("row_count", [0, 1, 25_000])
@pytest.mark.parametrize("shape", [SHAPE, (0, 2)])
def test_split_and_join_round_trip_every_bit(row_count, shape):
    states = make_states(row_count, shape)
    blocks = LAYOUT.split_states(states, shape)
    assert (blocks["nested.pairs"].dtype, blocks["nested.pairs"].shape) == (np.float32, (row_count, 4))
    for name, indexes in LAYOUT.get_block_indexes(shape).items():
        assert blocks[name].tobytes() == states[:, indexes].tobytes()
        assert not np.shares_memory(blocks[name], states)
    assert LAYOUT.join_blocks(blocks, shape, row_count).tobytes() == states.tobytes()


def test_split_ignores_the_columns_after_a_state():
    states = make_states(3)
    blocks = LAYOUT.split_states(np.hstack([states, states])[:, : states.shape[1]], SHAPE)
    assert LAYOUT.join_blocks(blocks, SHAPE, 3).tobytes() == states.tobytes()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extra": np.zeros(2)}, "['extra'] are missing or unknown"),
        ({"index": None}, "block index has type NoneType"),
        ({"weights": np.zeros((2, 3, 2))}, "expected (2, 2, 3) and float64"),
        ({"nested.pairs": np.zeros((2, 4))}, "expected (2, 4) and float32"),
        ({"index": np.array([[0.0], [2.0]])}, "index[1, 0]=2.0 is outside [0, 2)"),
        ({"index": np.array([[-1.0], [0.0]])}, "index[0, 0]=-1.0 is outside [0, 2)"),
        ({"index": np.array([[0.0], [np.nan]])}, "index[1, 0]=nan is outside [0, 2)"),
    ],
)
def test_join_rejects_invalid_blocks(changes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        LAYOUT.join_blocks(LAYOUT.split_states(make_states(2), SHAPE) | changes, SHAPE, 2)


def test_join_rejects_a_huge_shape_without_allocating_it():
    with pytest.raises(ValueError, match="bytes, but one state"):
        LAYOUT.join_blocks(LAYOUT.split_states(make_states(1), SHAPE), (2**30, 2**16), 1)


def test_growth_keeps_existing_elements_and_initializes_new_ones():
    states = np.arange(2.0 * LAYOUT.get_size(SHAPE)).reshape(2, -1)
    old = LAYOUT.split_states(states, SHAPE)
    new = LAYOUT.split_states(LAYOUT.grow_states(states, SHAPE, (4, 3)), (4, 3))
    old["weights"] = np.pad(old["weights"], [(0, 0), (0, 1), (0, 1)], constant_values=-1)
    np.testing.assert_equal(new, old)


def test_growth_through_many_shapes_retains_no_memory_per_shape():
    states = LAYOUT.grow_states(LAYOUT.create_state((2, 2))[None], (2, 2), (20_000, 2))
    tracemalloc.start()
    for class_count in range(2, 20):
        grown = LAYOUT.grow_states(states, (20_000, 2), (20_000, class_count + 1))
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 2 * grown.nbytes
