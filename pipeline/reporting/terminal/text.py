"""Value formatting. It imports only the standard library, to keep `afstream --help` fast."""

from datetime import datetime, timedelta
from typing import Any


def escape_control_characters(value: object) -> str:
    """Prevent text from a record or file from injecting terminal escape sequences."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def format_number(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:.2e}" if 0 < abs(value) < 0.001 else f"{value:.4f}"


def format_timestamp(timestamp: Any) -> str:
    """Format epoch milliseconds in UTC, and any other value with `str`."""
    try:
        return (datetime(1970, 1, 1) + timedelta(milliseconds=timestamp)).isoformat(" ", "seconds")
    except OverflowError, TypeError, ValueError:
        return str(timestamp)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
