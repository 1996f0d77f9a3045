"""The deserialized records of one input partition that wait to be merged."""

from collections import deque
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from operators.columnar.batches import FeatureBatch, LabelBatch, RowError
from operators.columnar.dictionary_column import DictionaryColumn
from operators.columnar.messagepack_column import MessagePackColumn
from operators.compiled.arrays import Array
from operators.event_time.merge import HAS_MORE


class BufferSlice[Rows: (FeatureBatch, LabelBatch)](NamedTuple):
    rows: Rows
    records: Sequence[Any]
    """Those that the rows came from, starting at `start`. Slicing them would touch every one."""
    start: int


class InputBuffer[Rows: (FeatureBatch, LabelBatch)]:
    def __init__(self) -> None:
        self.fetch_status = HAS_MORE
        """What the source has beyond this buffer. Its reader must keep this up to date."""
        self.row_count = 0
        self._parts: deque[tuple[Rows, Sequence[Any]]] = deque()
        self._start = 0

    @property
    def next_record(self) -> Any:
        return self._parts[0][1][self._start]

    def append_rows(self, rows: Rows, records: Sequence[Any]) -> None:
        if len(records):
            self._parts.append((rows, records))
            self.row_count += len(records)

    def peek_column(self, name: str, max_count: int) -> list[Array]:
        """Return the first values of a column, in parts."""
        parts, start = [], self._start
        for rows, _ in self._parts:
            parts.append(getattr(rows, name)[start : start + max_count])
            max_count, start = max_count - len(parts[-1]), 0
            if not max_count:
                break
        return parts

    def pop_rows(self, count: int) -> list[BufferSlice[Rows]]:
        slices = []
        self.row_count -= count
        while count:
            rows, records = self._parts[0]
            end = min(len(records), self._start + count)
            slices.append(BufferSlice(_slice_rows(rows, self._start, end), records, self._start))
            count, self._start = count - (end - self._start), end % len(records)
            if not self._start:
                self._parts.popleft()
        return slices


def concatenate_slices[Rows: (FeatureBatch, LabelBatch)](slices: list[BufferSlice[Rows]], empty: Rows) -> Rows:
    if len(slices) < 2:
        return slices[0].rows if slices else empty
    row_errors: dict[int, RowError] = {}
    start = 0
    for rows, *_ in slices:
        row_errors |= {start + row: error for row, error in rows.row_errors.items()}
        start += len(rows.ts)
    names = vars(empty).keys() - {"row_errors"}
    columns = {name: _concatenate_columns([getattr(rows, name) for rows, *_ in slices]) for name in names}
    return type(empty)(**columns, row_errors=row_errors)


def find_record(slices: Sequence[BufferSlice[Any]], row: int) -> Any:
    for rows, records, start in slices:
        if row < len(rows.ts):
            return records[start + row]
        row -= len(rows.ts)
    raise IndexError(row)


def _slice_rows[Rows: (FeatureBatch, LabelBatch)](rows: Rows, start: int, end: int) -> Rows:
    if end - start == len(rows.ts):
        return rows
    columns = {name: column[start:end] for name, column in vars(rows).items() if name != "row_errors"}
    row_errors = {row - start: error for row, error in rows.row_errors.items() if start <= row < end}
    return type(rows)(**columns, row_errors=row_errors)


def _concatenate_columns(columns: list[Any]) -> Any:
    if isinstance(columns[0], DictionaryColumn | MessagePackColumn):
        return columns[0].concatenate(columns)
    return np.concatenate(columns) if isinstance(columns[0], np.ndarray) else list(chain(*columns))
