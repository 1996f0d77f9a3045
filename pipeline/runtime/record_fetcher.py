"""Fetches one topic's records into columns, within a byte limit however well they compress.

librdkafka decompresses a whole fetch response before it applies any queue limit, and zstd expands up to
32,000-fold. So the consumer uses small fetches, except under a backlog of records that have proved to be small.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import replace
from itertools import groupby
from typing import Any

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from operators.columnar.raw_records import RawRecords
from operators.compiled.arrays import IntArray
from pipeline.kafka import clients
from pipeline.kafka.clients import Record
from pipeline.redaction import redact_secrets
from pipeline.runtime.record_batch import ConsumerRecordBatch
from pipeline.settings import ConnectionConfig

MESSAGES_PER_CONSUME = 1000
"""More messages would be evicted from the CPU cache between their allocation and their release."""
MAX_PENDING_BYTES = 16 << 20
_MAX_QUEUED_MESSAGES = 20_000
"""Records prefetched further ahead are evicted from the CPU cache before they are consumed."""
_MAX_QUEUED_BYTES = 32 << 20
_SMALL_FETCH_BYTES, _LARGE_FETCH_BYTES = 8 << 10, 256 << 10
"""A response exceeds these only to hold its first record batch."""
_MAX_BATCH_BYTES_IN_LARGE_FETCH = 4 << 20
"""librdkafka refuses a larger batch, or a zstd batch that expands to more, and the fetches become small."""
_LARGE_BATCH_ERROR_CODES = (KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG)
_LARGE_RECORD_BYTES = 32 << 10
_INITIAL_PROBATION_BYTES = 1 << 20
_MIN_BACKLOG_RECORDS = 100
"""About one small fetch. A larger backlog shows that small fetches add latency."""

_get_partition: Callable[[Record], Any] = Message.partition


class RecordFetcher:
    def __init__(self, connection: ConnectionConfig, topic: str, positions: Mapping[int, int | None]) -> None:
        """`positions` has the offset at which to fetch each partition, or None if it is paused."""
        self.pending_batches: dict[int, list[ConsumerRecordBatch]] = defaultdict(list)
        self.pending_eof_offsets: dict[int, int] = {}
        """EOF events, which take effect after the pending records."""
        self.fetch_seconds = 0.0
        """A clock that stops while the prefetch queue may be full, so that it measures only the broker's delays."""
        self._connection, self._topic = connection, topic
        self._fetched_at = time.monotonic()
        self._last_error: KafkaError | None = None
        self._record_bytes = 1
        """The mean size of the last records consumed."""
        self._has_large_fetches = False
        self._probation_bytes = _INITIAL_PROBATION_BYTES
        self._small_record_bytes = 0
        """The bytes consumed since the last large record. Large fetches require `_probation_bytes` of them."""
        self._consumer = self._create_consumer(positions)

    def fetch_records(self, max_count: int, timeout_seconds: float) -> None:
        record_count = byte_count = 0
        is_queue_empty = False
        while record_count < max_count and byte_count < MAX_PENDING_BYTES and not is_queue_empty:
            count = min(max_count - record_count, MESSAGES_PER_CONSUME, 1 + MAX_PENDING_BYTES // self._record_bytes)
            consumed_count, consumed_bytes = self._consume_messages(count, 0 if record_count else timeout_seconds)
            record_count, byte_count = record_count + consumed_count, byte_count + consumed_bytes
            is_queue_empty = consumed_count < count
        previous_time, self._fetched_at = self._fetched_at, time.monotonic()
        if is_queue_empty and record_count < _MAX_QUEUED_MESSAGES // 2:
            self.fetch_seconds += self._fetched_at - previous_time

    def set_position(self, partition: int, offset: int | None) -> None:
        """Seek, or pause if `offset` is None. Unlike `resume`, an assignment wakes librdkafka's fetcher at once."""
        if partition in self._assigned_partitions:
            self._consumer.incremental_unassign([TopicPartition(self._topic, partition)])
            self._assigned_partitions.remove(partition)
        if offset is not None:
            self._consumer.incremental_assign([TopicPartition(self._topic, partition, offset)])
            self._assigned_partitions.add(partition)

    def adjust_fetch_size(self, positions: Mapping[int, int | None], backlog_count: int) -> None:
        """Replace the consumer if its fetch size must change. No records may be pending."""
        has_backlog = self._has_large_fetches or backlog_count > _MIN_BACKLOG_RECORDS
        if (has_backlog and self._small_record_bytes >= self._probation_bytes) != self._has_large_fetches:
            if self._has_large_fetches:
                self._probation_bytes *= 4
            self._has_large_fetches = not self._has_large_fetches
            old_consumer, self._consumer = self._consumer, self._create_consumer(positions)
            old_consumer.close()

    def get_high_watermark(self, partition: int) -> int:
        """Return that of the last fetch response, or a negative number if there has been none."""
        return self._consumer.get_watermark_offsets(TopicPartition(self._topic, partition), cached=True)[1]

    def describe_last_error(self) -> str | None:
        return redact_secrets(self._last_error.str(), self._connection.kafka) if self._last_error else None

    def close(self) -> None:
        self._consumer.close()

    def _create_consumer(self, positions: Mapping[int, int | None]) -> Consumer:
        overrides: dict[str, Any] = {**self._connection.kafka, "error_cb": self._record_error}
        overrides.pop("message.max.bytes", None)  # It limits only producers, but fetch.max.bytes may not be lower.
        is_limited = self._has_large_fetches and "fetch.max.bytes" not in overrides
        consumer = clients.create_consumer(
            replace(self._connection, kafka=overrides),
            auto_offset_reset="error",
            queued_min_messages=_MAX_QUEUED_MESSAGES,
            queued_max_messages_kbytes=_MAX_QUEUED_BYTES >> 10,
            message_max_bytes=1000,
            fetch_max_bytes=_LARGE_FETCH_BYTES if self._has_large_fetches else _SMALL_FETCH_BYTES,
            receive_message_max_bytes=_MAX_BATCH_BYTES_IN_LARGE_FETCH if is_limited else 2**31 - 1,
        )
        offsets = {partition: offset for partition, offset in positions.items() if offset is not None}
        consumer.incremental_assign([TopicPartition(self._topic, *position) for position in offsets.items()])
        self._assigned_partitions = set(offsets)
        return consumer

    def _consume_messages(self, max_count: int, timeout_seconds: float) -> tuple[int, int]:
        """Return the message count and the byte count."""
        # consume() with a timeout waits for all max_count messages, so only poll() may block.
        messages = self._consumer.consume(max_count, 0)
        if not messages and timeout_seconds and (first := self._consumer.poll(timeout_seconds)) is not None:
            messages = [first, *self._consumer.consume(max_count - 1, 0)]
        byte_count = sum(
            self._enqueue_messages(partition, list(group)) for partition, group in groupby(messages, _get_partition)
        )
        return len(messages), byte_count

    def _enqueue_messages(self, partition: int, messages: list[Record]) -> int:
        """Copy `messages` into columns, so that they are freed while still in the CPU cache. Return their size."""
        records = RawRecords.from_messages(messages)
        # An error event has no timestamp, so this filter avoids calling error() on every message.
        error_rows = [row for row in np.flatnonzero(records.timestamps < 0).tolist() if messages[row].error()]
        if record_count := len(messages) - len(error_rows):
            self._record_bytes, self._last_error = records.nbytes // record_count, None
            is_small = self._record_bytes < _LARGE_RECORD_BYTES and not records.has_truncated_values
            self._small_record_bytes = self._small_record_bytes + records.nbytes if is_small else 0
        for row in error_rows:
            self._handle_error_event(partition, messages[row])
        start_row = 0
        for end_row in [*error_rows, len(messages)]:
            if start_row < end_row:
                rows = slice(start_row, end_row)
                self.pending_batches[partition].append(
                    ConsumerRecordBatch((self._topic, partition), _get_offsets(messages, rows), records[rows])
                )
            start_row = end_row + 1
        return records.nbytes

    def _handle_error_event(self, partition: int, event: Record) -> None:
        error = event.error()
        if error.code() == KafkaError._AUTO_OFFSET_RESET or clients.is_access_denied(error) or error.fatal():
            raise KafkaException(error)
        if error.code() == KafkaError._PARTITION_EOF:
            self.pending_eof_offsets[partition] = event.offset()
        else:
            self._record_error(error)

    def _record_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_error = error
        if error.code() in _LARGE_BATCH_ERROR_CODES:
            self._small_record_bytes = 0


def _get_offsets(messages: list[Record], rows: slice) -> IntArray:
    """Read only the first and last offsets, unless transaction markers or compaction have left gaps."""
    first_offset, last_offset = messages[rows.start].offset(), messages[rows.stop - 1].offset()
    if last_offset + 1 - first_offset == rows.stop - rows.start:
        return np.arange(first_offset, last_offset + 1)
    return np.array(list(map(Message.offset, messages[rows])))
