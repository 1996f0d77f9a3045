"""The buffer through which kernels pass an alert or a recovery to Python. NaN means unknown."""

import math
from typing import NamedTuple

import numpy as np

from operators.compiled.arrays import Array, FloatArray, Record
from operators.compiled.intrinsics import mark_cold
from operators.compiled.kernel import kernel
from operators.compiled.layout import Shape
from operators.compiled.pointers import take
from operators.drift import mean_shift
from operators.drift.contrasts import get_contrast
from operators.drift.error_cusum import LABEL_COUNT
from operators.drift.feature_monitor import FeatureMonitor
from operators.drift.label_monitor import LabelMonitor
from operators.drift.records import create_record_dtype, take_record

SUMMARY = create_record_dtype(
    "kind episode onset is_sudden label_count error_before error_after lambda_before lambda_after closed_kind outcome"
)
_SHIFT = create_record_dtype("z_score score_index class_index mean_before mean_after attribution")
_SUMMARY_SIZE, _SHIFT_SIZE = SUMMARY.itemsize // 8, _SHIFT.itemsize // 8
ALL_CLASSES = np.int64(-1)


class Evidence(NamedTuple):
    summary: Record
    feature_shifts: Array
    """One `_SHIFT` per feature: its largest deviation, raw means and attribution for the error run."""
    class_weights: FloatArray
    """For each class: its unnormalized frequency before and after the change."""


def get_evidence_size(shape: Shape) -> int:
    feature_count, class_count = shape
    return _SUMMARY_SIZE + _SHIFT_SIZE * feature_count + 2 * class_count


def read_evidence(evidence: FloatArray, shape: Shape) -> Evidence:
    """Return views of `evidence` for Python, in which `feature_shifts` is a structured array."""
    ends = np.cumsum([_SUMMARY_SIZE, _SHIFT_SIZE * shape[0], 2 * shape[1]])
    summary, shifts, class_weights, _ = np.split(evidence, ends)
    return Evidence(summary.view(SUMMARY)[0], shifts.view(_SHIFT), class_weights.reshape(-1, 2))


@kernel(inline=True)
def take_evidence(evidence: FloatArray, feature_count: int, class_count: int) -> Evidence:
    summary, end = take_record(evidence, 0, SUMMARY)
    feature_shifts, end = take(evidence, end, (feature_count, _SHIFT_SIZE))
    return Evidence(summary, feature_shifts, take(evidence, end, (class_count, 2))[0])


@kernel(inline=False)
def write_errors(summary: Record, before: Record, since: Record, position: Record) -> None:
    """Write the baseline error at `before`, and the error of the labels between `since` and `position`."""
    mark_cold()
    summary.onset = before.ts
    summary.label_count = position.label_count - since.label_count if position.ts >= before.ts else 0.0
    summary.error_before = before.baseline_error if before.label_count else math.nan
    summary.lambda_before = before.forgetting_factor if before.label_count else math.nan
    error_count = position.error_count - since.error_count
    summary.error_after = error_count / summary.label_count if summary.label_count else math.nan
    summary.lambda_after = position.forgetting_factor if position.label_count else math.nan


@kernel(inline=True)
def write_shifts(shifts: FloatArray, features: FeatureMonitor, labels: LabelMonitor, by_class: bool) -> None:
    has_attribution = by_class and labels.reference_cusum.stats.peak_likelihood_ratio != 0
    for j in range(len(shifts)):
        shift = take_record(shifts, j * _SHIFT_SIZE, _SHIFT)[0]
        shift.z_score = 0.0
        shift.attribution = labels.reference.feature_attribution[j] if has_attribution else 0.0
        shift.mean_before, shift.mean_after = features.baseline_means[j], features.recent_means[j]
    for label in range(ALL_CLASSES, len(labels.contrasts.test_stats) if by_class else 0):
        test = features.test if label == ALL_CLASSES else get_contrast(labels.contrasts, label)
        _update_largest_shifts(shifts, test, label)


@kernel(inline=False)
def _update_largest_shifts(shifts: FloatArray, test: mean_shift.MeanShiftTest, label: int) -> None:
    mark_cold()
    score_count, width = test.moments.shape[1:]
    moments = take(test.moments, 0, (mean_shift.ROW_COUNT, score_count * width))[0]
    for window in range(mean_shift.WINDOW_COUNT if test.stats.age >= 2 else 0):
        for i in range(score_count * width):
            deviation, variance = mean_shift.compute_deviation(test.stats, moments, window, i, 1.0)
            shift = take_record(shifts, i % width * _SHIFT_SIZE, _SHIFT)[0]
            if deviation * deviation > variance * shift.z_score**2.0:
                shift.z_score = deviation / math.sqrt(variance)
                shift.score_index, shift.class_index = i // width, label


@kernel(inline=True)
def write_class_weights(class_weights: FloatArray, labels: LabelMonitor, from_error_run: bool) -> None:
    """Write the class frequencies. The windows lag a CUSUM alarm, which sets `from_error_run`."""
    moments = labels.balance_test.moments
    cusum = labels.reference_cusum
    if labels.model_cusum.stats.max_likelihood_ratio > cusum.stats.max_likelihood_ratio:
        cusum = labels.model_cusum
    for label in range(len(class_weights)):
        prior, deviation = moments[mean_shift.MEAN, 0, label], moments[mean_shift.SHORT, 0, label]
        recent_prior = max(prior + deviation / math.sqrt(mean_shift.BLOCK_SIZE), 0.0)
        class_weights[label, 0] = prior
        class_weights[label, 1] = cusum.run_counts[label, LABEL_COUNT] if from_error_run else recent_prior
