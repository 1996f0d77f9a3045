import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest

from operators.columnar.batches import NO_TIME
from operators.serde.event_times import parse_time_field
from operators.serde.timestamps import UNIT_THRESHOLDS, TimestampError, parse_timestamp, parse_timestamps

MIDNIGHT = 1_699_920_000_000
EVENING = 1_700_000_000_500


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (1_700_000_000.5, "auto", EVENING),
        (1_700_000_000_500, "auto", EVENING),
        (1_700_000_000_500_999, "auto", EVENING),
        (1_700_000_000_500_999_999, "auto", EVENING),
        (Decimal("1700000000.5"), "auto", EVENING),
        (" 1700000000500 ", "auto", EVENING),
        ("1.7000000005e9", "auto", EVENING),
        ("2023-11-14T22:13:20.5009Z", "auto", EVENING),
        ("2023-11-14t22:13:20.5z", "auto", EVENING),
        ("2023-11-14 22:13:20.5", "s", EVENING),
        ("2023-11-14 22:13:20.5 UTC", "auto", EVENING),
        ("2023-11-14T23:13:20.500000000+01:00[Europe/Paris]", "auto", EVENING),
        (datetime.fromtimestamp(EVENING / 1000, UTC), "auto", EVENING),
        (np.datetime64("2023-11-14T22:13:20.500999"), "auto", EVENING),
        (date(2023, 11, 14), "auto", MIDNIGHT),
        ("20231114", "auto", MIDNIGHT),
        ("20231114", "ms", MIDNIGHT),
        ("202311140001", "auto", MIDNIGHT + 60_000),
        ("20231114000001", "auto", MIDNIGHT + 1000),
        ("202311140001", "ms", 202_311_140_001),
        ("20231114", "s", 20_231_114_000),
        ("20231399", "ms", 20_231_399),
        (20_231_114, "auto", 20_231_114_000),
        ("-5000", "ms", -5000),
        (-1, "us", -1),
    ],
)
def test_scalar_column_and_record_parsers_agree(value, unit, expected):
    assert parse_timestamp(value, unit) == expected
    assert parse_timestamps([value], unit).tolist() == [expected]
    assert parse_timestamps(np.array([value]), unit).tolist() == [expected]
    assert parse_time_field([value], "ts", unit, {}).tolist() == [expected]


@pytest.mark.parametrize(
    "value", ["", "today", "2023-02-30", "1_000", "0001-01-01T00:00+01:00", True, np.nan, np.inf, 1e300, 10**30]
)
def test_invalid_value_is_rejected_by_every_parser(value):
    with pytest.raises(TimestampError, match="is not a time"):
        parse_timestamp(value)
    with pytest.raises(TimestampError):
        parse_timestamps(np.array([value]))
    row_errors = {}
    assert parse_time_field([value], "ts", "auto", row_errors).tolist() == [NO_TIME]
    assert row_errors[0].message.startswith("bad time: 'ts'")


@pytest.mark.parametrize("values", [[0, None], np.array([0, "NaT"], "datetime64[s]"), np.array([0, 2**62])])
def test_column_with_missing_or_overflowing_value_raises(values):
    with pytest.raises(TimestampError):
        parse_timestamps(values, "s")


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.float64, np.float32])
@pytest.mark.parametrize(
    ("unit", "max_exponent"), [("auto", 18.9), ("s", 10.7), ("ms", 13.7), ("us", 16.7), ("ns", 18.9)]
)
def test_vectorised_conversion_matches_scalar_conversion(dtype, unit, max_exponent):
    values = (10 ** np.random.default_rng(0).uniform(0, max_exponent, 500)).astype(dtype)
    if dtype is not np.uint64:
        values[::3] = -(values[::3] % 10**10)
    if unit == "auto":
        values[:6] = [threshold + offset for threshold in UNIT_THRESHOLDS for offset in (-1, 0)]
    assert parse_timestamps(values, unit).tolist() == [parse_timestamp(value, unit) for value in values]


def test_import_does_not_load_numba():
    code = "import sys, operators.serde.timestamps; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
