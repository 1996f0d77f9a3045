"""Runs the demo: its topics, its worker processes and its dashboard."""

import os
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from rich.console import Console

from operators.config import ModelConfig
from operators.errors import UserError
from operators.model import Model
from operators.processor.alerting import Alert
from pipeline.broker.local import LocalBroker
from pipeline.broker.process import TiedProcess
from pipeline.demo.stream import KEY_COUNT, LABEL_DELAY, POPULATION, DemoStream
from pipeline.downstream.dashboard import Dashboard
from pipeline.downstream.monitor import Monitor, open_display
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics, create_missing_topics, fetch_partition_counts
from pipeline.runtime.warm_up import compile_kernels
from pipeline.settings import ConnectionConfig, NewTopicConfig

_STALL_TIMEOUT_SECONDS = 120.0

PARTITION_COUNT = 4


@dataclass(frozen=True)
class DemoConfig:
    bootstrap: str | None
    app: str | None
    model: str
    worker_count: int
    event_count: int
    events_per_second: float


@dataclass
class DemoResult:
    """The output of `afstream demo --json`. Updated in place, so that it is current after an interrupt."""

    finished: bool = False
    events: int = 0
    predictions: int = 0
    learnt: int = 0
    workers: int = 0
    error: float | None = None
    first_prediction_seconds: float | None = None
    alerts: list[Alert] = field(default_factory=list)


def run_demo(config: DemoConfig, console: Console, result: DemoResult) -> None:
    start_time = time.monotonic()
    with ExitStack() as stack:
        bootstrap = _prepare_broker_and_kernels(config, console, stack)
        # A local broker deletes its own data, and an app that the user named is kept for inspection.
        keep_topics = bool(config.app or not config.bootstrap)
        connection = stack.enter_context(create_app(bootstrap, config.app, keep_topics))
        command = f"afstream run --bootstrap {bootstrap} --app {connection.app}"
        console.print(f"Starting {config.worker_count} × {command}", markup=False, soft_wrap=True)
        workers = stack.enter_context(start_workers(connection, config.model, config.worker_count))
        stream = DemoStream(connection, PARTITION_COUNT, config.event_count, config.events_per_second)
        stack.enter_context(closing(stream))
        monitor = stack.enter_context(Monitor(connection))
        show_frame = stack.enter_context(open_display(console))
        last_progress_time = time.monotonic()
        while not result.finished:
            workers.check_running()
            if monitor.status.workers == config.worker_count:
                stream.start_sending()
            stream.score_predictions()
            if stream.prediction_count > result.predictions:
                last_progress_time = time.monotonic()
                if result.first_prediction_seconds is None:
                    result.first_prediction_seconds = last_progress_time - start_time
            if time.monotonic() - last_progress_time > _STALL_TIMEOUT_SECONDS:
                raise workers.create_error(f"the workers stalled after {stream.prediction_count:,} predictions")
            show_frame(_read_progress(stream, monitor, result))


def _prepare_broker_and_kernels(config: DemoConfig, console: Console, stack: ExitStack) -> str:
    """Compile once for all workers while the broker starts, and return the bootstrap address."""
    model_config = ModelConfig(model=(config.model,))
    Model.parse(config.model)  # Reject an invalid model before starting the broker.
    if config.bootstrap:
        compile_kernels(model_config)
        return config.bootstrap
    console.print("Starting Apache Kafka on loopback.")
    with ThreadPoolExecutor(1) as executor:
        broker_future = executor.submit(stack.enter_context, LocalBroker())
        compile_kernels(model_config)
    return broker_future.result().bootstrap


def _read_progress(stream: DemoStream, monitor: Monitor, result: DemoResult) -> Dashboard:
    """Update `result`, and return the next frame."""
    # Set `finished` before reading, so that the final frame has the last commit's signals and alerts.
    result.learnt = monitor.status.counts.get("learnt", 0)
    result.finished = stream.prediction_count == result.learnt == stream.event_count
    note = (
        f"Sent {stream.sent_count:,} of {stream.event_count:,}. {KEY_COUNT} keys jump every "
        f"{POPULATION.jump_every:,} events; labels are {LABEL_DELAY} events late."
    )
    frame = monitor.read_frame(note if stream.sent_count else "Waiting for the workers to join the group.")
    result.events, result.predictions = stream.sent_count, stream.prediction_count
    result.error = stream.error_count / stream.prediction_count if stream.prediction_count else None
    result.workers = max(result.workers, monitor.status.workers)
    result.alerts = frame.activity.get_sorted_alerts()
    return frame


@contextmanager
def create_app(bootstrap: str, app: str | None, keep_topics: bool) -> Iterator[ConnectionConfig]:
    try:
        settings = {"bootstrap": bootstrap, "app": app or f"afstream-demo-{uuid.uuid4().hex[:6]}"}
        connection = msgspec.convert(settings, ConnectionConfig)
    except msgspec.ValidationError:
        raise UserError("--app takes up to 200 letters, digits, dots, hyphens and underscores") from None
    client, topics = clients.create_admin_client(connection), Topics.from_connection(connection)
    if fetch_partition_counts(client, topics.all):
        raise UserError(f"{app} has topics already, and the demo would write to them: set --app to a new name")
    try:
        topic_config = NewTopicConfig(partitions=PARTITION_COUNT)
        create_missing_topics(client, topics, topic_config, ModelConfig().label_wait_ms)
        yield connection
    finally:
        if not keep_topics:
            wait(client.delete_topics(list(topics.all)).values(), clients.REQUEST_TIMEOUT_SECONDS)


@dataclass
class WorkerGroup:
    processes_by_log_path: dict[Path, TiedProcess]

    def check_running(self) -> None:
        for process in self.processes_by_log_path.values():
            if not process.is_running:
                raise self.create_error(f"a worker exited with code {process.wait()}")

    def create_error(self, cause: str) -> UserError:
        """Append the tail of each log to `cause`, because the logs are deleted on exit."""
        tails = {path.stem: path.read_text(errors="replace").splitlines()[-5:] for path in self.processes_by_log_path}
        return UserError("\n".join([cause, *(f"{name}: {line}" for name, lines in tails.items() for line in lines)]))


@contextmanager
def start_workers(connection: ConnectionConfig, model: str, worker_count: int) -> Iterator[WorkerGroup]:
    # The user's AFSTREAM_* variables configure a real app, and may name its topics.
    unset_options = [f"-u{name}" for name in os.environ if name.startswith("AFSTREAM_")]
    command = ["env", *unset_options, sys.executable, "-m", "pipeline", "run", "--model", model]
    command += ["--bootstrap", connection.bootstrap, "--app", connection.app]
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="afstream-demo-")))
        processes = {}
        for index in range(worker_count):
            log_path = directory / f"worker-{index}.log"
            processes[log_path] = TiedProcess(command, directory, log_path)
            stack.callback(processes[log_path].stop, timeout_seconds=2.0)
        yield WorkerGroup(processes)
