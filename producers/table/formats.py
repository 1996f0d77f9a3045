"""Opens a file as a `Table`. The format is detected from the content, not from the file name."""

import itertools
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from operators.errors import UserError
from producers.table import arff
from producers.table.database import Database, quote_identifier, quote_literal
from producers.table.delimited import open_delimited_table
from producers.table.input_limits import check_expansion, check_nesting_depth, limit_expansion, limit_json_depth
from producers.table.table import Column, ReadOptions, Table, sample_columns
from producers.table.text import read_text_blocks

_NUMERIC_TYPE_SUFFIXES = ("INT", "INTEGER", "FLOAT", "DOUBLE", "DECIMAL")


def open_table(database: Database, path: Path, options: ReadOptions) -> Table:
    input_path = _stage_input(database, path)
    input_size = input_path.stat().st_size
    database.reserve_spill_space(input_size)
    with input_path.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        reader = f"read_parquet({quote_literal(str(input_path))})"
        table = _open_typed_table(database, path, options, reader, input_size)
    else:
        table = _open_text_table(database, path, options, input_path)
    table.extend_samples()
    return table


def _stage_input(database: Database, path: Path) -> Path:
    """Link a regular file into the temporary directory, or copy a pipe there so that it has a size."""
    input_path = database.allocate_path()
    if path.is_file():
        input_path.symlink_to(path.resolve())
    else:
        with path.open("rb") as pipe, input_path.open("wb") as file:
            shutil.copyfileobj(pipe, file)
    return input_path


def _open_text_table(database: Database, path: Path, options: ReadOptions, input_path: Path) -> Table:
    blocks = read_text_blocks(input_path, options.encoding)
    first_block = next(blocks, "")
    if not first_block.strip():
        raise UserError("is empty.")
    blocks = itertools.chain([first_block], blocks)
    is_json = re.match(r"\s*(\[\s*)?\{", first_block)
    is_categorical: Sequence[bool] = ()
    if is_json:
        blocks = limit_json_depth(blocks)
    elif arff.is_arff(first_block):
        blocks, is_categorical = arff.convert_to_csv(blocks)
        blocks = limit_expansion(blocks, input_path.stat().st_size)
    utf8_path = database.allocate_path()
    with utf8_path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(blocks)
    if is_json:
        return _open_typed_table(database, path, options, _load_json(database, utf8_path), utf8_path.stat().st_size)
    return open_delimited_table(database, path, options, utf8_path, is_categorical)


def _load_json(database: Database, path: Path) -> str:
    """Return the table name. The schema covers every line, and ambiguous dates remain text."""
    arguments = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
    arguments += ", records = true, dateformat = '%Y-%m-%d', timestampformat = '%Y-%m-%d %H:%M:%S'"
    table_name = f"json_{path.name}"
    database.execute_sql(f"CREATE TABLE {table_name} AS FROM read_json({quote_literal(str(path))}, {arguments})")
    return table_name


def _open_typed_table(database: Database, path: Path, options: ReadOptions, reader: str, stored_size: int) -> Table:
    """Open Parquet or JSON. Nested fields are named `outer.inner`, and list items `list.0`, `list.1`."""
    schema = database.execute_sql(f"DESCRIBE FROM {reader}")
    aliases = ", ".join(f"{quote_identifier(name)} AS c{index}" for index, (name, *_) in enumerate(schema))
    rows_sql = f"(SELECT row_number() OVER () AS row, {aliases} FROM {reader})"

    def flatten_field(name: str, sql: str, sql_type: str, depth: int = 1) -> Iterator[Column]:
        check_nesting_depth(depth)
        if sql_type.endswith("]"):
            length = database.fetch_scalar(f"SELECT max(len({sql})) FROM {rows_sql}") or 0
            database.reserve_columns(length)
            item_type = sql_type.rpartition("[")[0]
            for index in range(length):
                yield from flatten_field(f"{name}.{index}", f"{sql}[{index + 1}]", item_type, depth + 1)
        elif sql_type.startswith("STRUCT"):
            for key, key_type, *_ in database.execute_sql(f"DESCRIBE SELECT unnest({sql}) FROM {rows_sql}"):
                yield from flatten_field(f"{name}.{key}", f"{sql}[{quote_literal(key)}]", key_type, depth + 1)
        elif sql_type == "JSON":
            yield Column(name, f"({sql} ->> '$')", ())
        else:
            is_numeric = sql_type.partition("(")[0].endswith(_NUMERIC_TYPE_SUFFIXES)
            yield Column(name, sql, (), "number" if is_numeric else None)

    columns = [*flatten_field(name, f"c{index}", sql_type) for index, (name, sql_type, *_) in enumerate(schema)]
    database.reserve_columns(len(columns))
    # As CSV, every cell would occupy at least one byte.
    check_expansion(len(columns) * database.count_rows(reader), stored_size)
    samples = sample_columns(database, rows_sql, [column.sql for column in columns])
    for column, sample in zip(columns, samples, strict=True):
        column.sample = sample
    return Table(path, database, options, rows_sql, columns, has_stable_last_column=samples[-1][0] is not None)
