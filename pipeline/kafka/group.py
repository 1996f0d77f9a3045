"""Queries on an app's consumer group: its members, and each partition's committed offset and metadata."""

from collections.abc import Iterable
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from pipeline.checkpoint.format import CommitMetadata
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics
from pipeline.settings import ConnectionConfig

type CommittedOffsets = dict[int, tuple[int, CommitMetadata | None]]
"""The committed offset and its metadata, by feature partition."""


def fetch_committed_offsets(connection: ConnectionConfig, partition_count: int) -> CommittedOffsets:
    """Use a consumer: the admin client can crash while the coordinator is loading or unavailable."""
    with closing(create_offset_consumer(connection)) as consumer:
        return request_committed_offsets(consumer, Topics.from_connection(connection).features, range(partition_count))


def create_offset_consumer(connection: ConnectionConfig) -> Consumer:
    """Create a consumer that reads the group's offsets without waiting for pending transactions."""
    return clients.create_consumer(connection, connection.app, isolation_level="read_uncommitted")


def request_committed_offsets(consumer: Consumer, features_topic: str, partitions: Iterable[int]) -> CommittedOffsets:
    results = request_offsets(consumer, [(features_topic, partition) for partition in partitions])
    return {result.partition: (result.offset, CommitMetadata.from_json(result.metadata)) for result in results}


def request_offsets(consumer: Consumer, partitions: list[clients.Partition]) -> list[TopicPartition]:
    """Return the offsets that the group of `consumer` has committed, with their metadata."""
    request = [TopicPartition(*partition) for partition in partitions]

    def send_request() -> list[TopicPartition]:
        results = consumer.committed(request, clients.REQUEST_TIMEOUT_SECONDS)
        for result in results:
            if result.error:
                raise KafkaException(result.error)
        return results

    return clients.call_with_retries(send_request) if request else []


def describe_group(connection: ConnectionConfig, client: AdminClient) -> tuple[str, dict[str, list[int]]]:
    """Return the group's state, and the partitions assigned to each member."""
    try:
        group = clients.await_admin_results(
            lambda: client.describe_consumer_groups([connection.app], request_timeout=clients.REQUEST_TIMEOUT_SECONDS)
        )[connection.app]
    except KafkaException as exception:
        if exception.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
            raise
        return "empty", {}
    assignments = {
        f"{member.host.lstrip('/')} {member.member_id[-8:]}": [
            assigned.partition for assigned in member.assignment.topic_partitions
        ]
        for member in group.members
    }
    return group.state.name.lower().replace("_", "-") if assignments else "empty", assignments


def is_committed_to(
    end_offsets: clients.Offsets, topics: Topics, partition: int, offset: int, metadata: CommitMetadata | None
) -> bool:
    """Return whether the task of `partition` has committed all of its inputs up to `end_offsets`."""
    if metadata is None or offset < end_offsets[topics.features, partition]:
        return False
    return metadata.labels_read >= sum_label_offsets(end_offsets, topics, partition, metadata)


def sum_label_offsets(offsets: clients.Offsets, topics: Topics, partition: int, metadata: CommitMetadata | None) -> int:
    """Sum `offsets` over the label partitions that the task of `partition` consumes."""
    is_joined_by_id = metadata is not None and metadata.by_id
    return sum(
        offset
        for (topic, label_partition), offset in offsets.items()
        if topic == topics.labels and (is_joined_by_id or label_partition == partition)
    )
