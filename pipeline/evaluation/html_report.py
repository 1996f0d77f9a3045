"""Renders an evaluation report as one self-contained HTML page."""

from collections.abc import Iterator

import numpy as np

from operators.compiled.arrays import FloatArray
from operators.metrics.time_series import SeriesPoints
from pipeline.evaluation.report import EvaluationReport
from pipeline.evaluation.tables import Summary, build_tables, format_baseline_names, format_headline
from pipeline.reporting.html import page
from pipeline.reporting.html.charts import render_line_chart

_MAX_POINTS = 150
_MIN_LABELS_PER_POINT = 20
_X_LABEL = "labels, in order of event time"


def render_html_report(report: EvaluationReport, summary: Summary) -> str:
    text_tables = build_tables(summary, report.has_timestamps, max_alerts=500)
    sections = [page.render_section(item.title, page.render_table(item.header, item.rows)) for item in text_tables]
    if summary["labels"]:
        champion = next(iter(summary["models"]))
        caption = f"Dashed lines are alerts. They, λ and its gradient are those of {champion}."
        series = page.render_figure(caption, *_render_time_series(report, summary))
        diagrams = page.render_figure("A calibrated model follows the ideal line.", *_render_calibration(summary))
        sections[1:1] = page.render_section("Over the stream", series), page.render_section("Calibration", diagrams)
    return page.render_page(f"afstream: {report.title}", page.render_paragraph(format_headline(summary)), *sections)


def _render_time_series(report: EvaluationReport, summary: Summary) -> Iterator[page.Html]:
    errors = report.errors.get_points(min(_MAX_POINTS, summary["labels"] // _MIN_LABELS_PER_POINT + 1))
    all_points = report.errors.get_points(summary["labels"])
    positions = _get_midpoints(all_points)
    alert_times = [alert["ts"] for alert in summary["alerts"] if alert["kind"] != "recovered"]
    markers = np.interp(alert_times, all_points.ts, positions).tolist()
    names, x = [*summary["models"], *format_baseline_names(summary)], _get_midpoints(errors)
    cumulative_errors = errors.sums.cumsum(axis=1) / errors.row_counts.cumsum()
    model_errors = dict(zip(summary["models"], errors.means, strict=False))
    yield render_line_chart("Error", model_errors, x, (_X_LABEL, "error"), markers)
    yield render_line_chart("Error so far", dict(zip(names, cumulative_errors, strict=True)), x, (_X_LABEL, "error"))
    if len(report.signals):
        # Each point averages at least one signal per key, or the line would alternate between keys.
        signals_per_key = len(report.signals) // max(1, len(summary["keys"]))
        signals = report.signals.get_points(min(2 * _MAX_POINTS, signals_per_key + 1))
        x = np.interp(signals.ts, all_points.ts, positions)
        titles = ("Forgetting factor", "λ"), ("Gradient in λ", "gradient"), ("Memory", "labels")
        for (title, unit), series in zip(titles, signals.means, strict=True):
            yield render_line_chart(title, {unit: series}, x, (_X_LABEL, unit), markers)
    alert_counts = np.searchsorted(markers, positions, side="right")
    yield render_line_chart("Alerts so far", {"alerts": alert_counts}, positions, (_X_LABEL, "alerts"))


def _get_midpoints(points: SeriesPoints) -> FloatArray:
    return points.row_counts.cumsum() - points.row_counts / 2


def _render_calibration(summary: Summary) -> Iterator[page.Html]:
    for name, metrics in summary["models"].items():
        bins = metrics["calibration"]["bins"]
        probabilities = [entry["mean_probability"] for entry in bins]
        series = {"found": [entry["true_rate"] for entry in bins], "ideal": probabilities}
        yield render_line_chart(name, series, probabilities, ("probability given", "true rate"))
