import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from operators.columnar.batches import NO_TIME
from operators.event_time.lookahead import LOOKAHEAD, InputColumns
from operators.event_time.merge import BLOCKED, DRAINED, FULL, HAS_MORE, merge_inputs
from operators.event_time.watermarks import INITIAL_INPUT_STATE


def create_states(count):
    states = INITIAL_INPUT_STATE.repeat(count)
    states["partition"] = range(-1, count - 1)
    return states


def merge_times(inputs, statuses, states, max_count=100_000):
    ts = np.concatenate([np.array(times, np.int64) for times in inputs])
    columns = InputColumns(ts, np.full(len(ts), -1), np.ones(len(ts), np.bool_), np.empty_like(ts))
    return merge_inputs(states, columns, list(map(len, inputs)), statuses, 60_000, max_count)


def get_order(*inputs, statuses=None):
    return merge_times(inputs, statuses or [DRAINED] * len(inputs), create_states(len(inputs))).inputs.tolist()


def test_the_earlier_head_goes_first_and_a_label_wins_a_tie():
    assert get_order([1, 2, 3], [2, 4]) == [0, 1, 0, 0, 1]


def test_it_waits_for_an_input_that_has_more():
    assert get_order(range(100), [], statuses=[DRAINED, HAS_MORE]) == []
    assert get_order(range(100), [2], statuses=[DRAINED, FULL]) == [0, 0, 1]
    assert len(get_order(range(LOOKAHEAD + 100), [], statuses=[HAS_MORE, DRAINED])) == 100


def test_features_do_not_wait_for_an_open_label_transaction_but_labels_wait_for_features():
    assert get_order(range(5), [2], statuses=[DRAINED, BLOCKED]) == [0, 0, 1, 0, 0, 0]
    assert get_order([1], [0, 2], statuses=[BLOCKED, DRAINED]) == [1, 0]


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("length", [1, 9, 1000])
@pytest.mark.parametrize("wrong_ts", [1, 10**13])
def test_a_burst_of_wrong_times_blocks_nothing_after_it(side, length, wrong_ts):
    inputs = [10**12 + 1000 * np.arange(4000), 10**12 + 1000 * np.arange(4000) + 1]
    expected = get_order(*inputs)
    inputs[side][10 : 10 + length] = wrong_ts
    assert get_order(*inputs)[2 * (11 + length) :] == expected[2 * (11 + length) :]


def test_an_unreadable_record_goes_at_once():
    assert get_order([5, NO_TIME, 9], [7]) == [0, 0, 1, 0]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.integers(2, 4), st.integers(50, 3000), st.integers(50, 3000))
def test_the_merge_does_not_depend_on_how_records_arrive(seed, input_count, max_count, arrival_count):
    rng, inputs = np.random.default_rng(seed), []
    for length in rng.integers(3 * LOOKAHEAD, size=input_count):
        times = 10**12 + np.cumsum(rng.pareto(1.2, length) * 1000) + rng.integers(rng.choice([1, 10**7]), size=length)
        inputs.append(
            np.where(rng.random(length) < 0.01, rng.choice([NO_TIME, 1, 10**13], length), times.astype(np.int64))
        )
    expected = list(zip(*merge_times(inputs, [DRAINED] * input_count, create_states(input_count)), strict=True))
    starts, states, steps, end = np.zeros(input_count, int), create_states(input_count), [], 0
    while len(steps) < len(expected):
        end += arrival_count
        statuses = [DRAINED if end >= len(times) else HAS_MORE for times in inputs]
        order = merge_times(
            [times[start:end] for times, start in zip(inputs, starts, strict=True)], statuses, states, max_count
        )
        starts += np.bincount(order.inputs, minlength=input_count)
        steps += zip(*order, strict=True)
    assert steps == expected
