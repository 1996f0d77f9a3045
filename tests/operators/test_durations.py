import pytest

from operators.durations import format_duration, parse_duration
from operators.errors import UserError


@pytest.mark.parametrize(
    ("text", "expected_ms"), [("500ms", 500), ("1h30m", 5_400_000), ("7 Days", 604_800_000), ("1.5s", 1500)]
)
def test_duration_round_trips(text, expected_ms):
    assert parse_duration(text) == expected_ms
    assert parse_duration(format_duration(expected_ms)) == expected_ms


@pytest.mark.parametrize("text", ["", "7", "-1h", "3 fortnights", "9999999d", "1mo"])
def test_invalid_duration_raises(text):
    with pytest.raises(UserError):
        parse_duration(text)
