"""A benchmark app, its input, and an instrumented worker process."""

import multiprocessing
import resource
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import repeat
from typing import Any

import numpy as np
import psutil
from confluent_kafka import TopicPartition

from operators.compiled.arrays import Array, FloatArray, IntArray
from operators.config import ModelConfig
from pipeline.broker.local import LocalBroker
from pipeline.kafka import clients
from pipeline.kafka.status import fetch_status
from pipeline.kafka.topics import Topics, create_missing_topics
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.stream_task import StreamTask
from pipeline.runtime.task_runner import TaskRunner
from pipeline.runtime.worker import Worker
from pipeline.settings import ConnectionConfig, NewTopicConfig
from pipeline.telemetry.stats import WorkerStats

type Measurements = Iterator[tuple[str, Any]]
type ProbeQuery = Callable[[WorkerProbe], Any]

START_MS = 1_600_000_000_000


def encode_records(ids: IntArray, ts: IntArray, field_name: bytes, values: Array) -> list[bytes]:
    """Build fixed-length MessagePack maps by column, so that encoding does not dominate the benchmark."""
    is_list = values.ndim == 2
    value_prefix = b"\xa1" + field_name + (bytes([0x90 + values.shape[1]]) if is_list else b"")
    value_dtype = ([("type_tag", "u1"), ("number", ">f4")], values.shape[1]) if is_list else ("u1",)
    fields = [
        ("id_prefix", "S5"),
        ("id", ">u4"),
        ("ts_prefix", "S4"),
        ("ts", ">u8"),
        ("value_prefix", f"S{len(value_prefix)}"),
        ("value", *value_dtype),
    ]
    rows = np.zeros(len(ids), fields)
    rows["id_prefix"], rows["id"] = b"\x83\xa2id\xce", ids
    rows["ts_prefix"], rows["ts"] = b"\xa2ts\xcf", START_MS + ts
    rows["value_prefix"] = value_prefix
    if is_list:
        rows["value"]["type_tag"], rows["value"]["number"] = 0xCA, values
    else:
        rows["value"] = values
    return rows.view(f"V{rows.itemsize}").tolist()


class BenchmarkApp:
    """An event's time in milliseconds equals its id. Keys and partitions are assigned round-robin."""

    def __init__(self, broker: LocalBroker, name: str, partition_count: int, key_count: int = 100) -> None:
        self.connection = ConnectionConfig(bootstrap=broker.bootstrap, app=name)
        self.partition_count = partition_count
        self.topics = Topics.from_connection(self.connection)
        self.admin = clients.create_admin_client(self.connection)
        create_missing_topics(self.admin, self.topics, NewTopicConfig(partitions=partition_count), 10**9)
        self._data_directory = broker.node.directory / "data"
        self._keys = np.array([b"key-%d" % index for index in range(key_count)], object)
        self._producer = clients.create_producer(self.connection, linger_ms=50, queue_buffering_max_messages=0)

    def send_features(self, ids: IntArray, x: FloatArray) -> None:
        self._send_records(self.topics.features, ids, encode_records(ids, ids, b"x", x))

    def send_labels(self, ids: IntArray, ts: IntArray, y: Array) -> None:
        self._send_records(self.topics.labels, ids, encode_records(ids, ts, b"y", y))

    def _send_records(self, topic: str, ids: IntArray, values: list[bytes]) -> None:
        key_indexes = ids % len(self._keys)
        keys, partitions = self._keys[key_indexes].tolist(), (key_indexes % self.partition_count).tolist()
        list(map(self._producer.produce, repeat(topic), values, keys, partitions))
        self._producer.flush()

    def wait_for_zero_lag(self) -> dict[str, int]:
        """Return the outcome counts."""
        while (status := fetch_status(self.connection, self.admin)).feature_lag + status.label_lag:
            time.sleep(0.5)
        return status.counts

    def truncate_inputs_and_predictions(self) -> None:
        topics = *self.topics.inputs, self.topics.predictions
        end_offsets = [TopicPartition(topic, index, -1) for topic in topics for index in range(self.partition_count)]
        for future in self.admin.delete_records(end_offsets).values():
            future.result()

    def get_state_megabytes(self) -> int:
        segments = self._data_directory.glob(f"{self.topics.state}-*/*.log")
        return round(sum(segment.stat().st_size for segment in segments if segment.exists()) / 1e6)

    @contextmanager
    def start_worker(self, **model_settings: Any) -> Iterator[Callable[[ProbeQuery], Any]]:
        """Yield a function that runs a query in the worker's process. The process gets SIGKILL on exit."""
        context = multiprocessing.get_context("spawn")
        parent_pipe, child_pipe = context.Pipe()
        config = self.connection, ModelConfig(**model_settings)
        process = context.Process(target=_run_probed_worker, args=(*config, child_pipe), daemon=True)
        process.start()
        child_pipe.close()

        def query_worker(query: ProbeQuery) -> Any:
            parent_pipe.send(query)
            return parent_pipe.recv()

        with closing(parent_pipe):
            try:
                yield query_worker
            finally:
                process.kill()
                process.join()


class WorkerProbe:
    """Durations are (wall seconds, CPU seconds). A commit's CPU time is that of the worker's main thread."""

    def __init__(self, config: WorkerConfig) -> None:
        self.stats = WorkerStats()
        self.worker = Worker(config, self.stats)
        self._commit_durations: list[tuple[float, float]] = []
        self._restore_duration = (0.0, 0.0)

    @property
    def tasks(self) -> list[StreamTask]:
        return list(self.worker._tasks.values())

    @property
    def is_writing_snapshot(self) -> bool:
        return any(task.checkpoint_writer.is_writing_snapshot for task in self.tasks)

    def install_timers(self) -> None:
        commit, start_assignment = TaskRunner.commit, Worker._start_assignment

        def time_commit(runner: TaskRunner) -> None:
            self._commit_durations.append(_time_call(time.thread_time, commit, runner))

        def time_restore(*arguments: Any) -> None:
            self._restore_duration = _time_call(time.process_time, start_assignment, *arguments)

        TaskRunner.commit, Worker._start_assignment = time_commit, time_restore  # type: ignore[assignment]

    def measure_between_snapshots(self) -> dict[str, Any]:
        while self.stats.phase != "working" or self.is_writing_snapshot:
            time.sleep(0.1)
        return self.measure_now()

    def measure_now(self) -> dict[str, Any]:
        commit_durations, self._commit_durations = self._commit_durations, []
        return {
            "memory_mb": round(psutil.Process().memory_info().rss / 1e6),
            "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6),
            "cpu_s": round(time.process_time(), 1),
            "restore_s": self._restore_duration,
            "longest_commit_s": tuple(map(max, zip(*commit_durations, strict=True))),
            "recoveries": self.stats.recovery_count,
        }


def _time_call(cpu_clock: Callable[[], float], function: Callable[..., None], *arguments: Any) -> tuple[float, float]:
    wall_start, cpu_start = time.monotonic(), cpu_clock()
    function(*arguments)
    return round(time.monotonic() - wall_start, 2), round(cpu_clock() - cpu_start, 2)


def _run_probed_worker(connection: ConnectionConfig, model_config: ModelConfig, pipe: Any) -> None:
    probe = WorkerProbe(WorkerConfig(connection, model_config))
    probe.install_timers()

    def serve_queries() -> None:
        while True:
            pipe.send(pipe.recv()(probe))

    threading.Thread(target=serve_queries, daemon=True).start()
    probe.worker.run()
