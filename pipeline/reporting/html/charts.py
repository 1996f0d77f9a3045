"""Line charts and heat maps with their axes, as inline SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from operators.compiled.arrays import FloatArray
from pipeline.reporting.html.page import Html, render_element
from pipeline.reporting.terminal.resampling import resample_series

WIDTH, HEIGHT = 500, 250
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 22, 8, HEIGHT - 40

_MAX_POINTS = 500
_MAX_LABELLED_CELLS = 80
_COLOR_COUNT = 8


@dataclass(frozen=True)
class LinearScale:
    """Maps values in [low, high] to pixels in [start, end]."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def from_values(cls, values: FloatArray, start: float, end: float, margin: float = 0.0) -> LinearScale:
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        is_constant = high - low <= 1e-9 * abs(high)
        padding = (abs(high) / 10 or 1.0) if is_constant else margin * (high - low)
        return cls(low - padding, high + padding, start, end)

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start)

    def get_ticks(self) -> list[tuple[float, str]]:
        """Return the pixel and the label of each tick. The step is 1, 2 or 5 times a power of 10."""
        min_step = (self.high - self.low) / 6
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
        multiples = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(self(multiple * step), _format_tick(multiple * step)) for multiple in multiples]


def _format_tick(value: float) -> str:
    for magnitude, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if magnitude <= abs(value) < 1000 * magnitude and abs(value) >= 1e5:
            return _format_tick(value / magnitude) + suffix
    return f"{value:,.6g}".replace("-", "−")


def render_chart(
    title: str,
    labels: tuple[str, str],
    x_ticks: Iterable[tuple[float, str]],
    y_ticks: Iterable[tuple[float, str]],
    elements: Iterable[Html],
    legend: Iterable[Html] = (),
) -> Html:
    """Render `elements` with axes, a title and a legend. `labels` is (x-axis label, y-axis label)."""
    parts = [render_element("text", text, x=x, y=BOTTOM + 16, text_anchor="middle") for x, text in x_ticks]
    for y, text in y_ticks:
        parts.append(render_element("line", x1=LEFT, x2=RIGHT, y1=y, y2=y, class_="grid"))
        parts.append(render_element("text", text, x=LEFT - 6, y=y + 4, text_anchor="end"))
    y_label_transform = f"translate(11 {(TOP + BOTTOM) // 2}) rotate(-90)"
    parts.append(render_element("text", labels[0], x=(LEFT + RIGHT) // 2, y=HEIGHT - 6, text_anchor="middle"))
    parts.append(render_element("text", labels[1], transform=y_label_transform, text_anchor="middle"))
    svg = render_element("svg", *parts, *elements, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=title)
    legend_element = render_element("div", *legend, class_="legend")
    return render_element("div", render_element("div", title, class_="title"), svg, legend_element, class_="chart")


def render_line_chart(
    title: str,
    series: Mapping[str, ArrayLike],
    x: ArrayLike | None = None,
    labels: tuple[str, str] = ("step", ""),
    markers: Iterable[float] = (),
) -> Html:
    """Plot `series` against `x`, which defaults to the index, with a dashed line at each x in `markers`.

    A series longer than `_MAX_POINTS` is downsampled by averaging. NaN leaves a gap.
    """
    columns = [np.asarray(values, dtype=np.float64) for values in series.values()]
    max_length = max(map(len, columns), default=0)
    x_values = np.arange(float(max_length)) if x is None else np.asarray(x, dtype=np.float64)
    x_scale = LinearScale.from_values(x_values, LEFT, RIGHT)
    if max_length > _MAX_POINTS:
        x_values, *columns = (resample_series(values, _MAX_POINTS) for values in (x_values, *columns))
    y_scale = LinearScale.from_values(np.concatenate([np.empty(0), *columns]), BOTTOM, TOP, margin=0.04)
    pixels = sorted({round(x_scale(mark)) for mark in markers if x_scale.low <= mark <= x_scale.high})
    elements = [render_element("line", x1=pixel, x2=pixel, y1=TOP, y2=BOTTOM, class_="mark") for pixel in pixels]
    legend = []
    for index, (name, values) in enumerate(zip(series, columns, strict=True)):
        color = f"c{index % _COLOR_COUNT}"
        path = _format_svg_path(map(x_scale, x_values), map(y_scale, values))
        elements.append(render_element("path", render_element("title", name), d=path, class_=f"series {color}"))
        legend.append(render_element("span", render_element("i", class_=color), name))
    legend = legend if len(legend) > 1 else []
    return render_chart(title, labels, x_scale.get_ticks(), y_scale.get_ticks(), elements, legend)


def _format_svg_path(xs: Iterable[float], ys: Iterable[float]) -> str:
    commands, is_continuous = [], False
    for x, y in zip(xs, ys, strict=True):
        if np.isfinite(y):
            # The zero-length segment "h0" renders an isolated point as a dot.
            commands.append(f"L{x:.1f} {y:.1f}" if is_continuous else f"M{x:.1f} {y:.1f}h0")
        is_continuous = bool(np.isfinite(y))
    return "".join(commands)


def render_heat_map(
    title: str, values: FloatArray, columns: Sequence[str], rows: Sequence[str], labels: tuple[str, str]
) -> Html:
    """Row 0 is at the bottom. The minimum has the lowest opacity and an outline."""
    width, height = (RIGHT - LEFT) / len(columns), (BOTTOM - TOP) / len(rows)
    opacity_scale = LinearScale.from_values(values, 0.05, 0.7)
    min_index, elements = values.argmin(), []
    for index, ((row, column), value) in enumerate(np.ndenumerate(values)):
        x, y = LEFT + column * width, BOTTOM - (row + 1) * height
        style = "cell lowest" if index == min_index else "cell"
        geometry, opacity = {"x": x, "y": y, "width": width, "height": height}, round(opacity_scale(value), 2)
        elements.append(render_element("rect", **geometry, fill_opacity=opacity, class_=style))
        if values.size <= _MAX_LABELLED_CELLS:
            text_attributes = {"x": x + width / 2, "y": y + height / 2 + 4, "text_anchor": "middle"}
            elements.append(render_element("text", f"{value:.3f}", class_="value", **text_attributes))
    x_ticks = [(LEFT + (index + 0.5) * width, name) for index, name in enumerate(columns) if name]
    y_ticks = [(BOTTOM - (index + 0.5) * height, name) for index, name in enumerate(rows) if name]
    background = render_element("rect", x=LEFT, y=TOP, width=RIGHT - LEFT, height=BOTTOM - TOP, class_="backdrop")
    return render_chart(title, labels, x_ticks, y_ticks, [background, *elements])
