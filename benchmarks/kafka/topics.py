"""Temporary topics for one measurement."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, IsolationLevel, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from pipeline.kafka import clients
from pipeline.kafka import topics as app_topics
from pipeline.settings import ConnectionConfig, NewTopicConfig


class Topics:
    def __init__(self, bootstrap: str) -> None:
        self.bootstrap = bootstrap
        self._connection = ConnectionConfig(bootstrap=bootstrap)
        self._admin: AdminClient = clients.create_admin_client(self._connection)

    @contextmanager
    def create_app(self, partitions: int, *suffixes: str) -> Iterator[str]:
        """Yield a new app name with one topic per suffix. On exit, delete all of the app's topics."""
        app = f"benchmark-{uuid.uuid4().hex[:8]}"
        names = tuple(f"{app}.{suffix}" for suffix in suffixes)
        all_topics = app_topics.Topics.from_connection(ConnectionConfig(app=app))
        app_topics.create_missing_topics(self._admin, all_topics, NewTopicConfig(partitions=partitions), 0, names)
        clients.fetch_end_offsets(self._admin, [(name, partition) for name in names for partition in range(partitions)])
        try:
            yield app
        finally:
            created_topics = [name for name in self._admin.list_topics(timeout=30).topics if app in name]
            for future in self._admin.delete_topics(created_topics).values():
                future.result()

    def get_committed_count(self, topic: str, partitions: int) -> int:
        """Sum the last stable offsets, which include transaction markers."""
        ends = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(partitions)}
        futures = self._admin.list_offsets(ends, isolation_level=IsolationLevel.READ_COMMITTED)
        return sum(future.result().offset for future in futures.values())

    @contextmanager
    def open_reader(self, topic: str, partitions: int) -> Iterator[Consumer]:
        consumer = clients.create_consumer(self._connection)
        consumer.assign([TopicPartition(topic, partition, 0) for partition in range(partitions)])
        try:
            yield consumer
        finally:
            consumer.close()
