"""Labels that no task matches, in a join by id."""

import time
from collections import Counter

import pytest

from pipeline.runtime import unmatched_labels
from pipeline.runtime.unmatched_labels import LabelLossEstimator
from tests.support.app import AppHarness, wait_until
from tests.support.processor import make_stream


def make_counts(label_count, unclaimed_count, parked_count):
    """The counters of one of two tasks, which have claimed equally many labels."""
    foreign_count = label_count - (label_count - unclaimed_count) // 2
    return Counter(labels=label_count, parked=parked_count, unmatched=foreign_count - parked_count)


def is_app_wide_recovery(alert):
    """A processor's alert ids end in a short counter, and the runtime's in 16 random digits."""
    return alert.get("condition") == "unmatched-labels" and len(alert["id"].rpartition("-")[2]) == 16


def test_loss_is_reported_only_after_the_unclaimed_labels_are_dropped():
    estimator = LabelLossEstimator()
    samples = (0, 0, 0), (2000, 100, 1050), (3000, 150, 1050), (4000, 200, 1050), (6000, 200, 1050)
    estimates = [estimator.add_sample([make_counts(*sample)] * 2) for sample in samples]
    assert estimates == [None, None, None, pytest.approx(0.05), 0]


def test_early_labels_and_a_lagging_task_are_not_a_loss():
    estimator = LabelLossEstimator()
    estimator.add_sample([make_counts(0, 0, 0)] * 2)
    assert estimator.add_sample([make_counts(2000, 2000, 2000)] * 2) is None
    assert estimator.add_sample([make_counts(9000, 0, 1000), make_counts(2000, 0, 1000)]) is None
    assert estimator.add_sample([make_counts(9000, 0, 1000)] * 2) == 0


def test_worker_raises_and_closes_the_alert(bootstrap, app, monkeypatch):
    monkeypatch.setattr(unmatched_labels, "POLL_INTERVAL_SECONDS", 0.1)
    harness, (features, labels) = AppHarness(bootstrap, app).create_topics(2), make_stream(12_000, keys=8)
    with harness.start_worker_thread(until_end=False, runtime={"join": "by-id"}, label_wait="1m") as (_, stats):
        wait_until(harness.fetch_counts)
        time.sleep(1)
        harness.send_inputs([feature for index, feature in enumerate(features[:6000]) if index % 11], labels[:6000])
        wait_until(lambda: harness.fetch_counts()["labels"] == 12_000)
        # An early label is dropped only when later features pass its wait.
        harness.send_inputs(features[6000:9000], labels[6000:9000])
        wait_until(lambda: harness.fetch_counts()["labels"] == 18_000 and stats.alert_counts["unmatched-labels"])
        harness.send_inputs(features[9000:], labels[9000:])
        alerts = wait_until(lambda: [alert for alert in harness.read_values("alerts") if is_app_wide_recovery(alert)])
    (opened,) = (alert for alert in harness.read_values("alerts") if alert["id"] == alerts[0]["closes"])
    assert "matched no feature in any partition" in opened["message"]
