"""Runs the drift detector on arrays, with the predictions of a fixed model."""

import numpy as np

from operators.drift import detector

FEATURE_NAMES = ["age", "amount", "hour", "risk"]
CLASS_NAMES = ["good", "bad", "odd"]


def make_gaussian_stream(event_count, seed=0, priors=(0.5, 0.5), feature_count=4):
    """Only feature 0 depends on the class."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(priors), event_count, p=priors)
    x = rng.normal(size=(event_count, feature_count))
    x[:, :1] += 1.5 * (2 * y[:, None] - 1)
    return x, y


def predict_proba(x, class_count):
    """Predict class 0 or class 1 from feature 0."""
    proba = np.zeros((len(x), class_count))
    proba[:, 1] = 1 / (1 + np.exp(-2 * np.clip(np.nan_to_num(x[:, :1]).sum(axis=1), -20, 20)))
    proba[:, 0] = 1 - proba[:, 1]
    return proba


def run_detector(x, y=None, delay=0, budget=1e6, state=None, start_ts=0, class_count=2):
    """Return the alerts, each with the `ts` of the event that was being predicted: `start_ts` + its index."""
    shape = x.shape[1], class_count
    state = detector.LAYOUT.create_state(shape) if state is None else state
    evidence, proba, alerts = np.zeros(detector.get_evidence_size(shape)), predict_proba(x, class_count), []
    feature_names = [*FEATURE_NAMES, *map(str, range(len(FEATURE_NAMES), shape[0]))][: shape[0]]
    class_names = [*CLASS_NAMES, *map(str, range(len(CLASS_NAMES), class_count))][:class_count]

    def append_alert(ts):
        alerts.append({"ts": ts, **detector.describe_alert(evidence, feature_names, class_names)})

    for index, ts in enumerate(range(start_ts, start_ts + len(x))):
        if detector.detect_on_features(state, x[index], class_count, ts, budget, evidence):
            append_alert(ts)
        if y is not None and (row := index - delay) >= 0:
            forgetting_factor = 0.99 if ts - delay < 1000 else 0.9
            if detector.detect_on_label(
                state, x[row], int(y[row]), proba[row], forgetting_factor, ts - delay, budget, evidence
            ):
                append_alert(ts)
    return alerts


def get_kinds(alerts):
    return [alert["kind"] for alert in alerts]
