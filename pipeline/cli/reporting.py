"""Outputs an evaluation report as tables or JSON, and optionally as an HTML file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pipeline.cli.options import OUTPUT_FILE, check_output_directory, json_option
from pipeline.evaluation.html_report import render_html_report
from pipeline.evaluation.report import EvaluationReport
from pipeline.evaluation.tables import build_tables, format_headline
from pipeline.reporting.terminal.terminal import print_json, print_tables


def add_report_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --json and --report, which `command` receives as `as_json` and `report_path`."""
    return click.option(
        "--report",
        "report_path",
        type=OUTPUT_FILE,
        callback=_check_report_path,
        metavar="FILE.html",
        help="Also write a page with plots of error, λ, gradient and alerts.",
    )(json_option(command))


def present_report(report: EvaluationReport, as_json: bool, report_path: Path | None) -> None:
    summary = report.build_summary()
    # Write the file first: printing exits the process if standard output is closed.
    if report_path:
        report_path.write_text(render_html_report(report, summary), encoding="utf-8")
    if as_json:
        print_json(summary)
    else:
        tables = build_tables(summary, report.has_timestamps, max_alerts=10)
        print_tables(f"{report.title}\n{format_headline(summary)}", tables)


def _check_report_path(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Require an HTML extension, so that a mistyped command cannot overwrite a data file."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the file name must end in .html")
    return check_output_directory(context, option, path)
