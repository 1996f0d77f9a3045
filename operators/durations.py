"""Parses and formats durations such as `1h30m`, in milliseconds."""

import re

from operators.errors import UserError

_UNIT_MS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_UNIT_ALIASES = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hour": "h", "day": "d", "week": "w"}
_TERM_PATTERN = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"
_MAX_DURATION_MS = 1000 * 366 * _UNIT_MS["d"]


def parse_duration(text: str) -> int:
    """Parse `90s`, `2h`, `7 days` or `1h30m`."""
    normalized = text.strip().lower()
    terms = [
        (float(amount), _UNIT_ALIASES.get(unit.removesuffix("s"), unit))
        for amount, unit in re.findall(_TERM_PATTERN, normalized)
    ]
    if not re.fullmatch(f"(?:{_TERM_PATTERN})+", normalized) or any(unit not in _UNIT_MS for _, unit in terms):
        raise UserError(f"{text!r} is not a duration: write a number and a unit, such as 500ms, 90s, 10m, 2h or 7d")
    total_ms = sum(amount * _UNIT_MS[unit] for amount, unit in terms)
    if total_ms > _MAX_DURATION_MS:
        raise UserError(f"{text!r} is longer than the limit of 1,000 years")
    return round(total_ms)


def format_duration(milliseconds: float) -> str:
    """Format in the largest unit, up to days, that gives an amount of at least 1."""
    unit = next((name for name, size in _UNIT_MS.items() if name != "w" and milliseconds >= size), "ms")
    return f"{round(milliseconds / _UNIT_MS[unit], 1):g}{unit}"
