"""Delayed inputs: open upstream transactions, and label sources that lag, fail or become idle."""

import time

import pytest

from tests.faults.history import (
    LABEL_WAIT,
    LABEL_WAIT_SECONDS,
    HistoryGenerator,
    InputProducer,
    open_upstream_transaction,
)
from tests.faults.verifier import find_violations
from tests.support.app import wait_until
from tests.support.processor import make_stream

LIVE_SETTINGS = {"until_end": False, "label_wait": LABEL_WAIT}


def send_and_flush(app, features=(), labels=()):
    producer = InputProducer(app)
    producer.send_records(features, labels)
    producer.flush()


def wait_for_counts(app, **counts):
    wait_until(lambda: counts.items() <= app.fetch_counts().items())


@pytest.mark.parametrize("outcome", ["abort", "commit"])
def test_worker_waits_for_records_behind_an_open_upstream_transaction(harness, outcome):
    history = HistoryGenerator(0, LABEL_WAIT_SECONDS)
    send_and_flush(harness.create_topics(1), *history.generate_records(500))
    upstream = open_upstream_transaction(harness)
    send_and_flush(harness, *history.generate_records(1500))
    with harness.start_worker_thread(label_wait=LABEL_WAIT) as (worker, stats):
        wait_until(lambda: stats.commit_count)
        time.sleep(0.5)
        assert not worker.done()
        assert harness.fetch_counts()["predicted"] <= 500
        getattr(upstream, f"{outcome}_transaction")(30)
        worker.result(60)
    transactional_count = sum(
        str(prediction["id"]).startswith("transactional") for prediction in harness.read_values("predictions")
    )
    assert (transactional_count, harness.fetch_counts()["predicted"] - transactional_count) == (
        40 if outcome == "commit" else 0,
        2000,
    )
    assert find_violations(harness) == []


def test_labels_behind_an_open_transaction_cause_no_expiry(harness):
    features, labels = make_stream(200, delay=5, step=10)
    harness.create_topics(1).send_inputs(features, labels[:190])
    upstream = open_upstream_transaction(harness)
    harness.send_records("labels", labels[190:])
    with harness.start_worker_thread(until_end=False, label_wait="1s") as (_, stats):
        wait_until(lambda: stats.commit_count)
        time.sleep(2.5)
        upstream.abort_transaction(30)
        wait_for_counts(harness, labels=200)
    assert harness.fetch_counts()["learnt"] == 200


def test_lagging_then_failed_label_source_causes_no_false_defaults(harness):
    history, hour_seconds = HistoryGenerator(0, LABEL_WAIT_SECONDS), 3600
    segments = [history.generate_records(hour_seconds // 2) for _ in range(6)]
    feature_count = label_count = 0
    with harness.create_topics(1).start_worker_thread(default_label="0", **LIVE_SETTINGS):
        for index, (features, _) in enumerate(segments):
            lagging_labels = segments[index - 2][1] if 2 <= index < 4 else []
            send_and_flush(harness, features, lagging_labels)
            feature_count, label_count = feature_count + len(features), label_count + len(lagging_labels)
            wait_for_counts(harness, features=feature_count, labels=label_count)
        time.sleep(1.5)
    counts = harness.fetch_counts()
    assert counts["learnt"] + counts["defaulted"] == pytest.approx(hour_seconds - LABEL_WAIT_SECONDS, abs=10)
    send_and_flush(harness, labels=[label for _, segment_labels in segments[2:] for label in segment_labels])
    assert find_violations(harness.run_worker(default_label="0", label_wait=LABEL_WAIT)) == []
    assert harness.fetch_counts()["defaulted"] > 400


def test_idle_label_topic_blocks_no_prediction_and_only_a_later_label_expires_events(harness):
    features, labels = make_stream(1000, step=10)
    with harness.create_topics(1).start_worker_thread(until_end=False, label_wait="1s"):
        harness.send_records("features", features)
        wait_for_counts(harness, predicted=1000)
        time.sleep(1.5)
    assert harness.fetch_counts()["waiting"] == 1000
    counts = harness.send_records("labels", labels[100:]).run_worker(label_wait="1s").fetch_counts()
    assert (counts["learnt"], counts["expired"]) == (900, 100)
