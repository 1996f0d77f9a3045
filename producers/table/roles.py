"""Assigns columns to the label, time, key, id and feature roles."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from operators.errors import UserError
from producers.table import times
from producers.table.numbers import is_numeric_column
from producers.table.table import Column, Table, format_column_names

_MIN_ID_SAMPLE_SIZE = 100


@dataclass(frozen=True)
class ColumnSelection:
    """The column names or positions that the user specified."""

    label: str | None = None
    time: str | None = None
    key: str | None = None
    id: str | None = None
    label_time: str | None = None
    features: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()


@dataclass(frozen=True)
class ColumnRoles:
    label: Column
    time: Sequence[Column]
    label_time: Sequence[Column]
    key: Column | None
    id: Column | None
    numeric: Sequence[Column]
    categorical: Sequence[Column]
    ignored: Sequence[Column] = ()

    def bind_to(self, table: Table) -> ColumnRoles:
        """Assign the same roles to the columns of `table` that have the same names."""
        time, label_time, numeric, categorical = (
            [table.get_column(column.name) for column in columns]
            for columns in (self.time, self.label_time, self.numeric, self.categorical)
        )
        key, id = (table.get_column(column.name) if column else None for column in (self.key, self.id))
        return ColumnRoles(table.get_column(self.label.name), time, label_time, key, id, numeric, categorical)


def assign_roles(table: Table, selection: ColumnSelection) -> ColumnRoles:
    time, label_time = (
        times.get_datetime_columns(table, table.get_column(name)) if name else []
        for name in (selection.time, selection.label_time)
    )
    key, id = (table.get_column(name) if name else None for name in (selection.key, selection.id))
    assigned = {*time, *label_time, key, id}
    if not selection.label and not table.has_stable_last_column:
        names = format_column_names(table.columns)
        raise UserError(f"has no unambiguous last column among {names}. Select the label with --label.")
    label = table.get_column(selection.label) if selection.label else table.columns[-1]
    if label in assigned:
        raise UserError(f"column {label.name!r} cannot also be the label. Select the label with --label.")
    features, ignored = _select_features(table, selection, label, assigned)
    declared_categorical = set(map(table.get_column, selection.categorical))
    numeric = [column for column in features if column not in declared_categorical and is_numeric_column(column)]
    categorical = [column for column in features if column not in numeric]
    return ColumnRoles(label, time, label_time, key, id, numeric, categorical, ignored)


def _select_features(
    table: Table, selection: ColumnSelection, label: Column, assigned: set[Column | None]
) -> tuple[list[Column], list[Column]]:
    """Return the features, and the columns that are ignored as ids or times."""
    requested = list(dict.fromkeys(map(table.get_column, selection.features)))
    if label in requested:
        raise UserError(f"column {label.name!r} is the label, so it cannot be a feature.")
    excluded = {label, *map(table.get_column, selection.exclude), *(() if requested else assigned)}
    candidates = [column for column in requested or table.columns if column not in excluded]
    ignored = [] if requested else [column for column in candidates if _is_id_column(column) or is_time_column(column)]
    features = [column for column in candidates if column not in ignored]
    if not features:
        raise UserError(f"has no features among {format_column_names(table.columns)}. List them in --features.")
    return features, ignored


def _is_id_column(column: Column) -> bool:
    if not column.name:
        return True
    value_count = len(column.values)
    if len(column.distinct_values) < value_count or not value_count:
        return column.normalized_name == "id"
    if re.search(r"\b(id|uuid|guid)\b|^(index|idx|row|unnamed 0|index level 0)$", column.normalized_name):
        return True
    if value_count < _MIN_ID_SAMPLE_SIZE:
        return False
    is_row_number = column.values in (list(map(str, range(start, start + value_count))) for start in (0, 1))
    return is_row_number or not is_numeric_column(column)


def is_time_column(column: Column) -> bool:
    if times.is_date_column(column) or times.is_time_of_day_column(column):
        return True
    if re.search(r"^(ts|date)$|\b(timestamp|datetime|epoch)\b|. date$", column.normalized_name):
        return True
    if not re.search(r"\b(time|date)\b|. (at|ts)$", column.normalized_name) or not column.values:
        return False
    # A duration may also be named `time`. Timestamps are non-decreasing, or have an epoch magnitude.
    try:
        numbers = [float(value) for value in column.values]
    except ValueError:
        return False
    return min(numbers) >= times.MIN_EPOCH_NUMBER or all(a <= b for a, b in itertools.pairwise(numbers))
