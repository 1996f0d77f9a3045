"""Determines the partitions in which a model key's events can arrive."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

from pipeline.kafka.partitioners import compute_murmur2_partition


@dataclass(frozen=True)
class KeyPartitioner:
    known_keys: Sequence[Container[bytes | None]]
    """For each partition, the keys that it has processed."""
    uses_record_key: bool
    """Whether the model key is the Kafka record key, rather than a field of the value."""
    uses_murmur2: bool
    """Whether the features' producer partitions as the Java client does."""

    @property
    def partition_count(self) -> int:
        return len(self.known_keys)

    def get_partitions(self, key: bytes) -> list[int]:
        """Return every partition if the partition of `key` cannot be determined."""
        if self.uses_record_key:
            if partitions := [partition for partition, keys in enumerate(self.known_keys) if key in keys]:
                return partitions
            if self.uses_murmur2:
                return [compute_murmur2_partition(key, self.partition_count)]
        return list(range(self.partition_count))
