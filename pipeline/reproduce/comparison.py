"""Computes one column of a table: tunes each method, runs them all, and applies the paper's two-sided tests."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from scipy import stats

from operators.compiled.arrays import FloatArray
from pipeline.reproduce.columns import Column
from pipeline.reproduce.methods import ADAPTIVE, IDEAL
from pipeline.reproduce.scoring import HoldoutTrial, RunPlan, parse_unscaled_model

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Cell:
    """One method's result in one column, ours or the paper's."""

    error: float
    deviation: float | None
    mark: str
    """+ where the adaptive λ-perceptron is significantly better, and - where it is significantly worse."""
    setting: str


@cache
def read_published_cells() -> dict[tuple[str, int, str], Cell]:
    """Return Tables 2 to 7 and 9 of Pavlidis, Tasoulis, Adams and Hand (2011), by table, column index and method."""
    lines = files(__package__).joinpath("published.csv").read_text(encoding="utf-8").splitlines()
    cells = {}
    for row in csv.DictReader(lines):
        deviation = float(row["deviation"]) if row["deviation"] else None
        cell = Cell(float(row["error"]), deviation, row["mark"], row["lambda"] and f"λ {float(row['lambda'])}")
        cells[row["table"], int(row["column"]), row["method"]] = cell
    return cells


@dataclass(frozen=True)
class ColumnResult:
    column: Column
    run_count: int
    cells: dict[str, Cell]
    error_curves: dict[str, FloatArray]
    """Each method's error at each step, averaged over the runs."""
    signals: FloatArray
    """The adaptive λ-perceptron's λ, gradient and memory at each step, averaged over the runs."""

    def get_published_cell(self, method: str) -> Cell | None:
        return read_published_cells().get((self.column.table, self.column.index, method))


class _ErrorAccumulator:
    """One method's errors over all runs, and its disagreements with the adaptive λ-perceptron."""

    def __init__(self) -> None:
        self.run_means: list[float] = []
        self.error_sums: FloatArray = np.zeros(1)
        self.worse_count = self.better_count = 0

    def add_run(self, errors: FloatArray, adaptive: FloatArray) -> None:
        self.run_means.append(errors.mean())
        self.error_sums = self.error_sums + errors
        self.worse_count += int(np.count_nonzero(errors > adaptive))
        self.better_count += int(np.count_nonzero(errors < adaptive))

    def to_cell(self, adaptive: _ErrorAccumulator, test: str, setting: str) -> Cell:
        own_means, adaptive_means = np.array(self.run_means), np.array(adaptive.run_means)
        if test == "McNemar":
            p_value = compute_mcnemar_p_value(self.worse_count, self.better_count)
        elif test == "Welch":
            p_value = compute_welch_p_value(own_means, adaptive_means)
        else:
            p_value = compute_paired_p_value(own_means, adaptive_means)
        error = float(own_means.mean())
        deviation = float(own_means.std(ddof=1)) if len(own_means) > 1 else None
        mark = "" if p_value >= SIGNIFICANCE_LEVEL else "+" if error > adaptive_means.mean() else "-"
        return Cell(error, deviation, mark, setting)


def compare_methods(column: Column, run_plan: RunPlan) -> ColumnResult:
    seeds = range(1) if column.is_fixed_dataset else run_plan.seeds
    settings = _tune_settings(column, seeds if column.is_fixed_dataset else run_plan.search_seeds)
    models = {name: parse_unscaled_model(column.methods[name][setting]) for name, setting in settings.items()}
    accumulators: dict[str, _ErrorAccumulator] = defaultdict(_ErrorAccumulator)
    signals = np.zeros(1)
    for seed in seeds:
        trial = column.create_trial(seed)
        adaptive = trial.evaluate_model(models[ADAPTIVE], report_row_count=1)
        signals = signals + adaptive.signals[:, 0]
        if isinstance(trial, HoldoutTrial) and trial.true_parameters is not None:
            accumulators[IDEAL].add_run(trial.compute_bayes_errors(), adaptive.errors)
        for name, model in models.items():
            trace = adaptive if name == ADAPTIVE else trial.evaluate_model(model)
            accumulators[name].add_run(trace.errors, adaptive.errors)
    cells, error_curves = {}, {}
    for name, accumulator in accumulators.items():
        cells[name] = accumulator.to_cell(accumulators[ADAPTIVE], column.test, settings.get(name, ""))
        error_curves[name] = accumulator.error_sums / len(seeds)
    return ColumnResult(column, len(seeds), cells, error_curves, signals / len(seeds))


def _tune_settings(column: Column, seeds: range) -> dict[str, str]:
    totals = {name: dict.fromkeys(candidates, 0.0) for name, candidates in column.methods.items()}
    for seed in seeds:
        trial = column.create_trial(seed)
        for name, candidates in column.methods.items():
            for setting, spec in candidates.items() if len(candidates) > 1 else ():
                totals[name][setting] += trial.evaluate_model(parse_unscaled_model(spec)).errors.mean()
    return {name: min(errors, key=errors.__getitem__) for name, errors in totals.items()}


def compute_welch_p_value(first: FloatArray, second: FloatArray) -> float:
    if not (first.var() or second.var()):
        return float(first.mean() == second.mean())
    # Unlike `ttest_ind`, this does not warn when one sample is constant.
    moments = [*(sample.mean(), sample.std(ddof=1), len(sample)) for sample in (first, second)]
    return float(stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue)


def compute_paired_p_value(first: FloatArray, second: FloatArray) -> float:
    if not (first - second).var():
        return float((first == second).all())
    return float(stats.ttest_rel(first, second).pvalue)


def compute_mcnemar_p_value(only_first_wrong: int, only_second_wrong: int) -> float:
    """Use the chi-squared approximation with the continuity correction."""
    excess = max(abs(only_first_wrong - only_second_wrong) - 1, 0)
    return float(stats.chi2.sf(excess**2 / (only_first_wrong + only_second_wrong), df=1)) if excess else 1.0
