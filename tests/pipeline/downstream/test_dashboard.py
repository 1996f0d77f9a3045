import io

import numpy as np
import pytest
from rich.console import Console

from pipeline.downstream.activity import Activity, Signal
from pipeline.downstream.dashboard import Dashboard
from pipeline.kafka.status import AppStatus
from pipeline.reporting.terminal.chart import AXIS_WIDTH, Chart
from pipeline.reporting.terminal.resampling import resample_series

STATUS = AppStatus("app", "stable", 2, ["auto"], "by-partition", 3, 4, {"predicted": 1234}, [])
UNSAFE_TEXT = "[red]\x1b[2J"


def render_dashboard(activity, width=80, height=24):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(Dashboard(activity, STATUS, 10.0))
    return console.file.getvalue().splitlines()


def make_activity():
    activity = Activity()
    activity.signals.extend(Signal(f"{UNSAFE_TEXT}{ts % 50}", ts, ts, ts / 1000, 0.9, None, 10.0) for ts in range(1000))
    activity.alerts.extend(
        {"ts": 500, "kind": "jump", "key": UNSAFE_TEXT, "message": UNSAFE_TEXT * 30} for _ in range(20)
    )
    return activity


@pytest.mark.parametrize(("width", "height"), [(80, 24), (200, 60), (8, 20)])
def test_a_frame_fits_the_terminal(width, height):
    lines = render_dashboard(make_activity(), width, height)
    assert len(lines) <= height
    assert max(map(len, lines)) <= width


def test_a_frame_shows_the_worst_keys_and_marks_alert_times():
    lines = render_dashboard(make_activity(), width=AXIS_WIDTH + 100)
    assert "1,234 predicted · 0 learnt · 0 waiting · lag 7 · 10/s" in lines
    assert next(line for line in lines if "▲" in line).index("▲") == AXIS_WIDTH + 50
    assert next(line for line in lines if "0.9990" in line).startswith(r"[red]\x1b[2J49")
    assert "\x1b" not in "".join(lines)


def test_an_app_without_signals_shows_a_placeholder():
    assert any("No signals yet" in line for line in render_dashboard(Activity()))


def test_a_chart_rises_with_its_values_and_leaves_gaps():
    values = resample_series(np.array([0, 0, np.nan, np.nan, 0.4, 0.6, 1, np.nan]), 4)
    _, top, bottom = (line.plain[AXIS_WIDTH:] for line in Chart("error", "red").render_lines(values, 2))
    assert (top, bottom) == ("   █", "▁ ██")
