"""Serializes a processor's results and sends them to the output topics."""

from collections.abc import Iterable
from typing import Any

from operators.processor.results import ProcessorResult
from operators.serde.output_serializer import OutputSerializer
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.transaction import TransactionalProducer

_BROADCAST_REASONS = ("malformed", "too-many-classes")
"""In a join by id, every task rejects the same label for these reasons."""


class OutputWriter:
    def __init__(self, config: WorkerConfig, partition_counts: dict[str, int], producer: TransactionalProducer) -> None:
        self._topics = config.topics
        self._partition_counts = partition_counts
        self._producer = producer
        self._serializer = OutputSerializer(config.runtime.output_format)

    def send_result(self, task_partition: int, result: ProcessorResult) -> None:
        if len(result.predictions.ts):
            values = self._serializer.serialize_predictions(result.predictions, result.classes)
            self._send_serialized(self._topics.predictions, task_partition, result.predictions.keys, values)
        self._send_records(self._topics.signals, task_partition, result.signals)
        self.send_alerts(task_partition, result.alerts)
        dead_letters = [
            dead_letter
            for dead_letter in result.dead_letters
            if self._owns_dead_letter(task_partition, result.status.config.partitions, dead_letter)
        ]
        self._send_records(self._topics.dead_letters, task_partition, dead_letters)

    def send_alerts(self, task_partition: int, alerts: list[dict[str, Any]]) -> None:
        self._send_records(self._topics.alerts, task_partition, alerts)

    def _send_records(self, topic: str, task_partition: int, records: list[dict[str, Any]]) -> None:
        if records:
            keys = [key.encode() if isinstance(key := record["key"], str) else key for record in records]
            self._send_serialized(topic, task_partition, keys, map(self._serializer.serialize_record, records))

    def _send_serialized(
        self, topic: str, task_partition: int, keys: Iterable[bytes | None], values: Iterable[bytes]
    ) -> None:
        self._producer.send_records(topic, task_partition % self._partition_counts[topic], keys, values)

    def _owns_dead_letter(self, task_partition: int, task_count: int, dead_letter: dict[str, Any]) -> bool:
        """Return True for exactly one of the tasks that reject a record."""
        if dead_letter["topic"] == self._topics.features or dead_letter["reason"] not in _BROADCAST_REASONS:
            return True
        return dead_letter["partition"] % task_count == task_partition
