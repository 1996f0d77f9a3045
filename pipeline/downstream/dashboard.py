"""Renders one frame of the live dashboard."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from pipeline.downstream.activity import Activity, Signal
from pipeline.kafka.status import AppStatus
from pipeline.reporting.terminal.chart import AXIS_WIDTH, Chart
from pipeline.reporting.terminal.resampling import resample_series
from pipeline.reporting.terminal.terminal import create_plain_text
from pipeline.reporting.terminal.text import format_count, format_number, format_timestamp

_CHARTS_BY_FIELD = {
    "error": Chart("error", "red", starts_at_zero=True),
    "lambda_": Chart("λ", "cyan"),
    "gradient": Chart("gradient", "magenta"),
}
_MAX_CHART_HEIGHT = 5
_KEY_WIDTH = 20


@dataclass(frozen=True)
class Dashboard:
    activity: Activity
    status: AppStatus
    predictions_per_second: float | None
    note: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self._render_lines(options.max_width, options.size.height):
            line.truncate(options.max_width, overflow="ellipsis")
            yield line

    def render_log_line(self) -> Text:
        parts, signals = [self._format_counts()], self.activity.get_latest_signals()
        for field, chart in _CHARTS_BY_FIELD.items():
            if values := [value for signal in signals if (value := getattr(signal, field)) is not None]:
                parts.append(f"{chart.title} {format_number(fmean(values))}")
        parts.append(f"{len(self.activity.alerts):,} alerts  {self.note}")
        return create_plain_text(" · ".join(parts).rstrip())

    def _format_counts(self) -> str:
        parts = [f"{self.status.counts.get(name, 0):,} {name}" for name in ("predicted", "learnt", "waiting")]
        parts.append(f"lag {self.status.feature_lag + self.status.label_lag:,}")
        if self.predictions_per_second is not None:
            parts.append(f"{self.predictions_per_second:,.0f}/s")
        return " · ".join(parts)

    def _render_lines(self, width: int, height: int) -> Iterator[Text]:
        max_rows, chart_count = max(2, min(8, height // 7)), len(_CHARTS_BY_FIELD)
        # Subtract the header, the chart titles, the alert markers, and the two tables with their headings.
        free_height = height - 3 - chart_count - 1 - 2 * (max_rows + 2)
        chart_height = max(1, min(_MAX_CHART_HEIGHT, free_height // chart_count))
        yield self._render_heading()
        yield create_plain_text(self._format_counts())
        yield create_plain_text(self.note, "yellow")
        yield from self._render_charts(max(1, width - AXIS_WIDTH), chart_height)
        yield from (Text(), *self._render_keys(max_rows), Text(), *self._render_alerts(max_rows))

    def _render_heading(self) -> Text:
        status = self.status
        workers = f"{format_count(status.workers, 'worker')}, {format_count(len(status.shards), 'partition')}"
        details = " · ".join([*status.models, workers, status.state])
        return create_plain_text(status.app, "bold") + create_plain_text(f"  {details}")

    def _render_charts(self, width: int, height: int) -> Iterator[Text]:
        signals = sorted(self.activity.signals, key=lambda signal: signal.ts)
        if not signals:
            yield Text("No signals yet: each key emits one after every signal-every labels.", "dim")
            return
        for field, chart in _CHARTS_BY_FIELD.items():
            values = np.array([getattr(signal, field) for signal in signals], dtype=np.float64)
            yield from chart.render_lines(resample_series(values, width), height)
        yield self._render_alert_markers(signals, width)

    def _render_alert_markers(self, signals: list[Signal], width: int) -> Text:
        alert_times = [alert["ts"] for alert in self.activity.alerts if alert.get("kind") != "recovered"]
        signal_times = [signal.ts for signal in signals]
        signal_indexes = np.searchsorted(signal_times, [ts for ts in alert_times if ts >= signal_times[0]])
        alert_columns = set(np.minimum(signal_indexes * width // len(signals), width - 1).tolist())
        markers = "".join("▲" if column in alert_columns else "─" for column in range(width))
        line = Text(f"{'alerts':>{AXIS_WIDTH - 1}} {markers}", "dim")
        line.highlight_regex("▲", "not dim bold yellow")
        return line

    def _render_keys(self, max_rows: int) -> Iterator[Text]:
        signals, title = self.activity.get_latest_signals(), "key"
        if len(signals) > max_rows:
            title = f"worst of {len(signals):,} keys"
            signals = sorted(signals, key=lambda signal: -(signal.error or 0))[:max_rows]
        yield _render_row(title, ["labels", "error", "λ", "gradient", "memory"], "bold")
        for signal in signals:
            numbers = map(format_number, (signal.error, signal.lambda_, signal.gradient))
            memory = "–" if signal.memory is None else f"{signal.memory:,.0f}"
            yield _render_row(signal.key or "(shared model)", [f"{signal.n:,}", *numbers, memory])

    def _render_alerts(self, max_rows: int) -> Iterator[Text]:
        alerts = self.activity.get_sorted_alerts()
        yield Text("latest alerts" if alerts else "no alerts", "bold")
        for alert in alerts[-max_rows:]:
            kind = alert.get("kind")
            cells = [(format_timestamp(alert["ts"]), "dim"), (alert.get("key") or "–", "")]
            cells += [(f"{kind!s:9}", "green" if kind == "recovered" else "yellow"), (str(alert.get("message")), "")]
            yield Text("  ").join(create_plain_text(text, style) for text, style in cells)


def _render_row(name: str, cells: list[str], style: str = "") -> Text:
    line = create_plain_text(name, style)
    line.truncate(_KEY_WIDTH, overflow="ellipsis", pad=True)
    return line.append("".join(f"{cell:>12}" for cell in cells))
