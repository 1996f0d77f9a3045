"""Joining labels that are not co-partitioned with their features."""

import logging

import msgpack
import pytest
from confluent_kafka.admin import NewTopic

from operators.errors import UserError
from pipeline.kafka import clients, join_probe
from pipeline.kafka.status import fetch_status
from pipeline.runtime import copartitioning
from tests.support.app import AppHarness, wait_until
from tests.support.processor import SECOND, create_harness, make_feature, make_label, make_stream
from tests.support.records import make_message

FEATURES, LABELS = make_stream(3000, delay=20, keys=9)
LABEL_WAIT = "200s"


@pytest.fixture
def harness(bootstrap, app):
    return AppHarness(bootstrap, app)


def rekey_labels(get_key):
    return [make_message(label.value(), get_key(msgpack.unpackb(label.value())["id"])) for label in LABELS]


def matches_copartitioned_predictions(harness):
    expected = create_harness().process_history(FEATURES, LABELS).predictions
    return sorted(harness.read_values("predictions"), key=lambda prediction: prediction["id"]) == expected


def test_copartitioned_topics_are_joined_by_partition(harness):
    harness.create_topics(3).send_inputs(FEATURES, LABELS).run_worker()
    assert fetch_status(harness.connection).join == "by-partition"


def test_labels_keyed_by_id_on_more_partitions_join_across_a_restart(harness):
    harness.create_topics(3, harness.topics.features)
    harness.admin.create_topics([NewTopic(harness.topics.labels, 5, 1)])[harness.topics.labels].result()
    labels = rekey_labels(lambda event_id: b"%d" % event_id)
    harness.send_inputs(FEATURES[:1500], [make_message(b"malformed"), *labels[:1479]]).run_worker()
    harness.send_inputs(FEATURES[1500:], labels[1479:]).run_worker()
    assert matches_copartitioned_predictions(harness)
    assert len(harness.read_values("dead_letters")) == 1


@pytest.mark.parametrize(
    ("labels", "partitioner", "cause"),
    [
        (LABELS, "consistent_random", "their partitioners differ"),
        (rekey_labels(lambda _: None), "murmur2_random", "keyed otherwise"),
    ],
    ids=["another partitioner", "no key"],
)
def test_mismatched_partitioning_is_detected(harness, labels, partitioner, cause):
    harness.create_topics(3).send_records("features", FEATURES).send_records("labels", labels, partitioner=partitioner)
    with pytest.raises(UserError, match=cause):
        harness.run_worker(runtime={"join": "by-partition"})
    assert matches_copartitioned_predictions(harness.run_worker())


def test_worker_started_on_empty_topics_loses_no_labels(harness):
    with harness.create_topics(3).start_worker_thread(until_end=False):
        wait_until(harness.fetch_counts)
        harness.send_inputs(FEATURES, rekey_labels(lambda event_id: b"%d" % event_id))
        wait_until(lambda: harness.fetch_counts()["learnt"] == 3000)


def rekey_range(event_ids, get_key=lambda event_id: b"%d" % event_id):
    return rekey_labels(lambda event_id: get_key(event_id) if event_id in event_ids else LABELS[event_id].key())


def send_to_partitions(harness, topic_kind, records_by_partition):
    producer = clients.create_producer(harness.connection)
    for partition, records in enumerate(records_by_partition):
        for record in records:
            producer.produce(getattr(harness.topics, topic_kind), record.value(), b"key%d" % partition, partition)
    assert producer.flush(30) == 0


@pytest.fixture
def slow_monitor(monkeypatch):
    """After its first poll, the monitor polls only when a commit requires it."""
    monkeypatch.setattr(copartitioning, "_TICK_SECONDS", 600)


@pytest.fixture
def worker_log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("afstream"), "propagate", True)
    return caplog


@pytest.mark.parametrize(
    "labels",
    [rekey_range(range(1000, 3000)), rekey_range(range(1000, 3000, 40), lambda event_id: b"customer%d" % event_id)],
    ids=["every label", "one label in 40"],
)
def test_labels_rekeyed_under_a_live_worker_are_all_learnt(harness, slow_monitor, labels):
    harness.create_topics(2).send_inputs(FEATURES[:1000], labels[:1000])
    with harness.start_worker_thread(until_end=False, label_wait=LABEL_WAIT):
        wait_until(lambda: harness.fetch_counts().get("learnt") == 1000)
        assert fetch_status(harness.connection).join == "by-partition"
        harness.send_inputs(FEATURES[1000:], labels[1000:])
        wait_until(lambda: harness.fetch_counts()["learnt"] == 3000, 30)
    counts = harness.fetch_counts()
    assert (counts["predicted"], counts["duplicate_labels"], counts["late"]) == (3000, 0, 0)
    assert harness.read_values("dead_letters") == []


def test_rekeyed_burst_between_the_sampled_windows_of_a_backlog_is_learnt(harness, slow_monitor, monkeypatch):
    monkeypatch.setattr(join_probe, "_WINDOW_COUNT", 2)
    monkeypatch.setattr(join_probe, "_SAMPLE_SIZE_PER_TOPIC", 400)
    harness.create_topics(2).send_inputs(FEATURES, rekey_range(range(1500, 1530)))
    assert harness.run_worker(label_wait=LABEL_WAIT).fetch_counts()["learnt"] == 3000
    assert harness.read_values("dead_letters") == []


def test_label_whose_feature_is_only_in_the_checkpoint_is_found(harness, monkeypatch):
    harness.create_topics(2).send_inputs(FEATURES, LABELS[:1000]).run_worker()
    monkeypatch.setattr(join_probe, "_WINDOW_COUNT", 2)
    monkeypatch.setattr(join_probe, "_SAMPLE_SIZE_PER_TOPIC", 400)
    labels = rekey_range(range(1500, 1510), lambda event_id: b"customer%d" % event_id)
    assert harness.send_records("labels", labels[1000:]).run_worker().fetch_counts()["learnt"] == 3000


def test_labels_without_a_feature_do_not_change_the_join(harness):
    orphans = [make_label(10_000 + index, 1500 * SECOND, key=b"retired%d" % index) for index in range(50)]
    harness.create_topics(2).send_inputs(FEATURES, [*LABELS[:1480], *orphans, *LABELS[1480:]])
    assert harness.run_worker(label_wait=LABEL_WAIT).fetch_counts()["orphaned"] == 50
    assert fetch_status(harness.connection).join == "by-partition"


def test_healthy_app_with_a_forced_join_logs_rekeyed_labels(harness, worker_log):
    labels, runtime = rekey_range(range(1000, 3000)), {"join": "by-partition"}
    harness.create_topics(2).send_inputs(FEATURES[:1000], labels[:1000]).run_worker(runtime=runtime)
    harness.send_inputs(FEATURES[1000:], labels[1000:]).run_worker(runtime=runtime)
    status = fetch_status(harness.connection)
    assert (status.join, status.counts["predicted"]) == ("by-partition", 3000)
    assert ["keyed otherwise" in record.cause for record in worker_log.records if "may lose" in record.msg] == [True]


@pytest.mark.parametrize(
    ("labelled_ids", "expected_join"),
    [
        (range(0), "by-id"),
        (range(1, 3000, 1000), "by-id"),
        (range(1, 200, 6), "by-id"),
        (range(1, 3000, 20), "by-partition"),
    ],
    ids=["no label", "three labels", "silent", "half the rate"],
)
def test_partition_with_too_few_labels_ends_its_waits(harness, labelled_ids, expected_join):
    features = [[make_feature(index, index * SECOND) for index in range(first, 3000, 2)] for first in (0, 1)]
    labels = [[make_label(index, (index + 5) * SECOND) for index in ids] for ids in (range(0, 3000, 10), labelled_ids)]
    send_to_partitions(harness.create_topics(2), "features", features)
    send_to_partitions(harness, "labels", labels)
    status = fetch_status(harness.run_worker(label_wait=LABEL_WAIT, default_label="0").connection)
    assert status.join == expected_join
    assert status.shards[1].counts["waiting"] < 400


def test_exception_in_the_monitor_thread_stops_the_worker(harness, monkeypatch):
    monkeypatch.setattr(join_probe, "probe_sample", lambda *_: 1 / 0)
    with harness.create_topics(2).start_worker_thread(until_end=False) as (worker, _), pytest.raises(ZeroDivisionError):
        worker.result(30)
