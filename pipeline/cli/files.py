"""The subcommands of `produce` and `evaluate` that read files. Each callback returns a `Source`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import platformdirs

from operators.durations import parse_duration
from operators.errors import UserError
from pipeline.cli.options import EXISTING_FILE
from producers import electricity
from producers.fx.source import FxOptions, create_fx_source
from producers.source import Source
from producers.table.roles import ColumnSelection
from producers.table.source import create_table_source
from producers.table.table import ReadOptions
from producers.timing import LabelDelay


def _add_read_options(source: Callable[..., Source]) -> Callable[..., Source]:
    @click.option("--encoding", help="For a file that is neither UTF-8 nor marked as UTF-16, such as cp1252.")
    @click.option("--header/--no-header", default=None, help="Whether the first row names the columns.")
    @click.option("--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark.")
    @click.option(
        "--time-format", help="day-first, month-first, a unit such as seconds, spreadsheet, or a strptime pattern."
    )
    @functools.wraps(source)
    def open_source(
        encoding: str | None, header: bool | None, decimal: Any, time_format: str | None, **arguments: Any
    ) -> Source:
        return source(read_options=ReadOptions(encoding, header, decimal, time_format), **arguments)

    return open_source


def _create_list_option(flag: str, help_text: str) -> Callable[..., Any]:
    def split_names(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> list[str]:
        return [name.strip() for names in lists for name in names.split(",") if name.strip()]

    return click.option(flag, multiple=True, callback=split_names, metavar="A,B", help=help_text)


@click.command("table")
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--label", metavar="COLUMN", help="The class, by name or by position from 1.  [default: the last]")
@click.option("--time", metavar="COLUMN", help="The event time.  [default: rows are in order]")
@click.option("--key", metavar="COLUMN", help="The record's key, which selects its model.")
@click.option("--id", metavar="COLUMN", help="The event's id.  [default: the row's number, after a digest of the file]")
@click.option("--label-time", metavar="COLUMN", help="The time at which the label became available.")
@_create_list_option("--features", "The features.  [default: the other columns, but not ids or times]")
@_create_list_option("--exclude", "Columns that are not features.")
@_create_list_option("--categorical", "Columns whose numbers are codes for categories.")
@_add_read_options
def _open_table(files: tuple[Path, ...], read_options: ReadOptions, **columns: Any) -> Source:
    """CSV, TSV, ARFF, Parquet or JSON Lines, compressed or not."""
    return create_table_source(files, ColumnSelection(**columns), read_options)


@click.command("electricity")
@click.argument("file", required=False, type=EXISTING_FILE)
@click.option(
    "--features",
    type=click.Choice(list(electricity.FEATURE_SETS)),
    default="paper",
    show_default=True,
    help="The paper's five, or all but the date.",
)
@click.option("--url", default=electricity.URL, envvar="AFSTREAM_ELECTRICITY_URL", help="The download URL.")
@_add_read_options
def _open_electricity(file: Path | None, features: str, url: str, read_options: ReadOptions) -> Source:
    """The New South Wales electricity market. With no FILE, it is downloaded once."""
    if file is None:
        file = platformdirs.user_cache_path("afstream") / "electricity.arff"
        if not file.exists():
            click.echo(f"Downloading the electricity data (3 MB) to {file}", err=True)
            electricity.download_dataset(url, file)
    return electricity.create_electricity_source(file, features, read_options)


@click.command("fx")
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--bar", default="10m", show_default=True, help="A bar's length. Never finer than the file.")
@click.option("--horizon", default="1", show_default=True, help="The prediction horizon, in bars (6) or in time (1h).")
@click.option("--paper", is_flag=True, help="Raw closes as features, and an unchanged price labelled 1.")
@_create_list_option("--pairs", "The pairs to use.  [default: all]")
@click.option("--time", metavar="COLUMN", help="The time column.  [default: detected]")
@click.option("--price", metavar="COLUMN", help="The price column.  [default: detected]")
@_add_read_options
def _open_fx(files: tuple[Path, ...], bar: str, horizon: str, read_options: ReadOptions, **options: Any) -> Source:
    """Exchange rates, from ticks or bars. Each pair is a key, and the label is the price's direction."""
    bar_ms, label_horizon = parse_duration(bar), LabelDelay.parse(horizon)
    exceeds_limit = label_horizon.in_events and label_horizon.high > 10**6
    if not bar_ms or not 0 < label_horizon.low == label_horizon.high or exceeds_limit:
        raise UserError("--bar and --horizon must be single positive values, and --horizon at most 1e6 bars.")
    return create_fx_source(files, FxOptions(bar_ms, label_horizon, **options), read_options)


FILE_SOURCES: list[click.Command] = [_open_table, _open_electricity, _open_fx]
