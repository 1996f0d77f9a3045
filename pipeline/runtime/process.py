"""Runs a worker as a process, with logging, the metrics server and signal handlers."""

import signal
from contextlib import ExitStack

from pipeline.runtime.committer import ResultListener
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.worker import Worker
from pipeline.settings import TelemetryConfig
from pipeline.telemetry.logs import configure_logging
from pipeline.telemetry.server import serve_metrics
from pipeline.telemetry.stats import WorkerStats


def run_worker_process(
    config: WorkerConfig, telemetry: TelemetryConfig, listener: ResultListener | None = None
) -> bool:
    """Return True if the worker reached the end of its input, and False if a signal stopped it.

    The first SIGTERM or SIGINT makes the worker commit and leave the group. A repeated one kills it.
    """
    configure_logging(telemetry.log_format)
    stats = WorkerStats()
    worker = Worker(config, stats, listener)
    was_signalled = False

    def handle_signal(signal_number: int, _frame: object) -> None:
        nonlocal was_signalled
        was_signalled = True
        signal.signal(signal_number, signal.SIG_DFL)
        worker.request_stop()

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, handle_signal)
    with ExitStack() as stack:
        if telemetry.metrics_port:
            stack.enter_context(serve_metrics(stats, telemetry.metrics_host, telemetry.metrics_port))
        worker.run()
    return not was_signalled
