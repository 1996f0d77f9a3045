"""An unrecoverable error stops the worker with its cause and a remedy, and the remedy works."""

import msgspec
import pytest
from confluent_kafka.admin import NewPartitions, NewTopic

from operators.errors import UserError
from pipeline.checkpoint.format import MANIFEST_KEY, Manifest
from pipeline.kafka import clients
from pipeline.kafka.topics import fetch_partition_counts
from tests.faults.history import LABEL_WAIT
from tests.faults.patches import intercept_producers
from tests.faults.verifier import find_violations, read_committed_records
from tests.support.app import wait_until
from tests.support.processor import make_stream

FEATURES, LABELS = make_stream(600, delay=10)
CORRUPTION_MESSAGE = "is lost or damaged.*Restore that topic from a copy, or start a new app"


@pytest.fixture
def started_app(harness):
    """An app that has processed the first 100 events."""
    return harness.create_topics(1).send_inputs(FEATURES[:100], LABELS[:89]).run_worker()


def delete_topic(app, topic_kind):
    topic = getattr(app.topics, topic_kind)
    app.admin.delete_topics([topic])[topic].result()
    wait_until(lambda: not fetch_partition_counts(app.admin, (topic,)))


def write_state(app, records):
    producer = clients.create_producer(app.connection)
    for key, value in records.items():
        producer.produce(app.topics.state, value, key, 0)
    assert producer.flush(30) == 0


def read_state(app):
    return {record.key(): record.value() for record in read_committed_records(app, "state", 0)}


@pytest.mark.parametrize("topic_kind", ["features", "labels"])
def test_input_deleted_past_the_checkpoint_requires_skip_lost_input(started_app, topic_kind):
    started_app.send_inputs(FEATURES[100:], LABELS[89:]).delete_records(topic_kind, 0, 300)
    with pytest.raises(
        UserError, match=rf"{topic_kind}, partition 0: offsets \d+ to 299 were deleted.*--skip-lost-input"
    ):
        started_app.run_worker()
    assert started_app.fetch_counts()["features"] == 100
    counts = started_app.run_worker(runtime={"skip_lost_input": True}).fetch_counts()
    assert counts[topic_kind] == {"features": 100, "labels": 89}[topic_kind] + 300


@pytest.mark.parametrize("record_count", [50, 500])
def test_recreated_input_topic_requires_skip_lost_input(started_app, record_count):
    delete_topic(started_app, "features")
    started_app.create_topics(1).send_records("features", FEATURES[100 : 100 + record_count])
    with pytest.raises(UserError, match=r"made anew.*--skip-lost-input"):
        started_app.run_worker()
    assert (
        started_app.run_worker(runtime={"skip_lost_input": True}).run_worker().fetch_counts()["predicted"]
        == 100 + record_count
    )


def test_deleted_state_topic_can_be_restored_from_a_backup(baseline, replica):
    backup = read_state(replica.run_worker(label_wait=LABEL_WAIT, runtime={"batch_size": 200}))
    delete_topic(replica, "state")
    with pytest.raises(UserError, match=CORRUPTION_MESSAGE):
        replica.run_worker(label_wait=LABEL_WAIT)
    write_state(replica, backup)
    assert find_violations(replica.run_worker(label_wait=LABEL_WAIT).run_worker(label_wait=LABEL_WAIT), baseline) == []


def test_state_topic_deletion_stops_a_running_worker(started_app):
    started_app.properties["transaction.timeout.ms"] = "2000"
    with started_app.start_worker_thread(until_end=False) as (worker, stats):
        wait_until(lambda: stats.phase == "working")
        delete_topic(started_app, "state")
        started_app.send_inputs(FEATURES[100:], LABELS[89:])
        with pytest.raises(UserError, match=r"\.state has been deleted"):
            worker.result(90)
    assert len(started_app.read_values("predictions")) == 100


def test_corrupt_state_topic_is_rejected(started_app):
    intact_state = read_state(started_app.send_inputs(FEATURES[100:], LABELS[89:]).run_worker())
    manifest = msgspec.msgpack.decode(intact_state[MANIFEST_KEY], type=Manifest)
    chunk_key, last_commit_key = b"%d" % manifest.keys[0], list(intact_state)[-1]
    skipping_manifest = msgspec.structs.replace(manifest, sequence=manifest.sequence + 1)
    for corruption in (
        {chunk_key: intact_state[chunk_key][:-1]},
        {last_commit_key: None},
        {MANIFEST_KEY: msgspec.msgpack.encode(skipping_manifest)},
    ):
        write_state(started_app, intact_state | corruption)
        with pytest.raises(UserError, match=CORRUPTION_MESSAGE):
            started_app.run_worker()
    assert len(started_app.read_values("predictions")) == 600


def test_changed_partition_count_requires_a_new_app(started_app):
    for topic in started_app.topics.inputs:
        started_app.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_until(lambda: set(fetch_partition_counts(started_app.admin, started_app.topics.inputs).values()) == {2})
    with pytest.raises(UserError, match=r"no longer has the 1 partitions.*start a new app"):
        started_app.run_worker()
    assert started_app.create_replica("new").run_worker().fetch_counts()["predicted"] == 100


@pytest.mark.parametrize("error_surfaces_at", ["the commit", "the next record"])
def test_repeated_non_retriable_error_is_fatal(harness, monkeypatch, error_surfaces_at):
    def after_call(method_name, _, producer):
        if method_name == "poll" and error_surfaces_at == "the next record":
            producer.flush(30)

    size_limited_topic = NewTopic(harness.topics.predictions, 1, -1, config={"max.message.bytes": "100"})
    harness.admin.create_topics([size_limited_topic])[size_limited_topic.topic].result()
    harness.create_topics(1).send_inputs(FEATURES, LABELS)
    intercept_producers(monkeypatch.setattr, after_call=after_call)
    with pytest.raises(UserError, match=r"failed 3 times.*predictions.*too large.*No data is lost"):
        harness.run_worker()
    assert harness.read_values("predictions") == []
