"""The Java producer's partitioner."""

import struct
from collections.abc import Iterable

from confluent_kafka import Message


def is_murmur2_partitioned(messages: Iterable[Message], partition_count: int) -> bool:
    return all(
        message.partition() == compute_murmur2_partition(key, partition_count)
        for message in messages
        if (key := message.key())
    )


def compute_murmur2_partition(key: bytes, partition_count: int) -> int:
    """Return the partition that the Java producer selects. librdkafka's implementation has no binding.

    >>> compute_murmur2_partition(b"21", 2**31) == -973932308 & 0x7FFFFFFF
    True
    """
    multiplier, mask, aligned_length = 0x5BD1E995, 0xFFFFFFFF, len(key) & ~3
    digest = 0x9747B28C ^ len(key)
    for (word,) in struct.iter_unpack("<I", key[:aligned_length]):
        word = word * multiplier & mask
        digest = (digest * multiplier ^ (word ^ word >> 24) * multiplier) & mask
    if aligned_length < len(key):
        digest = (digest ^ int.from_bytes(key[aligned_length:], "little")) * multiplier & mask
    digest = (digest ^ digest >> 13) * multiplier & mask
    return ((digest ^ digest >> 15) & 0x7FFFFFFF) % partition_count
