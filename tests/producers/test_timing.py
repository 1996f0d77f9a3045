import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from operators.errors import UserError
from producers.source import EventBatch, Source, make_strictly_increasing
from producers.timing import LabelDelay, LabelTiming, get_max_delay, schedule_labels


def create_source(times, y=None, label_ts=None, batch_boundaries=(), has_timestamps=True):
    times = np.array(times)
    ts, y = make_strictly_increasing(times, None), y or [1] * len(times)

    def read_batches():
        for start, stop in itertools.pairwise([0, *batch_boundaries, len(times)]):
            keys = [b"%d" % (row % 3) for row in range(start, stop)]
            arrival_ts = None if label_ts is None else np.array(label_ts[start:stop])
            yield EventBatch(
                range(start, stop),
                ts[start:stop],
                keys,
                np.zeros((stop - start, 1)),
                y[start:stop],
                arrival_ts,
                times[start:stop],
            )

    return Source("test", read_batches, has_timestamps=has_timestamps)


def get_label_times(source, delay, **timing):
    batches = schedule_labels(source, LabelTiming(LabelDelay.parse(delay), **timing))
    return {id: ts for _, labels in batches for id, ts in zip(labels.ids, labels.ts.tolist(), strict=True)}


def test_an_event_count_delay_spans_keys_and_the_end_of_the_stream():
    source = create_source([10, 20, 30, 40], batch_boundaries=[1])
    assert get_label_times(source, "0") == {0: 20, 1: 30, 2: 40, 3: 41}
    assert get_label_times(source, "2") == {0: 40, 1: 41, 2: 42, 3: 43}


def test_a_duration_delay_is_at_least_one_millisecond():
    assert get_label_times(create_source([0, 5000]), "2s") == {0: 2000, 1: 7000}
    assert get_label_times(create_source([0, 5000]), "0s") == {0: 1, 1: 5001}


def test_label_ts_is_a_lower_bound_and_unlabelled_events_are_skipped():
    source = create_source([10, 20, 30, 40], y=[1, 0, None, 1], label_ts=[35, 21, 0, 90])
    assert get_label_times(source, "0") == {0: 35, 1: 30, 3: 90}


def test_tied_events_precede_a_later_label():
    source = create_source([0] * 100 + [500], label_ts=[10] + [500] * 100)
    assert get_label_times(source, "0")[0] == 100


def test_fraud_timing_emits_only_the_bad_class():
    source = create_source([1, 2, 3, 4], y=[False, True, None, True])
    assert set(get_label_times(source, "1", pattern="fraud")) == {1, 3}
    with pytest.raises(UserError, match="--bad-class"):
        get_label_times(source, "1", pattern="fraud", bad_class="chargeback")


@pytest.mark.parametrize(("bad_class", "bad"), [("1.0", 1), ("1", "1.0"), ("TRUE", 1), ("Fraud", "fraud")])
def test_bad_class_matches_equivalent_labels(bad_class, bad):
    assert set(get_label_times(create_source([1, 2], y=[0, bad]), "1", pattern="fraud", bad_class=bad_class)) == {1}


def test_credit_timing_emits_good_labels_at_term_and_bad_labels_earlier():
    times = get_label_times(
        create_source(range(2000), y=["good", "bad"] * 1000), "9", pattern="credit", bad_class="bad"
    )
    assert {times[id] - id for id in range(0, 2000, 2)} == {10}
    assert {times[id] - id for id in range(1, 2000, 2)} == set(range(1, 11))


def test_a_range_is_covered_and_seeded():
    source = create_source(range(500))
    times = get_label_times(source, "3..6")
    assert {ts - id - 1 for id, ts in times.items()} == {3, 4, 5, 6}
    assert times == get_label_times(source, "3..6") != get_label_times(source, "3..6", seed=1)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(-5, 30)), min_size=2, max_size=30),
    st.sampled_from(["0", "3", "0..9", "5ms", "1ms..40ms"]),
    st.data(),
)
def test_batch_boundaries_do_not_affect_the_schedule(rows, delay, data):
    times = np.cumsum([step for step, _ in rows])
    label_ts = (times + [delay_ms for _, delay_ms in rows]).tolist()
    batch_boundaries = sorted(data.draw(st.sets(st.integers(1, len(rows) - 1))))
    split_source, unsplit_source = (
        create_source(times, None, label_ts, batch_boundaries),
        create_source(times, None, label_ts),
    )
    assert list(get_label_times(split_source, delay).items()) == list(get_label_times(unsplit_source, delay).items())
    ts, previous_end = make_strictly_increasing(times, None), -1
    for events, labels in schedule_labels(split_source, LabelTiming(LabelDelay.parse(delay))):
        end = events.ts[-1] if len(events.ts) else np.inf
        for id, key, arrival_ts in zip(labels.ids, labels.keys, labels.ts, strict=True):
            assert max(previous_end, ts[id]) < arrival_ts <= end
            assert key == b"%d" % (id % 3)
            assert (ts[times < label_ts[id]] < arrival_ts).all()
        previous_end = end


def test_max_delay():
    assert get_max_delay(create_source([0, 10, 500, 510]), LabelTiming(LabelDelay(1, 1))) == 500
    assert get_max_delay(create_source(range(50), has_timestamps=False), LabelTiming(LabelDelay(2, 7))) == 8


def test_a_duration_delay_requires_timestamps():
    with pytest.raises(UserError, match="--time"):
        get_label_times(create_source([0, 1], has_timestamps=False), "2h")


@pytest.mark.parametrize("text", ["", "-5", "5..1h", "9..3", "1..2..3", "soon", "1.5", "9" * 30])
def test_an_invalid_delay_is_rejected(text):
    with pytest.raises(UserError):
        LabelDelay.parse(text)
