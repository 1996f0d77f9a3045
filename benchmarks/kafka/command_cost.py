"""Measures the wall-clock time and peak memory of a command."""

import json
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

import psutil

from benchmarks.kafka.processes import BenchmarkError
from benchmarks.kafka.systems import AFSTREAM

MEMORY_POLL_SECONDS = 0.05


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float
    events: int = 0


def measure_command(*arguments: object) -> tuple[Cost, str]:
    """Run `afstream` with `arguments`, and return its cost and standard output."""
    rss_samples = [0]

    def sample_memory(pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            while True:
                rss_samples.append(process.memory_info().rss)
                time.sleep(MEMORY_POLL_SECONDS)

    with tempfile.TemporaryDirectory() as directory:
        start_time, pipes = time.monotonic(), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([AFSTREAM, *map(str, arguments)], cwd=directory, text=True, **pipes) as process:
            threading.Thread(target=sample_memory, args=[process.pid], daemon=True).start()
            stdout, stderr = process.communicate()
        cost = Cost(time.monotonic() - start_time, max(rss_samples) / 1e6)
    if process.returncode:
        raise BenchmarkError(f"it failed\n{stderr[-2000:]}")
    return cost, stdout


def measure_json_command(*arguments: object) -> tuple[Cost, Any]:
    """Run the command with `--json`, and return its cost and parsed output."""
    cost, stdout = measure_command(*arguments, "--json")
    return cost, json.loads(stdout)


def check_event_count(cost: Cost, actual_count: int, events: int) -> Cost:
    if actual_count != events:
        raise BenchmarkError(f"it handled {actual_count:,} events of {events:,}")
    return cost._replace(events=events)
