"""Terminal output that escapes control characters and interprets no markup in untrusted text."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import click
import msgspec
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from pipeline.reporting.terminal.text import escape_control_characters

_REDIRECTED_OUTPUT_WIDTH = 200


class TextTable(NamedTuple):
    """A table of formatted cells, for the terminal or an HTML page."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: bool = False
    """Left-align every column. By default, all but the first are right-aligned."""


def create_plain_text(value: object, style: str = "") -> Text:
    return Text(escape_control_characters(value), style)


def print_json(value: Any) -> None:
    """Print one line, with bytes as base64 and NaN as null."""
    click.echo(msgspec.json.encode(value))


def print_tables(heading: str, tables: Iterable[TextTable]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = _REDIRECTED_OUTPUT_WIDTH
    for line in heading.splitlines():
        console.print(create_plain_text(line))
    for table in tables:
        console.print(Text("\n") + create_plain_text(table.title, "bold"), _render_table(table))


def _render_table(table: TextTable) -> Table:
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="dim")
    for index, name in enumerate(table.header):
        is_numeric = index > 0 and not table.text_columns
        rich_table.add_column(create_plain_text(name), justify="right" if is_numeric else "left", overflow="fold")
    for row in table.rows:
        rich_table.add_row(*map(create_plain_text, row))
    return rich_table


def create_progress_bar() -> Progress:
    """Create a progress bar on standard error, disabled unless that is a terminal."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
