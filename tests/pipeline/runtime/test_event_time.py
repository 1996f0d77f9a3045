"""Event time where it depends on Kafka: transactions, record timestamps, tombstones and restarts."""

import time
from collections import Counter

import msgpack
import pytest

from pipeline.kafka import clients
from tests.support.app import AppHarness, wait_until
from tests.support.processor import HOUR, SECOND, START, make_stream
from tests.support.records import make_message

DEFAULTS = {"default_label": "0", "label_wait": "50h"}
"""With one event an hour, each waits for 50 more."""


@pytest.fixture
def harness(bootstrap, app):
    return AppHarness(bootstrap, app)


def send_fields(harness, topic_kind, records):
    """Send each (fields, Kafka timestamp) pair."""
    producer = clients.create_producer(harness.connection)
    for fields, timestamp in records:
        producer.produce(getattr(harness.topics, topic_kind), msgpack.packb(fields), b"k", timestamp=timestamp)
    assert producer.flush(30) == 0


def remove_time(record):
    fields = msgpack.unpackb(record.value())
    del fields["ts"]
    return make_message(fields, record.key())


def fetch_counts(harness, *names):
    counts = harness.fetch_counts()
    return tuple(counts.get(name, 0) for name in names)


def test_open_label_transaction_blocks_no_prediction_and_loses_no_label_in_a_join_by_id(harness):
    features, labels = make_stream(600, delay=5, step=HOUR, keys=8)
    harness.create_topics(2).send_inputs(features[:100], labels[:94])
    upstream = clients.create_producer(harness.connection, transactional_id=f"{harness.name}-upstream")
    upstream.init_transactions(30)
    upstream.begin_transaction()
    for label in labels[94::2]:
        upstream.produce(harness.topics.labels, label.value(), partition=0)
    for label in labels[95::2]:
        upstream.produce(harness.topics.labels, label.value(), partition=1)
    assert upstream.flush(30) == 0
    with harness.start_worker_thread(until_end=False, runtime={"join": "by-id"}, label_wait="50h"):
        harness.send_records("features", features[100:])
        wait_until(lambda: fetch_counts(harness, "predicted", "learnt") == (600, 94), 30)
        upstream.commit_transaction(30)
        wait_until(lambda: fetch_counts(harness, "learnt", "expired") == (600, 0), 30)


def test_backlog_stamped_by_kafka_after_an_outage_causes_no_false_default(harness):
    """Every other event has a label, 5 seconds later. Those of seconds 300 to 600 are all sent at second 600."""
    start = int(time.time() - 1000) * SECOND
    features = [({"id": index, "at": start + index * SECOND, "x": [1.0]}, 0) for index in range(900)]
    label_times = {index: start + (index + 5) * SECOND for index in range(0, 900, 2)}
    label_times |= {index: start + 599 * SECOND + index for index in range(296, 596, 2)}
    labels = [({"id": index, "y": 1}, timestamp) for index, timestamp in label_times.items()]
    settings = {"record_format": {"time_field": "at"}, "default_label": "0", "label_wait": "60s"}
    harness.create_topics(1)
    # The restart is in the middle of the backlog.
    for feature_slice, label_slice in ((slice(600), slice(160)), (slice(600, None), slice(160, None))):
        send_fields(harness, "features", features[feature_slice])
        send_fields(harness, "labels", labels[label_slice])
        harness.run_worker(**settings)
    learnt, held, late, defaulted = fetch_counts(harness, "learnt", "held", "late", "defaulted")
    assert (learnt + held, late) == (450, 0)
    assert defaulted == pytest.approx(420, abs=5)


@pytest.mark.parametrize("side", [0, 1], ids=["features", "labels"])
def test_missing_times_in_history_do_not_take_the_kafka_timestamp(harness, side):
    inputs = make_stream(600, delay=5, step=HOUR)
    inputs[side][100:120] = map(remove_time, inputs[side][100:120])
    predictions = harness.create_topics(1).send_inputs(*inputs).run_worker(label_wait="50h").read_values("predictions")
    assert fetch_counts(harness, "learnt", "suspect_times") == (600, 20)
    assert max(prediction["ts"] for prediction in predictions) == START + 599 * HOUR
    label_counts = [prediction["n"] for prediction in predictions]
    assert all(count <= max(0, index - 5) for index, count in enumerate(label_counts))
    assert label_counts[130:] == list(range(125, 595))


def test_tombstones_are_dead_letters_and_stop_no_restart(harness):
    features, labels = make_stream(200)
    harness.create_topics(1).send_inputs(features[:20], labels[:19]).run_worker()
    harness.send_records("features", [make_message(None, b"k0")] * 2000).run_worker()
    harness.send_inputs(features[20:], labels[19:]).run_worker()
    assert fetch_counts(harness, "predicted", "learnt", "tombstones") == (200, 200, 2000)
    assert Counter(letter["reason"] for letter in harness.read_values("dead_letters")) == {"malformed": 2000}


def test_watermark_of_a_lagging_label_partition_survives_a_restart(harness):
    """A restart that forgot the partition would take it for one that has never had a label."""
    features, labels = make_stream(400, delay=5, step=HOUR)
    harness.create_topics(2).send_records("features", features)
    producer = clients.create_producer(harness.connection)

    def send_and_process(indexes):
        for index in indexes:
            producer.produce(harness.topics.labels, labels[index].value(), partition=index % 2)
        assert producer.flush(30) == 0
        harness.run_worker(runtime={"join": "by-id"}, label_wait="50h")

    send_and_process(range(200))
    send_and_process(range(200, 400, 2))
    assert fetch_counts(harness, "waiting", "expired") == (100, 0)
    send_and_process(range(201, 400, 2))
    assert fetch_counts(harness, "learnt", "late") == (400, 0)


def test_hold_after_a_jump_in_label_time_survives_a_restart(harness):
    features, labels = make_stream(400, delay=5, step=HOUR)
    future_labels = [
        make_message({"id": index, "ts": START + (index + 1000) * HOUR, "y": 1}) for index in range(100, 110)
    ]
    harness.create_topics(1).send_inputs(features, labels[:100] + future_labels[:5]).run_worker(**DEFAULTS)
    harness.send_records("labels", future_labels[5:]).run_worker(**DEFAULTS)
    assert fetch_counts(harness, "defaulted") == (0,)
    harness.send_records("labels", labels[110:]).run_worker(**DEFAULTS)
    learnt, held, late = fetch_counts(harness, "learnt", "held", "late")
    assert (learnt + held, late) == (400, 0)
    assert learnt > 300
