"""A format-independent view of a file as named columns."""

import copy
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from operators.errors import UserError
from producers.table.database import Database, quote_literal

SAMPLE_ROW_COUNT = 2048
_MAX_SAMPLE_CELL_LENGTH = 1000

MISSING_VALUES = ("", "?", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "nan", "NaN", "\\N")


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for ambiguous files. None selects automatic detection."""

    encoding: str | None = None
    has_header: bool | None = None
    decimal_mark: Literal["point", "comma"] | None = None
    time_format: str | None = None


DEFAULT_READ_OPTIONS = ReadOptions()


@dataclass(eq=False)
class Column:
    name: str
    sql: str
    sample: Sequence[str | None]
    """The first cells as text, or later cells if all of those are missing."""
    declared_type: Literal["number", "category"] | None = None

    @cached_property
    def values(self) -> list[str]:
        """The sampled cells that are not missing."""
        cells = (cell.strip() for cell in self.sample if cell is not None)
        return [cell for cell in cells if cell not in MISSING_VALUES]

    @cached_property
    def distinct_values(self) -> list[str]:
        return list(dict.fromkeys(self.values))

    @property
    def normalized_name(self) -> str:
        """The name as lowercase words: `<TickVol>` becomes `tick vol`."""
        return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name))).lower()

    @property
    def text_sql(self) -> str:
        """SQL for the trimmed, NFC-normalised cell, or null for a missing value."""
        is_missing = build_membership_sql(self.sql, MISSING_VALUES)
        return f"CASE WHEN NOT {is_missing} THEN nfc_normalize(trim({self.sql}::VARCHAR)) END"


@dataclass
class Table:
    path: Path
    database: Database
    options: ReadOptions
    rows_sql: str
    """A subquery for the data rows, whose `row` column numbers them from 1."""
    columns: list[Column]
    has_header: bool = True
    has_stable_last_column: bool = True
    """False if the last column may be an optional field that first appears in a later row."""

    def get_column(self, name: str) -> Column:
        """Look up by exact name, then by case-insensitive name, then by 1-based position."""
        for normalize in (str, _fold_name):
            matches = [column for column in self.columns if normalize(column.name) == normalize(name)]
            if len(matches) > 1:
                raise UserError(f"has {len(matches)} columns named {name!r}. Select one by its position.")
            if matches:
                return matches[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.columns):
            return self.columns[int(name) - 1]
        raise UserError(f"has no column {name!r}. Its columns are {format_column_names(self.columns)}.")

    def copy_into(self, table_name: str, expressions: dict[str, str]) -> None:
        """Append `expressions`, evaluated for every row, to `table_name`, creating it if necessary."""
        select_list = ", ".join(f"{sql} AS {name}" for name, sql in expressions.items())
        exists = self.database.execute_sql(f"FROM duckdb_tables() WHERE table_name = '{table_name}'")
        statement = f"INSERT INTO {table_name}" if exists else f"CREATE TABLE {table_name} AS"
        self.database.execute_sql(f"{statement} SELECT {select_list} FROM {self.rows_sql}")

    def extend_samples(self) -> None:
        """Resample from the whole file the columns whose sampled cells are all missing."""
        indexes = [index for index, column in enumerate(self.columns) if not column.values]
        if indexes and len(self.columns[0].sample) == SAMPLE_ROW_COUNT:
            select_list = ", ".join(f"min({self.columns[index].text_sql}, 256)" for index in indexes)
            samples = self.database.execute_sql(f"SELECT {select_list} FROM {self.rows_sql}")[0]
            for index, sample in zip(indexes, samples, strict=True):
                self.columns[index] = copy.replace(self.columns[index], sample=sample or ())


def build_membership_sql(cell_sql: str, values: Iterable[str]) -> str:
    """Equivalent to IN, which would allocate one buffer per value."""
    return f"list_contains([{', '.join(map(quote_literal, sorted(values)))}], trim({cell_sql}::VARCHAR))"


def sample_columns(database: Database, rows_sql: str, expressions: Sequence[str]) -> list[Sequence[str | None]]:
    select_list = ", ".join(f"left({sql}::VARCHAR, {_MAX_SAMPLE_CELL_LENGTH})" for sql in expressions)
    rows = database.execute_sql(f"SELECT {select_list} FROM {rows_sql} LIMIT {SAMPLE_ROW_COUNT}")
    if not rows:
        raise UserError("has no data rows.")
    return list(zip(*rows, strict=True))


def format_column_names(columns: Sequence[Column]) -> str:
    names = [column.name[:40] for column in columns]
    return ", ".join(names if len(names) <= 30 else [*names[:20], "...", *names[-5:]])


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
