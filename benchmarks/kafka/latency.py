"""Measures the latency from send to a read_committed consumer at a constant rate, then idle CPU use."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np
from confluent_kafka import Consumer

from benchmarks.kafka.output import check_complete, decode
from benchmarks.kafka.processes import Processes, start_processes
from benchmarks.kafka.systems import System
from benchmarks.kafka.throughput import sample_progress
from benchmarks.kafka.topics import Topics
from benchmarks.kafka.workload import Workload, create_input_producer, send_records

EVENTS_PER_SECOND = 6000
DEFAULT_LINGER_MS = 5
STARTUP_EVENT_COUNT = 1000  # Their predictions confirm that the system has started.
POLL_TIMEOUT_SECONDS = 20
IDLE_SECONDS = 5


class Latency(NamedTuple):
    median_ms: float
    p99_ms: float
    idle_percent_of_a_core: float


def measure_latency(topics: Topics, workload: Workload, system: System) -> Latency:
    """The first half of the events is warm-up."""
    records = iter(list(workload.generate_records()))
    producer = create_input_producer(topics.bootstrap, linger_ms=DEFAULT_LINGER_MS)
    send_times = np.zeros(workload.events)
    with (
        topics.create_app(workload.partitions, "features", "labels", "predictions") as app,
        topics.open_reader(f"{app}.predictions", workload.partitions) as reader,
        start_processes(system.command(topics.bootstrap, app, app)) as processes,
        ThreadPoolExecutor(1) as executor,
    ):
        for record_pair in islice(records, STARTUP_EVENT_COUNT):
            send_records(producer, app, *record_pair)
        sample_progress(
            processes,
            lambda: topics.get_committed_count(f"{app}.predictions", workload.partitions),
            STARTUP_EVENT_COUNT,
            0,
        )
        arrivals = executor.submit(receive_predictions, reader, workload.events)
        start = time.monotonic()
        for event, record_pair in enumerate(records, STARTUP_EVENT_COUNT):
            if start + (event - STARTUP_EVENT_COUNT) / EVENTS_PER_SECOND > time.monotonic():
                producer.poll(0)
                time.sleep(0.001)
            send_times[event] = time.monotonic()
            send_records(producer, app, *record_pair)
        ids, receive_times = arrivals.result()
        idle = measure_idle_percent(processes)
    check_complete(ids, workload, is_complete_run=True)
    milliseconds = 1000 * (receive_times - send_times[ids])[ids >= workload.events // 2]
    return Latency(*np.percentile(milliseconds, [50, 99]).tolist(), idle)


def receive_predictions(reader: Consumer, events: int) -> tuple[np.ndarray, np.ndarray]:
    ids, times = [], []
    while len(ids) < events and (message := reader.poll(POLL_TIMEOUT_SECONDS)) is not None:
        if not message.error():
            times.append(time.monotonic())
            ids.append(decode(message.value()).id)
    return np.array(ids), np.array(times)


def measure_idle_percent(processes: Processes) -> float:
    time.sleep(1)
    before = processes.get_cpu_seconds()
    time.sleep(IDLE_SECONDS)
    return 100 * (processes.get_cpu_seconds() - before) / IDLE_SECONDS
