"""Benchmark drift alerts: false alert rate, detection delay against River's detectors, and diagnosis.

    python benchmarks/alerts.py DATA_DIRECTORY [jumps] [kinds] [real] [budget] [app] [cost] [--model SPEC]

DATA_DIRECTORY contains electricity/ and streams/. The default is every part except `app`.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numba
import numpy as np
from accuracy import list_real_streams, load_arrays, open_source
from alerts_streams import (
    GRADUAL_STREAMS,
    JUMP_PERIOD,
    JUMP_STREAMS,
    STATIC_STREAMS,
    STATIONARY_STREAMS,
    create_array_source,
    create_simulated_source,
)
from river import drift

from operators.compiled.arrays import FloatArray, IntArray
from operators.config import ModelConfig
from operators.drift import detector
from pipeline.evaluation.offline import create_processor, process_source
from producers.source import Source
from producers.synthetic.stream import Stream
from producers.timing import LabelTiming

BUDGET = 50_000
SEEDS = range(1000, 1020)
"""Held out from tuning."""
MAX_DETECTION_DELAY = 300
JUMP_SPANS = [(JUMP_PERIOD * jump, JUMP_PERIOD * jump + MAX_DETECTION_DELAY) for jump in range(1, 6)]
INSECTS_CHANGE = 14_028

# Each list is in descending order of sensitivity. ADWIN tests every 4th label, not every 32nd.
BASELINES: dict[str, list[list[Callable[[], Any]]]] = {
    "ADWIN": [
        [
            partial(drift.ADWIN, delta, clock=4)
            for delta in (0.3, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.01, 0.003, 0.001, 0.0001)
        ]
    ],
    "Page-Hinkley": [
        [partial(drift.PageHinkley, delta=delta, threshold=threshold / 2, mode="up") for threshold in range(3, 40)]
        for delta in (0.1, 0.25, 0.4)
    ],
    "DDM": [[partial(drift.binary.DDM, 100, 1.0, drift_threshold / 4) for drift_threshold in range(6, 24)]],
    "HDDM-A": [[partial(drift.binary.HDDMA, 0.05 * 0.7**k, 0.05) for k in range(24)]],
    "HDDM-W": [
        [partial(drift.binary.HDDMW, 0.1 * 0.6**k, 0.1, forgetting) for k in range(20)] for forgetting in (0.05, 0.2)
    ],
}


@dataclass
class RunResult:
    alerts: list[dict[str, Any]]
    """Excludes `recovered` records."""
    errors: list[bool]


def run_processor(source: Source, model: str, budget: int | None = BUDGET, keep_errors: bool = False) -> RunResult:
    processor = create_processor(
        source, LabelTiming(), ModelConfig(model=(model,), alert_budget=budget and str(budget))
    )
    run_result = RunResult([], [])
    for result in process_source(processor, source, LabelTiming()):
        run_result.alerts += [alert for alert in result.alerts if "episode" in alert and alert["kind"] != "recovered"]
        if keep_errors and result.scored_labels:
            run_result.errors += (
                next(iter(result.scored_labels.predicted_y.values())) != result.scored_labels.y
            ).tolist()
    return run_result


def compute_detection_delays(alarms: list[int]) -> list[float]:
    """Return the label count from each jump to its first alarm, inclusive, or infinity for a miss."""
    return [min((n - start for n in alarms if start < n <= end), default=np.inf) for start, end in JUMP_SPANS]


def find_baseline_alarms(create_detector: Callable[[], Any], errors: list[bool]) -> list[int]:
    baseline, alarms = create_detector(), []
    for label_count, error in enumerate(errors, 1):
        baseline.update(int(error))
        if baseline.drift_detected:
            alarms.append(label_count)
    return alarms


def tune_baseline(settings: list[Callable[[], Any]], static_runs: list[RunResult]) -> Callable[[], Any]:
    """Return the first of `settings` whose false alarms are within `BUDGET`, or else the last."""
    max_false_alarms = sum(len(run.errors) for run in static_runs) // BUDGET

    def is_within_budget(setting: Callable[[], Any]) -> bool:
        counts = accumulate(len(find_baseline_alarms(setting, run.errors)) for run in static_runs)
        return all(count <= max_false_alarms for count in counts)

    low, high = -1, len(settings) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if is_within_budget(settings[middle]) else (middle, high)
    return settings[high]


def measure_jumps(data_directory: Path, model: str) -> None:
    """River's detectors monitor the same model's errors, at their most sensitive settings within `BUDGET`."""

    def run_stream(stream: Stream, event_count: int, seed: int) -> RunResult:
        return run_processor(create_simulated_source(stream, event_count, seed), model, keep_errors=True)

    def print_row(name: str, find_alarms: Callable[[RunResult], list[int]]) -> None:
        delays = [[*compute_detection_delays(find_alarms(run)) for run in runs] for runs in jump_runs]
        cells = (f"{np.median(row):.1f} ({np.isfinite(row).mean():.0%})" for row in [*delays, np.ravel(delays)])
        false_alarm_count = sum(len(find_alarms(run)) for run in static_runs)
        print(f"{name:13}{''.join(f'{cell:>14}' for cell in cells)}  {false_alarm_count}", flush=True)

    event_count, jump_count = JUMP_SPANS[-1][1], len(SEEDS) * len(JUMP_SPANS)
    jump_runs = [[run_stream(stream, event_count, seed) for seed in SEEDS] for stream in JUMP_STREAMS.values()]
    static_runs = [run_stream(stream, 10_000, seed) for stream in STATIC_STREAMS for seed in SEEDS[:5]]
    print(f"Median delay (fraction detected within {MAX_DETECTION_DELAY} labels), {jump_count} jumps each.")
    print(f"{'':13}{''.join(f'{name:>14}' for name in [*JUMP_STREAMS, 'all'])}  false alarms in 300,000")
    print_row("afstream", lambda run: [alert["n"] for alert in run.alerts])
    for name, families in BASELINES.items():
        for settings in families:
            setting = tune_baseline(settings, static_runs)
            print_row(name, lambda run, setting=setting: find_baseline_alarms(setting, run.errors))


def measure_kinds(data_directory: Path, model: str) -> None:
    """Count the kind of the first alert after each jump, and of the first on each gradual stream."""
    cases = ("jump", JUMP_STREAMS, JUMP_SPANS), ("gradual-drift", GRADUAL_STREAMS, [(0, 6000)])
    for expected_kind, streams, spans in cases:
        total_counts: Counter[str] = Counter()
        for name, stream in streams.items():
            runs = [run_processor(create_simulated_source(stream, 6000, seed), model) for seed in SEEDS]
            kind_counts = Counter(
                next((alert["kind"] for alert in run.alerts if start < alert["n"] <= end), "missed")
                for run in runs
                for start, end in spans
            )
            alert_count, kinds = sum(len(run.alerts) for run in runs), dict(kind_counts.most_common())
            print(f"{name:22} {alert_count:4} alerts for {kind_counts.total():3} changes: {kinds}", flush=True)
            total_counts += kind_counts
        accuracy = total_counts[expected_kind] / (total_counts.total() - total_counts["missed"])
        print(f"{expected_kind}: {accuracy:.0%} of the detected changes have this kind.")


def count_alerts(x: FloatArray, y: IntArray, model: str) -> int:
    return len(run_processor(create_array_source(x, y), model).alerts)


def measure_real(data_directory: Path, model: str) -> None:
    print("stream        labels  alerts  false alerts in 5 shuffles (allowed)")
    for name, arguments in list_real_streams(data_directory).items():
        source, timing = open_source(*arguments)
        alerts, (x, y) = run_processor(source, model, budget=None).alerts, load_arrays(source, timing)
        orders = (np.random.default_rng(seed).permutation(len(y)) for seed in SEEDS[:5])
        false_count = sum(count_alerts(x[order], y[order], model) for order in orders)
        print(f"{name:12} {len(y):7} {len(alerts):7}  {false_count} ({5 * len(y) / BUDGET:.1f})", flush=True)
        if name == "insects":
            nearest = min(alerts, key=lambda alert: abs(alert["n"] - INSECTS_CHANGE))
            print(f"  nearest to row {INSECTS_CHANGE:,}: {nearest['kind']} at {nearest['n']:,}")


def measure_budget(data_directory: Path, model: str) -> None:
    print("False alerts in 2,000,000 labels (40 allowed), and in 250 fresh starts of 2,000 (10 allowed).")
    for name, draw in STATIONARY_STREAMS.items():
        rng = np.random.default_rng(SEEDS[0])
        counts = [
            sum(count_alerts(*draw(rng, length), model) for _ in range(run_count))
            for run_count, length in ((4, 500_000), (250, 2000))
        ]
        print(f"{name:32} {counts[0]:4} {counts[1]:4}", flush=True)


def measure_app(data_directory: Path, model: str) -> None:
    """Timestamps are whole milliseconds, so 6 weeks at 1,000 events/s represent 1 week at 6,000."""
    source = create_simulated_source(STATIC_STREAMS[0], 20_000_000, SEEDS[0], keys=100, interval=1)
    processor = create_processor(source, LabelTiming(), ModelConfig(model=(model,), alert_budget="42d"))
    alerts = [alert for result in process_source(processor, source, LabelTiming()) for alert in result.alerts]
    print(f"20,000,000 stationary labels over 100 keys, at a week of 6,000 a second: {len(alerts)} alerts.")


@numba.njit
def _run_detector(state: FloatArray, x: FloatArray, y: IntArray, proba: FloatArray, evidence: FloatArray) -> None:
    for i in range(len(y)):
        detector.detect_on_features(state, x[i], 2, i, 1e9, evidence)
        detector.detect_on_label(state, x[i], y[i], proba[i], 0.99, i, 1e9, evidence)


def measure_cost(data_directory: Path, model: str) -> None:
    rng = np.random.default_rng(SEEDS[0])
    for feature_count in (2, 8, 100, 1000):
        y = rng.integers(0, 2, 20_000)
        x = rng.normal(size=(len(y), feature_count)) + (2 * y[:, None] - 1) / feature_count**0.5
        positive = 1 / (1 + np.exp(-2 * x.sum(axis=1) / feature_count**0.5))
        proba, shape, seconds = np.column_stack([1 - positive, positive]), (feature_count, 2), []
        for _ in range(6):
            state, evidence = detector.LAYOUT.create_state(shape), np.zeros(detector.get_evidence_size(shape))
            start = time.process_time()
            _run_detector(state, x, y, proba, evidence)
            seconds.append(time.process_time() - start)
        nanoseconds = min(seconds) / len(y) * 1e9
        print(f"d = {feature_count:4}: {nanoseconds:6.0f} ns per event, {state.nbytes:,} bytes per key")


PARTS = {
    part.__name__.removeprefix("measure_"): part
    for part in (measure_jumps, measure_kinds, measure_real, measure_budget, measure_app, measure_cost)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--model", default="auto")
    options = parser.parse_args()
    for part in options.parts or [name for name in PARTS if name != "app"]:
        print(f"\n== {part}")
        PARTS[part](options.data_directory, options.model)
