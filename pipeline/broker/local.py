"""A single-node Apache Kafka for the demo, the tests and the benchmarks."""

import fcntl
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from operators.errors import UserError
from pipeline.broker.node import HOST, KafkaNode, Properties, build_node_properties, find_free_ports


class LocalBroker:
    """A context manager that runs Kafka on loopback. Clients connect to `bootstrap`.

    `port` defaults to a free port. Data persists in `data_dir`, or is deleted on exit if that is None.
    `fast_start` favours start-up time over throughput, and `properties` overrides broker settings.
    """

    def __init__(
        self,
        port: int | None = None,
        data_dir: Path | str | None = None,
        fast_start: bool = True,
        properties: Properties | None = None,
    ) -> None:
        self.port = port or find_free_ports(1)[0]
        self.bootstrap = f"{HOST}:{self.port}"
        self._data_directory = data_dir
        self._fast_start = fast_start
        self._properties = properties or {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            with reserve_port(self.port):
                directory = self._data_directory or stack.enter_context(TemporaryDirectory(prefix="afstream-kafka-"))
                stack.enter_context(lock_directory(Path(directory)))
                properties = {**build_node_properties(0, self.port, find_free_ports(1)), **self._properties}
                self.node = KafkaNode(Path(directory), properties, self._fast_start)
                self.node.format_storage()
            self.node.start_process()
            # Temporary data needs no graceful shutdown.
            stack.callback(self.node.stop_process if self._data_directory else self.node.process.kill)
            self.node.wait_until_ready()
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()


def reserve_port(port: int) -> socket.socket:
    """Bind `port` until Kafka starts, so that a port in use fails early with a clear message."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        message = f"Port {port} on {HOST} is in use or not allowed. Free it, or choose another with --port."
        raise UserError(message) from error


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Prevent a second broker from overwriting the configuration and log of a running one."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock_path = directory / "afstream.lock"
        if not lock_path.exists() and any(directory.iterdir()):
            raise UserError(f"{directory} contains other files. Set --data-dir to an empty or new directory.")
        lock_file = lock_path.open("w")
    except OSError as error:
        raise UserError(f"Cannot store data in {directory}: {error.strerror}. Choose another --data-dir.") from error
    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(f"Another broker is using {directory}. Stop it, or choose another --data-dir.") from error
        yield
