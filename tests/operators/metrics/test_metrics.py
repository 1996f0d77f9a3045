import numpy as np
import pytest
from sklearn import metrics

from operators.metrics.classification import ClassificationMetrics
from operators.metrics.delays import DelayHistogram
from operators.metrics.time_series import DownsampledSeries

BINARY_CLASSES = {"0": 0, "1": 1}


def draw_predictions(mean, standard_deviation, row_count=200_000):
    rng = np.random.default_rng(0)
    p = 1 / (1 + np.exp(-rng.normal(mean, standard_deviation, row_count)))
    return (rng.random(row_count) < p).astype(np.int64), np.column_stack([1 - p, p])


def score_predictions(y, proba):
    model_metrics = ClassificationMetrics()
    model_metrics.add_labels(y, proba.argmax(axis=1), proba, np.arange(proba.shape[1]))
    return model_metrics


@pytest.mark.parametrize(
    ("mean", "standard_deviation"),
    [(0, 2), (-8, 2), (0, 0.002), (-6.2, 0.3)],
    ids=["even", "rare", "flat", "rare-flat"],
)
def test_binary_scores_match_scikit_learn(mean, standard_deviation):
    y, proba = draw_predictions(mean, standard_deviation)
    summary = score_predictions(y, proba).build_summary(BINARY_CLASSES, "1")
    assert summary["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, proba[:, 1]), abs=1e-4)
    assert summary["pr_auc"] == pytest.approx(metrics.average_precision_score(y, proba[:, 1]), rel=5e-3)
    assert summary["log_loss"] == pytest.approx(metrics.log_loss(y, proba))
    assert summary["error"] == pytest.approx(1 - metrics.accuracy_score(y, proba.argmax(axis=1)))
    assert summary["calibration"]["mean_probability"] == pytest.approx(proba[:, 1].mean())
    assert summary["calibration"]["true_rate"] == pytest.approx(y.mean())


def test_extreme_and_tied_probabilities_match_scikit_learn():
    p = np.array([0, 0, 0.5, 0.5, 0.5, 1, 1, 1])
    y = np.array([0, 1, 0, 1, 1, 1, 1, 0])
    summary = score_predictions(y, np.column_stack([1 - p, p])).build_summary(BINARY_CLASSES, "1")
    assert summary["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, p))
    assert summary["pr_auc"] == pytest.approx(metrics.average_precision_score(y, p))
    assert summary["log_loss"] == pytest.approx((3 * np.log(2) - 2 * np.log(1e-15)) / 8)
    assert summary["calibration"]["ece"] == pytest.approx((1 + 0.5 + 1) / 8)


def test_classes_can_be_added_and_reordered():
    rng = np.random.default_rng(1)
    proba = np.vstack([np.pad(rng.dirichlet([1, 1], 500), ((0, 0), (0, 1))), rng.dirichlet([1, 1, 1], 3000)])
    y = np.array([rng.choice(3, p=row) for row in proba])
    predicted, order = proba.argmax(axis=1), np.array([2, 0, 1])
    model_metrics, inverse_order = ClassificationMetrics(), np.argsort(order)
    model_metrics.add_labels(y[:500], predicted[:500], proba[:500, :2].copy(), np.arange(2))
    model_metrics.add_labels(inverse_order[y[500:]], inverse_order[predicted[500:]], proba[500:, order].copy(), order)
    summary = model_metrics.build_summary({"a": 0, "b": 1, "c": 2}, None)
    assert summary["roc_auc"] == pytest.approx(metrics.roc_auc_score(y, proba, multi_class="ovr"), abs=1e-4)
    assert summary["pr_auc"] == pytest.approx(metrics.average_precision_score(y, proba), abs=1e-3)
    assert summary["log_loss"] == pytest.approx(metrics.log_loss(y, proba))
    recalls = [class_metrics["recall"] for class_metrics in summary["classes"].values()]
    assert recalls == pytest.approx(metrics.recall_score(y, predicted, average=None))
    assert summary["calibration"]["mean_probability"] == pytest.approx(proba.max(axis=1).mean())


def test_missing_prediction_counts_as_error_without_log_loss():
    model_metrics = ClassificationMetrics()
    model_metrics.add_labels(np.array([0, 1]), np.array([-1, 1]), np.array([[0, 0], [0.2, 0.8]]), np.arange(2))
    summary = model_metrics.build_summary(BINARY_CLASSES, "1")
    assert (summary["error"], summary["without_probabilities"], summary["roc_auc"]) == (0.5, 1, None)
    assert summary["log_loss"] == pytest.approx(-np.log(0.8))


def test_delay_quantiles_match_numpy():
    values = np.random.default_rng(2).integers(0, 90 * 86_400_000, 50_000)
    delays = DelayHistogram()
    assert delays.build_summary() is None
    for chunk in np.split(values, 5):
        delays.add_delays(chunk)
    assert list(delays.build_summary().values()) == pytest.approx(
        np.quantile(values, [0, 0.5, 0.9, 0.99, 1]), rel=0.005
    )


def test_downsampled_series_sorts_rows_and_preserves_totals():
    series = DownsampledSeries()
    for start in np.random.default_rng(3).permutation(100) * 10_000:
        ts = np.arange(start, start + 10_000)
        series.add_rows(ts, (ts >= 600_000)[None])
    points = series.get_points(10)
    assert (points.row_counts.sum(), points.sums.sum()) == (1_000_000, 400_000)
    assert points.means[0] == pytest.approx([0] * 6 + [1] * 4, abs=0.01)
    assert len(series.get_points(10**6).ts) < 13_000
