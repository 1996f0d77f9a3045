"""Measures the gap in committed output when one of two workers is killed or stopped."""

import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import numpy as np
from confluent_kafka import Consumer, TopicPartition

from benchmarks.scale.capacity import RNG
from benchmarks.scale.harness import BenchmarkApp, Measurements
from pipeline.broker.local import LocalBroker
from pipeline.kafka import clients
from pipeline.kafka.status import fetch_status

_TRIAL_COUNT = 4
_STEADY_SECONDS = 3.0


class _OutputMonitor:
    """Sends events to every partition, and tracks the time of its last committed prediction."""

    def __init__(self, app: BenchmarkApp, consumer: Consumer) -> None:
        self._app, self._consumer, self._sent_count = app, consumer, 0
        consumer.assign([TopicPartition(app.topics.predictions, index, 0) for index in range(app.partition_count)])

    def measure_longest_gap(self) -> float:
        """Measure until every partition has produced output continuously for `_STEADY_SECONDS`."""
        steady_since, longest_gap = time.monotonic(), 0.0
        last_output_times = np.full(self._app.partition_count, steady_since)
        while time.monotonic() - steady_since < _STEADY_SECONDS:
            ids, self._sent_count = np.arange(self._sent_count, self._sent_count + 20), self._sent_count + 20
            self._app.send_features(ids, RNG.standard_normal((20, 8)))
            self._app.send_labels(ids, ids + 1, RNG.integers(2, size=20))
            partitions = [record.partition() for record in self._consumer.consume(10_000, 0.01) if not record.error()]
            gap = time.monotonic() - last_output_times.min()
            longest_gap, last_output_times[partitions] = max(longest_gap, gap), time.monotonic()
            if gap > 1:
                steady_since = time.monotonic()
        return round(float(longest_gap), 1)


def measure_takeover(broker: LocalBroker, model: str) -> Measurements:
    app = BenchmarkApp(broker, "takeover", 4)
    command = [sys.executable, "-m", "pipeline", "run", "--bootstrap", broker.bootstrap, "--app", "takeover"]
    with ExitStack() as cleanup:
        monitor = _OutputMonitor(app, cleanup.enter_context(closing(clients.create_consumer(app.connection))))
        workers: list[subprocess.Popen[bytes]] = []
        for stop_signal in (signal.SIGKILL, signal.SIGTERM):
            gaps = []
            for _ in range(_TRIAL_COUNT):
                while len(workers) < 2:
                    workers.append(subprocess.Popen([*command, "--model", model], stderr=subprocess.DEVNULL))
                    cleanup.callback(workers[-1].kill)
                while (
                    len({partition.worker for partition in fetch_status(app.connection, app.admin).shards} - {None}) < 2
                ):
                    time.sleep(0.2)
                monitor.measure_longest_gap()
                workers.pop(0).send_signal(stop_signal)
                gaps.append(monitor.measure_longest_gap())
            yield f"output gap in seconds after {stop_signal.name}", gaps
