import json
import re
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from pipeline.cli import reproduce
from pipeline.cli.main import main
from pipeline.reproduce.columns import create_real_columns
from pipeline.reproduce.comparison import compare_methods, read_published_cells
from pipeline.reproduce.methods import PAPER_METHODS
from pipeline.reproduce.scoring import RunPlan
from producers.electricity import create_electricity_source
from producers.synthetic.concepts import MovingHyperplane
from producers.synthetic.stream import Stream


def invoke_reproduce(*arguments):
    return CliRunner().invoke(main, ["reproduce", *map(str, arguments)])


@pytest.fixture
def data_directory(tmp_path):
    rng = np.random.default_rng(0)
    for directory in ("electricity", "fx"):
        (tmp_path / directory).mkdir()
    rows = (",".join(map(str, row)) + (",UP" if row[4] > 0.5 else ",DOWN") for row in rng.random((300, 8)))
    header = "date,day,period,nswprice,nswdemand,vicprice,vicdemand,transfer,class"
    (tmp_path / "electricity/market.csv").write_text("\n".join([header, *rows]))
    times = np.datetime64("2024-01-02T00:00") + np.arange(300) * np.timedelta64(10, "m")
    closes = 1.1 + rng.normal(0, 1e-3, 300).cumsum()
    rows = (f"{time}:00,{close:.5f}" for time, close in zip(times, closes, strict=True))
    (tmp_path / "fx/EURUSD.csv").write_text("\n".join(["time,close", *rows]))
    return tmp_path


def test_electricity_cells_match_the_paper(shared_data):
    [column] = create_real_columns(create_electricity_source(shared_data / "electricity/openml.csv"), [])
    method_names = ("λ-Perc", "Const. λ perc", "Perc", "PA", "PA I", "PA II")
    result = compare_methods(replace(column, methods={name: PAPER_METHODS[name] for name in method_names}), RunPlan(2))
    for name in method_names:
        assert result.cells[name].error == pytest.approx(result.get_published_cell(name).error, abs=0.02)
    assert [result.cells[name].mark for name in ("Perc", "PA I", "λ-Perc")] == ["-", "+", ""]


def test_page_has_every_published_cell_and_figure(data_directory, monkeypatch):
    monkeypatch.setattr(Stream, "default_length", 3000)
    monkeypatch.setattr(MovingHyperplane, "default_length", 720)
    monkeypatch.setitem(PAPER_METHODS, "Forgetron", {"budget 25": "forgetron:budget=25"})
    result = invoke_reproduce("--runs", 2, "--data", data_directory, "-o", data_directory / "page.html", "--json")
    assert result.exit_code == 0, result.output

    tables = json.loads(result.stdout)["tables"]
    for (table, index, method), published_cell in read_published_cells().items():
        if table != "9" or index == 0:
            cell = tables[table][index]["methods"][method]
            assert cell["paper"]["error"] == published_cell.error
            assert 0 <= cell["ours"]["error"] < 0.7
    assert tables["5"][0]["near"] >= 12

    page = (data_directory / "page.html").read_text(encoding="utf-8")
    numbers = {
        int(number) for caption in re.findall(r">Figures? ([^.<]+)", page) for number in re.findall(r"\d+", caption)
    }
    assert numbers == {*range(1, 20), 21}
    assert "substitute data" in page
    assert not re.search(r"<script|src=|https?://|\bnan\b", page)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--data", "{data}/fx"], "no files in electricity/ or fx/"),
        (["--data", "{data}", "-o", "{data}/absent/page.html"], "directory is missing"),
        (["--data", "{data}", "-o", "{data}/fx/EURUSD.csv"], "one of the data files"),
        (["--electricity", "{data}/fx/EURUSD.csv"], "day"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(data_directory, monkeypatch, arguments, cause):
    monkeypatch.delattr(reproduce, "run_reproduction")
    result = invoke_reproduce(*(argument.replace("{data}", str(data_directory)) for argument in arguments))
    assert result.exit_code == 1
    assert cause in result.output
