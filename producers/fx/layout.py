"""Detects the time, price and currency pair columns of a price file."""

import re
from collections.abc import Sequence

from operators.errors import UserError
from producers.table import times
from producers.table.database import quote_literal
from producers.table.numbers import build_number_sql, is_numeric_column
from producers.table.table import Column, Table, format_column_names

_CURRENCY = (
    "(AUD|BGN|BRL|BTC|CAD|CHF|CNH|CNY|CZK|DKK|ETH|EUR|GBP|HKD|HUF|IDR|ILS|INR|ISK|JPY|KRW|MXN|MYR|NOK|NZD|PHP"
    "|PLN|RON|RUB|SEK|SGD|THB|TRY|TWD|USD|XAG|XAU|ZAR)"
)
_PAIR = re.compile(rf"(?<![a-z]){_CURRENCY}[-_/ .]?{_CURRENCY}", re.IGNORECASE)
_PAIR_COLUMNS = ("pair", "symbol", "ticker", "instrument", "currency pair", "sym")
_SINGLE_PRICES = ("close", "c", "last", "price", "mid", "rate", "value", "adj close")
_QUOTES = (("bid close", "ask close"), ("close bid", "close ask"), ("bid c", "ask c"), ("bid", "ask"))


def find_time_columns(table: Table, name: str | None) -> list[Column]:
    """Default to the first time column, which is the start time if a bar has two."""
    if name:
        return times.get_datetime_columns(table, table.get_column(name))
    for column in table.columns:
        if times.is_date_column(column) or re.search(r"time|date|^ts?$|^dtyyyy", column.normalized_name):
            return times.get_datetime_columns(table, column)
    if not table.has_header:
        return times.get_datetime_columns(table, table.columns[0])
    raise UserError(f"has no time among {format_column_names(table.columns)}. Select it with --time.")


def build_series_sql(
    table: Table, time: Sequence[Column], price: str | None, default_pair: str
) -> list[tuple[str, str]]:
    """Return SQL for (pair, price): one entry, or one per currency column in a wide-format file."""
    other_columns = [column for column in table.columns if column not in time]
    pair = _build_pair_sql(table, other_columns, default_pair)
    if price:
        price_column = table.get_column(price)
        return [(_get_wide_format_pair(price_column, other_columns) or pair, build_number_sql(table, price_column))]
    numbers = [column for column in other_columns if is_numeric_column(column) and column.name]
    if matches := (_find_prices_by_name(numbers) if table.has_header else _find_prices_by_value(table, numbers)):
        # Rounding removes floating-point error, so that equal mid prices compare equal.
        total = " + ".join(f"nullif({build_number_sql(table, side)}, 0)" for side in matches)
        mid = f"round(({total}) / 2, 12)"
        return [(pair, mid if len(matches) == 2 else build_number_sql(table, matches[0]))]
    wide_columns = [(name, column) for column in numbers if (name := _get_wide_format_pair(column, other_columns))]
    if wide_columns:
        return [(name, build_number_sql(table, column)) for name, column in wide_columns]
    if len(numbers) == 1:
        return [(pair, build_number_sql(table, numbers[0]))]
    raise UserError(f"has no close, or bid and ask, among {format_column_names(other_columns)}. Set --price.")


def normalize_pair(text: str) -> str:
    """Convert `eur/usd` to `EURUSD`."""
    return re.sub(r"[-_/ ]|=X$", "", text.upper())


def _find_prices_by_name(columns: Sequence[Column]) -> list[Column]:
    keys = (re.sub(r"(?<=.) price$", "", column.normalized_name).replace(" ", "") for column in reversed(columns))
    column_by_name = dict(zip(keys, reversed(columns), strict=True))
    for names in (*_QUOTES, *((name,) for name in _SINGLE_PRICES), ("bid close",), ("bid",), ("ask",)):
        matches = [column_by_name.get(name.replace(" ", "")) for name in names]
        if all(matches):
            return list(filter(None, matches))
    return []


def _find_prices_by_value(table: Table, columns: Sequence[Column]) -> list[Column]:
    """Without a header, the layout is OHLC, a bid and an ask, or one price followed by volumes."""
    if not columns:
        return []
    cells = ", ".join(build_number_sql(table, column) for column in columns[:4])
    rows = [row for row in table.database.execute_sql(f"SELECT {cells} FROM {table.rows_sql} LIMIT 100") if row[0]]
    similar_counts = (sum(0.5 < (row[index] or 0) / row[0] < 2 for row in rows) for index in range(len(columns[:4])))
    price_indexes = [index for index, count in enumerate(similar_counts) if 2 * count > len(rows)]
    if price_indexes == [0, 1, 2, 3]:
        ohlc_count = sum(row[1] == max(row) and row[2] == min(row) for row in rows if all(row))
        return [columns[3]] if 2 * ohlc_count > len(rows) else []
    return [columns[index] for index in price_indexes] if price_indexes in ([0], [0, 1]) else []


def _get_wide_format_pair(column: Column, columns: Sequence[Column]) -> str | None:
    """The European Central Bank's layout has one column per currency, quoted against the euro."""
    if match := _PAIR.search(column.name):
        return quote_literal(normalize_pair(match[0]))
    currencies = {other.name.upper() for other in columns if re.fullmatch(_CURRENCY, other.name.upper())}
    if len(currencies) < 2 or not re.fullmatch("[A-Za-z]{3}", column.name):
        return None
    return quote_literal(column.name.upper() if "EUR" in currencies else f"EUR{column.name.upper()}")


def _build_pair_sql(table: Table, columns: Sequence[Column], default_pair: str) -> str:
    match = _PAIR.search(table.path.name) or _PAIR.search(table.path.absolute().parent.name)
    file_pair = quote_literal(normalize_pair(match[0]) if match else default_pair)
    for column in columns:
        if column.normalized_name in _PAIR_COLUMNS or any(map(_PAIR.fullmatch, column.distinct_values[:1])):
            return f"coalesce(regexp_replace(upper({column.text_sql}), '[-_/ ]|=X$', '', 'g'), {file_pair})"
    return file_pair
