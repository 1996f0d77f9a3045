"""A sample of one topic, bounded in records and in bytes."""

from dataclasses import dataclass, field

from confluent_kafka import Message
from confluent_kafka.admin import AdminClient

from pipeline.kafka import clients
from pipeline.kafka.range_reader import read_ranges
from pipeline.settings import ConnectionConfig

_MAX_SAMPLE_BYTES = 256 << 20


@dataclass
class TopicSample:
    topic: str
    partition_count: int = 0
    """0 if the topic does not exist."""
    offset_count: int = 0
    """In the whole topic. Transaction markers make it slightly larger than the record count."""
    is_complete: bool = True
    records: list[Message] = field(default_factory=list)


def sample_topic(
    connection: ConnectionConfig, client: AdminClient, topic: str, partition_count: int, size: int, range_count: int
) -> TopicSample:
    """Read about `size` records from evenly spaced offset ranges, one of which ends each partition."""
    partitions = [(topic, index) for index in range(partition_count)]
    starts = clients.fetch_start_offsets(client, partitions)
    ends = clients.fetch_end_offsets(client, partitions)
    offset_counts = {partition: ends[partition] - starts[partition] for partition in partitions}
    total = sum(offset_counts.values())
    sample = TopicSample(topic, partition_count, total, is_complete=total <= size)
    range_count = 1 if sample.is_complete else range_count
    for range_index in range(range_count):
        ranges = {}
        for partition, count in offset_counts.items():
            end = ends[partition] - count * range_index // range_count
            length = min(count // range_count, max(1, count * size // max(total, 1) // range_count))
            ranges[partition] = range(end - length, end)
        remaining_bytes = _MAX_SAMPLE_BYTES // range_count
        for records in read_ranges(connection, ranges):
            sample.records += records
            remaining_bytes -= sum(map(len, records))
            if remaining_bytes < 0:
                sample.is_complete = False
                break
    return sample
