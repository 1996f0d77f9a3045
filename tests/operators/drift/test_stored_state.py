import json

import numpy as np
import pytest

from operators.drift.detector import LAYOUT, describe_alert, get_evidence_size
from operators.drift.diagnosis import CLASS_BALANCE, JUMP
from operators.drift.evidence import read_evidence
from tests.support.drift import make_gaussian_stream, run_detector

SHAPES = [(1, 2), (4, 2), (1, 3), (3, 5), (40, 2)]
CORRUPT_VALUES = [1e300, 2.0**40, -1e300, -1.0, 0.5, np.nan, np.inf, -np.inf]


def make_stream(event_count, shape, seed=0):
    return make_gaussian_stream(event_count, seed, [1 / shape[1]] * shape[1], shape[0])


def train_state(shape, event_count):
    """Labels are permuted from event 600, which opens an episode."""
    (x, y), state = make_stream(event_count, shape), LAYOUT.create_state(shape)
    y[600:] = (y[600:] + 1) % shape[1]
    run_detector(x, y, state=state, class_count=shape[1])
    return state


def restore_state(state, shape):
    return LAYOUT.join_blocks(LAYOUT.split_states(state[None], shape), shape, 1)[0]


@pytest.mark.parametrize("shape", [(0, 2), *SHAPES], ids=str)
def test_every_reachable_state_round_trips(shape):
    (x, y), state = make_stream(1500, shape), LAYOUT.create_state(shape)
    x[::7, :1], y[600:] = np.nan, (y[600:] + 1) % shape[1]
    for start in range(0, len(y), 5):
        assert restore_state(state, shape).tobytes() == state.tobytes()
        rows = slice(start, start + 5)
        run_detector(x[rows], y[rows], budget=1e3, state=state, start_ts=start, class_count=shape[1])


def test_record_fields_are_stored_by_name():
    blocks = LAYOUT.split_states(train_state((4, 3), 700)[None], (4, 3))
    assert blocks["labels.stats.position.label_count"].tolist() == [700]
    assert blocks["labels.stats.position.ts"].tolist() == [699]
    assert blocks["labels.contrasts.test_stats.windows.evidence"].shape == (1, 3, 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("episode.kind", 5),
        ("episode.kind", 0.5),
        ("episode.number", np.inf),
        ("episode.onset.ts", np.nan),
        ("episode.last_check.label_count", -np.inf),
        ("features.scaler.stats.sample_count", -1),
        ("features.test.stats.age", 1e300),
        ("labels.contrasts.stats.strongest_class", 1),
        ("labels.stats.block_size", 8),
    ],
)
def test_invalid_value_is_rejected_with_its_block_name(name, value):
    blocks = LAYOUT.split_states(LAYOUT.create_state((4, 2))[None], (4, 2))
    blocks[name][:] = value
    with pytest.raises(ValueError, match=name):
        LAYOUT.join_blocks(blocks, (4, 2), 1)


@pytest.mark.parametrize("shape", [(1, 2), (2, 3)], ids=str)
@pytest.mark.parametrize("event_count", [10, 640], ids=["fitting the scaler", "open episode"])
def test_corrupt_value_is_rejected_or_memory_safe(shape, event_count):
    """With NUMBA_BOUNDSCHECK=1, an out-of-bounds access raises IndexError."""
    trained, (x, y) = train_state(shape, event_count), make_stream(24, shape, seed=1)
    indexes = LAYOUT.get_block_indexes(shape)
    assert (trained[indexes["episode.kind"]] != 0) == (event_count > 600)
    corrupted = np.tile(trained, (len(trained), 1))
    for value in CORRUPT_VALUES:
        np.fill_diagonal(corrupted, value)
        for state in select_valid_states(corrupted, shape):
            alerts = run_detector(x, y, state=state.copy(), start_ts=event_count, class_count=shape[1])
            # Force an alarm, so that the corrupt value also reaches the diagnosis and `describe_alert`.
            state[indexes["episode.has_pending_alert"]] = 1
            forced_alerts = run_detector(x[:2], state=state, start_ts=event_count, class_count=shape[1])
            json.dumps(alerts + forced_alerts, allow_nan=False)


def select_valid_states(states, shape):
    """Return copies of the rows that `join_blocks` accepts, found by bisection."""
    try:
        return list(LAYOUT.join_blocks(LAYOUT.split_states(states, shape), shape, len(states)))
    except ValueError:
        halves = np.array_split(states, 2) if len(states) > 1 else ()
        return [state for half in halves for state in select_valid_states(half, shape)]


@pytest.mark.parametrize("kind", [JUMP, CLASS_BALANCE])
def test_alert_is_described_before_any_class_is_known(kind):
    evidence = np.zeros(get_evidence_size((1, 2)))
    summary, shifts, _ = read_evidence(evidence, (1, 2))
    summary["kind"], shifts["z_score"] = kind, 50
    assert describe_alert(evidence, ["age"], [])["features"][0]["class"] is None
