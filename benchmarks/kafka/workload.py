"""The input events, which are the same for every system."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import duckdb
import msgspec
import numpy as np
from confluent_kafka import Producer

CHUNK_SIZE = 10_000
CATEGORY_COUNT = 1000

Record = tuple[bytes, bytes]  # value, key


@dataclass(frozen=True)
class Workload:
    """Two Gaussian classes, 2 standard deviations apart, so that the Bayes error is 0.16."""

    events: int
    dimensions: int = 8
    keys: int = 100
    partitions: int = 4
    delay: int = 100
    encode_feature: Callable[[dict], bytes] = msgspec.msgpack.encode
    encode_label: Callable[[dict], bytes] = msgspec.msgpack.encode
    shape: Literal["list", "named", "categorical"] = "list"
    labels_keyed_by_id: bool = False

    @cached_property
    def key_indexes(self) -> np.ndarray:
        return np.random.default_rng(1).integers(self.keys, size=self.events)

    @cached_property
    def class_indexes(self) -> np.ndarray:
        return np.random.default_rng(2).integers(2, size=self.events)

    def generate_records(self) -> Iterator[tuple[Record, Record | None]]:
        """Yield each feature record, with the label record that arrives immediately after it."""
        names = [f"key-{key}".encode() for key in range(self.keys)]
        keys, labels = [names[key] for key in self.key_indexes.tolist()], self.class_indexes.tolist()
        first_ts = time.time_ns() // 1_000_000 - self.events
        for event, x in enumerate(self._generate_features()):
            feature = self.encode_feature({"id": event, "ts": first_ts + event, "x": x}), keys[event]
            if (labelled_event := event - self.delay) < 0:
                yield feature, None
            else:
                label = self.encode_label(
                    {"id": labelled_event, "ts": first_ts + event + 1, "y": labels[labelled_event]}
                )
                yield (feature, (label, b"%d" % labelled_event if self.labels_keyed_by_id else keys[labelled_event]))

    def _generate_features(self) -> Iterator[list | dict]:
        rng = np.random.default_rng(3)
        names = [f"feature_{column}" for column in range(self.dimensions)]
        for start in range(0, self.events, CHUNK_SIZE):
            signs = 2 * self.class_indexes[start : start + CHUNK_SIZE, None] - 1
            rows = (rng.normal(size=(len(signs), self.dimensions)) + signs / self.dimensions**0.5).tolist()
            if self.shape == "categorical":
                for row, pair in zip(rows, rng.integers(CATEGORY_COUNT, size=(len(rows), 2)).tolist(), strict=True):
                    row[:2] = [f"category-{value}" for value in pair]
            yield from rows if self.shape == "list" else (dict(zip(names, row, strict=True)) for row in rows)


def create_input_producer(bootstrap: str, linger_ms: int) -> Producer:
    return Producer(
        {
            "bootstrap.servers": bootstrap,
            "partitioner": "murmur2_random",
            "enable.idempotence": True,
            "linger.ms": linger_ms,
            "log_level": 3,
        }
    )


def send_records(producer: Producer, app: str, feature: Record, label: Record | None) -> None:
    producer.produce(f"{app}.features", *feature)
    if label:
        producer.produce(f"{app}.labels", *label)


def write_backlog(workload: Workload, bootstrap: str, app: str) -> None:
    producer = create_input_producer(bootstrap, linger_ms=50)
    for event, record_pair in enumerate(workload.generate_records()):
        send_records(producer, app, *record_pair)
        if event % CHUNK_SIZE == 0:
            producer.flush()
    producer.flush()


def write_table(workload: Workload, path: Path, newest_first: bool) -> None:
    """Write `workload.events` CSV rows, one second apart, with a time, a key, features and a label."""
    noise = (f"hash(range, {column}) % 100000 / 2000" for column in range(workload.dimensions))
    features = ", ".join(
        f"({expression} + hash(range) % 2 * 9)::DECIMAL(5, 3) AS x{index}" for index, expression in enumerate(noise)
    )
    second = f"{workload.events} - range" if newest_first else "range"
    duckdb.sql(f"""
        SET enable_progress_bar = false;
        COPY (SELECT TIMESTAMP '2020-01-01' + to_seconds({second}) AS time,
            'shop-' || range % {workload.keys} AS shop, {features}, hash(range) % 2 AS label
            FROM range({workload.events})) TO '{path}'""")
