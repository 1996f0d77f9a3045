"""Reads offset ranges without joining a consumer group."""

import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import zip_longest

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from pipeline.kafka import clients
from pipeline.kafka.clients import Partition
from pipeline.settings import ConnectionConfig

_SINGLE_PARTITION_FETCH_BYTES = 8 << 20
_MULTI_PARTITION_FETCH_BYTES = 256 << 10
_WINDOW_FETCH_BYTES = 64 << 10
_MAX_ROUND_BYTES = 16 << 20
"""Of one window from each partition."""


def read_ranges(
    connection: ConnectionConfig, ranges: Mapping[Partition, range], timeout_seconds: float | None = None
) -> Generator[list[Message]]:
    """Yield the committed records of `ranges` in batches, which are empty while waiting.

    An open transaction hides all later records. With `timeout_seconds`, wait that long for it to end and
    then raise; without, stop at the transaction.
    """
    if any(ranges.values()):
        fetch_bytes = _SINGLE_PARTITION_FETCH_BYTES if len(ranges) == 1 else _MULTI_PARTITION_FETCH_BYTES
        with closing(_create_consumer(connection, fetch_bytes)) as consumer:
            yield from _consume_ranges(consumer, ranges, timeout_seconds)


def read_windows(connection: ConnectionConfig, windows: Mapping[Partition, Sequence[range]]) -> list[Message]:
    """Return the committed records of several short ranges of each partition, stopping at an open transaction."""
    records: list[Message] = []
    # Prefetching past the end of a window would only load the broker.
    with closing(_create_consumer(connection, _WINDOW_FETCH_BYTES, queued_min_messages=1000)) as consumer:
        for ranges in zip_longest(*windows.values(), fillvalue=range(0)):
            byte_count = 0
            for batch in _consume_ranges(consumer, dict(zip(windows, ranges, strict=True)), None):
                records += batch
                if (byte_count := byte_count + sum(map(len, batch))) > _MAX_ROUND_BYTES:
                    break
    return records


def _create_consumer(connection: ConnectionConfig, fetch_bytes: int, **properties: int) -> Consumer:
    return clients.create_consumer(
        connection, None, fetch_wait_max_ms=10, max_partition_fetch_bytes=fetch_bytes, **properties
    )


def _consume_ranges(
    consumer: Consumer, ranges: Mapping[Partition, range], timeout_seconds: float | None
) -> Iterator[list[Message]]:
    stop_offsets = {partition: offsets.stop for partition, offsets in ranges.items() if offsets}
    consumer.assign([TopicPartition(*partition, ranges[partition].start) for partition in stop_offsets])
    last_message_time = time.monotonic()
    while stop_offsets:
        records = []
        messages: list[clients.Record] = consumer.consume(1000, 0.02)
        for message in messages:
            partition, error = (message.topic(), message.partition()), message.error()
            if error and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            if partition not in stop_offsets:
                continue
            if not error and message.offset() < stop_offsets[partition]:
                records.append(message)
            next_offset = message.offset() if error else message.offset() + 1
            if next_offset >= stop_offsets[partition] or (error and timeout_seconds is None):
                del stop_offsets[partition]
                # A pause would outlast this assignment, and its resume would race with the next fetch.
                consumer.incremental_unassign([TopicPartition(*partition)])
        if messages:
            last_message_time = time.monotonic()
        elif time.monotonic() - last_message_time > (timeout_seconds or 3 * clients.REQUEST_TIMEOUT_SECONDS):
            topics = ", ".join(sorted({topic for topic, _ in stop_offsets}))
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"could not read {topics} to its end"))
        yield records
