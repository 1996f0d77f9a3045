import pytest

from operators.inference.model_summary import summarize_model
from operators.inference.trained_model import TrainedModel
from tests.support.classifiers import ClassifierHarness, make_blobs


def test_summary_of_a_linear_model_has_its_exact_weights():
    x, y = make_blobs(300, class_count=3)
    harness = ClassifierHarness("logistic", 3, 3).learn_events(x * [1, 100, 0], y)
    summary = summarize_model(harness.model, TrainedModel(None, ["a", "b", "c"], 300, (3, 3), harness.state), "uvw")
    for label, row in zip("bc", harness.blocks["weights"], strict=True):
        assert summary["intercepts"][label] == pytest.approx(row[0])
        assert summary["weights"][label] == pytest.approx(dict(zip("uvw", row[1:], strict=True)))
    assert [summary[name] for name in ("lambda", "gradient", "memory")] == harness.get_report()[0].tolist()
