"""python -m benchmarks.kafka [MODE]...: see docs/benchmarks.md."""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.kafka import modes
from benchmarks.kafka.processes import BenchmarkError
from benchmarks.kafka.report import compute_medians, format_cost_table, format_latency_table, format_rate_table
from benchmarks.kafka.topics import Topics
from benchmarks.kafka.workload import Workload
from pipeline.broker.local import LocalBroker

WARM_UP_EVENTS = 3_000_000


class Mode(NamedTuple):
    prepare_cases: Callable[[modes.BenchmarkContext], AbstractContextManager[modes.Cases]]
    events: int
    format_table: Callable[[dict], str]


def make_rate_formatter(*baselines: str) -> Callable[[dict], str]:
    return partial(format_rate_table, baselines=baselines)


MODES = {
    "throughput": Mode(
        modes.prepare_throughput_cases, 4_000_000, make_rate_formatter("kafka-streams", "river", "quix", "bare")
    ),
    "latency": Mode(modes.prepare_latency_cases, 180_000, partial(format_latency_table, baselines=["kafka-streams"])),
    "workers": Mode(modes.prepare_worker_cases, 4_000_000, make_rate_formatter("workers-1")),
    "commands": Mode(modes.prepare_command_cases, 3_000_000, make_rate_formatter("run")),
    "width": Mode(modes.prepare_width_cases, 2_000_000, make_rate_formatter("headline")),
    "growth": Mode(modes.prepare_growth_cases, 1_000_000, format_cost_table),
    "start": Mode(modes.prepare_start_cases, 0, format_cost_table),
}


@click.command()
@click.argument("names", metavar=f"[{'|'.join(MODES)}]...", nargs=-1, type=click.Choice(list(MODES)))
@click.option("--only", help="The rows to measure, as comma-separated names.")
@click.option("--events", type=click.IntRange(min=2000), help="Overrides each mode's event count.")
@click.option("--rounds", type=click.IntRange(min=1), default=1, help="Interleave rounds; report medians.")
@click.option("--model", default="lambda-perceptron", show_default=True, help="Used except in throughput mode.")
@click.option("--bootstrap", help="A running Kafka, instead of a new local broker.")
@click.option(
    "--electricity",
    type=click.Path(exists=True, resolve_path=True, path_type=Path),
    help="The Electricity data file, instead of a download.",
)
def main(
    names: tuple[str, ...],
    only: str | None,
    events: int | None,
    rounds: int,
    model: str,
    bootstrap: str | None,
    electricity: Path | None,
) -> None:
    """Benchmark afstream and the baselines on one broker. The default is every mode."""
    failed = False
    with ExitStack() as stack:
        topics = Topics(bootstrap or stack.enter_context(LocalBroker(fast_start=False)).bootstrap)
        context = modes.BenchmarkContext(topics, Workload(WARM_UP_EVENTS), model, electricity)
        if not bootstrap:
            click.echo("Warming the broker up.", err=True)
            with suppress(BenchmarkError):  # On a fast machine, the run is too short to measure.
                modes.warm_broker(context)
        for name in names or MODES:
            mode = MODES[name]
            with mode.prepare_cases(replace(context, workload=Workload(events or mode.events))) as cases:
                selected_cases = {row: case for row, case in cases.items() if not only or row in only.split(",")}
                results, failure_count = run_cases(selected_cases, rounds)
            click.echo(f"\n## {name}\n\n{mode.format_table(results)}\n")
            failed |= failure_count > 0 or not results
    sys.exit(failed)


def run_cases(cases: modes.Cases, rounds: int) -> tuple[dict[str, modes.Result], int]:
    """Report and skip failed cases, so that the others still produce results."""
    results, failure_count = defaultdict(list), 0
    for name, case in [*cases.items()] * rounds:
        try:
            result = case()
        except BenchmarkError as error:
            failure_count += 1
            click.echo(f"{name} has no result, because {error}", err=True)
        else:
            results[name].append(result)
            click.echo(f"{name}: {result}", err=True)
    return {name: compute_medians(case_results) for name, case_results in results.items()}, failure_count


main()
