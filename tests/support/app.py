"""A test harness for an app on real Kafka: sends records, runs workers and reads committed outputs."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

import msgpack
from confluent_kafka import TopicPartition

from operators.config import ModelConfig
from operators.serde.record_format import RecordFormat
from pipeline.kafka import clients
from pipeline.kafka.range_reader import read_ranges
from pipeline.kafka.status import fetch_status
from pipeline.kafka.topics import Topics, create_missing_topics, fetch_partition_counts
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.worker import Worker
from pipeline.settings import ConnectionConfig, NewTopicConfig, RuntimeConfig
from pipeline.telemetry.stats import WorkerStats

OUTPUT_TOPICS = ("predictions", "signals", "alerts", "dead_letters")
DEFAULT_MODEL = "lambda-perceptron"
WORKER_THREAD_PREFIX = "background-worker"


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} seconds"
        time.sleep(0.1)
    return result


@dataclass
class AppHarness:
    """A `topic_kind` argument names an attribute of `Topics`, such as "features"."""

    bootstrap: str
    name: str
    input_app: AppHarness | None = None
    """The app whose input topics this one reads, instead of its own."""
    properties: dict = field(default_factory=dict)

    def __post_init__(self):
        input_topics = self.input_app and self.input_app.topics
        self.connection = ConnectionConfig(
            bootstrap=self.bootstrap,
            app=self.name,
            features_topic=input_topics and input_topics.features,
            labels_topic=input_topics and input_topics.labels,
            kafka=self.properties,
        )
        self.topics = Topics.from_connection(self.connection)
        self.admin = clients.create_admin_client(self.connection)

    def create_replica(self, suffix):
        """Return another app that reads the same input topics."""
        return AppHarness(self.bootstrap, f"{self.name}-{suffix}", self, self.properties)

    def create_topics(self, partition_count, *names):
        config = NewTopicConfig(partitions=partition_count)
        create_missing_topics(self.admin, self.topics, config, 10**9, names or None)
        return self

    def send_records(self, topic_kind, records, **properties):
        producer = clients.create_producer(self.connection, **properties)
        for record in records:
            producer.produce(getattr(self.topics, topic_kind), record.value(), record.key())
        assert producer.flush(30) == 0
        return self

    def send_inputs(self, features, labels):
        return self.send_records("features", features).send_records("labels", labels)

    def build_config(self, runtime=None, record_format=None, until_end=True, **model_settings):
        model_settings.setdefault("model", (DEFAULT_MODEL,))
        return WorkerConfig(
            self.connection,
            ModelConfig(**model_settings),
            RecordFormat(**record_format or {}),
            runtime=RuntimeConfig(**runtime or {}),
            until_end=until_end,
        )

    def run_worker(self, **settings):
        """Run one worker on the calling thread, to the end of the inputs."""
        Worker(self.build_config(**settings)).run()
        return self

    def get_cli_arguments(self):
        inputs = ["--features-topic", self.topics.features, "--labels-topic", self.topics.labels]
        properties = [f"--kafka={name}={value}" for name, value in self.properties.items()]
        return ["--bootstrap", self.bootstrap, "--app", self.name, *inputs, *properties]

    @contextmanager
    def start_worker_thread(self, **settings):
        """Yield the future and the stats of a worker, which is stopped on exit."""
        stats = WorkerStats()
        worker = Worker(self.build_config(**settings), stats)
        with ThreadPoolExecutor(1, WORKER_THREAD_PREFIX) as executor:
            future = executor.submit(worker.run)
            try:
                yield future, stats
            finally:
                worker.request_stop()

    @contextmanager
    def start_worker_process(self, *flags, **popen_options):
        """Yield a worker process, which is killed on exit."""
        arguments = ["run", *self.get_cli_arguments(), "--model", DEFAULT_MODEL, *flags]
        with subprocess.Popen([sys.executable, "-m", "pipeline", *arguments], **popen_options) as process:
            try:
                yield process
            finally:
                process.kill()

    def fetch_counts(self):
        return fetch_status(self.connection, self.admin).counts

    def read_records(self, topic_kind):
        """Return the committed records, ordered by partition and offset."""
        topic = getattr(self.topics, topic_kind)
        partitions = [(topic, index) for index in range(fetch_partition_counts(self.admin, (topic,))[topic])]
        start_offsets = clients.fetch_start_offsets(self.admin, partitions)
        end_offsets = clients.fetch_end_offsets(self.admin, partitions)
        ranges = {partition: range(start_offsets[partition], end_offsets[partition]) for partition in partitions}
        records = chain.from_iterable(read_ranges(self.connection, ranges, timeout_seconds=30))
        return sorted(records, key=lambda record: record.partition())

    def read_values(self, topic_kind):
        return [msgpack.unpackb(record.value()) for record in self.read_records(topic_kind)]

    def read_outputs(self):
        outputs = {topic_kind: self.read_values(topic_kind) for topic_kind in OUTPUT_TOPICS}
        return outputs | {"alerts": list(map(self.normalize_alert, outputs["alerts"]))}

    def normalize_alert(self, alert):
        """Remove the app's name from the alert's ids, so that two apps' alerts compare equal."""
        return alert | {name: alert[name].removeprefix(self.name) for name in ("id", "closes") if alert.get(name)}

    def delete_records(self, topic_kind, partition, before_offset):
        topic_partition = TopicPartition(getattr(self.topics, topic_kind), partition, before_offset)
        (future,) = self.admin.delete_records([topic_partition]).values()
        future.result()

    def delete_group(self):
        self.admin.delete_consumer_groups([self.name])[self.name].result()
