"""Reads a system's committed predictions, and validates their completeness and error rate."""

from collections.abc import Iterator

import msgspec
import numpy as np

from benchmarks.kafka.processes import BenchmarkError
from benchmarks.kafka.topics import Topics
from benchmarks.kafka.workload import Workload

MAX_ERROR_RATE = 0.45  # Random predictions have an error rate of 0.5.


class Prediction(msgspec.Struct, gc=False):
    id: int
    y: int | None


decode = msgspec.msgpack.Decoder(Prediction).decode


def read_predictions(topics: Topics, app: str, partitions: int) -> tuple[np.ndarray, np.ndarray]:
    """Ids and predicted classes, with -1 for no class."""
    ids, classes = [], []
    for prediction in map(decode, read_values(topics, f"{app}.predictions", partitions)):
        ids.append(prediction.id)
        classes.append(-1 if prediction.y is None else prediction.y)
    return np.array(ids, dtype=int), np.array(classes)


def read_values(topics: Topics, topic: str, partitions: int) -> Iterator[bytes]:
    open_partitions = set(range(partitions))
    with topics.open_reader(topic, partitions) as reader:
        while open_partitions:
            for message in reader.consume(5000, 0.1):
                if message.error():
                    open_partitions.discard(message.partition())
                else:
                    yield message.value()


def check_complete(ids: np.ndarray, workload: Workload, is_complete_run: bool) -> None:
    """Require one prediction per event; in a partial run, up to each key's last predicted event."""
    expected = np.arange(workload.events)
    if not is_complete_run:
        last_of_key = np.full(workload.keys, -1)
        np.maximum.at(last_of_key, workload.key_indexes[ids], ids)
        expected = expected[expected <= last_of_key[workload.key_indexes]]
    if not np.array_equal(np.sort(ids), expected):
        missing, duplicated = len(np.setdiff1d(expected, ids)), len(ids) - len(np.unique(ids))
        raise BenchmarkError(f"its output is incomplete: {missing:,} missing and {duplicated:,} duplicated")


def compute_checked_error(ids: np.ndarray, classes: np.ndarray, workload: Workload) -> float:
    """The error rate over the last quarter of the predictions."""
    is_last_quarter = ids >= np.quantile(ids, 0.75)
    error = float(np.mean(classes[is_last_quarter] != workload.class_indexes[ids[is_last_quarter]]))
    if error > MAX_ERROR_RATE:
        raise BenchmarkError(f"it did not learn: its error is {error:.3f}")
    return error
