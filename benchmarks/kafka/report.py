"""Formats results as Markdown tables."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from benchmarks.kafka.command_cost import Cost
from benchmarks.kafka.latency import Latency
from benchmarks.kafka.throughput import Rate


def compute_medians(rounds: list[Any]) -> Any:
    """Return a result of the same type with the median of each field."""
    return type(rounds[0])(*(None if None in values else median(values) for values in zip(*rounds, strict=True)))


def format_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def format_rate_table(rates: dict[str, Rate], baselines: Sequence[str]) -> str:
    baselines = [name for name in baselines if name in rates]
    header = ["", "Events/s", "Events/CPU-s", "CPU µs", "Error", "Timed, s"]
    header += [f"× {name} (rate / per CPU-s)" for name in baselines]
    rows = [
        [
            name,
            f"{round(rate.events_per_second, -2):,.0f}",
            f"{round(rate.events_per_cpu_second, -2):,.0f}",
            f"{1e6 / rate.events_per_cpu_second:.2f}",
            "" if rate.error is None else f"{rate.error:.3f}",
            f"{rate.seconds_timed:.1f}",
            *(format_ratios(rate, rates[baseline]) for baseline in baselines),
        ]
        for name, rate in rates.items()
    ]
    return format_table(header, rows)


def format_latency_table(latencies: dict[str, Latency], baselines: Sequence[str]) -> str:
    baselines = [name for name in baselines if name in latencies]
    header = ["", "Median, ms", "p99, ms", "Idle, % of a core"]
    header += [f"× {name} (median / p99)" for name in baselines]
    rows = [
        [name, *(f"{metric:.1f}" for metric in values), *(format_ratios(values, latencies[base]) for base in baselines)]
        for name, values in latencies.items()
    ]
    return format_table(header, rows)


def format_cost_table(costs: dict[str, Cost]) -> str:
    def format_growth(name: str) -> str:
        base_cost = costs.get(name.removesuffix("-x10")) if name.endswith("-x10") else None
        return f"{costs[name].seconds / base_cost.seconds:.1f}" if base_cost else ""

    rows = [
        [name, f"{events:,.0f}" if events else "", f"{seconds:.2f}", f"{megabytes:,.0f}", format_growth(name)]
        for name, (seconds, megabytes, events) in costs.items()
    ]
    return format_table(["", "Events", "Seconds", "Peak MB", "× the time of a tenth"], rows)


def format_ratios(result: Rate | Latency, baseline: Rate | Latency) -> str:
    """Compare the two primary metrics, which are the first fields of both result types."""
    return " / ".join(f"{value / base:.2f}" for value, base in zip(result[:2], baseline[:2], strict=True))
