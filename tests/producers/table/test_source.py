import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd

import duckdb
import pytest

from operators.errors import UserError
from operators.serde.timestamps import parse_timestamp
from producers.table.roles import ColumnSelection
from producers.table.source import create_table_source
from producers.table.table import SAMPLE_ROW_COUNT, ReadOptions
from tests.support.sources import collect_events, write_file

BASE_CSV = """when,shop,amount,label
2024-01-03 10:00:00,café,1234.5,yes
2024-01-15 11:00:00,bar,?,no
2024-02-20 12:30:00,bar,-7.25,no
"""
HEADER, *ROWS = BASE_CSV.splitlines(keepends=True)
TIMES = [parse_timestamp(row[:19]) for row in ROWS]
ARFF = """% A comment
@RELATION shops
@attribute when date "yyyy-MM-dd HH:mm:ss"
@attribute 'shop' {bar, 'café'}
@attribute amount real
@attribute label {no,yes}
@data
"2024-01-03 10:00:00", 'café', 1234.5, yes
% Another
'2024-01-15 11:00:00',bar,?,no
{0 '2024-02-20 12:30:00', 2 -7.25}
"""
JSON_LINES = """{"when": "2024-01-03T10:00:00Z", "shop": "café", "amount": 1234.5, "label": "yes"}
{"label": "no", "when": "2024-01-15T12:00:00+01:00", "shop": "bar"}
{"when": "2024-02-20T12:30:00Z", "shop": "bar", "amount": "-7.25", "label": "no"}
"""


def create_zip(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in members.items():
            archive.writestr(name.replace("_", "."), text)
    return data.getvalue()


def replace_dates(*dates):
    return HEADER + "".join(f'"{date}"{row[19:]}' for date, row in zip(dates, ROWS, strict=True))


def read_events(directory, content, options=None, **selection):
    return collect_events(
        create_table_source([write_file(directory, content)], ColumnSelection(**selection), options or ReadOptions())
    )


VARIANTS = {
    "clean": BASE_CSV,
    "tabs": BASE_CSV.replace(",", "\t"),
    "german": BASE_CSV.replace(",", ";").replace("1234.5", "1.234,5").replace("-7.25", "-7,25"),
    "money": BASE_CSV.replace("1234.5", '"$1,234.50"').replace("-7.25", "($7.25)"),
    "mixed line ends": BASE_CSV.replace("\n", "\r\n", 2),
    "title and empty rows": "Sales report\nExported,2024-03-01\n\n" + BASE_CSV.replace("yes\n", "yes\n \n") + ",,,\n",
    "units row": HEADER + "UTC,,EUR,\n" + "".join(ROWS),
    "trailing separator": BASE_CSV.replace("\n", ",\n"),
    "spaces and case": BASE_CSV.replace(",", ", ").replace("when", "When").replace("5, no", "5, no "),
    "newest first": HEADER + "".join(ROWS[::-1]),
    "day first": replace_dates("03/01/2024 10:00", "15/01/2024 11:00", "20/02/2024 12:30"),
    "month first": replace_dates("1/3/24 10:00 AM", "1/15/24 11:00 AM", "2/20/24 12:30 PM"),
    "month names": replace_dates("Jan 3, 2024 10:00", "Jan 15, 2024 11:00", "Feb 20, 2024 12:30"),
    "zones": replace_dates(
        *(
            f"{day}.2024 {time_of_day}:00.000 GMT+0100"
            for day, time_of_day in [("03.01", "11:00"), ("15.01", "12:00"), ("20.02", "13:30")]
        )
    ),
    "epoch seconds": replace_dates(*(time // 1000 for time in TIMES)),
    "epoch microseconds": replace_dates(*(time * 1000 for time in TIMES)),
    "utf-16": BASE_CSV.encode("utf-16"),
    "byte-order mark": BASE_CSV.encode("utf-8-sig"),
    "gzip": gzip.compress(BASE_CSV.encode()),
    "bzip2": bz2.compress(BASE_CSV.encode()),
    "xz": lzma.compress(BASE_CSV.encode()),
    "zstd": zstd.compress(BASE_CSV.encode()),
    "zip": create_zip(readme_txt="About the data", data_csv=BASE_CSV),
    "arff": ARFF,
    "json lines": JSON_LINES,
}


def assert_equals_base_table(events):
    assert events["ts"] == TIMES
    assert events["x"] == {"amount": [1234.5, None, -7.25], "shop": ["café", "bar", "bar"]}
    assert events["y"] == ["yes", "no", "no"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variants_produce_the_same_events(tmp_path, variant):
    assert_equals_base_table(read_events(tmp_path, VARIANTS[variant], time="when"))


def test_parquet_file_name_may_contain_glob_characters(tmp_path):
    rows = f"read_csv('{write_file(tmp_path, BASE_CSV)}', nullstr = '?', types = {{label: VARCHAR}})"
    duckdb.sql(f"COPY (FROM {rows}) TO '{tmp_path}/out.parquet'")
    path = (tmp_path / "out.parquet").rename(tmp_path / "it's [1]*.parquet")
    assert_equals_base_table(collect_events(create_table_source([path], ColumnSelection(time="when"))))


def test_several_files_are_matched_by_column_name(tmp_path):
    first = write_file(tmp_path, HEADER + ROWS[2] + ROWS[1], "a.csv")
    second = write_file(tmp_path, "LABEL;amount;shop;when\nyes;1234.5;café;2024-01-03 10:00", "b.csv")
    assert_equals_base_table(collect_events(create_table_source([first, second], ColumnSelection(time="when"))))


@pytest.mark.parametrize(
    ("content", "names", "y"),
    [
        ('a,y\n1,"\\"p\\""\n2,"\\"p\\""\n', ["a"], ['"p"', '"p"']),
        ("1,2,0\n3,4,1.0\n", ["x1", "x2"], [0, 1]),
        ("A title\n1,2,true\n3,4,FALSE\n", ["x1", "x2"], [True, False]),
        ("1,5;2,5;a\n3,5;4,5;A\n", ["x1", "x2"], ["a", "A"]),
        ("1.5 2 Up\n3.5 4 up\n1 1 up\n", ["x1", "x2"], ["up", "up", "up"]),
        ("a,y\n1,1\n2,1\n3,1.0\n4,TRUE\n5,other\n", ["a"], ["1", "1", "1", "1", "other"]),
        ("a,x,p\nb,x,e\na,y,p\nb,y,e\n", ["x1", "x2"], list("pepe")),
        ("cap,stem,kind\na,x,p\nb,x,e\na,y,p\n", ["cap", "stem"], list("pep")),
        (",0,1,2\n0,5,6,1\n1,7,8,?\n", ["0", "1"], [1, None]),
        ('{"a": {"b": 1, "c": [1, 2]}, "y": 1}\n', ["a.b", "a.c.0", "a.c.1"], [1]),
    ],
)
def test_headers_and_labels(tmp_path, content, names, y):
    events = read_events(tmp_path, content)
    assert list(events["x"]) == names
    assert repr(events["y"]) == repr(y)


def test_ids_and_times_are_not_features_unless_selected(tmp_path):
    rows = (f"{n * 7},ref-{n}x,2024-01-01,{1_700_000_000 - n},{n % 9},{n % 5},{n % 2}\n" for n in range(120))
    path = write_file(tmp_path, "orderId,code,day,created_at,time,shop_id,y\n" + "".join(rows))
    source = create_table_source([path])
    assert source.feature_names == ["time", "shop_id"]
    assert "orderId, code, day, created_at" in source.notes[0]
    selected = collect_events(
        create_table_source([path], ColumnSelection(features=["orderid", "6"], categorical=["shop_id"]))
    )
    assert [column[1] for column in selected["x"].values()] == [7.0, "1"]


def test_key_id_and_label_time(tmp_path):
    content = "t,known,card,n,x,y\n1700000000,1700000060,007,01,1,1\n1700000000,,,02,2,0\n"
    events = read_events(tmp_path, content, time="t", label_time="known", key="card", id="n")
    assert events["ts"] == [1_700_000_000_000, 1_700_000_000_001]
    assert events["label_ts"][0] == 1_700_000_060_000
    assert (events["keys"], events["ids"], events["y"]) == ([b"007", None], ["01", "02"], [1, None])
    assert list(events["x"]) == ["x"]


def test_ids_depend_only_on_the_content(tmp_path):
    ids = read_events(tmp_path, BASE_CSV)["ids"]
    assert ids == read_events(tmp_path, VARIANTS["tabs"])["ids"]
    assert not set(ids) & set(read_events(tmp_path, BASE_CSV.replace("1234", "99"))["ids"])


def test_an_initially_empty_column_is_typed_by_later_rows(tmp_path):
    events = read_events(tmp_path, "a,b,c,y\n" + "1,,,0\n" * SAMPLE_ROW_COUNT + "1,2.5,new,1\n")
    assert (events["x"]["b"][-2:], events["x"]["c"][-2:]) == ([None, 2.5], [None, "new"])


@pytest.mark.parametrize(
    ("content", "selection", "message"),
    [
        ("", {}, "is empty"),
        (HEADER, {}, "no data rows"),
        ("1\n2\n3\n", {}, "one column"),
        (BASE_CSV, {"label": "fraud"}, "no column 'fraud'.*when, shop"),
        (BASE_CSV, {"features": ["label"]}, "is the label"),
        (BASE_CSV, {"time": "when", "label_time": "when"}, "--label-time 'when'.*future"),
        (replace_dates("31/01/2024", "01/02/24", "02/02/2024"), {"time": "when"}, "row 2 .*not a time"),
        ("d,t,x,y\n2024-01-03,10:00,1,0\n2024-01-04,,2,1\n", {"time": "d"}, "row 2 has no time"),
        (BASE_CSV, {"time": "shop"}, "not a date"),
        (BASE_CSV + "2024-03-01,bar,1\n", {}, "row 4 has fewer"),
        (BASE_CSV + "2024-03-01,bar,1,5,no\n", {}, "row 4 has more"),
        ("a,y\n" + "1,0\n" * 3000 + "o'no,1\n", {}, "row 3001 has, in column 'a', 'o'no'"),
        ("a,y\n1,0.1\n2,0.2\n3,0.3\n", {}, "does not hold classes"),
        ('{"a": 1, "y": 0}\n{"a": 1, "y": 1, "late": 1}', {}, "--label"),
        (create_zip(a_csv=BASE_CSV, b_csv=BASE_CSV), {}, "contains 2 files"),
        (gzip.compress(BASE_CSV.encode(), mtime=0)[:-9], {}, "cannot be decompressed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, content, selection, message):
    with pytest.raises(UserError, match=f"table.csv: .*{message}"):
        read_events(tmp_path, content, **selection)


@pytest.mark.parametrize(
    ("content", "option", "options", "time", "x"),
    [
        ("t,x,y\n01/02/2024,1,0\n", "day-first", ReadOptions(time_format="day-first"), "2024-02-01", 1),
        ("t,x,y\n45292.5,1,0\n", "spreadsheet", ReadOptions(time_format="spreadsheet"), "2024-01-01T12:00", 1),
        ("t,x,y\n960507,1,0\n", "pattern", ReadOptions(time_format="%y%m%d"), "1996-05-07", 1),
        ("t;x;y\n2024-01-01;1,234;0\n", "--decimal", ReadOptions(decimal_mark="comma"), "2024-01-01", 1.234),
        (b"t,x,y\n2024-01-01,\xe9,0\n", "--encoding", ReadOptions(encoding="cp1252"), "2024-01-01", "é"),
    ],
)
def test_ambiguous_input_requires_an_option(tmp_path, content, option, options, time, x):
    with pytest.raises(UserError, match=option):
        read_events(tmp_path, content, time="t")
    events = read_events(tmp_path, content, options, time="t")
    assert (events["ts"], events["x"]) == ([parse_timestamp(time)], {"x": [x]})


@pytest.mark.parametrize(
    ("name", "rows", "features", "classes"),
    [
        ("weather.csv", 18_159, 8, 2),
        ("bike.csv", 17_379, 4, 2),
        ("keystroke.arff", 1600, 10, 4),
        ("ozone.csv", 2536, 72, 2),
        ("credit.csv", 50_000, 28, 2),
        ("insects.csv.gz", 24_150, 33, 6),
        ("gas.csv.gz", 5933, 128, 6),
        ("spam.arff.gz", 6213, 499, 2),
    ],
)
def test_real_streams(shared_data, name, rows, features, classes):
    batches = list(create_table_source([shared_data / "streams" / name]).read_batches())
    y = [label for batch in batches for label in batch.y]
    width = len(batches[0].x) if isinstance(batches[0].x, dict) else batches[0].x.shape[1]
    assert (len(y), width, len(set(y))) == (rows, features, classes)


def test_a_long_descending_file_with_ties_equals_the_ascending_file(tmp_path):
    rows = [f"{1_700_000_000 + index // 3},{index % 97 / 7},{index % 2}\n" for index in range(70_000)]
    oldest, newest = (read_events(tmp_path, "at,x,y\n" + "".join(order), time="at") for order in (rows, rows[::-1]))
    assert len(oldest["ts"]) == len(rows)
    assert newest == oldest
