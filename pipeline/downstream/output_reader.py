"""Reads an output topic in either output format."""

import time
from collections.abc import Iterator

import click
import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, Message
from confluent_kafka.admin import AdminClient

from operators.errors import UserError
from pipeline.kafka import clients
from pipeline.kafka.topics import fetch_partition_counts, list_partitions

_IDLE_TIMEOUT_SECONDS = 60.0


def fetch_topic_end_offsets(client: AdminClient, topic: str) -> clients.Offsets:
    partitions = list_partitions(fetch_partition_counts(client, (topic,)))
    if not partitions:
        raise UserError(f"there is no topic {topic}: check --app, or start afstream run first")
    return clients.fetch_end_offsets(client, partitions)


def decode_record[Record](value: bytes | None, record_type: type[Record]) -> Record | None:
    """Return None unless `value` is a `record_type` in JSON or MessagePack."""
    try:
        if value and value.startswith(b"{"):
            return msgspec.json.decode(value, type=record_type)
        return msgspec.msgpack.decode(value or b"", type=record_type)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return None


def consume_records[Record](
    consumer: Consumer, record_type: type[Record], end_offsets: clients.Offsets | None
) -> Iterator[tuple[Message, Record]]:
    """Yield records until every assigned partition reaches `end_offsets`, or forever if that is None."""
    for message in _poll_messages(consumer, end_offsets):
        if (record := decode_record(message.value(), record_type)) is not None:
            yield message, record
        else:
            location = f"{message.topic()}, partition {message.partition()}, offset {message.offset()}"
            click.echo(f"Skipped a record that afstream did not write: {location}.", err=True)


def _poll_messages(consumer: Consumer, end_offsets: clients.Offsets | None) -> Iterator[Message]:
    finished: set[clients.Partition] = set()
    last_message_time = time.monotonic()
    while True:
        message: clients.Record = consumer.poll(0.2)
        if message is None:
            if end_offsets and time.monotonic() - last_message_time > _IDLE_TIMEOUT_SECONDS:
                raise UserError("Kafka stopped responding, or other consumers in the group own every partition")
            continue
        partition, error = (message.topic(), message.partition()), message.error()
        if error and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if error or (end_offsets and message.offset() >= end_offsets.get(partition, 0)):
            finished.add(partition)
            if end_offsets and finished >= {(owned.topic, owned.partition) for owned in consumer.assignment()}:
                return
        else:
            yield message
        last_message_time = time.monotonic()
