"""Encodes named features and categories as rows of a matrix."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from operators.compiled.arrays import Array, FloatArray, IntArray
from operators.compiled.growth import grow_columns
from operators.features.columns import (
    HASHED_COLUMNS,
    MAX_ONE_HOT_COLUMNS,
    MIN_OCCURRENCES,
    RESTORED_TTL,
    WINDOW_ROWS,
    ColumnTable,
    FieldValue,
)
from operators.features.field_types import ScoreUpdate, convert_integer_texts
from operators.features.fields import FlattenedFields, TextField

type ColumnRequest = tuple[int, list[FieldValue]]
"""A row, and its values that had no column."""


class ColumnDrop(NamedTuple):
    row: int
    """The first row of the batch that is encoded without the dropped columns."""
    kept: list[int]
    """The old index of each column that remains."""
    names: list[str]
    fill_values: FloatArray
    """These two are of the columns before the drop."""


class EncoderJournal(NamedTuple):
    """The evidence that encoded rows do not show. Rows are numbered from the encoder's first."""

    requests: deque[ColumnRequest]
    score_updates: deque[ScoreUpdate]

    def pop_rows(self, end: int) -> tuple[list[ColumnRequest], list[ScoreUpdate]]:
        """Remove and return the items before row `end`, with only the last score of a field in each window."""
        requests, updates = [], {}
        while self.requests and self.requests[0][0] < end:
            requests.append(self.requests.popleft())
        while self.score_updates and self.score_updates[0][0] < end:
            row, name, _ = update = self.score_updates.popleft()
            updates[row // WINDOW_ROWS, name] = update
        return requests, sorted(updates.values())


class FeatureEncoder:
    """Columns are added in order of first appearance: by row, then by name.

    A row's encoding depends only on the rows before it, and neither on batch boundaries nor on field order.

    >>> encoder = FeatureEncoder()
    >>> encoder.encode_columns({"country": ["PT", "GB"], "amount": [9.5, None]}, 2)[0].tolist()
    [[9.5, 1.0, 0.0], [nan, 0.0, 1.0]]
    >>> encoder.names
    ['amount', 'country=PT', 'country=GB']
    """

    def __init__(self) -> None:
        self.table = ColumnTable()
        self.type_scores: dict[str, int] = {}
        """See `convert_integer_texts`."""
        self.drops: list[ColumnDrop] = []
        """Those of the last batch."""
        self.overflow_row: int | None = None
        """The row of the last replayed batch that set `has_overflowed`."""
        self.journal: EncoderJournal | None = None
        """If set, it collects what `replay_rows` needs to bring another encoder to the state after any row."""
        self._is_frozen = False

    @property
    def names(self) -> list[str]:
        return self.table.names

    @property
    def fill_values(self) -> FloatArray:
        return self.table.fill_values

    @property
    def has_overflowed(self) -> bool:
        return self.table.has_overflowed

    @property
    def field_names(self) -> set[str]:
        return set(self.table.categories)

    def to_dict(self) -> dict[str, Any]:
        """Return what determines an encoding, without the evidence for adding and dropping columns."""
        return {
            "columns": [list(column) for column in self.table.indexes],
            "overflowed": self.has_overflowed,
            "type_scores": dict(sorted(self.type_scores.items())),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> FeatureEncoder:
        encoder, columns = cls(), [(name, detail) for name, detail in data["columns"]]
        encoder.table.set_columns(columns, [RESTORED_TTL] * len(columns))
        encoder.table.has_overflowed = data["overflowed"]
        encoder.type_scores = {name: 0 for name, detail in columns if detail is not None} | data.get("type_scores", {})
        return encoder

    def create_frozen_view(self) -> FeatureEncoder:
        """Return an encoder that shares this one's state and never changes it, so threads may share it."""
        view = copy(self)
        view._is_frozen = True
        return view

    def encode_columns(self, columns: Mapping[str, Sequence[Any] | Array], row_count: int) -> tuple[FloatArray, Array]:
        """Update the columns, and return the `x` and `widths` of a `FeatureBatch`."""
        fields, all_rows = FlattenedFields(), np.arange(row_count)
        for name in sorted(columns, key=repr):
            fields.add_field(str(name), columns[name], all_rows)
        return self.encode_fields(fields, row_count)

    def encode_fields(self, fields: FlattenedFields, row_count: int) -> tuple[FloatArray, Array]:
        """Each row has the columns of its own time, so they differ before and after each of `drops`."""
        x, widths = np.empty((row_count, len(self.names))), np.zeros(row_count, np.int32)
        if self._is_frozen:
            convert_integer_texts(fields, self.type_scores, is_frozen=True)
            x[:] = self.fill_values
            self._write_values(fields, x, widths, {})
            return x, widths
        first_row = self.table.row_count
        windows = fields.split_rows(range(WINDOW_ROWS - first_row % WINDOW_ROWS, row_count, WINDOW_ROWS))
        for (start, end), window in zip(self._advance_rows(row_count), windows, strict=False):
            updates = convert_integer_texts(window, self.type_scores, is_frozen=False)
            self.type_scores.update((name, score) for _, name, score in updates)
            if self.journal:
                self.journal.score_updates.extend((first_row + row, name, score) for row, name, score in updates)
            first_rows = self._request_columns(window, first_row)
            x = grow_columns(x, len(self.names), self.fill_values[x.shape[1] :])
            x[start:end, : len(self.names)], x[start:end, len(self.names) :] = self.fill_values, np.nan
            self.table.used_columns.update(self._write_values(window, x, widths, first_rows))
        return x, widths

    def skip_rows(self, row_count: int) -> None:
        """Count records that have no named features, so that windows do not depend on batch boundaries."""
        if not self._is_frozen:
            deque(self._advance_rows(row_count), maxlen=0)

    def replay_rows(
        self, x: FloatArray, is_named: Array, requests: Sequence[ColumnRequest], score_updates: Sequence[ScoreUpdate]
    ) -> None:
        """Reach the state that another encoder had after these rows, from its output and its journal."""
        table, first_row = self.table, self.table.row_count
        pending_requests, pending_updates = deque(requests), deque(score_updates)
        self.overflow_row = None
        for start, end in self._advance_rows(len(x)):
            while pending_requests and pending_requests[0][0] < first_row + end:
                (row, field_values), had_overflowed = pending_requests.popleft(), table.has_overflowed
                table.request_columns(field_values)
                if table.has_overflowed != had_overflowed:
                    self.overflow_row = row - first_row
            while pending_updates and pending_updates[0][0] < first_row + end:
                _, name, self.type_scores[name] = pending_updates.popleft()
            # Most columns are set in a window's first row, so the others seldom need a scan.
            for rows in (slice(start, start + 1), slice(start + 1, end)):
                if unused := list(set(range(min(len(table.names), x.shape[1]))) - table.used_columns):
                    values = x[rows, unused]
                    is_set = (values == values) & (values != table.fill_values[unused]) & is_named[rows, None]
                    table.used_columns.update(np.compress(is_set.any(axis=0), unused).tolist())

    def _advance_rows(self, row_count: int) -> Iterator[tuple[int, int]]:
        self.drops, names, fill_values = [], self.names, self.fill_values
        for start, end, kept in self.table.advance_rows(row_count):
            if kept is not None:
                self.drops.append(ColumnDrop(start, kept, names, fill_values))
            if self.type_scores and not self.table.row_count % WINDOW_ROWS:
                fields = self.table.categories
                self.type_scores = {name: score for name, score in self.type_scores.items() if name in fields}
            yield start, end
            names, fill_values = self.names, self.fill_values

    def _request_columns(self, fields: FlattenedFields, first_row: int) -> dict[int, int]:
        """Return the row at which each new column was added."""
        table, requests, first_rows = self.table, defaultdict[int, set[FieldValue]](set), dict[int, int]()
        if table.is_saturated:
            return first_rows
        for name, rows, _ in fields.numbers:
            if (name, None) not in table.indexes:
                for row in rows[:MIN_OCCURRENCES].tolist():
                    requests[row].add((name, ""))
        for texts in fields.texts:
            for row, text in self._find_new_texts(texts):
                requests[row].add((texts.name, text))
        for row in sorted(requests):
            values = sorted(value for value in requests[row] if table.get_column(*value) not in table.indexes)
            if values and not table.is_saturated:
                column_count = len(table.names)
                table.request_columns(values)
                first_rows |= dict.fromkeys(range(column_count, len(table.names)), row)
                if self.journal:
                    self.journal.requests.append((first_row + row, values))
        return first_rows

    def _find_new_texts(self, texts: TextField) -> Iterator[tuple[int, str]]:
        """Yield each row at which a text may add a column, or count towards its field's first column."""
        table, (name, rows, values) = self.table, texts
        categories = table.categories.get(name, set())
        if len(categories) == MAX_ONE_HOT_COLUMNS and all(
            (name, bucket) in table.indexes for bucket in range(HASHED_COLUMNS)
        ):
            return
        if name not in table.categories:
            count = np.searchsorted(rows, np.unique(rows)[:MIN_OCCURRENCES][-1], "right")
            yield from zip(rows[:count].tolist(), values[:count], strict=True)
            rows, values = rows[count:], values[count:]
        new_texts = [text for text in set(values) - categories if table.get_column(name, text) not in table.indexes]
        if new_texts:
            first_rows = dict(zip(reversed(values), rows[::-1].tolist(), strict=True))
            yield from ((first_rows[text], text) for text in new_texts)

    def _write_values(
        self, fields: FlattenedFields, x: FloatArray, widths: Array, first_rows: dict[int, int]
    ) -> set[int]:
        """Omit a value that precedes its column's row in `first_rows`. Return the columns that were set."""
        table, used_columns = self.table, set()
        for name, rows, values in fields.numbers:
            if (column := table.indexes.get((name, None))) is not None:
                if column in first_rows:
                    rows, values = rows[rows >= first_rows[column]], values[rows >= first_rows[column]]
                x[rows, column] = values
                widths[rows] = np.maximum(widths[rows], column + 1)
                used_columns.add(column)
        for name, rows, texts in fields.texts:
            indexes = {text: table.indexes.get(table.get_column(name, text), -1) for text in set(texts)}
            columns: IntArray = np.fromiter(map(indexes.__getitem__, texts), np.int64, len(rows))
            for column in first_rows.keys() & indexes.values():
                columns[(columns == column) & (rows < first_rows[column])] = -1
            rows, columns = rows[columns >= 0], columns[columns >= 0]
            x[rows, columns] = 1.0
            np.maximum.at(widths, rows, (columns + 1).astype(np.int32))
            used_columns.update(indexes.values())
        return used_columns - {-1}
