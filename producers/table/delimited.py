"""Reads delimited text. DuckDB detects the dialect, and the header is inferred from the cell types."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from operators.errors import UserError
from producers.table.database import Database, build_error_sql, quote_literal
from producers.table.header import detect_header
from producers.table.table import Column, ReadOptions, Table, sample_columns

_SNIFF_LINE_COUNT = 200


def open_delimited_table(
    database: Database, path: Path, options: ReadOptions, utf8_path: Path, is_categorical: Sequence[bool]
) -> Table:
    """`is_categorical` is empty unless the file was converted from ARFF, which declares its types."""
    with utf8_path.open(encoding="utf-8") as file:
        lines = list(itertools.islice(file, _SNIFF_LINE_COUNT))
    delimiter, quote, escape = (",", '"', '"') if is_categorical else _detect_dialect(database, lines)
    max_width = max(re.sub(r'"[^"]*"', "", line).count(delimiter) for line in lines) + 1
    database.reserve_columns(max_width)
    # The extra column detects overlong rows. A cell is null only if its row ends before it.
    cells = [f"c{index}" for index in range(max_width + 1)]
    types = ", ".join(f"{cell}: 'VARCHAR'" for cell in cells)
    reader = (
        f"read_csv({quote_literal(str(utf8_path))}, auto_detect = false, header = false,"
        f" delim = {quote_literal(delimiter)}, quote = {quote_literal(quote)},"
        f" escape = {quote_literal(escape)},"
        f" columns = {{{types}}}, null_padding = true, nullstr = e'\\n', allow_quoted_nulls = false,"
        " parallel = false, buffer_size = 4194304"
    )
    first_rows = database.execute_sql(f"FROM {reader}) LIMIT {_SNIFF_LINE_COUNT}")
    stripped_rows = [[(cell or "").strip() for cell in row] for row in first_rows]
    names, skip_count = detect_header(stripped_rows, True if is_categorical else options.has_header)
    width = len(names) or _get_median_width(first_rows)
    rows_sql = _build_width_check_sql(f"{reader}, skip = {skip_count})", cells, width)
    columns = [
        Column(names[index] if names else f"x{index + 1}", cells[index], sample)
        for index, sample in enumerate(sample_columns(database, rows_sql, cells[:width]))
    ]
    for column in itertools.compress(columns, is_categorical):
        column.declared_type = "category"
    return Table(path, database, options, rows_sql, columns, has_header=bool(names))


def _detect_dialect(database: Database, lines: list[str]) -> tuple[str, str, str]:
    """Return the delimiter, quote and escape characters."""
    body = lines[len(lines) // 2 :]  # A title line would be detected as a one-column table.
    if all(re.search(r"\d;-?\d", line) for line in body):
        return ";", '"', '"'  # Decimal commas would be detected as delimiters.
    sample_path = database.allocate_path()
    sample_path.write_text("".join(body), encoding="utf-8", newline="")
    for hint in ("", ", delim = ' '"):
        arguments = f"{quote_literal(str(sample_path))}, all_varchar = true, ignore_errors = true, comment = ''"
        sql = f"SELECT Delimiter, Quote, Escape, len(Columns) FROM sniff_csv({arguments}{hint})"
        delimiter, quote, escape, column_count = database.execute_sql(sql)[0]
        if column_count > 1 and not (hint and any("  " in line for line in body)):
            quote = "'" if quote == "'" and not any('"' in line for line in lines) else '"'
            return delimiter, quote, escape if escape == "\\" else quote
    raise UserError("has one column only, or is not a table. Separate cells with commas, tabs or semicolons.")


def _get_median_width(rows: list[tuple[str | None, ...]]) -> int:
    """Exclude the empty cell that follows a trailing delimiter."""
    widths = sorted(sum(cell is not None for cell in row) for row in rows)
    width = widths[len(widths) // 2]
    return width if any(row[width - 1] for row in rows) else width - 1


def _build_width_check_sql(reader: str, cells: list[str], width: int) -> str:
    """Reject rows that do not have `width` cells, because their values would shift to other columns."""
    excess = f"trim(concat({', '.join(cells[width:])}))"
    too_short = build_error_sql(f"has fewer than {width} cells. Fix or remove it.")
    too_long = build_error_sql(
        f"has more than {width} cells, ending in '", excess, "'. Quote any cell that contains the delimiter."
    )
    condition = f"CASE WHEN {cells[width - 1]} IS NULL THEN {too_short} WHEN {cells[width]} IS NULL THEN true"
    condition += f" WHEN {excess} <> '' THEN {too_long} ELSE true END"
    return f"(FROM (SELECT row_number() OVER () AS row, * FROM {reader}) WHERE {condition})"
