"""Table files as an event source. Every file is validated in full before the first event is emitted."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from operators.columnar.batches import Label
from operators.compiled.arrays import Array, FloatArray
from operators.errors import UserError
from producers.source import EventBatch, Source, make_strictly_increasing
from producers.table.database import Database, build_error_sql, quote_literal, stack_columns, translate_read_errors
from producers.table.formats import open_table
from producers.table.labels import MAX_CLASSES, build_label_map, map_case_variants, validate_default_label
from producers.table.numbers import build_number_sql
from producers.table.roles import ColumnRoles, ColumnSelection, assign_roles
from producers.table.table import DEFAULT_READ_OPTIONS, Column, ReadOptions, Table, format_column_names
from producers.table.times import build_timestamp_sql

_DEFAULT_SELECTION = ColumnSelection()


def create_table_source(
    paths: Sequence[Path], selection: ColumnSelection = _DEFAULT_SELECTION, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> Source:
    database, roles = Database(), None
    for path in paths:
        with translate_read_errors(str(path)):
            table = open_table(database, path, options)
            table_roles = roles.bind_to(table) if roles else assign_roles(table, selection)
            roles = roles or table_roles
            table.copy_into("events", _build_event_expressions(table, table_roles))
    assert roles is not None
    name = ", ".join(map(str, paths))
    with translate_read_errors(name):
        notes = _describe_ignored_columns(roles) + _validate_label_times(database, roles)
        label_map = build_label_map(database, roles.label.name)
        if not selection.label:
            classes = {label for label in label_map.values() if label is not None}
            validate_default_label(roles.label, classes, database.fetch_scalar("SELECT count(y) FROM events"))
        _merge_case_variants(database, roles)
        is_descending = bool(roles.time) and _sort_unless_descending(database)
    first_id = 0 if roles.id else _derive_first_id(database)
    names = _make_unique_names([*roles.numeric, *roles.categorical])
    return Source(
        name,
        lambda: _convert_batches(database.read_batches("events", is_descending), roles, names, label_map, first_id),
        event_count=database.count_rows("events"),
        has_timestamps=bool(roles.time),
        feature_names=None if roles.categorical else names,
        notes=notes,
    )


def _build_event_expressions(table: Table, roles: ColumnRoles) -> dict[str, str]:
    expressions = {"y": roles.label.text_sql}
    expressions |= {f"n{index}": build_number_sql(table, column) for index, column in enumerate(roles.numeric)}
    expressions |= {f"c{index}": column.text_sql for index, column in enumerate(roles.categorical)}
    if roles.time:
        error = build_error_sql(f"has no time in column {roles.time[0].name!r}. Fix or remove it.")
        expressions["ts"] = f"coalesce({build_timestamp_sql(table, roles.time)}, {error})"
    if roles.label_time:
        expressions["label_ts"] = build_timestamp_sql(table, roles.label_time)
    if roles.key:
        expressions["key"] = f"nullif(nfc_normalize(trim({roles.key.sql}::VARCHAR)), '')"
    if roles.id:
        error = build_error_sql(f"has no id in column {roles.id.name!r}. Fix it, or omit --id.")
        expressions["id"] = f"coalesce(nullif(trim({roles.id.sql}::VARCHAR), ''), {error})"
    return expressions


def _describe_ignored_columns(roles: ColumnRoles) -> list[str]:
    names = format_column_names([column for column in roles.ignored if column.name])
    hint = "" if roles.time else " Rows are read in file order; --time sorts them by a column."
    return [f"Not used as features, since they look like ids or times: {names}.{hint}"] if names else []


def _validate_label_times(database: Database, roles: ColumnRoles) -> list[str]:
    """Drop the labels that have no label time, and return the notes for the user."""
    if not roles.label_time:
        return []
    name = roles.label_time[0].name
    if not roles.time:
        raise UserError("--label-time requires --time, to order the labels among the events.")
    sql = "SELECT count(*) FILTER (label_ts > ts), count(*) FILTER (label_ts IS NULL) FROM events"
    delayed_count, missing_count = database.execute_sql(f"{sql} WHERE y IS NOT NULL")[0]
    if not delayed_count:
        raise UserError(
            f"--label-time {name!r} is never later than the event time, which would leak future labels to "
            "the model. Select the column with the time at which the label became available, or use --delay."
        )
    if not missing_count:
        return []
    database.execute_sql("UPDATE events SET y = NULL WHERE label_ts IS NULL")
    return [f"{missing_count:,} labels have no time in {name!r}, so they never arrive."]


def _merge_case_variants(database: Database, roles: ColumnRoles) -> None:
    for index, column in enumerate(roles.categorical):
        # A high-cardinality column holds codes, which may be case-sensitive.
        if len(column.distinct_values) <= MAX_CLASSES // 10:
            cell = f"c{index}"
            sql = f"SELECT {cell} FROM events WHERE {cell} IS NOT NULL GROUP BY ALL ORDER BY count(*) DESC, 1"
            texts = [text for (text,) in database.execute_sql(f"{sql} LIMIT {MAX_CLASSES}")]
            for text, canonical in map_case_variants(texts).items():
                if text != canonical:
                    assignment = f"{cell} = {quote_literal(canonical)}"
                    database.execute_sql(f"UPDATE events SET {assignment} WHERE {cell} = {quote_literal(text)}")


def _sort_unless_descending(database: Database) -> bool:
    """Return whether the rows are newest first. They are then read in reverse, ties included."""
    decrease_count, increase_count = database.count_timestamp_changes("events")
    if decrease_count and increase_count:
        database.execute_sql("CREATE TABLE sorted AS FROM events ORDER BY ts, rowid")
        database.execute_sql("DROP TABLE events; ALTER TABLE sorted RENAME TO events")
    return bool(decrease_count and not increase_count)


def _derive_first_id(database: Database) -> int:
    """Offset the row numbers by a content hash, so that different tables have different ids."""
    digest = database.fetch_scalar("SELECT sum(hash(*COLUMNS(*))) FROM events")
    return (100_000 + int(digest) % 800_000) * 10**10 + 1


def _make_unique_names(columns: Sequence[Column]) -> list[str]:
    names: dict[str, None] = {}
    for column in columns:
        # msgspec, which serialises the records, rejects these characters in a field name.
        name = re.sub(r'["\\\x00-\x1f]', " ", column.name)
        while name in names:
            name += "'"
        names[name] = None
    return list(names)


def _convert_batches(
    batches: Iterator[dict[str, Array]],
    roles: ColumnRoles,
    names: list[str],
    label_map: Mapping[str | None, Label | None],
    first_id: int,
) -> Iterator[EventBatch]:
    row_count, last_ts = 0, None
    for batch in batches:
        rows = range(row_count, row_count + len(batch["y"]))
        original_ts = batch["ts"] if roles.time else np.arange(rows.start, rows.stop)
        ts = make_strictly_increasing(original_ts, last_ts)
        row_count, last_ts = rows.stop, int(ts[-1])
        yield EventBatch(
            ids=batch["id"].tolist() if roles.id else range(first_id + rows.start, first_id + rows.stop),
            ts=ts,
            keys=[key and key.encode() for key in batch["key"].tolist()] if roles.key else [None] * len(rows),
            x=_extract_features(batch, roles, names),
            y=list(map(label_map.__getitem__, batch["y"].tolist())),
            label_ts=np.ma.filled(batch["label_ts"], 0) if roles.label_time else None,
            original_ts=original_ts,
        )


def _extract_features(batch: dict[str, Array], roles: ColumnRoles, names: list[str]) -> FloatArray | dict[str, Array]:
    numeric = [batch[f"n{index}"] for index in range(len(roles.numeric))]
    if not roles.categorical:
        return stack_columns(numeric)
    columns = list(np.ascontiguousarray(stack_columns(numeric).T)) if numeric else []
    columns += [np.array(batch[f"c{index}"].tolist(), object) for index in range(len(roles.categorical))]
    return dict(zip(names, columns, strict=True))
