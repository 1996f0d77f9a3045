"""Serves /metrics, /live and /ready from a thread."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector

from operators.errors import UserError
from pipeline.telemetry.metrics import WorkerMetrics
from pipeline.telemetry.stats import WorkerStats

logger = logging.getLogger("afstream")

_RETRY_DELAY_SECONDS = 1.0


class _MetricsServer(ThreadingHTTPServer):
    timeout = 0.2

    def serve_until(self, stop_event: threading.Event) -> None:
        while not stop_event.is_set():
            try:
                self.handle_request()
            except Exception as error:
                logger.error("metrics server failed", extra={"cause": repr(error)})
                stop_event.wait(_RETRY_DELAY_SECONDS)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exception(), ConnectionError):
            logger.error("metrics request failed", extra={"cause": repr(error)})


@contextmanager
def serve_metrics(stats: WorkerStats, host: str, port: int) -> Iterator[None]:
    try:
        server = _MetricsServer((host, port), _create_handler_class(stats))
    except OSError as error:
        raise UserError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None
    stop_event = threading.Event()
    thread = threading.Thread(target=server.serve_until, args=[stop_event], name="metrics", daemon=True)
    thread.start()
    with server:
        try:
            yield
        finally:
            stop_event.set()
            thread.join()


def _create_handler_class(stats: WorkerStats) -> type[BaseHTTPRequestHandler]:
    metrics_registry = CollectorRegistry()
    metrics_registry.register(WorkerMetrics(stats))
    ProcessCollector(registry=metrics_registry)

    class Handler(MetricsHandler):
        registry = metrics_registry
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path in ("/live", "/ready"):
                is_healthy = stats.is_live if path == "/live" else stats.is_ready
                self.send_response(200 if is_healthy else 503)
                self.send_header("Content-Type", "text/plain")
                self.end_headers()
                self.wfile.write("".join(f"{line}\n" for line in (stats.phase, *stats.stalls.values())).encode())
            else:
                self.send_error(404)

        def log_message(self, format: str, *args: Any) -> None:
            """Suppress the access log, which probes would flood."""

    return Handler
