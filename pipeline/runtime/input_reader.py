"""Coordinates the feature consumer and the label consumer of one assignment."""

from collections.abc import Mapping

from operators.features.deserializer import RecordDeserializer
from pipeline.kafka.clients import Offsets
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.stalls import StallCause
from pipeline.runtime.stream_task import StreamTask
from pipeline.runtime.topic_consumer import TopicConsumer


class InputReader:
    def __init__(
        self,
        config: WorkerConfig,
        deserializer: RecordDeserializer,
        tasks: Mapping[int, StreamTask],
        end_offsets: Offsets,
    ) -> None:
        self._max_count = config.runtime.batch_size
        self._features = TopicConsumer(
            config.connection,
            [task.feature_cursor for task in tasks.values()],
            end_offsets,
            config.until_end,
            lambda partition, records: deserializer.deserialize_features(
                records, tasks[partition].processor.feature_encoder
            ),
        )
        self._labels = TopicConsumer(
            config.connection,
            [cursor for task in tasks.values() for cursor in task.label_cursors],
            end_offsets,
            config.until_end,
            lambda _, records: deserializer.deserialize_labels(records),
        )

    def fill_buffers(self, timeout_seconds: float) -> bool:
        """Return whether anything arrived. Block on labels if a task is starved of them, else on features."""
        needs_labels = self._labels.has_starved_task
        try:
            has_features = self._features.fill_buffers(self._max_count, 0 if needs_labels else timeout_seconds)
            has_labels = self._labels.fill_buffers(
                self._max_count, timeout_seconds if needs_labels and not has_features else 0
            )
        finally:
            self._features.update_fetch_statuses()
            self._labels.update_fetch_statuses(blocks_if_unresponsive=True)
        return has_features or has_labels

    def find_stall_cause(self, task: StreamTask) -> StallCause | None:
        """Return what `task` waits for, or None if the records that it needs are arriving."""
        if cause := self._features.registry_cause or self._labels.registry_cause:
            return cause
        inputs = [(self._features, task.feature_cursor), *((self._labels, cursor) for cursor in task.label_cursors)]
        for consumer, cursor in inputs:
            if cause := consumer.find_stall_cause(cursor):
                return cause
        if any(consumer.is_starved(cursor) for consumer, cursor in inputs):
            return None
        return next((StallCause(*each.partition, "event-time") for _, each in inputs if each.buffer.row_count), None)

    def prefetch_records(self) -> None:
        """Fetch without blocking or deserializing. Safe while a processor runs on another thread."""
        self._features.fetch_records(self._max_count)
        self._labels.fetch_records(self._max_count)

    def get_lag(self) -> Offsets:
        return self._features.get_lag() | self._labels.get_lag()

    def close(self) -> None:
        self._features.close()
        self._labels.close()
