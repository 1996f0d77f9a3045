"""An app's recent signals and alerts, read from the tails of their topics."""

import time
from collections import deque
from dataclasses import dataclass, field

import msgspec
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from operators.processor.alerting import Alert
from pipeline.downstream.output_reader import decode_record, fetch_topic_end_offsets
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics
from pipeline.settings import ConnectionConfig

_MAX_SIGNALS, _MAX_ALERTS = 3000, 1000


class Signal(msgspec.Struct):
    """A record of the signals topic. JSON encodes NaN as null."""

    key: str | None
    ts: int
    n: int
    error: float | None = None
    lambda_: float | None = msgspec.field(name="lambda", default=None)
    gradient: float | None = None
    memory: float | None = None


@dataclass
class Activity:
    signals: deque[Signal] = field(default_factory=lambda: deque(maxlen=_MAX_SIGNALS))
    alerts: deque[Alert] = field(default_factory=lambda: deque(maxlen=_MAX_ALERTS))

    def get_latest_signals(self) -> list[Signal]:
        """Return the latest signal of each key, sorted by key."""
        signals_by_key = {signal.key: signal for signal in self.signals}
        return sorted(signals_by_key.values(), key=lambda signal: signal.key or "")

    def get_sorted_alerts(self) -> list[Alert]:
        return sorted(self.alerts, key=lambda alert: alert["ts"])


class ActivityReader:
    """Joins no consumer group and commits no offsets, so any number of readers can run at once."""

    def __init__(self, connection: ConnectionConfig, client: AdminClient) -> None:
        self.activity = Activity()
        self._topics = Topics.from_connection(connection)
        # An offset that retention has deleted resets to the earliest one.
        start_offsets = {}
        for topic, record_count in ((self._topics.signals, _MAX_SIGNALS), (self._topics.alerts, _MAX_ALERTS)):
            end_offsets = fetch_topic_end_offsets(client, topic)
            for partition, end_offset in end_offsets.items():
                start_offsets[partition] = max(0, end_offset - record_count // len(end_offsets))
        self._lagging_partitions = set(start_offsets)
        self._consumer = clients.create_consumer(connection)
        self._consumer.assign([TopicPartition(*key, offset) for key, offset in start_offsets.items()])

    @property
    def has_caught_up(self) -> bool:
        return not self._lagging_partitions

    def poll_records(self, duration_seconds: float) -> None:
        deadline = time.monotonic() + duration_seconds
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            for message in self._consumer.consume(_MAX_SIGNALS, remaining_seconds):
                if error := message.error():
                    if error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    self._lagging_partitions.discard((message.topic(), message.partition()))
                elif message.topic() == self._topics.signals:
                    if signal := decode_record(message.value(), Signal):
                        self.activity.signals.append(signal)
                elif (alert := decode_record(message.value(), Alert)) and isinstance(alert.get("ts"), int):
                    self.activity.alerts.append(alert)

    def close(self) -> None:
        self._consumer.close()
