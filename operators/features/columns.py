"""Decides which named features and categories have a column, from their use in recent records."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from operators import limits
from operators.compiled.arrays import FloatArray

MAX_ONE_HOT_COLUMNS = 32
"""The number of a field's categories, in order of first appearance, that get a one-hot column."""
HASHED_COLUMNS = 32
"""The number of columns into which a field's other categories are hashed."""
WINDOW_ROWS = 1000
"""Evidence is counted in tumbling windows of this many records. Columns are dropped only between windows."""
MIN_OCCURRENCES = 3
"""The number of one window's records that must have a field, if it did not get a column at once."""
INITIAL_FIELD_QUOTA = limits.MAX_COLUMNS // 2
RESTORED_TTL = 10
"""For a column that was stored without evidence."""

_FIELD_QUOTA = 32
_MAX_CANDIDATES = 1 << 15
_MIN_TTL, _MAX_TTL = -10, 100
_MAX_STALE_COLUMNS = 32

type ColumnDetail = str | int | None
"""Identifies one of a field's columns: a one-hot category, a hash bucket, or None for the numeric value."""
type Column = tuple[str, ColumnDetail]
type FieldValue = tuple[str, str]
"""A field's name, and its text or "" for a number."""


class ColumnTable:
    """New columns are appended. Dropping stale columns shifts the others down, in the same order."""

    def __init__(self) -> None:
        self.row_count = 0
        self.has_overflowed = False
        """Whether one window's features have ever exceeded `MAX_COLUMNS`, or a name `MAX_NAME_LENGTH`."""
        self.is_saturated = False
        """Whether a feature has been ignored because of `MAX_COLUMNS` in this window."""
        self.field_quota = INITIAL_FIELD_QUOTA
        """How many more fields may get a column at their first occurrence in this window."""
        self.candidates: dict[str, int] = {}
        """The occurrences in this window of each field that has no column."""
        self.used_columns: set[int] = set()
        """In this window."""
        self.version = 0
        """Changes whenever the columns do."""
        self.set_columns([], [])

    def set_columns(self, columns: Iterable[Column], ttls: Iterable[int]) -> None:
        self.indexes: dict[Column, int] = {}
        self.names: list[str] = []
        self.fill_values: FloatArray = np.empty(0)
        """A column's value in a row that does not set it."""
        self.ttls: list[int] = []
        """In windows. A column gains 1 for each window that uses it, and loses 1 for each that does not."""
        self.categories: dict[str, set[str]] = {}
        """The one-hot categories of every field that has a column."""
        self.version += 1
        for column, ttl in zip(columns, ttls, strict=True):
            self._add_column(column, ttl)

    def get_column(self, name: str, text: str) -> Column:
        if not text:
            return name, None
        categories = self.categories.get(name, ())
        if text in categories or (len(categories) < MAX_ONE_HOT_COLUMNS and len(text) <= limits.MAX_NAME_LENGTH):
            return name, str(text)
        return name, xxh3_64_intdigest(text.encode()) % HASHED_COLUMNS

    def request_columns(self, values: Sequence[FieldValue]) -> None:
        """Take one record's values that have no column, in sorted order."""
        if len(self.names) < limits.MAX_COLUMNS:
            names = {name for name, _ in values if len(name) <= limits.MAX_NAME_LENGTH}
            self.has_overflowed |= any(name not in names for name, _ in values)
            new_names = sorted(name for name in names if name not in self.categories)
            names.difference_update(self._defer_fields(new_names))
            values = [value for value in values if value[0] in names]
        for name, text in values:
            self._add_column(self.get_column(name, text), 0)

    def advance_rows(self, row_count: int) -> Iterator[tuple[int, int, list[int] | None]]:
        """Split the next rows by window. Yield `(start, end, kept)`: `kept` remain of the columns before `start`."""
        start = 0
        while start < row_count:
            position = self.row_count % WINDOW_ROWS
            end = min(row_count, start + WINDOW_ROWS - position)
            yield start, end, self._close_window() if self.row_count and not position else None
            self.row_count += end - start
            start = end

    def _defer_fields(self, names: list[str]) -> list[str]:
        """Count an occurrence of each new field of one record. Return those that must recur to get a column."""
        quota = self.field_quota if self.names else limits.MAX_COLUMNS
        if len(names) <= quota and len(self.candidates) < _MAX_CANDIDATES:
            self.field_quota = max(0, self.field_quota - len(names))
            return []
        for name in names:
            if name in self.candidates or len(self.candidates) < _MAX_CANDIDATES:
                self.candidates[name] = self.candidates.get(name, 0) + 1
        if not self.has_overflowed:
            self.has_overflowed = len(self.names) + self._count_unconfirmed_fields() > limits.MAX_COLUMNS
        return [name for name in names if self.candidates.get(name, 0) < MIN_OCCURRENCES]

    def _count_unconfirmed_fields(self) -> int:
        return sum(name not in self.categories for name in self.candidates)

    def _add_column(self, column: Column, ttl: int) -> None:
        name, detail = column
        if column in self.indexes:
            return
        if (is_full := len(self.names) >= limits.MAX_COLUMNS) or len(name) > limits.MAX_NAME_LENGTH:
            self.has_overflowed = True
            self.is_saturated |= is_full
            return
        self.indexes[column] = len(self.names)
        self.categories.setdefault(name, set()).update([detail] if isinstance(detail, str) else [])
        separator = "=" if isinstance(detail, str) else "#"
        self.names.append(name if detail is None else f"{name}{separator}{detail}")
        self.fill_values = np.append(self.fill_values, np.nan if detail is None else 0.0)
        self.ttls.append(ttl)
        self.version += 1

    def _close_window(self) -> list[int] | None:
        """Return the indexes of the columns that remain, or None if all do."""
        kept = None
        # A window of invalid or empty records says nothing about the columns.
        if used := self.used_columns:
            self.ttls = [
                min(max(ttl, 0) + 1, _MAX_TTL) if index in used else max(ttl - 1, _MIN_TTL)
                for index, ttl in enumerate(self.ttls)
            ]
            kept = self._drop_stale_columns() if min(self.ttls) <= 0 else None
        self.field_quota = _FIELD_QUOTA if self._count_unconfirmed_fields() <= _FIELD_QUOTA else 0
        self.candidates, self.used_columns, self.is_saturated = {}, set(), False
        return kept

    def _drop_stale_columns(self) -> list[int] | None:
        """Drop expired fields if they have most of the columns. If saturated, drop long unused categories too."""
        columns = list(zip(self.indexes, self.ttls, strict=True))
        live_fields = {name for (name, _), ttl in columns if ttl > 0}
        kept = [
            index
            for index, ((name, _), ttl) in enumerate(columns)
            if name in live_fields and (ttl > _MIN_TTL or not self.is_saturated)
        ]
        if not kept or len(columns) - len(kept) <= (0 if self.is_saturated else max(_MAX_STALE_COLUMNS, len(kept))):
            return None
        self.set_columns(*zip(*map(columns.__getitem__, kept), strict=True))
        return kept
