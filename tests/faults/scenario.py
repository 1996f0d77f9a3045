"""Runs one app through a list of faults, spread evenly over its input, and verifies the result."""

import contextlib
import random
import time
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import KafkaException

from pipeline.kafka.group import fetch_committed_offsets
from pipeline.kafka.status import fetch_status
from tests.faults.compaction import enable_eager_compaction
from tests.faults.faults import EXCLUSIVE_RESOURCES
from tests.faults.history import HistoryGenerator, InputProducer, write_history
from tests.faults.supervisor import Supervisor
from tests.faults.untidy_input import UntidyInput
from tests.faults.untidy_verifier import UntidyPartitionVerifier
from tests.faults.verifier import TidyPartitionVerifier, find_violations
from tests.support.app import AppHarness
from tests.support.untidy_streams import EVENT_COUNT

_PROGRESS_TIMEOUT_SECONDS = 300


@dataclass(kw_only=True)
class FaultScenario(ABC):
    app: AppHarness
    event_count: int
    faults: list
    seed: int
    log_directory: Path
    fault_interval_seconds: float
    """The fault-free processing time between two faults."""
    worker_count: int = 3
    partition_count: int = 4
    model: str = "lambda-perceptron"
    cluster: object = None
    outage_seconds: float = 60
    log_message: Callable = print

    def __post_init__(self):
        self.rng = random.Random(self.seed)
        self.session_timeout_seconds = int(self.app.properties["session.timeout.ms"]) / 1000
        self.events_per_fault = self.event_count // (len(self.faults) + 4)
        self.predicted_count, self._committed_counts = 0, Counter()
        self._pending_faults = list(self.faults)
        self._active_faults = {}
        """Maps each running generator to its fault and the condition for resuming it."""

    def run_and_verify(self):
        """Return the worker crashes and the verifier's violations."""
        settings, is_backlog = self._prepare_input()
        settings["model"] = self.model
        enable_eager_compaction(self.app, segment_ms=10_000, dirty_ratio=0.3)
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        baseline = None
        if is_backlog:
            baseline = AppHarness(self.app.bootstrap, uuid.uuid4().hex[: len(self.app.name)], self.app)
            baseline.create_topics(self.partition_count).run_worker(**settings | {"model": (self.model,)})
            flags.append("--until-end")
        records_per_second = 2 * self.events_per_fault / self.partition_count / self.fault_interval_seconds
        flags += ["--batch-size", str(max(10, min(4000, round(records_per_second / 20))))]
        self.supervisor = Supervisor(
            self.app, flags, records_per_second if baseline else 0, self.log_directory, self.worker_count
        )
        with self.supervisor, ThreadPoolExecutor(8) as self._executor:
            self._run_event_loop()
        return self.supervisor.crashes + find_violations(self.app, baseline, self.verifier_type)

    def run_in_background(self, action):
        """Return a condition that is true once `action` has returned, and raises if `action` did."""
        future = self._executor.submit(action)
        return lambda: future.done() and (future.result(), True)

    @abstractmethod
    def _prepare_input(self):
        """Create the topics. Return the model settings, and whether the whole input has been written."""

    @abstractmethod
    def _send_input(self, elapsed_seconds): ...

    @abstractmethod
    def _flush_input(self):
        """Return whether the whole input is on the broker."""

    @property
    def _started_fault_count(self):
        return len(self.faults) - len(self._pending_faults)

    @property
    def _max_sent_count(self):
        """Stay only a few intervals ahead, so that input remains for every fault."""
        return (self._started_fault_count + 4) * self.events_per_fault if self._pending_faults else self.event_count

    def _run_event_loop(self):
        self._progressed_at = sent_at = time.monotonic()
        is_poll_done = self.run_in_background(self._poll_progress)
        while self._pending_faults or self._active_faults or not self._is_caught_up():
            time.sleep(0.03)
            now = time.monotonic()
            assert now - self._progressed_at < _PROGRESS_TIMEOUT_SECONDS, f"no progress: {self._active_faults}"
            if is_poll_done():
                is_poll_done = self.run_in_background(self._poll_progress)
            self._send_input(now - sent_at)
            sent_at = now
            self._start_next_fault()
            self._resume_faults()
            self.supervisor.reconcile_workers()

    def _poll_progress(self):
        time.sleep(0.2)
        with contextlib.suppress(KafkaException):
            committed = fetch_committed_offsets(self.app.connection, self.partition_count).values()
            counts = sum((Counter(metadata.counts) for _, metadata in committed if metadata), Counter())
            if any(counts[name] > self._committed_counts[name] for name in ("features", "labels")):
                self._committed_counts, self._progressed_at = counts, time.monotonic()
                self.predicted_count = max(self.predicted_count, counts["predicted"])

    def _is_caught_up(self):
        if self.predicted_count < self.event_count or not self._flush_input():
            return False
        with contextlib.suppress(KafkaException):
            status = fetch_status(self.app.connection, self.app.admin)
            has_lag = status.feature_lag + status.label_lag > 0
            # With --until-end, workers stop before a transaction that was opened after they started.
            self.supervisor.target_count = self.worker_count if has_lag else 0
            return not has_lag

    def _start_next_fault(self):
        fault_number = self._started_fault_count + 1
        if self.predicted_count < fault_number * self.events_per_fault:
            return
        busy_resources = {*EXCLUSIVE_RESOURCES.get(fault, ()) for fault, _ in self._active_faults.values()}
        for fault in self._pending_faults:
            if busy_resources.isdisjoint(EXCLUSIVE_RESOURCES.get(fault, ())):
                self._pending_faults.remove(fault)
                delay_seconds = self.rng.uniform(0, self.fault_interval_seconds / 4)
                self._active_faults[fault(self)] = fault, _create_timer(delay_seconds)
                progress = f"{self.predicted_count:,} of {self.event_count:,} events"
                self.log_message(f"fault {fault_number}: {fault.__name__} at {progress}")
                return

    def _resume_faults(self):
        for generator, (fault, is_ready) in list(self._active_faults.items()):
            if not is_ready():
                continue
            if (awaited := next(generator, None)) is None:
                del self._active_faults[generator]
            else:
                self._active_faults[generator] = (fault, awaited if callable(awaited) else _create_timer(awaited))


@dataclass(kw_only=True)
class TidyScenario(FaultScenario):
    mode: str
    """backlog, live, or live-with-defaults."""

    verifier_type = TidyPartitionVerifier

    def _prepare_input(self):
        # Live, features can lag labels by the producer's whole lead, so label-wait must exceed that lead.
        wait_seconds = {
            "backlog": self.events_per_fault,
            "live": 10 * self.event_count,
            "live-with-defaults": 6 * self.events_per_fault,
        }[self.mode]
        self.history, self.withheld_labels = HistoryGenerator(self.seed, wait_seconds), None
        self.producer = InputProducer(self.app.create_topics(self.partition_count))
        if is_backlog := self.mode == "backlog":
            write_history(self.app, self.event_count, wait_seconds, self.seed, max(2, self.event_count // 100_000))
            self.history.event_count = self.event_count
        defaults = {"default_label": "0"} if self.mode == "live-with-defaults" else {}
        return {"label_wait": f"{wait_seconds}s", **defaults}, is_backlog

    def _send_input(self, elapsed_seconds):
        limit = min(self.predicted_count + 3 * self.events_per_fault, self.event_count, self._max_sent_count)
        due_count = round(elapsed_seconds * self.events_per_fault / self.fault_interval_seconds)
        if (count := min(due_count, limit - self.history.event_count)) > 0:
            features, labels = self.history.generate_records(count)
            if self.withheld_labels is not None:
                self.withheld_labels += labels
                labels = []
            self.producer.send_records(features, labels)

    def _flush_input(self):
        self.producer.flush()
        return True


@dataclass(kw_only=True)
class UntidyScenario(FaultScenario):
    """`seed` also selects the stream's faulty times, its disorder and its outage."""

    event_count: int = EVENT_COUNT

    verifier_type = UntidyPartitionVerifier

    def _prepare_input(self):
        self.input = UntidyInput(self.app, self.seed, self.partition_count).create_topics()
        self.log_message(f"{self.partition_count} partitions; {self.input.stream.description}")
        self._is_delivered = lambda: True
        if is_backlog := len(self.input.pending_deliveries) == 1:
            self.input.send_delivery()
        return self.input.settings.copy(), is_backlog

    def _send_input(self, elapsed_seconds):
        """Send a delivery once the last is processed, so that the workers experience each outage."""
        if not (self.input.pending_deliveries and self._is_delivered()):
            return
        label_count = self.input.label_count * (self.partition_count if self.input.is_by_id else 1)
        is_processed = self._committed_counts >= Counter(features=self.input.feature_count, labels=label_count)
        if is_processed and self.input.feature_count <= self._max_sent_count:
            self._is_delivered = self.run_in_background(self.input.send_delivery)

    def _flush_input(self):
        return not self.input.pending_deliveries and self._is_delivered()


def _create_timer(delay_seconds):
    deadline = time.monotonic() + delay_seconds
    return lambda: time.monotonic() >= deadline
