import math
from datetime import UTC, datetime

import numpy as np
import pytest

from operators.durations import parse_duration
from operators.errors import UserError
from operators.serde.timestamps import parse_timestamp
from producers.fx.source import FxOptions, create_fx_source
from producers.timing import LabelDelay
from tests.support.sources import collect_events, write_file

START, MINUTE = parse_timestamp("2024-03-14"), 60_000
CLOSES = [1.1 + step / 1000 for step in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 12, 11, 15, 14)]
MINUTES = [*range(0, 150, 10), 600]


def format_rows(template="{time:%Y-%m-%d %H:%M},{price}", minutes=MINUTES, prices=CLOSES):
    times = (datetime.fromtimestamp((START + minute * MINUTE) / 1000, UTC) for minute in minutes)
    return [
        template.format(time=time, price=price, low=price - 0.01, high=price + 0.01) + "\n"
        for time, price in zip(times, prices, strict=True)
    ]


def read_events(directory, rows, name="eur_usd.csv", **options):
    return collect_events(create_fx_source([write_file(directory, "".join(rows), name)], FxOptions(**options)))


def test_an_event_has_its_bar_end_time_and_is_labelled_at_the_next_close(tmp_path):
    events = read_events(tmp_path, format_rows())
    assert events["ts"] == [START + (minute + 10) * MINUTE for minute in MINUTES[10:]]
    assert events["y"] == [1, None, 0, 1, None, None]
    assert events["label_ts"][0] == events["ts"][1]
    assert set(events["keys"]) == {b"EURUSD"}
    returns = [1e4 * math.log(CLOSES[index] / CLOSES[index - 1]) for index in range(11, 1, -1)]
    assert [column[1] for column in events["x"].values()] == pytest.approx(returns)


def test_paper_mode_uses_closes_and_labels_ties(tmp_path):
    events = read_events(tmp_path, format_rows(), paper=True)
    assert [column[0] for column in events["x"].values()] == CLOSES[9::-1]
    assert events["y"] == [1, 1, 1, 0, 1, None, None]


@pytest.mark.parametrize("horizon", ["2", "20m"])
def test_a_longer_horizon(tmp_path, horizon):
    events = read_events(tmp_path, format_rows(), horizon=LabelDelay.parse(horizon))
    assert events["y"] == [1, 0, 1, None, None, None]
    assert events["label_ts"][0] == events["ts"][2]


@pytest.mark.parametrize(
    "rows",
    [
        format_rows()[::-1],
        format_rows()[8:] + format_rows()[:8],
        format_rows("{time:%Y.%m.%d,%H:%M},{high},{high},{low},{price},7"),
        format_rows("EUR/USD,{time:%Y%m%d %H:%M:%S}.000,{low},{high}"),
        format_rows("{time:%Y%m%d %H%M%S}000,{low},{high},0"),
        ["Price,Close,Volume\nTicker,EURUSD=X,EURUSD=X\nDate,,\n", *format_rows("{time},{price},0")],
        ["Ask;Bid;Time\n", *format_rows("{high};{low};{time:%d/%m/%Y %H:%M}"), "null;null;15/03/2024 00:00\n"],
    ],
    ids=["newest first", "unordered", "ohlc", "quotes", "compact times", "three headers", "null row"],
)
def test_layouts_agree(tmp_path, rows):
    events, expected = read_events(tmp_path, rows), read_events(tmp_path, format_rows())
    assert (events["ts"], events["y"], events["keys"]) == (expected["ts"], expected["y"], expected["keys"])
    assert events["x"]["return_0"] == pytest.approx(expected["x"]["return_0"])


def test_an_hour_repeated_by_a_dst_change_is_dropped(tmp_path):
    repeated_rows = format_rows(minutes=MINUTES[9:14], prices=[9.0] * 5)
    assert read_events(tmp_path, [*format_rows()[:15], *repeated_rows, format_rows()[15]]) == read_events(
        tmp_path, format_rows()
    )


def test_bars_do_not_include_later_ticks(tmp_path):
    rng = np.random.default_rng(0)
    minutes = np.cumsum(rng.integers(1, 200, 300)) / 60
    prices = (1 + rng.random(300) / 100).round(6).tolist()
    events = read_events(tmp_path, format_rows("{time},{price}", minutes, prices), paper=True)
    assert len(events["ts"]) > 30
    for ts, close in zip(events["ts"], events["x"]["close_0"], strict=True):
        assert ts % (10 * MINUTE) == 0
        assert close == prices[np.searchsorted(minutes, (ts - START) / MINUTE) - 1]


def test_bars_are_never_finer_than_the_file(tmp_path):
    assert read_events(tmp_path, format_rows(), bar_ms=MINUTE) == read_events(tmp_path, format_rows())


def test_pairs_are_merged_by_time_and_can_be_filtered(tmp_path):
    paths = [write_file(tmp_path, "".join(format_rows()), name) for name in ("USDJPY.csv", "gold.csv")]
    events = collect_events(create_fx_source(paths))
    assert events["keys"] == [b"USDJPY", b"gold"] * 6
    assert (np.diff(events["ts"]) > 0).all()
    assert len(set(events["ids"])) == 12
    assert set(collect_events(create_fx_source(paths, FxOptions(pairs=["usd/jpy"])))["keys"]) == {b"USDJPY"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (format_rows()[:10], "too few prices"),
        (["time,a,b\n", *format_rows("{time},{low},{high}")], "--price"),
        (["bid,ask\n1,2\n"], "--time"),
    ],
)
def test_invalid_files_are_rejected(tmp_path, rows, message):
    with pytest.raises(UserError, match=message):
        read_events(tmp_path, rows)


@pytest.mark.parametrize(
    ("name", "bar", "last_end", "last_close"),
    [
        ("EURUSD_M15_2025.csv", "15m", "2026-02-13T22:00", 1.18655),
        ("HISTDATA_COM_ASCII_EURUSD_M12019.zip", "10m", "2019-12-31T17:00", 1.12076),
        ("layouts/bid_ask_ticks.csv", "1m", "2013-01-01T22:36", 86.845),
        ("layouts/dukascopy_gmt_time.csv", "1h", "2020-10-26T07:00", 1.1834),
        ("layouts/histdata_ascii_m1.csv", "10m", "2017-01-03T12:00", 1.04176),
        ("layouts/investing_com_eurusd_daily.csv", "1d", "2019-03-05", 1.134),
        ("layouts/mt4_export.csv", "10m", "2023-07-17T01:00", 0.85744),
        ("layouts/mt5_chart_save_utf16.csv", "15m", "2023-04-17T21:00", 1.0922),
        ("layouts/mt5_export_tab.csv", "15m", "2020-02-24T19:45", 1.08638),
        ("layouts/yahoo_eurjpy_decimal_comma.csv", "1d", "2026-01-20", 184.147995),
        ("layouts/yahoo_eurusd_daily.csv", "1d", "2022-08-21", 1.003915),
        ("layouts/ecb_eurofxref-hist.csv", "1d", "2026-04-14", 1.1684),
    ],
)
def test_real_layouts(shared_data, name, bar, last_end, last_close):
    pairs = ["EURUSD"] if "ecb" in name else []
    options = FxOptions(min(parse_duration(bar), 10 * MINUTE), paper=True, pairs=pairs)
    events = collect_events(create_fx_source([shared_data / "fx" / name], options))
    assert np.median(np.diff(events["ts"])) == parse_duration(bar)
    assert events["ts"][-1] == parse_timestamp(last_end)
    assert events["x"]["close_0"][-1] == pytest.approx(last_close)
