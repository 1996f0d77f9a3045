"""Writes features and labels to Kafka in event-time order, with an optional rate limit."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from operator import length_hint

import numpy as np
from confluent_kafka import KafkaError, Message, Producer

from operators.compiled.arrays import FloatArray, IntArray
from operators.errors import UserError
from producers.serialization import RecordFormat, serialize_features, serialize_labels
from producers.source import EventBatch
from producers.timing import DelayedLabels

PRODUCER_PROPERTIES = {
    "delivery.report.only.error": True,
    "delivery.timeout.ms": 60_000,
    "queue.buffering.max.kbytes": 128 << 10,
}
"""The client configuration that `KafkaWriter` requires."""

_MAX_RECORDS_PER_POLL = 2048
_PARTITION_BY_KEY = -1


@dataclass(frozen=True)
class RateLimit:
    """Unlimited if neither field is set."""

    rate: float | None = None
    """Events per second."""
    speed: float | None = None
    """The ratio of event time to wall-clock time."""


class KafkaWriter:
    """Writes event time only to the `ts` field: retention would delete records with old Kafka timestamps."""

    def __init__(
        self,
        client: Producer,
        features_topic: str,
        labels_topic: str,
        record_format: RecordFormat = "msgpack",
        rate_limit: RateLimit | None = None,
    ) -> None:
        self.event_count = self.label_count = 0
        self._client = client
        self._topics = labels_topic, features_topic
        self._record_format = record_format
        self._rate_limit = rate_limit or RateLimit()
        self._time_origin: tuple[float, int] | None = None
        self._delivery_error: str | None = None

    def write_batches(
        self,
        batches: Iterable[tuple[EventBatch, DelayedLabels]],
        on_progress: Callable[[int], object] = lambda event_count: None,
    ) -> None:
        """Block until the broker has acknowledged every record."""
        for events, labels in batches:
            if len(events.ts) or len(labels.ts):
                self._write_batch(events, labels, on_progress)
        while self._client.flush(0.2):
            self._raise_if_failed()
        self._raise_if_failed()

    def _write_batch(self, events: EventBatch, labels: DelayedLabels, on_progress: Callable[[int], object]) -> None:
        ts = np.concatenate([labels.ts, events.ts])
        order = np.argsort(ts, kind="stable")
        preceding_event_counts = np.append(0, np.cumsum(order >= len(labels.ts)))
        values = (serialize_labels(labels, self._record_format), serialize_features(events, self._record_format))
        outputs = list(zip(self._topics, (labels.keys, events.keys), values, strict=True))
        send_times = self._compute_send_times(ts[order], self.event_count + preceding_event_counts[:-1])
        sent_count, end_indexes = 0, (0, 0)
        while sent_count < len(send_times):
            now = time.monotonic()
            if send_times[sent_count] > now:
                time.sleep(min(max(send_times[sent_count] - now, 0.001), 0.2))
            else:
                sent_count = min(int(np.searchsorted(send_times, now, "right")), sent_count + _MAX_RECORDS_PER_POLL)
                due_event_count = int(preceding_event_counts[sent_count])
                start_indexes, end_indexes = end_indexes, (sent_count - due_event_count, due_event_count)
                # Kafka does not order records across topics, so due records are grouped by topic.
                for (topic, keys, unsent), start, end in zip(outputs, start_indexes, end_indexes, strict=True):
                    self._produce_records(topic, keys[start:end], list(islice(unsent, end - start)))
                self.event_count += end_indexes[1] - start_indexes[1]
                on_progress(self.event_count)
            self._client.poll(0)
            self._raise_if_failed()
        self.label_count += len(labels.ts)

    def _compute_send_times(self, ts: IntArray, preceding_event_counts: IntArray) -> FloatArray:
        """Return each record's send time on the monotonic clock."""
        start_time, first_ts = self._time_origin = self._time_origin or (time.monotonic(), int(ts[0]))
        if self._rate_limit.speed:
            return start_time + (ts - first_ts) / (1000 * self._rate_limit.speed)
        return start_time + preceding_event_counts / (self._rate_limit.rate or np.inf)

    def _produce_records(self, topic: str, keys: Sequence[bytes | None], values: list[bytes]) -> None:
        # Unkeyed records use partition 0. Random partitions would break co-partitioning and split the model.
        columns: tuple[Sequence[object], ...] = (values, keys, [_PARTITION_BY_KEY if key else 0 for key in keys])
        while True:
            unsent = list(map(iter, columns))
            try:
                deque(map(self._client.produce, repeat(topic), *unsent, repeat(self._on_delivery)), maxlen=0)
            except BufferError:
                columns = tuple(column[-length_hint(unsent[0]) - 1 :] for column in columns)
                self._client.poll(0.05)
                self._raise_if_failed()
            else:
                return

    def _on_delivery(self, error: KafkaError | None, record: Message) -> None:
        if error and not self._delivery_error:
            self._delivery_error = f"{record.topic()} rejected a record: {error.str()}"

    def _raise_if_failed(self) -> None:
        if self._delivery_error:
            self._client.purge()
            raise UserError(
                f"{self._delivery_error}. The topics may contain part of the source: fix the cause, then "
                "send it to a new --app."
            )
