"""Section 4.2's figures, which plot the tables' runs by step."""

from collections.abc import Sequence

import numpy as np

from operators.classifiers.forgetting import GRADIENT, LAMBDA
from operators.compiled.arrays import FloatArray
from pipeline.reporting.html.charts import render_line_chart
from pipeline.reporting.html.page import Html, render_figure
from pipeline.reproduce.columns import GAUSSIAN_TABLES
from pipeline.reproduce.comparison import ColumnResult
from pipeline.reproduce.methods import ADAPTIVE

_PLOTTED_METHODS = (ADAPTIVE, "Perc", "PA II", "SMD", "OLDC", "Window")
_LAST_STEPS = slice(-1000, None)


def render_curve_figures(tables: dict[str, list[ColumnResult]]) -> list[Html]:
    static, gradual, jumps, both = (tables[table] for table in GAUSSIAN_TABLES)
    charts_by_caption = {
        "Figure 7. Convergence without drift: error over the first 1,000 steps.": _plot_errors(static, slice(0, 1000)),
        "Figure 8. λ without drift.": [_plot_lambdas(static)],
        "Figure 10. Error over the last 1,000 steps of gradual drift.": _plot_errors(gradual),
        "Figure 12. λ under gradual drift.": [_plot_lambdas(gradual)],
        "Figure 13. Error over the last 1,000 steps. Dashed lines are jumps.": _plot_errors(jumps),
        "Figure 15. λ around jumps.": _plot_signal(jumps, LAMBDA, "λ"),
        "Figure 16. The gradient of λ around jumps.": _plot_signal(jumps, GRADIENT, "gradient"),
        "Figure 17. Error under drift and jumps together.": _plot_errors(both),
        "Figure 18. The gradient of λ under drift and jumps together.": _plot_signal(both, GRADIENT, "gradient"),
    }
    return [render_figure(caption, *charts) for caption, charts in charts_by_caption.items()]


def _plot_errors(results: Sequence[ColumnResult], steps: slice = _LAST_STEPS) -> list[Html]:
    curves = ({name: result.error_curves[name] for name in _PLOTTED_METHODS} for result in results)
    return [_plot_series(result, series, steps, "error") for result, series in zip(results, curves, strict=True)]


def _plot_signal(results: Sequence[ColumnResult], signal_index: int, label: str) -> list[Html]:
    return [_plot_series(result, {label: result.signals[:, signal_index]}, slice(0, 3000), label) for result in results]


def _plot_lambdas(results: Sequence[ColumnResult]) -> Html:
    series = {result.column.title: result.signals[:, LAMBDA] for result in results}
    return render_line_chart("The adaptive λ-perceptron", series, labels=("step", "λ"))


def _plot_series(result: ColumnResult, series: dict[str, FloatArray], steps: slice, label: str) -> Html:
    length = len(result.signals)
    jumps = GAUSSIAN_TABLES[result.column.table][result.column.index].get_change_points(length)
    plotted_series = {name: values[steps] for name, values in series.items()}
    return render_line_chart(result.column.title, plotted_series, np.arange(length)[steps], ("step", label), jumps)
