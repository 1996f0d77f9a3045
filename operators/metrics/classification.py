"""One model's cumulative classification metrics."""

import math
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from operators.compiled.arrays import FloatArray, IntArray
from operators.compiled.kernel import kernel
from operators.metrics import ranking
from operators.metrics.ranking import BIN_COUNT, get_log_odds_bin

_MIN_PROBABILITY = 1e-15
_CALIBRATION_BIN_COUNT = 10

_EVENT_COUNT, _PROBABILITY_SUM, _POSITIVE_COUNT = range(3)
_LABEL_COUNT, _PREDICTED_COUNT, _CORRECT_COUNT = range(3)


class _ClassTotals(NamedTuple):
    """The first axis of each array is the class."""

    counts: IntArray
    histograms: IntArray
    """Log-odds histograms of the class's negatives and positives."""
    calibration: FloatArray


def _create_totals(class_count: int) -> _ClassTotals:
    return _ClassTotals(
        np.zeros((class_count, 3), np.int64),
        np.zeros((class_count, 2, BIN_COUNT), np.int64),
        np.zeros((class_count, _CALIBRATION_BIN_COUNT, 3)),
    )


class ClassificationMetrics:
    """Error and recall cover every label. The other metrics cover the events that had probabilities."""

    def __init__(self) -> None:
        self._totals = _create_totals(2)
        self._top_label_bins = np.zeros((_CALIBRATION_BIN_COUNT, 3))
        self._loss_sum = 0.0

    def add_labels(self, y: IntArray, predicted_y: IntArray, proba: FloatArray, class_indexes: IntArray) -> None:
        """`y` and `predicted_y` are columns of `proba`, whose classes are `class_indexes`."""
        capacity = len(self._totals.counts)
        if (class_count := int(class_indexes.max()) + 1) > capacity:
            old_totals, self._totals = self._totals, _create_totals(max(class_count, 2 * capacity))
            for old, new in zip(old_totals, self._totals, strict=True):
                new[:capacity] = old
        self._loss_sum += _accumulate_labels(y, predicted_y, proba, class_indexes, self._totals, self._top_label_bins)

    def build_summary(self, class_indexes: dict[str, int], positive_class: str | None) -> dict[str, Any]:
        """Without `positive_class`, the AUCs are macro averages and calibration is of the top label."""
        label_count, _, correct_count = self._totals.counts.sum(axis=0).tolist()
        scored_count = int(self._top_label_bins[:, _EVENT_COUNT].sum())
        by_class = {name: self._summarize_class(index, scored_count) for name, index in class_indexes.items()}
        averaged = list(by_class.values()) if positive_class is None else [by_class[positive_class]]
        bins = self._top_label_bins
        if positive_class is not None:
            bins = self._get_calibration_bins(class_indexes[positive_class], scored_count)
        return {
            "error": _divide_or_none(label_count - correct_count, label_count),
            "log_loss": _divide_or_none(self._loss_sum, scored_count),
            "roc_auc": _average_defined([metrics["roc_auc"] for metrics in averaged]),
            "pr_auc": _average_defined([metrics["pr_auc"] for metrics in averaged]),
            "calibration": _summarize_calibration(bins),
            "without_probabilities": label_count - scored_count,
            "classes": by_class,
        }

    def _summarize_class(self, index: int, scored_count: int) -> dict[str, Any]:
        label_count, predicted_count, correct_count = self._totals.counts[index].tolist()
        negatives, positives = self._totals.histograms[index].copy()
        # Events that precede the class's first label gave it probability 0.
        negatives[0] += scored_count - negatives.sum() - positives.sum()
        return {
            "labels": label_count,
            "recall": _divide_or_none(correct_count, label_count),
            "precision": _divide_or_none(correct_count, predicted_count),
            "roc_auc": ranking.compute_roc_auc(negatives, positives),
            "pr_auc": ranking.compute_pr_auc(negatives, positives),
        }

    def _get_calibration_bins(self, index: int, scored_count: int) -> FloatArray:
        bins = self._totals.calibration[index].copy()
        bins[0, _EVENT_COUNT] += scored_count - bins[:, _EVENT_COUNT].sum()
        return bins


def _summarize_calibration(bins: FloatArray) -> dict[str, Any]:
    event_count, probability_sum, positive_count = bins.sum(axis=0).tolist()
    absolute_error = float(np.abs(bins[:, _PROBABILITY_SUM] - bins[:, _POSITIVE_COUNT]).sum())
    return {
        "ece": _divide_or_none(absolute_error, event_count),
        "mean_probability": _divide_or_none(probability_sum, event_count),
        "true_rate": _divide_or_none(positive_count, event_count),
        "bins": [
            {"events": int(count), "mean_probability": total / count, "true_rate": positives / count}
            for count, total, positives in bins.tolist()
            if count
        ],
    }


def _divide_or_none(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def _average_defined(values: list[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return fmean(defined_values) if defined_values else None


@kernel
def _accumulate_labels(
    y: IntArray,
    predicted_y: IntArray,
    proba: FloatArray,
    class_indexes: IntArray,
    totals: _ClassTotals,
    top_label_bins: FloatArray,
) -> float:
    """Update `totals` and `top_label_bins`, and return the sum of the log-losses."""
    loss_sum = 0.0
    for row in range(len(y)):
        label, predicted = y[row], predicted_y[row]
        totals.counts[class_indexes[label], _LABEL_COUNT] += 1
        if predicted >= 0:
            totals.counts[class_indexes[predicted], _PREDICTED_COUNT] += 1
            totals.counts[class_indexes[predicted], _CORRECT_COUNT] += predicted == label
        total, top_class = 0.0, 0
        for column in range(proba.shape[1]):
            total += proba[row, column]
            if proba[row, column] > proba[row, top_class]:
                top_class = column
        if not total > 0:
            continue
        loss_sum -= math.log(max(proba[row, label], _MIN_PROBABILITY))
        _update_calibration(top_label_bins, proba[row, top_class], top_class == label)
        for column in range(proba.shape[1]):
            probability, is_positive = proba[row, column], column == label
            bin_index = get_log_odds_bin(probability / (total - probability))
            totals.histograms[class_indexes[column], int(is_positive), bin_index] += 1
            _update_calibration(totals.calibration[class_indexes[column]], probability, is_positive)
    return loss_sum


@kernel(inline=True)
def _update_calibration(bins: FloatArray, probability: float, is_positive: bool) -> None:
    index = min(int(probability * _CALIBRATION_BIN_COUNT), _CALIBRATION_BIN_COUNT - 1)
    bins[index, _EVENT_COUNT] += 1
    bins[index, _PROBABILITY_SUM] += probability
    bins[index, _POSITIVE_COUNT] += is_positive
