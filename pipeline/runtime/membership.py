"""Consumer group membership. This consumer fetches no records: it only receives assignments."""

from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition

from pipeline.kafka import clients
from pipeline.kafka.group import CommittedOffsets, request_committed_offsets
from pipeline.runtime.config import WorkerConfig


class GroupMembership:
    def __init__(
        self,
        config: WorkerConfig,
        on_partitions_revoked: Callable[[], None] = lambda: None,
        on_partitions_lost: Callable[[], None] = lambda: None,
    ) -> None:
        self.partitions: list[int] | None = None
        """A new list for each assignment, and None between assignments."""
        self.group_metadata: Any = None
        """Captured on assignment: the client resets its own on expiry, which would disable fencing."""
        self._topic = config.topics.features
        self._consumer = clients.create_consumer(
            config.connection,
            config.connection.app,
            partition_assignment_strategy="range",
            session_timeout_ms=8000,
            heartbeat_interval_ms=500,
        )
        self._consumer.subscribe(
            [self._topic],
            on_assign=self._on_partitions_assigned,
            on_revoke=partial(self._clear_assignment, on_partitions_revoked),
            on_lost=partial(self._clear_assignment, on_partitions_lost),
        )

    def poll(self, timeout_seconds: float = 0) -> None:
        """Run any pending rebalance callbacks on the calling thread."""
        event = self._consumer.poll(timeout_seconds)
        error = None if event is None else event.error()
        if error and (clients.is_access_denied(error) or error.fatal()):
            raise KafkaException(error)

    def fetch_committed_offsets(self, partitions: list[int]) -> CommittedOffsets:
        """Block until no pending transaction can change the offsets, and return them."""
        return request_committed_offsets(self._consumer, self._topic, partitions)

    def leave_group(self) -> None:
        self._consumer.close()

    def _on_partitions_assigned(self, consumer: Consumer, assignment: list[TopicPartition]) -> None:
        consumer.assign([])
        self.partitions = sorted(topic_partition.partition for topic_partition in assignment)
        self.group_metadata = consumer.consumer_group_metadata()

    def _clear_assignment(self, callback: Callable[[], None], *_: object) -> None:
        self.partitions = None
        callback()
