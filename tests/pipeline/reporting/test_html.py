import re
from html.parser import HTMLParser

import numpy as np
import pytest

from pipeline.reporting.html.charts import BOTTOM, LEFT, RIGHT, TOP, render_heat_map, render_line_chart
from pipeline.reporting.html.page import (
    render_bullet_list,
    render_figure,
    render_page,
    render_paragraph,
    render_section,
    render_table,
    render_table_of_contents,
)

MARKUP_TEXT = "\"><b class='x'>R&D</b>"


class ParsedHtml(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def render_full_page(text):
    charts = (
        render_line_chart(text, {text: [1, 2], "other": [2, 1]}, labels=(text, text)),
        render_heat_map(text, np.eye(2), [text] * 2, [text] * 2, (text, text)),
    )
    parts = (
        render_paragraph(text),
        render_bullet_list([text]),
        render_table([text] * 2, [[text] * 2], [text]),
        render_figure(text, *charts),
    )
    return ParsedHtml(render_page(text, render_table_of_contents([text]), render_section(text, *parts)))


def parse_path(chart):
    path = next(attributes["d"] for tag, attributes in ParsedHtml(chart).tags if tag == "path")
    return path, np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", path), dtype=float)


def test_text_is_escaped_in_every_element():
    escaped, plain = render_full_page(MARKUP_TEXT), render_full_page("plain")
    assert [tag for tag, _ in escaped.tags] == [tag for tag, _ in plain.tags]
    assert escaped.texts.count(MARKUP_TEXT) == plain.texts.count("plain") > 15


def test_long_series_is_downsampled_within_plot_area():
    _, points = parse_path(render_line_chart("", {"rising": np.arange(1e6)}))
    assert len(points) == 500
    assert ((points >= (LEFT, TOP)) & (points <= (RIGHT, BOTTOM))).all()
    assert (np.diff(points[:, 1]) < 0).all()


def test_missing_values_leave_a_gap():
    path, points = parse_path(render_line_chart("", {"broken": [1, 2, np.nan, np.inf, 3]}))
    assert (path.count("M"), len(points)) == (2, 3)


@pytest.mark.parametrize("values", [[], [0.0], [5.0] * 3, [np.nan] * 900, [1e-12, 1e12]])
def test_degenerate_series_has_finite_coordinates(values):
    assert not re.search(r"\b(nan|inf)\b", render_line_chart("", {"only": values}))
