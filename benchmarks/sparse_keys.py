"""Compare one global model, one model per key, and the default, on keys with a long-tailed distribution.

    python benchmarks/sparse_keys.py [choose | report | memory]

`choose` tunes the threshold at which a key gets its own model. `report` compares the three strategies on
held-out streams. `memory` runs 1,000,000 keys in one partition.

Keys follow Zipf's law. Labels are logistic in the features, with shared weights plus a per-key deviation, and
are delayed by 100 events. The shared weights drift in half of the streams.
"""

import resource
import sys
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from operators.config import ModelConfig
from operators.processor.results import ProcessorStatus
from pipeline.evaluation.offline import create_processor, process_source
from pipeline.evaluation.report import EvaluationReport
from producers.source import EventBatch, Source
from producers.timing import LabelDelay, LabelTiming

FEATURE_COUNT, BATCH_SIZE = 6, 20_000
NEVER = 10**12
TIMING = LabelTiming(LabelDelay.parse("100"))


class Stream(NamedTuple):
    zipf_exponent: float
    """A lower exponent gives more events to rare keys."""
    deviation: float
    """The norm of a key's deviation from the shared weights, relative to theirs."""
    rotation_degrees: float
    """The total rotation of the shared weights over the stream."""
    seed: int
    key_count: int = 20_000
    event_count: int = 100_000
    every_key_first: bool = False

    def create_source(self) -> Source:
        return Source("sparse keys", self._read_batches, self.event_count, has_timestamps=False)

    def _read_batches(self) -> Iterator[EventBatch]:
        rng = np.random.default_rng(self.seed)
        plane = 3 * np.linalg.qr(rng.normal(size=(FEATURE_COUNT + 1, 2)))[0].T
        key_weights = rng.standard_normal((self.key_count, FEATURE_COUNT + 1), np.float32)
        key_weights *= 3 * self.deviation / np.sqrt(FEATURE_COUNT + 1)
        cumulative_frequencies = np.cumsum(np.arange(1, self.key_count + 1) ** -self.zipf_exponent)
        for start in range(0, self.event_count, BATCH_SIZE):
            ids = np.arange(start, min(start + BATCH_SIZE, self.event_count))
            key_indexes = np.searchsorted(cumulative_frequencies, cumulative_frequencies[-1] * rng.random(len(ids)))
            key_indexes = np.where(self.every_key_first & (ids < self.key_count), ids, key_indexes)
            angles = np.radians(self.rotation_degrees) * ids / self.event_count
            shared_weights = np.column_stack([np.cos(angles), np.sin(angles)]) @ plane
            x, weights = rng.normal(size=(len(ids), FEATURE_COUNT)), shared_weights + key_weights[key_indexes]
            y = weights[:, 0] + (weights[:, 1:] * x).sum(axis=1) > rng.logistic(size=len(ids))
            yield EventBatch(ids.tolist(), ids, [b"card-%011d" % key for key in key_indexes.tolist()], x, y.tolist())


def evaluate_stream(stream: Stream, own_model_after: int | None) -> tuple[float, ProcessorStatus]:
    """Return the prequential error and the processor's final status."""
    source = stream.create_source()
    processor = create_processor(source, TIMING, ModelConfig(own_model_after=own_model_after))
    report = EvaluationReport(source.name)
    for result in process_source(processor, source, TIMING):
        report.add_result(result)
    return report.build_summary()["error"], processor.get_status()


def print_table(streams: list[Stream], thresholds: dict[str, int | None]) -> None:
    print("| tail | deviation | turn |", " | ".join(thresholds), "|")
    errors, model_counts = np.zeros((2, len(streams), len(thresholds)))
    for row, stream in enumerate(streams):
        for column, threshold in enumerate(thresholds.values()):
            errors[row, column], status = evaluate_stream(stream, threshold)
            model_counts[row, column] = status.model_count
        print(*(f"| {value}" for value in stream[:3]), *(f"| {value:.4f}" for value in errors[row]), "|", flush=True)
    print("| mean error | |", *(f"| {value:.4f}" for value in errors.mean(axis=0)), "|")
    print("| mean models | |", *(f"| {value:,.0f}" for value in model_counts.mean(axis=0)), "|")


def tune_threshold() -> None:
    grid = product([0.9, 1.2], [0.3, 0.8], [0, 120])
    streams = [Stream(*parameters, seed) for seed, parameters in enumerate(grid)]
    print_table(streams, {str(threshold): threshold for threshold in (3, 10, 30, 100, 300)})


def compare_strategies() -> None:
    grid = product([0.8, 1.3], [0.25, 0.5, 1.0], [0, 90])
    streams = [Stream(*parameters, seed) for seed, parameters in enumerate(grid, 100)]
    print_table(streams, {"one for all": NEVER, "one for each": 0, "default": None})


def measure_memory() -> None:
    evaluate_stream(Stream(1.0, 0.5, 0, 0, key_count=100, event_count=1000), None)
    initial_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = evaluate_stream(
        Stream(1.0, 0.5, 0, 103, key_count=1_000_000, event_count=2_000_000, every_key_first=True), None
    )[1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model_kilobytes = status.model_bytes / status.model_count / 1024
    print(f"{status.key_count:,} keys, {status.model_count - 1:,} per-key models of {model_kilobytes:.1f} KB")
    print(f"peak memory {peak >> 10} MB, of which {initial_peak >> 10} MB before the first event")


if __name__ == "__main__":
    parts = {"choose": tune_threshold, "report": compare_strategies, "memory": measure_memory}
    parts[sys.argv[1] if sys.argv[1:] else "report"]()
