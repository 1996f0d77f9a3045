"""Parses formatted numbers: decimal commas, thousands separators, currency symbols and units."""

import re
from functools import lru_cache

from operators.errors import UserError
from producers.table.database import build_error_sql, quote_literal
from producers.table.table import MISSING_VALUES, Column, Table, build_membership_sql

MISSING_NUMBERS = frozenset(
    (*MISSING_VALUES, "-", ".", "na", "None", "none", "Null", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?")
)

_GROUP_SEPARATORS = " \u00a0\u202f'’"
_PATTERN_BY_DECIMAL_MARK = frozendict(
    point=rf"(?:[1-9]\d{{0,2}}(?:[,{_GROUP_SEPARATORS}]\d{{3}})+|\d+)(?:\.\d*)?(?:[eE][-+]?\d+)?|\.\d+",
    comma=rf"(?:[1-9]\d{{0,2}}(?:[.{_GROUP_SEPARATORS}]\d{{3}})+|\d+)(?:,\d+)?(?:[eE][-+]?\d+)?|,\d+",
)
_SIGN = "[-+−]?"
_UNIT = r"\s?[%$€£¥]|\s[^\d\s()]{1,12}"
_AMOUNT = re.compile(rf"\(?{_SIGN}[$€£¥]? ?{_SIGN}({'|'.join(_PATTERN_BY_DECIMAL_MARK.values())})-?({_UNIT})?\)?")


def is_number(cell: str) -> bool:
    return _are_floats([cell]) or _AMOUNT.fullmatch(cell) is not None


def is_numeric_column(column: Column) -> bool:
    """Tolerate a minority of invalid cells, so that they are rejected instead of becoming categories."""
    if column.declared_type:
        return column.declared_type == "number"
    values = _get_candidate_numbers(column)
    if _are_floats(values) or _is_boolean_column(column):
        return True
    invalid_values = {value for value in values if not is_number(value)}
    # Few values, with recurring non-numeric ones, are categories: 0, 1, 2, 3+.
    are_recurring = sum(cell in invalid_values for cell in column.values) > 2 * len(invalid_values)
    return 2 * len(invalid_values) < len(values) and not (are_recurring and len(values) <= 30)


def build_number_sql(table: Table, column: Column) -> str:
    """Build SQL that returns the column as DOUBLE, or null for a missing value."""
    cell = column.sql
    if column.declared_type == "number":
        return f"{cell}::DOUBLE"
    if _is_boolean_column(column):
        parsed = f"TRY_CAST(trim({cell}::VARCHAR) AS BOOLEAN)::DOUBLE"
    elif (decimal_mark := _resolve_decimal_mark(table, column)) == "comma":
        parsed = _build_amount_sql(column, decimal_mark)
    else:
        parsed = f"TRY_CAST({cell} AS DOUBLE)"
        # Omitted if possible: DuckDB allocates a buffer per subexpression, which is costly in a wide table.
        if table.options.decimal_mark or not _are_floats(_get_candidate_numbers(column)):
            parsed += ", " + _build_amount_sql(column, decimal_mark)
    advice = "', which is not a number. Fix it, set --decimal, or list the column in --categorical or --exclude."
    error = build_error_sql(f"has, in column {column.name!r}, '", cell, advice)
    return f"coalesce({parsed}, CASE WHEN NOT {build_membership_sql(cell, MISSING_NUMBERS)} THEN {error} END)"


def _build_amount_sql(column: Column, decimal_mark: str) -> str:
    cell, pattern = f"trim({column.sql})", _PATTERN_BY_DECIMAL_MARK[decimal_mark]
    separators = quote_literal(f"[{',' if decimal_mark == 'point' else '.'}{_GROUP_SEPARATORS}]")
    amount = rf"[$€£¥]? ?{_SIGN}(?:{pattern})-?(?:\Q{_detect_unit(column)}\E)?"
    signed_amount = quote_literal(rf"{_SIGN}{amount}|\({amount}\)")
    digits = f"regexp_extract({cell}, {quote_literal(pattern)})"
    digits = f"replace(regexp_replace({digits}, {separators}, '', 'g'), ',', '.')"
    sign = f"CASE WHEN regexp_matches({cell}, '^[^0-9]*[-−(]|[0-9]-') THEN -1 ELSE 1 END"
    return f"CASE WHEN regexp_full_match({cell}, {signed_amount}) THEN {sign} * TRY_CAST({digits} AS DOUBLE) END"


def _resolve_decimal_mark(table: Table, column: Column) -> str:
    """If the column has only ambiguous values, such as 1,234, use the decimal mark of the other columns."""
    decimal_mark = table.options.decimal_mark or _detect_decimal_mark(column)
    if decimal_mark := decimal_mark or _detect_common_decimal_mark(tuple(table.columns)):
        return decimal_mark
    if ambiguous := next((value for value in column.distinct_values if "," in value and is_number(value)), None):
        raise UserError(
            f"{ambiguous!r} in column {column.name!r} could have a decimal comma or a thousands separator. "
            "Set --decimal comma or --decimal point."
        )
    return "point"


@lru_cache(maxsize=1)
def _detect_common_decimal_mark(columns: tuple[Column, ...]) -> str | None:
    marks = set(map(_detect_decimal_mark, columns)) - {None}
    return marks.pop() if len(marks) == 1 else None


def _detect_decimal_mark(column: Column) -> str | None:
    for value in column.distinct_values:
        if ("," in value or "." in value) and (amount := _AMOUNT.fullmatch(value)):
            marks = [mark for mark, regex in _PATTERN_BY_DECIMAL_MARK.items() if re.fullmatch(regex, amount[1])]
            if len(marks) == 1:
                return marks[0]
    return None


def _detect_unit(column: Column) -> str:
    """Return the unit of the first cells. Cells with a different unit are rejected."""
    amounts = filter(None, map(_AMOUNT.fullmatch, column.distinct_values[:20]))
    return next((amount[2] for amount in amounts if amount[2]), "")


def _get_candidate_numbers(column: Column) -> list[str]:
    return [value for value in column.distinct_values if value not in MISSING_NUMBERS]


def _is_boolean_column(column: Column) -> bool:
    values = column.distinct_values
    return 0 < len(values) <= 6 and set(map(str.lower, values)) <= {"true", "false"}


def _are_floats(values: list[str]) -> bool:
    try:
        sum(map(float, values))
    except ValueError:
        return False
    return True
