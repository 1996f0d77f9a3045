"""Apps and model files in format 1 continue with the outputs of the release that wrote them.

Only public interfaces are used: Kafka, the command line and `load`. See `format_1/README.md`.
"""

import json
import lzma
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import msgpack
import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from operators.estimators import load

SAMPLE_DIRECTORY = Path(__file__).parent / "format_1"
SAMPLE_NAMES = ("challengers", "default-label", "open-alerts")
OUTPUT_TOPICS = ("predictions", "signals", "alerts", "dead-letters")
FREE_TEXT_FIELDS = ("message", "detail")
TOLERANCE = 1e-6
TIMEOUT_SECONDS = 60
# The first run on a machine compiles the kernels.
COMMAND_TIMEOUT_SECONDS = 900


def read_sample(name):
    path = SAMPLE_DIRECTORY / f"format-1-{name}.msgpack.xz"
    return msgpack.unpackb(lzma.decompress(path.read_bytes()))


class StoredApp:
    """A sample's topics and consumer group, recreated on a broker."""

    def __init__(self, bootstrap, sample):
        self.bootstrap, self.sample, self.name = bootstrap, sample, sample["app"]
        self.partitions = range(sample["partition_count"])
        self.admin = AdminClient({"bootstrap.servers": bootstrap})
        self.producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})

    def create_topics(self):
        no_retention = {"retention.ms": "-1"}
        configs = {"features": no_retention, "labels": no_retention, "state": {"cleanup.policy": "compact"}}
        topics = [
            NewTopic(f"{self.name}.{suffix}", len(self.partitions), config=config) for suffix, config in configs.items()
        ]
        for future in self.admin.create_topics(topics).values():
            future.result()

    def delete_topics_and_group(self):
        topics = [f"{self.name}.{suffix}" for suffix in ("features", "labels", "state", *OUTPUT_TOPICS)]
        futures = self.admin.delete_topics(topics) | self.admin.delete_consumer_groups([self.name])
        for future in futures.values():
            with suppress(KafkaException):  # A failed test may not have created it.
                future.result()

    def send_records(self, records):
        for record in records:
            fields = {name: record[name] for name in ("partition", "key", "value", "timestamp")}
            self.producer.produce(f"{self.name}.{record['topic']}", **fields)
        assert self.producer.flush(TIMEOUT_SECONDS) == 0

    def write_state(self):
        """Pad with superseded tombstones, so that each record has the offset that the metadata expects."""
        topic, next_offsets = f"{self.name}.state", dict.fromkeys(self.partitions, 0)
        for record in self.sample["state"]:
            partition = record["partition"]
            for value in [None] * (record["offset"] - next_offsets[partition]) + [record["value"]]:
                self.producer.produce(topic, value, record["key"], partition)
            next_offsets[partition] = record["offset"] + 1
        assert self.producer.flush(TIMEOUT_SECONDS) == 0

    def commit_offsets(self):
        offsets = [
            TopicPartition(f"{self.name}.{row['topic']}", row["partition"], row["offset"], row["metadata"])
            for row in self.sample["offsets"]
        ]
        with closing(self.create_consumer(self.name)) as consumer:
            consumer.committed(offsets, TIMEOUT_SECONDS)  # Waits for the group coordinator.
            assert not any(row.error for row in consumer.commit(offsets=offsets, asynchronous=False))

    def create_consumer(self, group_id):
        return Consumer(
            {
                "bootstrap.servers": self.bootstrap,
                "group.id": group_id,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 10,
                "isolation.level": "read_committed",
            }
        )

    def read_outputs(self):
        """Return the committed values, by topic suffix and partition."""
        outputs = {(suffix, partition): [] for suffix in OUTPUT_TOPICS for partition in self.partitions}
        remaining, deadline = set(outputs), time.monotonic() + TIMEOUT_SECONDS
        with closing(self.create_consumer(f"{self.name}.reader")) as consumer:
            consumer.assign(
                [TopicPartition(f"{self.name}.{suffix}", index, OFFSET_BEGINNING) for suffix, index in outputs]
            )
            while remaining:
                assert time.monotonic() < deadline, f"timeout before the end offsets of {remaining}"
                if (message := consumer.poll(0.1)) is None:
                    continue
                source = message.topic().removeprefix(f"{self.name}."), message.partition()
                if not message.error():
                    outputs[source].append(msgpack.unpackb(message.value()))
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    remaining.discard(source)
                else:
                    raise KafkaException(message.error())
        return outputs

    def run_command(self, *arguments, exit_code=0):
        connection = ["--bootstrap", self.bootstrap, "--app", self.name]
        command = [sys.executable, "-m", "pipeline", *arguments, *connection]
        process = subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS)
        assert process.returncode == exit_code, process.stderr
        return process

    def run_worker(self, settings, exit_code=0):
        flags = [
            f"--{name}={value}"
            for name, values in settings.items()
            for value in (values if isinstance(values, list) else [values])
        ]
        return self.run_command("run", "--until-end", *flags, exit_code=exit_code)

    def get_status(self):
        status = json.loads(self.run_command("status", "--json").stdout)
        return status | {"partition_counts": [shard["counts"] for shard in status["shards"]]}


def assert_matches(actual, expected, path):
    """Compare floats within TOLERANCE and the rest exactly, except free text and fields added since."""
    match expected:
        case dict():
            assert isinstance(actual, dict), path
            assert actual.keys() >= expected.keys(), path
            for name in expected:
                if name not in FREE_TEXT_FIELDS:
                    assert_matches(actual[name], expected[name], f"{path}.{name}")
        case list():
            assert len(actual) == len(expected), path
            for index, item in enumerate(expected):
                assert_matches(actual[index], item, f"{path}[{index}]")
        case float():
            assert actual == pytest.approx(expected, abs=TOLERANCE, rel=TOLERANCE), path
        case _:
            assert actual == expected, path


def select_comparable_predictions(actual, expected, sample):
    """Near the end of a run, a default label may now wait for a label partition that the release did not."""
    if "default-label" not in sample["settings"]:
        return actual, expected
    assert [prediction["id"] for prediction in actual] == [prediction["id"] for prediction in expected]
    pairs = [pair for pair in zip(actual, expected, strict=True) if pair[0]["n"] == pair[1]["n"]]
    assert len(pairs) > 0.8 * len(expected)
    return map(list, zip(*pairs, strict=True))


def merge_timed_counts(status, sample):
    """Add up the outcomes that differ only in whether a wait has ended yet."""
    if "default-label" not in sample["settings"]:
        return status
    counts = dict(status["counts"])
    counts["learnt"] += (held_count := counts.pop("held"))
    counts["defaulted"] += counts.pop("waiting") - held_count
    counts["unmatched"] += counts.pop("parked")
    return {name: value for name, value in status.items() if name != "partition_counts"} | {"counts": counts}


@pytest.fixture(params=SAMPLE_NAMES)
def sample(request):
    return read_sample(request.param)


@pytest.fixture
def stored_app(bootstrap, sample):
    app = StoredApp(bootstrap, sample)
    app.create_topics()
    try:
        app.send_records(sample["records"])
        app.write_state()
        app.commit_offsets()
        yield app
    finally:
        app.delete_topics_and_group()


def test_app_continues_over_two_restarts(stored_app, sample):
    assert_matches(stored_app.get_status(), sample["status"], "status")
    if "id-field" in sample["settings"]:
        refusal = stored_app.run_worker(sample["settings"] | {"id-field": "note"}, exit_code=1)
        assert "id-field" in refusal.stderr
        assert sample["settings"]["id-field"] in refusal.stderr

    expected_outputs = {}
    for index, continuation in enumerate(sample["continuations"]):
        stored_app.send_records(continuation["records"])
        stored_app.run_worker(sample["settings"])
        for (suffix, partition), actual in stored_app.read_outputs().items():
            expected = expected_outputs.setdefault((suffix, partition), [])
            expected += continuation["outputs"][suffix][partition]
            if suffix == "predictions":
                actual, expected = select_comparable_predictions(actual, expected, sample)
            assert_matches(actual, expected, f"continuations[{index}].{suffix}[{partition}]")
        actual, expected = (
            merge_timed_counts(status, sample) for status in (stored_app.get_status(), continuation["status"])
        )
        assert_matches(actual, expected, f"continuations[{index}].status")


def test_model_files_give_the_released_probabilities(sample, tmp_path):
    path = tmp_path / "exported.model"
    for model_file in sample["model_files"]:
        path.write_bytes(model_file["data"])
        for probe in model_file["probes"]:
            actual = load(path, probe["key"]).predict_proba_one(probe["x"])
            assert actual == pytest.approx(dict(probe["proba"]), abs=TOLERANCE), (model_file["model"], probe)
