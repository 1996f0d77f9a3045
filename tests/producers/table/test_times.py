"""A time has the same meaning in a file as in a Kafka record."""

import numpy as np
import pytest

from operators.errors import UserError
from operators.serde.timestamps import TimestampError, parse_timestamp
from producers.table.database import Database, translate_read_errors
from producers.table.formats import open_table
from producers.table.table import ReadOptions
from producers.table.times import build_timestamp_sql
from tests.support.sources import write_file

ISO_TEXTS = [
    "2024-01-03",
    "2024-01-03T10",
    "2024-01-03T10:00Z",
    "2024-01-03T24:00:00",
    "2024-01-03 10:00:00.9996",
    "2024-01-03 10:00:00.999999999+01",
    "2024-01-03T10:00:00,5",
    "2024-01-03T10:00:00-0530",
    "2024-01-03 10:00:00 +0100",
    "2024-01-03 10:00:00.9996 UTC",
    "2024-01-03T10:00:00+01:00[Europe/Paris]",
    "1969-12-31T23:59:59.9996Z",
    "0800-12-25",
    "2024-W01-3",
    "20240103T100000Z",
]
EPOCH_NUMBERS = [
    "1700000000",
    "1700000000.0005",
    "1700000000.0015",
    "1.7e9",
    "1700000000123",
    "1700000000123.5",
    "1700000000124.5",
    "1700000000123999",
    "1700000000123999999",
    "99999999999",
    "100000000000",
    "202401031000",
]


def read_timestamps(directory, values, time_format=None):
    path = write_file(directory, "t,y\n" + "".join(f'"{value}",0\n' for value in values))
    table = open_table(Database(), path, ReadOptions(has_header=True, time_format=time_format))
    sql = f"SELECT {build_timestamp_sql(table, table.columns[:1])} FROM {table.rows_sql}"
    return [ts for (ts,) in table.database.execute_sql(sql)]


@pytest.mark.parametrize("values", [ISO_TEXTS, EPOCH_NUMBERS], ids=["iso", "epoch"])
def test_a_column_matches_the_record_parser_whichever_value_is_first(tmp_path, values):
    for index in range(len(values)):
        rotated = values[index:] + values[:index]
        assert read_timestamps(tmp_path, rotated) == list(map(parse_timestamp, rotated))


@pytest.mark.parametrize(("time_format", "unit"), [("seconds", "s"), ("microseconds", "us"), ("nanoseconds", "ns")])
def test_an_explicit_unit_matches_the_record_parser(tmp_path, time_format, unit):
    numbers = np.random.default_rng(0).uniform(-1e9, 1e10, 200)
    values = [*(f"{number:.4f}" for number in numbers), *(f"{number:.0f}" for number in numbers)]
    assert read_timestamps(tmp_path, values, time_format) == [parse_timestamp(text, unit) for text in values]


@pytest.mark.parametrize("value", ["2024-02-30", "0000-01-01", "2024-01-03T10:00+25:00", "2024-01-03 10:00:60"])
def test_both_parsers_reject_an_invalid_iso_time(tmp_path, value):
    with pytest.raises(TimestampError):
        parse_timestamp(value)
    with pytest.raises(UserError, match=r"row 2 .*not a time"), translate_read_errors("table.csv"):
        read_timestamps(tmp_path, ["2024-01-01", value])


@pytest.mark.parametrize("value", ["2024-01-03", "1700000000", "15/01/2024"])
def test_a_missing_time_is_null(tmp_path, value):
    assert read_timestamps(tmp_path, [value, "", "NaN", " NA "])[1:] == [None] * 3


def test_other_year_first_formats_are_accepted_in_files(tmp_path):
    values = ["2024-01-03 09:00", "2024-01-03 9:00", "2024/1/3 09:00", "2024.01.03 09:00", "2024-01-03 10:00:00 CET"]
    assert set(read_timestamps(tmp_path, values)) == {parse_timestamp(values[0])}
