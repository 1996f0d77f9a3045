"""A system's running processes, and the CPU time that they have used."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from pipeline.broker.process import TiedProcess

STOP_TIMEOUT_SECONDS = 30


class BenchmarkError(Exception):
    """A measurement is invalid, and is not reported."""


class Processes:
    def __init__(self, logs: dict[TiedProcess, Path]) -> None:
        self._logs = logs
        self._cpu_seconds: dict[int, float] = {}

    def get_cpu_seconds(self) -> float:
        """User and system time of every thread and child. An exited process keeps its last value."""
        for root in self._logs:
            try:
                parent = psutil.Process(root.pid)
                for process in (parent, *parent.children(recursive=True)):
                    self._cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
            except psutil.NoSuchProcess:
                continue
        return sum(self._cpu_seconds.values())

    def have_exited(self) -> bool:
        if any(not process.is_running and process.wait() for process in self._logs):
            raise self.create_error("it failed")
        return not any(process.is_running for process in self._logs)

    def create_error(self, reason: str) -> BenchmarkError:
        return BenchmarkError("\n".join([reason, *(log.read_text()[-2000:] for log in self._logs.values())]))


@contextmanager
def start_processes(command: list[str], process_count: int = 1) -> Iterator[Processes]:
    with ExitStack() as stack:
        logs = {}
        for _ in range(process_count):
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            process = TiedProcess(command, directory, directory / "log")
            stack.callback(process.stop, STOP_TIMEOUT_SECONDS)
            logs[process] = directory / "log"
        yield Processes(logs)
