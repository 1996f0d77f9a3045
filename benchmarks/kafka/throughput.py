"""Measures a system's throughput externally while it drains a backlog."""

import time
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.kafka.output import check_complete, compute_checked_error, read_predictions
from benchmarks.kafka.processes import BenchmarkError, Processes, start_processes
from benchmarks.kafka.systems import System
from benchmarks.kafka.topics import Topics
from benchmarks.kafka.workload import Workload

WARM_UP_FRACTION = 0.3
POLL_SECONDS = 0.04
MARKER_SECONDS = 0.01  # The time for a commit marker to reach all partitions.
QUIET_SECONDS = 1.5  # Exceeds every system's commit interval.
STALL_TIMEOUT_SECONDS = 300  # A first run compiles kernels or installs packages.


class Sample(NamedTuple):
    offsets: int
    seconds: float
    cpu_seconds: float


class Rate(NamedTuple):
    events_per_second: float
    events_per_cpu_second: float
    seconds_timed: float
    error: float | None = None


def measure_throughput(topics: Topics, source: str, workload: Workload, system: System, process_count: int = 1) -> Rate:
    target_count, is_complete_run = (int(workload.events * system.backlog_fraction), system.backlog_fraction == 1)
    with topics.create_app(workload.partitions, "predictions") as app:

        def get_committed_count() -> int:
            return topics.get_committed_count(f"{app}.predictions", workload.partitions)

        with start_processes(system.command(topics.bootstrap, source, app), process_count) as processes:
            samples = sample_progress(
                processes, get_committed_count, target_count, QUIET_SECONDS if is_complete_run else 0
            )
        ids, classes = read_predictions(topics, app, workload.partitions)
        if len(ids) != target_count and is_complete_run:
            raise BenchmarkError(f"it made {len(ids):,} predictions for {target_count:,} events")
        events_per_offset = len(ids) / get_committed_count()
    rate = compute_steady_rate(samples, workload.delay, target_count, events_per_offset)
    if not system.learns:
        return rate
    check_complete(ids, workload, is_complete_run)
    return rate._replace(error=compute_checked_error(ids, classes, workload))


def sample_progress(
    processes: Processes, get_committed_count: Callable[[], int], target_count: int, quiet_seconds: float
) -> list[Sample]:
    """Sample at each commit, until `target_count` is reached and no commit follows for `quiet_seconds`."""
    samples = [Sample(0, time.monotonic(), 0)]
    while not processes.have_exited():
        if get_committed_count() > samples[-1].offsets:
            time.sleep(MARKER_SECONDS)
            samples.append(Sample(get_committed_count(), time.monotonic(), processes.get_cpu_seconds()))
        idle_seconds = time.monotonic() - samples[-1].seconds
        if samples[-1].offsets >= target_count and idle_seconds >= quiet_seconds:
            break
        if idle_seconds > STALL_TIMEOUT_SECONDS:
            raise processes.create_error(f"it committed nothing for {STALL_TIMEOUT_SECONDS} s")
        time.sleep(POLL_SECONDS)
    return samples


def compute_steady_rate(samples: list[Sample], delay: int, target_count: int, events_per_offset: float = 1) -> Rate:
    """Exclude the warm-up and the final commit, which a commit timer may delay."""
    warm_up_count = delay + WARM_UP_FRACTION * (target_count - delay)
    steady = [sample for sample in samples if warm_up_count <= sample.offsets * events_per_offset < 0.99 * target_count]
    if len(steady) < 2:
        raise BenchmarkError("the run was too short to measure: raise --events")
    first, last = steady[0], steady[-1]
    events, seconds = (last.offsets - first.offsets) * events_per_offset, last.seconds - first.seconds
    return Rate(events / seconds, events / (last.cpu_seconds - first.cpu_seconds), seconds)
