"""Polls a running app's status and outputs for the live dashboard."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from confluent_kafka import KafkaException
from rich.console import Console
from rich.live import Live

from operators.errors import UserError
from pipeline.downstream.activity import ActivityReader
from pipeline.downstream.dashboard import Dashboard
from pipeline.kafka import clients
from pipeline.kafka.status import fetch_status
from pipeline.settings import ConnectionConfig

_FRAME_INTERVAL_SECONDS = 0.25
_STATUS_INTERVAL_SECONDS = 0.5
_LOG_INTERVAL_SECONDS = 3.0


class Monitor:
    """Fetches the status in a background thread, so that a slow broker does not block rendering."""

    def __init__(self, connection: ConnectionConfig) -> None:
        self._connection, self._client = connection, clients.create_admin_client(connection)
        self.reader = ActivityReader(connection, self._client)
        self.status = fetch_status(connection, self._client)
        self._warning = ""
        self._prediction_rate: float | None = None
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._poll_status, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self.reader.close()

    def read_frame(self, note: str = "") -> Dashboard:
        """Block for one frame interval while reading the outputs."""
        self.reader.poll_records(_FRAME_INTERVAL_SECONDS)
        return Dashboard(self.reader.activity, self.status, self._prediction_rate, self._warning or note)

    def _poll_status(self) -> None:
        samples: deque[tuple[float, int]] = deque(maxlen=8)
        while not self._closed.wait(_STATUS_INTERVAL_SECONDS):
            try:
                self.status, self._warning = fetch_status(self._connection, self._client), ""
            except (KafkaException, UserError) as error:
                cause = error.args[0].str() if isinstance(error, KafkaException) else error
                self._warning, self._prediction_rate = f"These figures are stale: {cause}", None
                continue
            now, prediction_count = time.monotonic(), self.status.counts.get("predicted", 0)
            if samples:
                oldest_time, oldest_count = samples[0]
                self._prediction_rate = max(0, prediction_count - oldest_count) / (now - oldest_time)
            samples.append((now, prediction_count))


@contextmanager
def open_display(console: Console) -> Iterator[Callable[[Dashboard], None]]:
    """Yield a function that redraws a frame on a terminal, or otherwise logs a periodic summary line."""
    if console.is_interactive:
        with Live(console=console, auto_refresh=False) as live:
            yield lambda frame: live.update(frame, refresh=True)
        return
    next_log_time = 0.0

    def log_frame(frame: Dashboard) -> None:
        nonlocal next_log_time
        if time.monotonic() >= next_log_time:
            next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            console.print(frame.render_log_line(), soft_wrap=True)

    yield log_frame
