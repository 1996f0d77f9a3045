"""The New South Wales electricity market (Harries, 1999). The label compares the price with its 24 h mean."""

import http.client
import os
import shutil
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from operators.durations import parse_duration
from operators.errors import UserError
from operators.serde.timestamps import parse_timestamp
from producers.source import EventBatch, Source
from producers.table.database import Database, build_error_sql, stack_columns, translate_read_errors
from producers.table.formats import open_table
from producers.table.numbers import build_number_sql
from producers.table.table import DEFAULT_READ_OPTIONS, Column, ReadOptions, Table
from producers.temporary_files import create_temporary_directory

URL = "https://openml.org/data/v1/download/2419/electricity.arff"
"""OpenML's data set 151."""

_COLUMN_NAMES = ("date", "day", "period", "nswprice", "nswdemand", "vicprice", "vicdemand", "transfer", "class")
FEATURE_SETS = {"paper": ("day", "period", "nswdemand", "vicdemand", "transfer"), "all": _COLUMN_NAMES[1:-1]}

# The dates in the files decrease five times, so timestamps are derived from the row number.
_START_TS = parse_timestamp("1996-05-07")
_INTERVAL_MS = parse_duration("30m")


def create_electricity_source(
    path: Path, features: str = "paper", read_options: ReadOptions = DEFAULT_READ_OPTIONS
) -> Source:
    database, names = Database(), FEATURE_SETS[features]
    with translate_read_errors(str(path)):
        table = open_table(database, path, read_options)
        expressions = {name: build_number_sql(table, _get_column(table, name)) for name in names}
        table.copy_into("events", {**expressions, "y": _build_label_sql(_get_column(table, "class"))})

    def read_batches() -> Iterator[EventBatch]:
        row_count = 0
        for batch in database.read_batches("events"):
            rows = range(row_count, row_count + len(batch["y"]))
            row_count = rows.stop
            ts = _START_TS + _INTERVAL_MS * np.arange(rows.start, rows.stop)
            x = stack_columns([batch[name] for name in names])
            yield EventBatch(rows, ts, [None] * len(rows), x, batch["y"].tolist())

    return Source("electricity", read_batches, database.count_rows("events"), feature_names=names)


def download_dataset(url: str, path: Path) -> None:
    """Create `path` atomically, after the download has completed and has been validated."""
    download_path = create_temporary_directory() / path.name
    try:
        with urllib.request.urlopen(url, timeout=20) as response, download_path.open("wb") as file:
            shutil.copyfileobj(response, file)
            if getattr(response, "length", None):
                raise OSError("the connection closed early")
        create_electricity_source(download_path)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = str(error).replace(f"{download_path}:", "the response")
        raise UserError(
            f"Cannot download the electricity data from {url} ({cause}). "
            "Download OpenML data set 151 manually, and pass its path as FILE."
        ) from None
    path.parent.mkdir(parents=True, exist_ok=True)
    # A move between file systems is not atomic, but the rename that follows it is.
    download_path.move(path.with_suffix(f".{os.getpid()}")).replace(path)


def _get_column(table: Table, name: str) -> Column:
    if table.has_header:
        return table.get_column(name)
    if len(table.columns) != len(_COLUMN_NAMES):
        raise UserError(f"should have the columns {', '.join(_COLUMN_NAMES)}. Read other files with `table`.")
    return table.columns[_COLUMN_NAMES.index(name)]


def _build_label_sql(column: Column) -> str:
    """Copies of the data set with numeric classes encode UP as 1."""
    error = build_error_sql("has the class '", column.sql, "', not UP or DOWN. Read other files with `table`.")
    cell = f"upper({column.text_sql})"
    return (
        f"CASE WHEN {cell} IN ('UP', '1', '1.0') THEN 'UP' WHEN {cell} IN ('DOWN', '0', '0.0') THEN 'DOWN'"
        f" WHEN {cell} IS NOT NULL THEN {error} END"
    )
