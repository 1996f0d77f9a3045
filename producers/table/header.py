"""Detects the header row, with any title rows above it and unit rows below it.

A typed cell is a number or a time, and a typed column consists mostly of typed cells.
"""

from collections.abc import Sequence

from producers.table.numbers import MISSING_NUMBERS, is_number
from producers.table.times import is_time

_MAX_PREAMBLE_ROWS = 50

type Row = Sequence[str]


def detect_header(rows: Sequence[Row], has_header: bool | None) -> tuple[list[str], int]:
    """Return the column names, if any, and the number of rows before the data.

    `has_header` is true if the first row is the header, false if there is none, and None to detect it.
    """
    if has_header is not None:
        return (_get_names(rows[0]), 1) if has_header else ([], 0)
    if len(rows) == 1 and not any(map(_is_typed_cell, rows[0])):
        return _get_names(rows[0]), 1
    body = rows[len(rows) // 2 :][:40]
    typed_indexes = [index for index, cells in enumerate(zip(*body, strict=True)) if _is_typed_column(cells)]
    head = rows[:_MAX_PREAMBLE_ROWS]
    text_counts = [sum(_is_text_cell(row[index]) for index in typed_indexes) for row in head]
    start = next((index for index, count in enumerate(text_counts) if 2 * count > len(typed_indexes)), None)
    if start is None or sum(_is_data_row(row, typed_indexes) for row in head[:start]) > 2:
        start = next((index for index, row in enumerate(head) if not _is_title_row(row, body)), 0)
        is_header = _starts_with_header(rows[start:], typed_indexes)
        return (_get_names(rows[start]), start + 1) if is_header else ([], start)
    end = start + 1
    while end < len(head) and text_counts[end] and not _is_data_row(head[end], typed_indexes):
        end += 1
    return _get_names(max(head[start:end], key=lambda row: len({*row, ""}))), end


def _is_typed_cell(cell: str) -> bool:
    return is_number(cell) or is_time(cell)


def _is_text_cell(cell: str) -> bool:
    return cell not in MISSING_NUMBERS and not _is_typed_cell(cell)


def _is_typed_column(cells: Row) -> bool:
    values = [cell for cell in cells if cell not in MISSING_NUMBERS]
    return 2 * sum(map(_is_typed_cell, values)) > len(values)


def _is_data_row(row: Row, typed_indexes: list[int]) -> bool:
    typed_count = sum(_is_typed_cell(row[index]) for index in typed_indexes)
    return 2 * typed_count >= len(typed_indexes) and _count_nonempty(row) >= min(3, len(row) - 1)


def _is_title_row(row: Row, body: Sequence[Row]) -> bool:
    return not _is_typed_cell(row[0]) and len(_get_names(row)) <= min(2, max(map(_count_nonempty, body)) - 1)


def _count_nonempty(row: Row) -> int:
    return sum(map(bool, row))


def _starts_with_header(rows: Sequence[Row], typed_indexes: list[int]) -> bool:
    """Decide the cases that cell types do not: categorical tables, and columns with numeric names."""
    first_row, *body = rows
    integers = [cell for cell in first_row if cell.isdecimal()]
    if len(integers) > 2 and integers == list(map(str, range(len(integers)))) and first_row not in body:
        return True
    recurs_in_column = [
        first_row[index] in cells
        for index, cells in enumerate(zip(*body, strict=True))
        if index not in typed_indexes and len(set(cells)) < len(cells) and any(cells)
    ]
    if typed_indexes and _is_text_cell(first_row[typed_indexes[-1]]):
        return not any(recurs_in_column)
    names = _get_names(first_row)
    is_numbered = all(first_row[index].isdecimal() for index in typed_indexes) and len(set(names)) == len(names)
    return is_numbered and bool(recurs_in_column) and not any(recurs_in_column)


def _get_names(row: Row) -> list[str]:
    last_index = max((index for index, cell in enumerate(row) if cell), default=-1)
    return list(row[: last_index + 1])
