import json

import numpy as np
import pytest

from operators.drift import detector
from tests.support.drift import get_kinds, make_gaussian_stream, run_detector


def make_autoregressive_features(rng, event_count, correlation):
    x = rng.normal(size=(event_count, 4))
    for index in range(1, event_count):
        x[index] = correlation * x[index - 1] + (1 - correlation**2) ** 0.5 * x[index]
    return x


def make_stationary_stream(name, event_count):
    rng, (x, y) = np.random.default_rng(7), make_gaussian_stream(event_count, 7)
    if name == "heavy tails":
        x[:, 1:] = rng.standard_cauchy((event_count, 3)) * [1e12, 1e-12, 1]
    elif name == "flags and constants":
        x[:, 1:] = rng.random((event_count, 3)) < [0.003, 0.3, 0]
    elif name == "missing and infinite":
        x[rng.random(x.shape) < 0.3] = np.nan
        x[::97, 1], x[1, 2] = np.inf, -1e308
    elif name == "rare positives":
        x, y = make_gaussian_stream(event_count, 7, (0.99, 0.01))
    elif name == "autocorrelated":
        x = make_autoregressive_features(rng, event_count, 0.97)
        y = x[:, 0] + 0.5 * rng.logistic(size=event_count) > 0
    elif name == "labels in runs":
        run_labels = np.cumsum(rng.random(event_count) < 0.02) % 2
        x[:, 0] += 3 * (run_labels - y)
        y = run_labels
    elif name == "wide and collinear":
        x = x[:, :1] + 0.1 * rng.normal(size=(event_count, 200))
    return x, y


@pytest.mark.parametrize(
    "name",
    [
        "gaussian",
        "heavy tails",
        "flags and constants",
        "missing and infinite",
        "rare positives",
        "autocorrelated",
        "labels in runs",
        "wide and collinear",
    ],
)
def test_stationary_stream_raises_no_alert(name):
    assert run_detector(*make_stationary_stream(name, 20_000)) == []


def test_false_alert_rate_matches_small_budget():
    alerts = run_detector(*make_gaussian_stream(60_000), budget=1000.0)
    assert 3 <= len(alerts) - get_kinds(alerts).count("recovered") <= 60


@pytest.mark.parametrize("delay", [0, 300])
def test_jump_raises_one_prompt_alert_and_a_recovery(delay):
    x, y = make_gaussian_stream(4000)
    y[1002:] ^= 1
    alert, recovery = run_detector(x, y, delay)
    assert (alert["kind"], recovery["kind"]) == ("jump", "recovered")
    assert 1002 <= alert["ts"] - delay <= 1012
    assert abs(alert["began"] - 1002) <= 3
    assert alert["features"][0]["name"] == "age"
    assert alert["error_before"] < 0.12 < 0.6 < alert["error_after"]
    assert (recovery["episode"], recovery["outcome"]) == (alert["episode"], "settled")
    assert recovery["error_after"] > 0.8


@pytest.mark.parametrize(("feature_count", "class_count"), [(1, 2), (60, 2), (1, 3), (4, 8), (30, 8)])
def test_jump_is_detected_in_every_shape(feature_count, class_count):
    x, y = make_gaussian_stream(3300, 0, [1 / class_count] * class_count, feature_count)
    y[3000:] = (y[3000:] + 1) % class_count
    alerts = run_detector(x, y, class_count=class_count)
    assert alerts[0]["kind"] in ("jump", "gradual-drift")
    assert 3000 <= alerts[0]["ts"] < 3200


def test_alert_reports_forgetting_factor_before_and_after():
    x, y = make_gaussian_stream(1100)
    y[1000:] ^= 1
    (alert,) = run_detector(x, y)
    assert (alert["lambda_before"], alert["lambda_after"]) == (0.99, 0.9)


def test_second_jump_closes_open_episode_before_its_alert():
    x, y = make_gaussian_stream(2000)
    y[1000:1350] ^= 1
    alerts = run_detector(x, y)[:3]
    assert [(alert["kind"], alert["episode"]) for alert in alerts] == [("jump", 1), ("recovered", 1), ("jump", 2)]
    assert alerts[1]["outcome"] == "overtaken"


def test_linear_trend_raises_one_gradual_drift_alert():
    x, y = make_gaussian_stream(14_000)
    x[:, 2] += (2 * y - 1) * np.clip((np.arange(len(y)) - 2000) / 4000, 0, 1)
    alert, recovery = run_detector(x, y)
    assert (alert["kind"], alert["sudden"]) == ("gradual-drift", False)
    assert 2000 < alert["began"] < alert["ts"] < 4000
    assert (alert["features"][0]["name"], alert["features"][0]["class"]) == ("hour", "good")
    assert recovery["ts"] > 6000


def test_prior_shift_is_diagnosed_as_class_balance():
    before, after = make_gaussian_stream(2000, 1), make_gaussian_stream(3000, 2, (0.9, 0.1))
    alerts = run_detector(*map(np.concatenate, zip(before, after, strict=True)))
    assert get_kinds(alerts) == ["class-balance", "recovered"]
    top_class = alerts[0]["classes"][0]
    assert top_class["class"] == "good"
    assert top_class["before"] < 0.55 < 0.75 < top_class["after"]


@pytest.mark.parametrize("labelled, delay", [(False, 0), (True, 0), (True, 1500)])
def test_covariate_shift_raises_one_alert_with_or_without_labels(labelled, delay):
    x, y = make_gaussian_stream(6000)
    x[:, 1] = 100 + 10 * x[:, 1] + 40 * (np.arange(len(y)) >= 2000)
    alerts = run_detector(x, y if labelled else None, delay)
    assert get_kinds(alerts) == ["feature-shift", "recovered"]
    assert 2000 < alerts[0]["ts"] < 2200
    (feature,) = alerts[0]["features"]
    assert feature["name"] == "amount"
    assert (feature["before"], feature["after"]) == (pytest.approx(100, abs=2), pytest.approx(140, abs=8))
    assert (alerts[0]["error_before"] is not None) == labelled
    json.dumps(alerts, allow_nan=False)


def test_delayed_labels_do_not_repeat_feature_shift_alert():
    x, y = make_gaussian_stream(7000)
    x[3000:, 0] += 4
    assert get_kinds(run_detector(x, y, delay=1000)) == ["feature-shift", "recovered"]


def test_alert_names_feature_that_becomes_missing():
    x, _ = make_gaussian_stream(3000)
    x[2000:, 3] = np.nan
    feature = run_detector(x)[0]["features"][0]
    assert (feature["name"], feature["change"]) == ("risk", "spread")


def test_grown_state_keeps_statistics_and_monitors_new_feature():
    x, y = make_gaussian_stream(4000)
    x[:3000, 3] = np.nan
    state = detector.LAYOUT.create_state((3, 2))
    assert run_detector(x[:2000, :3].copy(), y[:2000], state=state) == []
    (grown,) = detector.LAYOUT.grow_states(state[None], (3, 2), (4, 3))
    jump = run_detector(x[2000:2020], 1 - y[2000:2020], state=grown.copy(), start_ts=2000, class_count=3)
    assert get_kinds(jump) == ["jump"]
    shift = run_detector(x[2000:], y[2000:], state=grown, start_ts=2000, class_count=3)[0]
    assert (shift["kind"], shift["features"][0]["name"]) == ("feature-shift", "risk")
    assert shift["ts"] > 3000


def test_prior_shift_is_detected_with_zero_features():
    y = np.random.default_rng(0).random(3000) < np.repeat([0.1, 0.6], 1500)
    state = detector.LAYOUT.create_state((0, 2))
    evidence, alerts = np.zeros(detector.get_evidence_size((0, 2))), []
    for index, label in enumerate(y):
        detector.detect_on_features(state, np.zeros(0), 2, index, 1e6, evidence)
        if detector.detect_on_label(state, np.zeros(0), int(label), np.array([0.9, 0.1]), 0.99, index, 1e6, evidence):
            alerts.append(detector.describe_alert(evidence, [], ["good", "bad"]))
    assert alerts[0]["kind"] == "class-balance"
