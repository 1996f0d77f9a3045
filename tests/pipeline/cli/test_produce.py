import json
import time
from functools import partial

import msgpack
import pytest
from click.testing import CliRunner
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewTopic

from pipeline.cli.main import main
from pipeline.kafka import clients
from pipeline.settings import ConnectionConfig
from tests.support.sources import write_file

TABLE = 'when,shop,"a ""b""",kind,y\n1996-05-07,21,1.5,x,1\n1996-05-08,foobar,,,0\n1996-05-30,21,3,y,\n'
DAY_MS, FIRST_TS = 86_400_000, 831_427_200_000


@pytest.fixture
def run_produce(bootstrap, app):
    def invoke_command(*arguments):
        return CliRunner().invoke(main, ["produce", *map(str, arguments), "--bootstrap", bootstrap, "--app", app])

    return invoke_command


@pytest.fixture
def read_records(bootstrap, app):
    def read_topic(topic, decode=msgpack.unpackb):
        consumer = clients.create_consumer(ConnectionConfig(bootstrap=bootstrap))
        consumer.assign([TopicPartition(f"{app}.{topic}", partition, 0) for partition in range(4)])
        polled, eof_count = [], 0
        for record in iter(partial(consumer.poll, 20), None):
            polled += [] if record.error() else [(decode(record.value()), record)]
            if (eof_count := eof_count + bool(record.error())) == 4:
                break
        consumer.close()
        return sorted(polled, key=lambda pair: pair[0]["ts"])

    return read_topic


@pytest.mark.parametrize(("format", "decode"), [("msgpack", msgpack.unpackb), ("json", json.loads)])
def test_a_keyed_table(run_produce, read_records, tmp_path, format, decode):
    result = run_produce("table", write_file(tmp_path, TABLE), "--time", "when", "--key", "shop", "--format", format)
    assert result.exit_code == 0, result.output
    assert "label-wait is 7d" in result.stderr
    features, labels = read_records("features", decode), read_records("labels", decode)
    assert [value["ts"] for value, _ in features] == [FIRST_TS, FIRST_TS + DAY_MS, FIRST_TS + 23 * DAY_MS]
    assert features[0][0]["x"] == {"a  b ": 1.5, "kind": "x"}
    assert [value for value, _ in labels] == [
        {"id": features[0][0]["id"], "ts": FIRST_TS + DAY_MS, "y": 1},
        {"id": features[1][0]["id"], "ts": FIRST_TS + 23 * DAY_MS, "y": 0},
    ]
    # Java's murmur2 gives -973932308 and -790332482 for these keys.
    expected_partitions = [(b"21", 0), (b"foobar", 2)]
    assert [(record.key(), record.partition()) for _, record in features[:2] + labels] == expected_partitions * 2
    assert all(record.timestamp()[1] > 1000 * time.time() - DAY_MS for _, record in features + labels)


def test_unkeyed_events_use_one_partition_and_survive_a_full_queue(run_produce, read_records, tmp_path):
    rows = "".join(f"{row / 4},{-row},{row % 2}\n" for row in range(600))
    result = run_produce(
        "table", write_file(tmp_path, rows), "--delay", 5, "--json", "--kafka", "queue.buffering.max.messages=70"
    )
    assert json.loads(result.stdout)["labels"] == 600
    features, labels = read_records("features"), read_records("labels")
    assert [value["x"] for value, _ in features] == [[row / 4, -row] for row in range(600)]
    assert [(value["id"], value["ts"] - 6) for value, _ in labels] == [(v["id"], v["ts"]) for v, _ in features]
    assert {(record.key(), record.partition()) for _, record in features + labels} == {(None, 0)}


@pytest.mark.parametrize("rate_limit", [("--rate", 100), ("--speed", 100)])
def test_a_rate_limit_delays_records_and_interleaves_labels(run_produce, read_records, rate_limit):
    start_ms = time.time() * 1000
    assert run_produce("stagger", "--events", 30, "--interval", "1s", *rate_limit).exit_code == 0
    features, labels = (
        [record.timestamp()[1] for _, record in read_records(topic)] for topic in ("features", "labels")
    )
    assert all(sent >= start_ms + 10 * number - 1 for number, sent in enumerate(features))
    assert all(features[index] <= labels[index] <= features[index + 1] for index in range(29))


def test_a_record_rejected_by_the_broker_is_an_error(run_produce, bootstrap, app):
    client = clients.create_admin_client(ConnectionConfig(bootstrap=bootstrap))
    (future,) = client.create_topics([NewTopic(f"{app}.labels", 4, 1, config={"max.message.bytes": "50"})]).values()
    future.result()
    result = run_produce("stagger", "--events", 3)
    assert result.exit_code == 1
    assert f"{app}.labels rejected a record" in result.stderr


def test_invalid_timing_options_create_no_topic(run_produce, bootstrap, app, tmp_path):
    result = run_produce("table", write_file(tmp_path, TABLE), "--delay", "2h")
    assert "--time" in result.stderr
    assert (
        f"{app}.features" not in clients.create_admin_client(ConnectionConfig(bootstrap=bootstrap)).list_topics().topics
    )
