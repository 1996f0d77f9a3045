"""Capacity cases: many pending events, many keys, many ids, and more pending events than max-waiting."""

import math
import time
from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from benchmarks.scale.harness import BenchmarkApp, Measurements, WorkerProbe
from operators.compiled.arrays import Array, FloatArray, IntArray
from pipeline.broker.local import LocalBroker
from pipeline.kafka import clients
from pipeline.kafka.range_reader import read_ranges

CHUNK_SIZE = 250_000
RNG = np.random.default_rng(0)


def _generate_chunks(start: int, end: int, feature_count: int = 8) -> Iterator[tuple[IntArray, FloatArray]]:
    for first_id in range(start, end, CHUNK_SIZE):
        ids = np.arange(first_id, min(end, first_id + CHUNK_SIZE))
        yield ids, RNG.standard_normal((len(ids), feature_count), np.float32)


def _compute_probabilities(x: FloatArray, bias: float = 0.0) -> FloatArray:
    return 1 / (1 + np.exp(-(x[:, 0] - x[:, 1] + bias)))


def _sample_labels(x: FloatArray, bias: float = 0.0) -> Array:
    return RNG.random(len(x)) < _compute_probabilities(x, bias)


def measure_pending_events(broker: LocalBroker, model: str, event_count: int = 10_000_000) -> Measurements:
    """Memory, commits during full snapshots, kill -9 in the last of them, compaction, and restore."""
    app, settings = BenchmarkApp(broker, "waiting", 4), {"model": (model,), "waiting_memory": 4096}
    with app.start_worker(**settings) as query_worker:
        idle = query_worker(WorkerProbe.measure_between_snapshots)
        for chunk in _generate_chunks(0, event_count - 4):
            app.send_features(*chunk)
        app.wait_for_zero_lag()
        yield "filled", (full := query_worker(WorkerProbe.measure_between_snapshots))
        yield "bytes per event", round(1e6 * (full["memory_mb"] - idle["memory_mb"]) / event_count)
        query_worker(_request_snapshots)
        app.send_features(*next(_generate_chunks(event_count - 4, event_count)))
        yield "during snapshots, killed in the last", query_worker(_measure_during_last_snapshot)
    yield "state topic before and after compaction, MB", _compact_state_topic(app)
    with app.start_worker(**settings) as query_worker:
        yield "restored", (restored := query_worker(WorkerProbe.measure_between_snapshots))
        yield ("bytes per event, restored", round(1e6 * (restored["memory_mb"] - idle["memory_mb"]) / event_count))
        yield "waiting", app.wait_for_zero_lag()["waiting"]
        ids = np.arange(0, event_count, 101)
        app.send_labels(ids, np.full(len(ids), event_count), ids % 2)
        yield "labels sent, and learnt", (len(ids), app.wait_for_zero_lag()["learnt"])


def _request_snapshots(probe: WorkerProbe) -> None:
    """Make every snapshot due. A task begins its snapshot only in a commit that includes the task."""
    for task in probe.tasks:
        task.checkpoint_writer.changelog_seconds = math.inf


def _measure_during_last_snapshot(probe: WorkerProbe) -> dict[str, Any]:
    while due_tasks := [task for task in probe.tasks if task.checkpoint_writer.is_snapshot_due]:
        for task in due_tasks:
            task.needs_offset_commit = True
        time.sleep(0.01)
    commit_count = probe.stats.commit_count
    while probe.stats.commit_count < commit_count + 2:
        time.sleep(0.001)
    is_within = probe.is_writing_snapshot
    return probe.measure_now() | {"is_within_snapshot": is_within}


def _compact_state_topic(app: BenchmarkApp) -> tuple[int, int]:
    """Return the size in MB before and after compaction. A write rolls the active segment, to include it."""
    size_before, topic_config = (app.get_state_megabytes(), {"min.cleanable.dirty.ratio": "0", "segment.ms": "1000"})
    entries = [ConfigEntry(*item, incremental_operation=AlterConfigOpType.SET) for item in topic_config.items()]
    topic = ConfigResource("topic", app.topics.state, incremental_configs=entries)
    app.admin.incremental_alter_configs([topic])[topic].result()
    time.sleep(16)  # The broker aborts the dead worker's transaction.
    producer = clients.create_producer(app.connection, transactional_id="roller")
    producer.init_transactions()
    producer.begin_transaction()
    for partition in range(app.partition_count):
        producer.produce(app.topics.state, b"", b"manifest", partition)
    producer.flush()
    producer.abort_transaction()
    sizes = [size_before, -1]
    while sizes[-1] != sizes[-2]:
        time.sleep(25)
        sizes.append(app.get_state_megabytes())
    return size_before, sizes[-1]


def measure_many_keys(broker: LocalBroker, model: str, event_count: int = 1_000_000) -> Measurements:
    """100,000 keys, each with its own model from its first event."""
    app = BenchmarkApp(broker, "keys", 4, key_count=100_000)
    settings = {"model": (model,), "own_model_after": 0}
    for ids, x in _generate_chunks(0, event_count):
        app.send_features(ids, x)
        app.send_labels(ids, ids + 100, _sample_labels(x))
    with app.start_worker(**settings) as query_worker:
        yield "learnt", app.wait_for_zero_lag()["learnt"]
        yield "models", query_worker(_count_keyed_models)
        yield "drained", query_worker(WorkerProbe.measure_between_snapshots)
    with app.start_worker(**settings) as query_worker:
        yield "restored", query_worker(WorkerProbe.measure_between_snapshots)


def _count_keyed_models(probe: WorkerProbe) -> int:
    return sum(status.model_count - 1 for status in probe.stats.statuses.values())


def measure_unique_ids(broker: LocalBroker, model: str, event_count: int = 50_000_000) -> Measurements:
    """Unique ids with two features. One in ten gets a label, and the rest expire after 100,000 events."""
    app, interval = BenchmarkApp(broker, "ids", 4), event_count // 10
    with app.start_worker(model=(model,), label_wait="100s") as query_worker:
        for start in range(0, event_count, interval):
            for ids, x in _generate_chunks(start, start + interval, 2):
                is_labelled = RNG.random(len(ids)) < 0.1
                app.send_labels(ids[is_labelled], ids[is_labelled] + 100, _sample_labels(x[is_labelled]))
                app.send_features(ids, x)
            counts = app.wait_for_zero_lag()
            app.truncate_inputs_and_predictions()
            yield (
                f"{counts['predicted']:,} events",
                query_worker(WorkerProbe.measure_between_snapshots) | {"state_mb": app.get_state_megabytes()},
            )


def measure_calibration(broker: LocalBroker, model: str, event_count: int = 800_000) -> Measurements:
    """Compare the second half's scores with the true probabilities, with a quarter of the stream pending."""
    delay, bias = event_count // 4, -3.5
    x = RNG.standard_normal((event_count, 8), np.float32)
    ids, y = np.arange(event_count), _sample_labels(x, bias)
    true_probabilities = _compute_probabilities(x, bias)[event_count // 2 :]
    yield "true rate", round(float(true_probabilities.mean()), 4)
    for max_waiting in (2 * delay, delay // 20):
        app = BenchmarkApp(broker, f"calibration-{max_waiting}", 1, key_count=1)
        app.send_features(ids, x)
        app.send_labels(ids[:-delay], ids[:-delay] + delay, y[:-delay])
        with app.start_worker(
            model=(model,), max_waiting=max_waiting, label_wait=f"{delay // 900}s", positive_class="1"
        ):
            counts = app.wait_for_zero_lag()
        partition = app.topics.predictions, 0
        batches = read_ranges(
            app.connection, {partition: range(clients.fetch_end_offsets(app.admin, [partition])[partition])}
        )
        scores = np.array(
            [msgpack.unpackb(record.value())["score"] for batch in batches for record in batch][event_count // 2 :]
        )
        deciles = np.array_split(np.argsort(scores), 10)
        calibration_error = np.mean([abs(scores[rows].mean() - true_probabilities[rows].mean()) for rows in deciles])
        scores_summary = {"mean score": round(scores.mean(), 4), "calibration error": round(calibration_error, 4)}
        yield (
            f"max-waiting {max_waiting:,}",
            {name: counts[name] for name in ("predicted", "learnt")} | scores_summary,
        )
