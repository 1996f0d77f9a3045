import json
import os
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics

from operators.config import ModelConfig
from operators.estimators import load
from pipeline.cli.main import main
from pipeline.cli.reporting import present_report
from pipeline.evaluation.offline import create_processor, process_source
from pipeline.evaluation.report import EvaluationReport
from producers.source import EventBatch, Source
from producers.timing import LabelDelay, LabelTiming

MODEL = "lambda-perceptron"


def run_evaluate(*arguments):
    return CliRunner().invoke(main, ["evaluate", *map(str, arguments)], catch_exceptions=False)


def make_source(name, y, key=b"k"):
    x = np.random.default_rng(0).normal(size=(len(y), 2)) + (np.array(y) == "a")[:, None]
    events = EventBatch(list(range(len(y))), np.arange(len(y)) * 1000, [key] * len(y), x, y)
    return Source(name, lambda: iter([events]), len(y))


def make_labels(first, seed):
    return [first, *np.random.default_rng(seed).choice(["a", "b"], 999, p=[0.3, 0.7]).tolist()]


def add_source_to_report(report, source, delay=0):
    """Return the published predictions, and the published probabilities of class `a`."""
    timing, predicted, probabilities = LabelTiming(LabelDelay(delay, delay)), [], []
    processor = create_processor(source, timing, ModelConfig(model=(MODEL,)))
    for result in process_source(processor, source, timing):
        report.add_result(result)
        classes, batch = [*result.classes, None], result.predictions
        predicted += [classes[index] for index in batch.y]
        has_class = "a" in classes
        probabilities += batch.proba[:, classes.index("a")].tolist() if has_class else [np.nan] * len(batch.y)
    return predicted, probabilities


def test_report_merges_processors_with_different_class_orders():
    report, first, second = EvaluationReport("two"), make_labels("a", 1), make_labels("b", 2)
    published = (
        add_source_to_report(report, make_source("one", first, b"k1"), 5),
        add_source_to_report(report, make_source("two", second, b"k2"), 5),
    )
    predicted, probabilities = (np.array([*one, *two]) for one, two in zip(*published, strict=True))
    y, has_probability, summary = np.array(first + second), ~np.isnan(probabilities), report.build_summary()
    assert (summary["events"], summary["positive_class"]) == (2000, "a")
    assert summary["error"] == np.mean(predicted != y)
    assert summary["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(y[has_probability] == "a", probabilities[has_probability]), abs=1e-4
    )
    assert summary["log_loss"] == pytest.approx(
        metrics.log_loss(y[has_probability] == "a", probabilities[has_probability]), rel=1e-4
    )
    assert [(entry["key"], entry["error"][MODEL]) for entry in summary["keys"]] == [
        ("k1", np.mean(predicted[:1000] != y[:1000])),
        ("k2", np.mean(predicted[1000:] != y[1000:])),
    ]


@pytest.mark.parametrize("delay", [0, 48])
def test_baselines_are_subject_to_label_delay(delay):
    report, y = EvaluationReport("one"), make_labels("b", 3)
    add_source_to_report(report, make_source("one", y), delay)
    summary, lag = report.build_summary(), delay + 1
    assert summary["baselines"]["last_label"] == (lag + np.sum(np.array(y[lag:]) != y[:-lag])) / 1000
    assert summary["baselines"]["majority"] == pytest.approx((lag + y[lag:].count("a")) / 1000, abs=0.01)
    assert summary["label_delay"]["median"] == pytest.approx(1000 * lag, rel=0.005)


def test_challenger_metrics_equal_standalone_metrics():
    stream, challenger = ("gaussian", "--events", 2000, "--delay", 10, "--json"), f"{MODEL}:scale=false"
    joint_summary = json.loads(run_evaluate(*stream, "--model", MODEL, "--model", challenger).stdout)
    solo_summary = json.loads(run_evaluate(*stream, "--model", MODEL, "--no-scale").stdout)
    assert joint_summary["error"] == joint_summary["models"][MODEL]["error"] != solo_summary["error"]
    assert joint_summary["models"][challenger] == solo_summary["models"][challenger]


def test_electricity_error_matches_paper(shared_data):
    path = shared_data / "electricity" / "openml.csv"
    summary = json.loads(run_evaluate("electricity", path, "--model", MODEL, "--no-scale", "--json").stdout)
    assert summary["events"] == 45_312
    assert summary["error"] == pytest.approx(0.299, abs=0.003)
    assert summary["baselines"]["last_label"] == pytest.approx(0.147, abs=0.001)


def test_labels_are_escaped_in_terminal_and_html(tmp_path, capsys):
    markup_label, report = "<b>[bold]\x1b[2J", EvaluationReport("<i>")
    add_source_to_report(report, make_source("one", ["a", markup_label] * 200))
    present_report(report, False, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert r"<b>[bold]\x1b[2J" in capsys.readouterr().out
    assert "&lt;b&gt;[bold]" in page
    assert "<b>" not in page
    assert all(f'aria-label="{title}' in page for title in ("Error", "Forgetting", "Gradient", "Alerts"))


@pytest.mark.parametrize("y", [[None] * 5, ["a"], ["a"] * 300], ids=["unlabelled", "one event", "one class"])
def test_degenerate_stream_produces_report(y, tmp_path, capsys):
    report = EvaluationReport("little")
    add_source_to_report(report, make_source("one", y))
    present_report(report, False, tmp_path / "report.html")
    assert f"{len(y)} events" in capsys.readouterr().out
    assert report.build_summary()["log_loss"] is None


@pytest.mark.parametrize(("name", "expected_text"), [("data.csv", ".html"), ("absent/page.html", "absent")])
def test_invalid_report_path_is_rejected_before_evaluation(name, expected_text, tmp_path):
    result = run_evaluate("gaussian", "--report", tmp_path / name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected_text in result.stderr


def test_model_name_can_equal_baseline_name():
    summary = json.loads(run_evaluate("gaussian", "--events", 300, "--model", "majority", "--json").stdout)
    assert summary["models"].keys() == {"majority"}
    assert summary["baselines"].keys() == {"majority", "last_label"}


def test_missing_model_directory_is_rejected_before_evaluation(tmp_path):
    result = run_evaluate("gaussian", "--save-model", tmp_path / "absent" / "model")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "absent" in result.stderr


@pytest.mark.parametrize("output_options", [[], ["--json"]], ids=["tables", "json"])
def test_files_are_written_when_standard_output_is_closed(output_options, tmp_path):
    model_path, report_path = tmp_path / "saved.model", tmp_path / "report.html"
    command = [sys.executable, "-c", "from pipeline.cli.main import main; main()", "evaluate", "gaussian"]
    options = ["--events", "300", "--model", MODEL, "--save-model", model_path, "--report", report_path]
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as closed_pipe:
        subprocess.run([*command, *options, *output_options], stdout=closed_pipe, timeout=300)
    assert load(model_path).predict(np.zeros((3, 2))).shape == (3,)
    assert "300 events" in report_path.read_text(encoding="utf-8")
