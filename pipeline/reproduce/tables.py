"""Renders the results as tables, beside the published ones."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from pipeline.reporting.html.page import Html, join_html, render_element, render_table
from pipeline.reproduce.comparison import Cell, ColumnResult
from pipeline.reproduce.methods import IDEAL

CLOSE_TOLERANCE, NEAR_TOLERANCE = 0.02, 0.05


def render_results_table(results: Sequence[ColumnResult]) -> Html:
    methods = dict.fromkeys(name for result in results for name in result.cells)
    titles = [result.column.title for result in results]
    if not any(result.get_published_cell(name) for result in results for name in methods):
        rows = [[name, *(_render_cell(result.cells.get(name)) for result in results)] for name in methods]
        return render_table(["", *titles], rows)
    rows = [[name, *(cell for result in results for cell in _render_cell_pair(result, name))] for name in methods]
    return render_table(["", *("ours", "paper") * len(results)], rows, titles)


def _render_cell_pair(result: ColumnResult, method: str) -> tuple[Html, Html]:
    ours, paper = result.cells[method], result.get_published_cell(method)
    is_highlighted = paper is not None and abs(ours.error - paper.error) > NEAR_TOLERANCE
    return _render_cell(ours, is_highlighted), _render_cell(paper)


def _render_cell(cell: Cell | None, is_highlighted: bool = False) -> Html:
    if cell is None:
        return join_html()
    deviation = "" if cell.deviation is None else f" ({cell.deviation:.3f})"
    return join_html(
        render_element("mark" if is_highlighted else "span", f"{cell.error:.3f}"),
        render_element("small", deviation),
        f" {cell.mark.replace('-', '−')}",
        *([Html("<br>"), render_element("small", cell.setting)] if cell.setting else []),
    )


def measure_agreement(result: ColumnResult) -> dict[str, Any]:
    """Compare a column with the published one. The ideal QDA is excluded, since it is not trained."""
    cells = ((ours, result.get_published_cell(name)) for name, ours in result.cells.items() if name != IDEAL)
    pairs = [(ours, paper) for ours, paper in cells if paper]
    differences = np.array([abs(ours.error - paper.error) for ours, paper in pairs])
    return {
        "cells": len(pairs),
        "close": int((differences <= CLOSE_TOLERANCE).sum()),
        "near": int((differences <= NEAR_TOLERANCE).sum()),
        "same_mark": sum(ours.mark == paper.mark for ours, paper in pairs),
        "median_gap": float(np.median(differences)) if pairs else None,
    }


def render_agreement_table(results: Sequence[ColumnResult]) -> Html:
    tolerances = f"Within {CLOSE_TOLERANCE}", f"Within {NEAR_TOLERANCE}"
    rows = []
    for result in results:
        *counts, median_difference = measure_agreement(result).values()
        if median_difference is not None:
            rows.append([f"Table {result.column.table}: {result.column.title}", *counts, f"{median_difference:.3f}"])
    return render_table(["Column", "Methods", *tolerances, "Same test result", "Median gap"], rows)


def serialize_result(result: ColumnResult) -> dict[str, Any]:
    cells = {
        name: {"ours": asdict(ours), "paper": (paper := result.get_published_cell(name)) and asdict(paper)}
        for name, ours in result.cells.items()
    }
    protocol = {"title": result.column.title, "runs": result.run_count, "test": result.column.test}
    return {**protocol, **measure_agreement(result), "methods": cells}
