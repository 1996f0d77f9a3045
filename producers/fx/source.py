"""Exchange rates as an event source. The label is 1 if the price is higher one horizon after the close."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from operators.durations import format_duration
from operators.errors import UserError
from producers.fx import layout
from producers.source import EventBatch, Source, make_strictly_increasing
from producers.table.database import Database, build_error_sql, quote_literal, stack_columns, translate_read_errors
from producers.table.formats import open_table
from producers.table.table import DEFAULT_READ_OPTIONS, ReadOptions, Table
from producers.table.times import build_timestamp_sql
from producers.timing import LabelDelay

LAG_COUNT = 10

_MAX_DST_SHIFT_MS = 2 * 3_600_000


@dataclass(frozen=True)
class FxOptions:
    bar_ms: int = 600_000
    horizon: LabelDelay = field(default_factory=lambda: LabelDelay(1, 1))
    """In bars or in milliseconds."""
    paper: bool = False
    """Use raw closes as features, and label an unchanged price 1."""
    pairs: Sequence[str] = ()
    time: str | None = None
    price: str | None = None


_DEFAULT_OPTIONS = FxOptions()


def create_fx_source(
    paths: Sequence[Path], options: FxOptions = _DEFAULT_OPTIONS, read_options: ReadOptions = DEFAULT_READ_OPTIONS
) -> Source:
    database, stems = Database(), [path.name.partition(".")[0] for path in paths]
    for file_index, (path, stem) in enumerate(zip(paths, stems, strict=True)):
        with translate_read_errors(str(path)):
            default_pair = stem if stems.count(stem) == 1 else str(path)
            _read_prices(open_table(database, path, read_options), options, default_pair)
            _append_prices(database, file_index)
    names = [f"{'close' if options.paper else 'return'}_{lag}" for lag in range(LAG_COUNT)]
    with translate_read_errors(", ".join(map(str, paths))):
        _filter_pairs(database, options.pairs)
        lengths = set(_build_bars(database, options.bar_ms).values())
        _create_events(database, options, names)
        if not (event_count := database.count_rows("events")):
            raise UserError(f"has too few prices: an event needs {LAG_COUNT + 1} bars. Try a shorter --bar.")
    note = f"Bars are {' and '.join(map(format_duration, sorted(lengths)))} long, to fit the spacing of the prices."
    notes = [] if lengths == {options.bar_ms} else [note]
    return Source("fx", lambda: _read_batches(database, names), event_count, feature_names=names, notes=notes)


def _read_prices(table: Table, options: FxOptions, default_pair: str) -> None:
    time = layout.find_time_columns(table, options.time)
    error = build_error_sql(f"has a price but no time in column {time[0].name!r}. Fix or remove it.")
    ts = f"coalesce({build_timestamp_sql(table, time)}, {error})"
    series = layout.build_series_sql(table, time, options.price, default_pair)
    pairs, prices = (", ".join(part) for part in zip(*series, strict=True))
    rows = f"SELECT *, unnest([{pairs}]) AS pair, unnest([{prices}]) AS price FROM {table.rows_sql}"
    valid_rows = f"SELECT pair, {ts} AS ts, price FROM ({rows}) WHERE price > 0 AND isfinite(price)"
    table.database.execute_sql(f"CREATE TABLE raw AS {valid_rows}")
    if not table.database.count_rows("raw"):
        raise UserError("has no price above zero. Select the price column with --price.")


def _filter_pairs(database: Database, pairs: Sequence[str]) -> None:
    if pairs:
        available_pairs = {pair for (pair,) in database.execute_sql("SELECT DISTINCT pair FROM prices")}
        requested_pairs = {pair if pair in available_pairs else layout.normalize_pair(pair) for pair in pairs}
        if missing_pairs := requested_pairs - available_pairs:
            raise UserError(f"has no pair {min(missing_pairs)}, only {', '.join(sorted(available_pairs)[:60])}.")
        database.execute_sql(f"DELETE FROM prices WHERE pair NOT IN ({', '.join(map(quote_literal, requested_pairs))})")


def _create_events(database: Database, options: FxOptions, names: list[str]) -> None:
    """A label requires a bar that ends one horizon later, within 1/8 of a bar because months vary."""
    latest = "close" if options.paper else "1e4 * ln(close / lag(close) OVER pairs)"
    lags = ", ".join(f"lag(latest, {lag}) OVER pairs AS {name}" for lag, name in enumerate(names))
    bars = options.horizon.high if options.horizon.in_events else f"ceil({options.horizon.high} / length)::BIGINT"
    tie_label = 1 if options.paper else "NULL"
    window = "WINDOW pairs AS (PARTITION BY pair ORDER BY end_ts)"
    database.execute_sql(f"""
        CREATE TABLE outcomes AS
        WITH now AS (SELECT *, end_ts + {bars} * length AS due, {latest} AS latest FROM bars {window})
        SELECT now.pair, now.end_ts, latest, coalesce(later.end_ts, 0) AS label_ts,
            CASE WHEN later.end_ts IS NULL OR later.end_ts > due + now.length // 8 THEN NULL
                WHEN later.close = now.close THEN {tie_label} ELSE (later.close > now.close)::INT END AS y
        FROM now ASOF LEFT JOIN bars AS later
            ON later.pair = now.pair AND later.end_ts >= due - now.length // 8;
        DROP TABLE bars;

        CREATE TABLE events AS
        SELECT pair, pair || '-' || end_ts AS id, end_ts, label_ts, y, {lags} FROM outcomes {window}
        QUALIFY {names[-1]} IS NOT NULL ORDER BY end_ts, pair;
        DROP TABLE outcomes""")


def _read_batches(database: Database, names: list[str]) -> Iterator[EventBatch]:
    last_ts = None
    for batch in database.read_batches("events"):
        ts = make_strictly_increasing(batch["end_ts"], last_ts)
        last_ts = int(ts[-1])
        keys = list(map(str.encode, batch["pair"]))
        x, label_ts = stack_columns([batch[name] for name in names]), np.asarray(batch["label_ts"])
        yield EventBatch(batch["id"].tolist(), ts, keys, x, batch["y"].tolist(), label_ts, batch["end_ts"])


def _append_prices(database: Database, file_index: int) -> None:
    """Move one file's rows from `raw` to `prices`, numbering them from the oldest.

    Rows whose times repeat after a DST change are dropped, because sorting would interleave later prices with
    earlier ones. A pair whose times decrease by more than `_MAX_DST_SHIFT_MS` is unordered, and is sorted.
    """
    decrease_count, increase_count = database.count_timestamp_changes("raw")
    sequence = "-rowid" if decrease_count > increase_count else "rowid"
    rows = f"SELECT pair, ts, price, {sequence} AS sequence FROM raw"
    if decrease_count and increase_count:
        max_ts = "max(ts) OVER (PARTITION BY pair ORDER BY sequence ROWS UNBOUNDED PRECEDING)"
        rows = f"""
            SELECT * EXCLUDE (lateness) FROM (SELECT *, {max_ts} - ts AS lateness FROM ({rows}))
            QUALIFY lateness = 0 OR max(lateness) OVER (PARTITION BY pair) > {_MAX_DST_SHIFT_MS}"""
    database.execute_sql(f"""
        CREATE TABLE IF NOT EXISTS prices (pair VARCHAR, ts BIGINT, price DOUBLE, sequence BIGINT);
        INSERT INTO prices SELECT pair, ts, price, sequence + ({file_index}::BIGINT << 40) FROM ({rows});
        DROP TABLE raw""")


def _build_bars(database: Database, requested_length_ms: int) -> dict[str, int]:
    """Create the `bars` table of closes and end times in SQL, to bound memory. Return each pair's bar length.

    Evenly spaced prices are the closes of bars that start at their times. Other prices are ticks.
    """
    database.execute_sql(f"""
        CREATE TABLE lengths AS
        WITH steps AS (SELECT pair, ts - lag(ts) OVER (PARTITION BY pair ORDER BY ts) AS step FROM prices),
        counts AS (SELECT pair, step, count(*) AS n FROM steps WHERE step > 0 GROUP BY ALL),
        frequencies AS (
            SELECT *, n / sum(n) OVER (PARTITION BY pair) AS frequency,
                sum(n) OVER (PARTITION BY pair ORDER BY step) / sum(n) OVER (PARTITION BY pair) AS cumulative
            FROM counts),
        spacings AS (
            SELECT pair, coalesce(min(step) FILTER (frequency >= 0.5), 0) AS spacing,
                min(step) FILTER (cumulative >= 0.5) AS median
            FROM frequencies GROUP BY pair)
        SELECT pair, spacing,
            CASE WHEN spacing > 0 THEN ceil({requested_length_ms} / spacing) * spacing
                ELSE ceil(median / {requested_length_ms}) * {requested_length_ms} END::BIGINT AS length
        FROM spacings;

        CREATE TABLE bars AS
        SELECT pair, length,
            CASE WHEN length = spacing THEN ts + length
                ELSE ceil((ts + greatest(spacing, 1)) / length)::BIGINT * length END AS end_ts,
            arg_max(price, (ts::HUGEINT << 64) + sequence) AS close
        FROM prices JOIN lengths USING (pair) GROUP BY pair, length, end_ts;
        DROP TABLE prices""")
    return dict(database.execute_sql("SELECT pair, length FROM lengths ORDER BY pair"))
