"""Worker processes, and a supervisor that restarts them as Kubernetes would."""

import contextlib
import multiprocessing
import os
import signal
from dataclasses import dataclass, field
from pathlib import Path

from tests.faults.patches import run_patched_cli
from tests.support.app import AppHarness

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["tests.faults.preload"])
_TOLERATED_ERRORS = ("Error: cannot reach Kafka", "Error: Kafka: ", "exceeded transaction.timeout.ms")
"""A worker may exit with these if it starts during an outage, or is starved of CPU."""


@dataclass
class WorkerProcess:
    process: multiprocessing.Process
    log_path: Path
    is_suspended: bool = False
    is_terminating: bool = False

    def send_signal(self, signal_number):
        if self.process.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.process.pid, signal_number)

    def terminate(self, signal_number):
        self.is_terminating = True
        self.send_signal(signal_number)
        self.resume()

    def suspend(self):
        self.is_suspended = True
        self.send_signal(signal.SIGSTOP)

    def resume(self):
        self.is_suspended = False
        self.send_signal(signal.SIGCONT)

    def has_logged(self, event):
        return f'event="{event}"' in self.log_path.read_text()

    def describe_crash(self):
        """Return None if the process exited in an expected way."""
        exit_code, log = self.process.exitcode, self.log_path.read_text()
        is_tolerated = exit_code == 1 and any(error in log.splitlines()[-1] for error in _TOLERATED_ERRORS)
        was_requested = self.is_terminating and exit_code in (-signal.SIGKILL, -signal.SIGTERM)
        if "Traceback" in log or (exit_code and not is_tolerated and not was_requested):
            return f"crash: {self.log_path.name} exited with {exit_code}: {log[-600:]}"
        return None


@dataclass
class Supervisor:
    app: AppHarness
    flags: list
    max_records_per_second: float
    log_directory: Path
    target_count: int = 0
    workers: list = field(default_factory=list)
    crashes: list = field(default_factory=list)
    started_count: int = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.process.kill()
            worker.process.join()

    @property
    def running_workers(self):
        return [worker for worker in self.workers if not worker.is_terminating]

    @property
    def active_workers(self):
        return [worker for worker in self.running_workers if not worker.is_suspended and worker.has_logged("restored")]

    def start_worker(self, restore_delay_seconds=0):
        self.started_count += 1
        log_path = self.log_directory / f"{self.app.name}-{self.started_count}.log"
        log_path.touch()
        arguments = ["run", *self.app.get_cli_arguments(), *self.flags]
        process = _FORK_SERVER.Process(
            target=run_patched_cli, args=(arguments, log_path, self.max_records_per_second, restore_delay_seconds)
        )
        process.start()
        self.workers.append(WorkerProcess(process, log_path))
        return self.workers[-1]

    def reconcile_workers(self):
        """Reap the workers that have exited, and start or stop workers to reach `target_count`."""
        for worker in [worker for worker in self.workers if not worker.process.is_alive()]:
            self.workers.remove(worker)
            if crash := worker.describe_crash():
                self.crashes.append(crash)
        while len(self.running_workers) < self.target_count:
            self.start_worker()
        for worker in self.running_workers[self.target_count :]:
            worker.terminate(signal.SIGTERM)
