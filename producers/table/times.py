"""Detects the format of a time column, and builds SQL that converts it to epoch milliseconds.

`parse_timestamp` defines ISO 8601 text and epoch numbers, as it does for Kafka records. Their common forms
have an equivalent SQL fast path, which avoids a Python call per row. A time with no zone is UTC.
"""

import re
from collections.abc import Mapping, Sequence

from operators.errors import UserError
from operators.serde.timestamps import TICKS_PER_SECOND, EpochUnit, TimeUnit, infer_epoch_unit
from producers.table.database import build_error_sql, quote_literal, try_parse_timestamp
from producers.table.table import Column, Table

MIN_EPOCH_NUMBER = 1e8
"""1973 in epoch seconds. A column that starts with a smaller number requires an explicit unit."""

_MILLISECONDS_BY_UNIT = frozendict(days=86_400_000, hours=3_600_000, minutes=60_000)
_EPOCH_UNIT_BY_NAME: Mapping[str, EpochUnit] = frozendict(
    seconds="s", milliseconds="ms", microseconds="us", nanoseconds="ns"
)
_SPREADSHEET_EPOCH_DAYS = 25_569
_EXAMPLE_COUNT = 40

_FAST_PATH_ISO = r"(19|20)\d\d-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,9})?)?(Z|[-+][01]\d(:?[0-5]\d)?)?)?"
_ISO_PREFIX = r"^\d{4}(-|\d{4}|W)"
# Slashes or dots, a field without zero padding, or a zone name.
_NON_ISO_YEAR_FIRST = r"^\d{4}([/.]|-\d-|-\d\d-\d\b|.*[ T]\d:|.* [A-Za-z][A-Za-z/_]+$)"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_FORMATS_BY_REGEX = {
    r"\d{4}[-/.]\d\d?[-/.]\d\d?": ["%Y-%m-%d"],
    r"(?:19|20)\d{6}(?=[ T])": ["%Y%m%d"],
    r"\d\d?\.\d\d?\.(?:\d{4}|\d\d)": ["%d-%m-%Y"],
    r"\d\d?[-/]\d\d?[-/](?:\d{4}|\d\d)": ["%d-%m-%Y", "%m-%d-%Y"],
    rf"\d\d?[- ]{_MONTH}[- ](?:\d{{4}}|\d\d)": ["%d-%b-%Y"],
    rf"{_MONTH} \d\d?,? \d{{4}}": ["%b-%d-%Y"],
}
_ZONE = r"( ?(?:z|utc|gmt)?)([-+][\d:]{2,5})?"
_TIME_OF_DAY = rf"(?:\d\d?:\d\d(?::\d\d(?:\.\d+)?)?|\d{{6}}(?:\d{{3}})?)(?: ?[ap]m)?{_ZONE}"
_DATETIME = re.compile(rf"(?:{'|'.join(_DATE_FORMATS_BY_REGEX)})(?:(?:T|,? +){_TIME_OF_DAY})?", re.IGNORECASE)
_TIME_OF_DAY_FORMATS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%H%M%S", "%H%M%S%g", "%I:%M %p", "%I:%M:%S %p")
_DATE_ORDERS = ("day-first", "month-first")


def is_time(cell: str) -> bool:
    return _DATETIME.fullmatch(cell) is not None or _is_time_of_day(cell)


def is_date_column(column: Column) -> bool:
    values = column.distinct_values[:_EXAMPLE_COUNT]
    return 2 * sum(_DATETIME.fullmatch(value) is not None for value in values) > len(values)


def is_time_of_day_column(column: Column) -> bool:
    return bool(column.values) and all(map(_is_time_of_day, column.distinct_values[:_EXAMPLE_COUNT]))


def get_datetime_columns(table: Table, date: Column) -> list[Column]:
    """Return `date`, followed by the next column if that contains the time of day."""
    if date is table.columns[-1] or any(":" in value for value in date.distinct_values[:_EXAMPLE_COUNT]):
        return [date]
    time = table.columns[table.columns.index(date) + 1]
    is_compact = time.normalized_name == "time" and all(re.fullmatch(r"\d{6}", cell) for cell in time.values)
    return [date, time] if is_compact or is_time_of_day_column(time) else [date]


def build_timestamp_sql(table: Table, columns: Sequence[Column]) -> str:
    """`columns` is a result of `get_datetime_columns`. The SQL returns null for a missing value."""
    # A missing date fails to parse, so only the time of day needs the slower `text_sql`.
    parts = [f"trim({columns[0].sql}::VARCHAR)", *(f"({column.text_sql})" for column in columns[1:])]
    cell = " || ' ' || ".join(parts)
    examples = list(map(" ".join, zip(*(column.values[:_EXAMPLE_COUNT] for column in columns), strict=False)))
    name, time_format = columns[0].name, table.options.time_format
    if not examples:
        raise UserError(f"column {name!r} contains no times.")
    if time_format and "%" in time_format:
        parsed = f"epoch_ms(try_strptime({cell}, {quote_literal(time_format)}))"
    elif re.fullmatch(r"-?\d+(\.\d*)?([eE]\+?\d+)?", examples[0]):
        parsed = _build_numeric_time_sql(table, cell, name, examples)
    else:
        parsed = _build_text_time_sql(table, cell, name, examples)
    advice = "', which is not a time in the column's format. Fix it, or set --time-format."
    error = build_error_sql(f"has, in column {name!r}, '", f"({cell})", advice)
    is_present = " AND ".join(f"({column.text_sql}) IS NOT NULL" for column in columns)
    return f"coalesce({parsed}, CASE WHEN {is_present} THEN {error} END)"


def _is_time_of_day(cell: str) -> bool:
    return ":" in cell and re.fullmatch(_TIME_OF_DAY, cell, re.IGNORECASE) is not None


def _build_numeric_time_sql(table: Table, cell: str, name: str, examples: list[str]) -> str:
    number, unit_name = f"TRY_CAST({cell} AS DOUBLE)", table.options.time_format or ""
    if unit_name == "spreadsheet":
        return f"TRY_CAST(({number} - {_SPREADSHEET_EPOCH_DAYS}) * 86400 AS BIGINT) * 1000"
    if unit_name in _MILLISECONDS_BY_UNIT:
        return f"TRY_CAST({number} * {_MILLISECONDS_BY_UNIT[unit_name]} AS BIGINT)"
    if unit_name in _EPOCH_UNIT_BY_NAME:
        unit = _EPOCH_UNIT_BY_NAME[unit_name]
        return _build_epoch_sql(cell, unit, unit, min_seconds=0)
    if not unit_name:
        for digit_count, date_format in ((3, "%Y%m%d"), (9, "%Y%m%d%H%M%S"), (7, "%Y%m%d%H%M")):
            if all(re.fullmatch(rf"(19|20)\d\d[01]\d{{{digit_count}}}", example) for example in examples):
                return f"epoch_ms(try_strptime({cell}, '{date_format}'))"
        if float(examples[0]) >= MIN_EPOCH_NUMBER:
            # Below 3e8 seconds, a number of milliseconds can also be a valid YYYYMMDDhhmm.
            return _build_epoch_sql(cell, "auto", infer_epoch_unit(float(examples[0])), min_seconds=3e8)
    raise UserError(
        f"column {name!r} has times such as {examples[0]}, whose unit is unknown. Set --time-format to "
        f"{', '.join([*_MILLISECONDS_BY_UNIT, *_EPOCH_UNIT_BY_NAME])}, spreadsheet, "
        "or a pattern such as %y%m%d."
    )


def _build_epoch_sql(cell: str, unit: TimeUnit, fast_path_unit: EpochUnit, min_seconds: float) -> str:
    """The fast path covers values in `fast_path_unit` from `min_seconds` to the year 2255."""
    ticks, number = TICKS_PER_SECOND[fast_path_unit], f"TRY_CAST({cell} AS DOUBLE)"
    from_integer = f"{cell}::BIGINT * 1000" if ticks == 1 else f"{cell}::BIGINT // {ticks // 1000}"
    return f"""CASE WHEN {number} BETWEEN {min_seconds * ticks} AND {9e9 * ticks} THEN
        CASE WHEN regexp_full_match({cell}, '\\d+') THEN {from_integer}
            ELSE ({number} * 1000 / {ticks})::BIGINT END
        WHEN {number} IS NOT NULL THEN parse_timestamp({cell}, '{unit}') END"""


def _build_year_first_sql(cell: str) -> str:
    hyphenated = rf"regexp_replace({cell}, '^(\d+)\.(\d+)\.', '\1-\2-')"
    from_iso, from_other = (
        f"floor(epoch_us(TRY_CAST({text} AS TIMESTAMPTZ)) / 1000)::BIGINT" for text in (cell, hyphenated)
    )
    return f"""coalesce(
        CASE WHEN regexp_full_match({cell}, '{_FAST_PATH_ISO}') THEN {from_iso}
            WHEN regexp_matches({cell}, '{_NON_ISO_YEAR_FIRST}') THEN {from_other} END,
        CASE WHEN regexp_matches({cell}, '{_ISO_PREFIX}') THEN parse_timestamp({cell}, 'auto') END)"""


def _build_text_time_sql(table: Table, cell: str, name: str, examples: list[str]) -> str:
    example = next(filter(_DATETIME.fullmatch, examples), examples[0])
    # The SQL parser is faster for `20240103 100000`, which is not ISO 8601.
    if not re.match(r"\d{8} ", example) and try_parse_timestamp(example, "auto") is not None:
        return _build_year_first_sql(cell)
    if not _DATETIME.fullmatch(example):
        raise UserError(
            f"column {name!r} has {example[:80]!r}, which is not a date in a recognised format. "
            "Set its pattern, such as --time-format '%d/%m/%Y %H:%M'."
        )
    date_match = next(filter(None, (re.match(regex, example, re.IGNORECASE) for regex in _DATE_FORMATS_BY_REGEX)))
    date, date_formats = date_match[0], _DATE_FORMATS_BY_REGEX[date_match.re.pattern]
    if date_formats == ["%Y-%m-%d"] and not re.search("[ap]m|gmt", example, re.IGNORECASE):
        return _build_year_first_sql(cell)
    candidates = [_build_strptime_sql(cell, _adapt_date_format(form, date), example) for form in date_formats]
    if len(candidates) == 1:
        return candidates[0]
    if table.options.time_format in _DATE_ORDERS:
        return candidates[_DATE_ORDERS.index(table.options.time_format)]
    day_first, month_first = candidates
    sql = f"SELECT count({day_first}), count({month_first}), bool_and({day_first} = {month_first})"
    day_first_count, month_first_count, are_equal = table.database.execute_sql(f"{sql} FROM {table.rows_sql}")[0]
    if day_first_count == month_first_count and are_equal is False:
        raise UserError(
            f"the dates in column {name!r}, such as {example!r}, could have the day or the month first. "
            "Set --time-format day-first or --time-format month-first."
        )
    return day_first if day_first_count >= month_first_count else month_first


def _adapt_date_format(date_format: str, date: str) -> str:
    """Apply the separators and the year length of the example `date` to `date_format`."""
    if "-" not in date_format:
        return date_format
    first, second = re.findall(r"\W+", date)
    pattern = "{}{first}{}{second}{}".format(*date_format.split("-"), first=first, second=second)
    return pattern if re.search(r"\d{4}", date) else pattern.replace("%Y", "%y")


def _build_strptime_sql(cell: str, date_format: str, example: str) -> str:
    """Rows may omit or truncate the time of day, but must use the separator and zone style of `example`."""
    separator = "T" if re.search(r"\dT\d", example) else ", " if re.search(r", \d+:", example) else " "
    zone = re.search(rf"(?<=[\dm]){_ZONE}$", example, re.IGNORECASE) if ":" in example else None
    suffix = zone[1] + ("%z" if zone[2] else "") if zone else ""
    dates = dict.fromkeys([date_format, date_format.replace("%b", "%B")])
    patterns = [*(date + separator + time + suffix for date in dates for time in _TIME_OF_DAY_FORMATS), *dates]
    parsed = f"epoch_ms(try_strptime({cell}, [{', '.join(map(quote_literal, patterns))}]))"
    # %Y would parse a two-digit year as a year in the first century.
    return f"CASE WHEN regexp_matches({cell}, '\\d{{4}}') THEN {parsed} END" if "%Y" in date_format else parsed
