"""A private DuckDB database that stores a source's rows and spills to a temporary directory."""

import itertools
import re
import shutil
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from operators.compiled.arrays import Array, FloatArray
from operators.errors import UserError
from operators.serde.timestamps import TimestampError, TimeUnit, parse_timestamp
from producers.temporary_files import create_temporary_directory

MAX_COLUMNS = 4096

_MEMORY_LIMIT_MB = 300
_BASE_SPILL_LIMIT_BYTES = 10**9
_SPILL_BYTES_PER_INPUT_BYTE = 1000
_MAX_BATCH_CELLS = 1 << 20
_MAX_BATCH_ROWS = 1 << 15
_ERROR_PREFIX = "afstream: "


class Database:
    """SQL can call `parse_timestamp(text, unit)`, which returns epoch milliseconds or null."""

    def __init__(self) -> None:
        self._directory = create_temporary_directory()
        self._file_numbers = itertools.count()
        self._max_column_count = 0
        self._spill_limit_bytes = _BASE_SPILL_LIMIT_BYTES
        config: dict[str, Any] = {
            "memory_limit": f"{_MEMORY_LIMIT_MB}MB",
            "threads": 1,  # Rows are read sequentially, so a second thread would only busy-wait.
            "temp_directory": str(self._directory / "spill"),
            "autoinstall_known_extensions": False,
        }
        self._connection = duckdb.connect(config=config)
        weakref.finalize(self, _delete_database, self._connection, self._directory)
        signature: Any = {"parameters": ["VARCHAR", "VARCHAR"], "return_type": "BIGINT", "null_handling": "special"}
        self._connection.create_function("parse_timestamp", try_parse_timestamp, **signature)
        self.execute_sql("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def allocate_path(self, suffix: str = "") -> Path:
        """DuckDB never receives a user's path, because it expands `*` and `[` as glob patterns."""
        return self._directory / f"{next(self._file_numbers)}{suffix}"

    def reserve_columns(self, column_count: int) -> None:
        """Raise the memory limit by 1 MB per column, because column buffers cannot spill."""
        if column_count > MAX_COLUMNS:
            raise UserError(f"has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")
        self._max_column_count = max(self._max_column_count, column_count)
        self.execute_sql(f"SET memory_limit = '{_MEMORY_LIMIT_MB + self._max_column_count}MB'")

    def reserve_spill_space(self, input_size: int) -> None:
        """Bound the disk use of inputs that expand inside DuckDB, such as Parquet dictionaries."""
        self._spill_limit_bytes += _SPILL_BYTES_PER_INPUT_BYTE * input_size
        self.execute_sql(f"SET max_temp_directory_size = '{self._spill_limit_bytes}B'")

    def execute_sql(self, sql: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql).fetchall()

    def fetch_scalar(self, sql: str) -> Any:
        return self.execute_sql(sql)[0][0]

    def count_rows(self, table_name: str) -> int:
        return int(self.fetch_scalar(f"SELECT count(*) FROM {table_name}"))

    def count_timestamp_changes(self, table_name: str) -> tuple[int, int]:
        """Count the decreases and the increases of `ts` between consecutive rows."""
        deltas = f"SELECT ts - lag(ts) OVER () AS delta FROM {table_name}"
        counts = "count(*) FILTER (delta < 0), count(*) FILTER (delta > 0)"
        return self.execute_sql(f"SELECT {counts} FROM ({deltas})")[0]

    def read_batches(self, table_name: str, reverse: bool = False) -> Iterator[dict[str, Array]]:
        """Yield batches of columns by name. A column that contains nulls is a masked array."""
        column_count = len(self.execute_sql(f"DESCRIBE {table_name}"))
        batch_size = max(1, min(_MAX_BATCH_ROWS, _MAX_BATCH_CELLS // column_count))
        order = slice(None, None, -1 if reverse else 1)
        for start in range(0, self.count_rows(table_name), batch_size)[order]:
            sql = f"FROM {table_name} WHERE rowid >= {start} AND rowid < {start + batch_size}"
            yield {name: column[order] for name, column in self._connection.execute(sql).fetchnumpy().items()}


def stack_columns(columns: Sequence[Array]) -> FloatArray:
    """Build a feature matrix in which nulls and infinities are NaN."""
    x = np.stack([np.ma.filled(column, np.nan) for column in columns], axis=1)
    x[np.isinf(x)] = np.nan
    return x


def quote_literal(text: str) -> str:
    return "'" + text.replace("\0", "").replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def build_error_sql(prefix: str, cell_sql: str = "''", suffix: str = "") -> str:
    """Build SQL that aborts the query with the row number and the cell value. `row` must be in scope."""
    parts = f"{quote_literal(f' {prefix}')}, {cell_sql}, {quote_literal(suffix)}"
    return f"error(concat('{_ERROR_PREFIX}data row ', row, {parts}))"


@contextmanager
def translate_read_errors(file_name: str) -> Iterator[None]:
    """Re-raise validation and DuckDB errors as a `UserError` that starts with `file_name`."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{file_name}: {error}") from None
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        _, prefix, message = str(error).partition(_ERROR_PREFIX)
        if not prefix:
            cause = re.split(r"Possible |\n\n|LINE \d", str(error).partition("Error: ")[2])[0]
            message = "cannot be read. " + re.sub(r"""["']?\S*afstream-\S+""", "it", " ".join(cause.split()))
        raise UserError(f"{file_name}: {message[:600]}") from None


def try_parse_timestamp(text: str | None, unit: TimeUnit) -> int | None:
    try:
        return parse_timestamp(text, unit)
    except TimestampError:
        return None


def _delete_database(connection: duckdb.DuckDBPyConnection, directory: Path) -> None:
    connection.close()
    shutil.rmtree(directory, ignore_errors=True)
