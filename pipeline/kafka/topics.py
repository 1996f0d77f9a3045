"""An app's topics: their names, configuration and creation."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient, NewTopic

from operators.durations import parse_duration
from operators.errors import UserError
from pipeline.kafka import clients
from pipeline.settings import ConnectionConfig, NewTopicConfig

_RETENTION_MARGIN_MS = parse_duration("7d")
_STATE_TOPIC_CONFIG = {
    "cleanup.policy": "compact",
    # Compaction skips the active segment, and by default waits until half the log is dirty.
    "segment.bytes": str(64 << 20),
    "min.cleanable.dirty.ratio": "0.3",
}


@dataclass(frozen=True)
class Topics:
    features: str
    labels: str
    predictions: str
    signals: str
    alerts: str
    dead_letters: str
    state: str

    @classmethod
    def from_connection(cls, connection: ConnectionConfig) -> Topics:
        app = connection.app
        topics = cls(
            features=connection.features_topic or f"{app}.features",
            labels=connection.labels_topic or f"{app}.labels",
            predictions=connection.predictions_topic or f"{app}.predictions",
            signals=f"{app}.signals",
            alerts=connection.alerts_topic or f"{app}.alerts",
            dead_letters=f"{app}.dead-letters",
            state=f"{app}.state",
        )
        if len(set(topics.all)) < len(topics.all):
            raise UserError(f"an app's topic names must be distinct: {', '.join(topics.all)}")
        return topics

    @property
    def inputs(self) -> tuple[str, str]:
        return self.features, self.labels

    @property
    def all(self) -> tuple[str, ...]:
        return *self.inputs, self.predictions, self.signals, self.alerts, self.dead_letters, self.state


def fetch_partition_counts(client: AdminClient, names: tuple[str, ...]) -> dict[str, int]:
    """Omit missing topics. All topics are listed, because a request by name can auto-create the topic."""
    topics = client.list_topics(timeout=clients.REQUEST_TIMEOUT_SECONDS).topics
    return {name: len(topics[name].partitions) for name in names if name in topics and not topics[name].error}


def list_partitions(partition_counts: Mapping[str, int]) -> list[clients.Partition]:
    return [(topic, partition) for topic, count in partition_counts.items() for partition in range(count)]


def fetch_input_partitions(client: AdminClient, topics: Topics) -> list[clients.Partition]:
    partition_counts = fetch_partition_counts(client, topics.inputs)
    for topic in topics.inputs:
        if topic not in partition_counts:
            raise UserError(
                f"there is no topic {topic}: check --app, --features-topic and --labels-topic, "
                "and that this user may read it"
            )
    return list_partitions(partition_counts)


def create_missing_topics(
    client: AdminClient,
    topics: Topics,
    config: NewTopicConfig,
    label_wait_ms: int,
    names: tuple[str, ...] | None = None,
) -> dict[str, int]:
    """Create the missing topics among `names` (default: all), and return the partition count of each."""
    names = names or topics.all
    existing = fetch_partition_counts(client, topics.all)
    partition_count = existing.get(topics.features) or existing.get(topics.labels) or config.partitions
    replicas = config.replication or min(3, len(client.list_topics(timeout=clients.REQUEST_TIMEOUT_SECONDS).brokers))
    new_topics = [
        NewTopic(name, partition_count, replicas, config=_build_config(topics, name, label_wait_ms, replicas))
        for name in names
        if name not in existing
    ]
    if new_topics:
        _create_topics(client, new_topics)
    deadline = time.monotonic() + clients.REQUEST_TIMEOUT_SECONDS
    while pending := [name for name in names if not existing.get(name)]:
        if time.monotonic() > deadline:
            raise UserError(f"these topics exist, but this user may not describe them: {', '.join(pending)}")
        time.sleep(0.05)
        existing = fetch_partition_counts(client, names)
    return {name: existing[name] for name in names}


def fetch_authorized_operations(client: AdminClient, names: Sequence[str]) -> dict[str, list[AclOperation]]:
    """Return the operations by topic, where reported. Without Describe, even a missing topic maps to []."""
    futures = client.describe_topics(
        TopicCollection(list(names)),
        include_authorized_operations=True,
        request_timeout=clients.REQUEST_TIMEOUT_SECONDS,
    )
    operations_by_topic: dict[str, list[AclOperation]] = {}
    for name, future in futures.items():
        try:
            if operations := future.result().authorized_operations:
                operations_by_topic[name] = operations
        except KafkaException as exception:
            if clients.is_access_denied(exception.args[0]):
                operations_by_topic[name] = []
    return operations_by_topic


def _build_config(topics: Topics, name: str, label_wait_ms: int, replicas: int) -> dict[str, str]:
    config = {"min.insync.replicas": "2"} if replicas >= 3 else {}
    if name == topics.state:
        return config | _STATE_TOPIC_CONFIG
    if name in topics.inputs:
        return config | {"retention.ms": str(2 * label_wait_ms + _RETENTION_MARGIN_MS)}
    return config


def _create_topics(client: AdminClient, new_topics: list[NewTopic]) -> None:
    futures = client.create_topics(new_topics, request_timeout=3 * clients.REQUEST_TIMEOUT_SECONDS)
    failed_topics, cause = [], ""
    for topic in new_topics:
        try:
            futures[topic.topic].result()
        except KafkaException as exception:
            if exception.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                config = "".join(f", {name}={value}" for name, value in (topic.config or {}).items())
                failed_topics.append(f"  {topic.topic}: {topic.num_partitions} partitions{config}")
                cause = clients.describe_error(exception.args[0]).rstrip(".")
    if failed_topics:
        authorized = fetch_authorized_operations(client, [topic.topic for topic in new_topics])
        if denied := [name for name, operations in authorized.items() if not operations]:
            raise UserError(f"this user may neither describe nor create {', '.join(denied)}{clients.ACL_HINT}")
        raise UserError("\n".join([f"cannot create topics ({cause}). Have these created:", *failed_topics]))
