"""One-vs-rest tests for a change in the class-conditional scores. Two classes need only one test.

Each class is compared with the other classes in the same block, so a shift common to all classes cancels.
"""

import math
from typing import NamedTuple

from operators.compiled.arrays import FloatArray, Record
from operators.compiled.intrinsics import mark_cold
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take
from operators.drift import mean_shift
from operators.drift.records import create_record_dtype, fill_zeros, take_record
from operators.drift.scores import SCORE_COUNT, FeatureScaler, estimate_autocorrelation

_MEAN_SAMPLE_SIZE = 64.0
_STATS = create_record_dtype("max_evidence strongest_class")


class ClassContrasts(NamedTuple):
    stats: Record
    """The maximum evidence in the last block that had at least two classes, and the class that had it."""
    counts: FloatArray
    """The current block's label count for each class. `sums` has the sums of their scores."""
    sums: FloatArray
    total_counts: FloatArray
    """Each class's label count since the last reset."""
    means: FloatArray
    test_stats: FloatArray
    moments: FloatArray


@kernel(inline=True)
def take_class_contrasts(
    state: FloatArray, offset: int, feature_count: int, class_count: int
) -> tuple[ClassContrasts, int]:
    test_count = class_count if class_count > 2 else 1
    stats, end = take_record(state, offset, _STATS)
    counts, end = take(state, end, class_count)
    sums, end = take(state, end, (class_count, SCORE_COUNT, feature_count))
    total_counts, end = take(state, end, class_count)
    means, end = take(state, end, (class_count, SCORE_COUNT, feature_count))
    test_stats, end = take(state, end, (test_count, mean_shift.TEST_STATS_SIZE))
    moments, end = take(state, end, (test_count, mean_shift.ROW_COUNT, SCORE_COUNT, feature_count))
    return ClassContrasts(stats, counts, sums, total_counts, means, test_stats, moments), end


@kernel(inline=True)
def get_contrast(contrasts: ClassContrasts, label: int) -> mean_shift.MeanShiftTest:
    stats = take_record(contrasts.test_stats, label * mean_shift.TEST_STATS_SIZE, mean_shift.TEST_STATS)[0]
    return mean_shift.MeanShiftTest(stats, contrasts.moments[label])


@kernel(inline=True)
def get_strongest_contrast(contrasts: ClassContrasts) -> mean_shift.MeanShiftTest:
    return get_contrast(contrasts, int(contrasts.stats.strongest_class))


@kernel(inline=True)
def update_contrasts(
    contrasts: ClassContrasts, scaler: FeatureScaler, scratch: FloatArray, max_inflation: float, block_start: Record
) -> None:
    """Consume the current block. `scratch` fits one event's scores, and is zero before and after."""
    counts, width = contrasts.counts, scratch.size
    sums, total = take(contrasts.sums, 0, (len(counts), width))[0], take(scratch, 0, width)[0]
    block_size, max_evidence = 0.0, -1.0
    for label, count in enumerate(counts):
        if count:
            block_size += count
            _convert_to_residuals(contrasts, label, sums[label], total)
    for label, count in enumerate(counts):
        if 0 < count < block_size and label < len(contrasts.test_stats):
            test, class_fraction = get_contrast(contrasts, label), count / block_size
            differences = take(test.moments, mean_shift.SUMS * width, width)[0]
            for i in range(width):
                differences[i] = sums[label, i] - class_fraction * total[i]
            if test.stats.age < 16 or int(test.stats.age) % 4 == 0:
                estimate_autocorrelation(scaler, test.moments[mean_shift.MIN_INFLATION])
            mean_shift.update_test(test, count * (1.0 - class_fraction), max_inflation, block_start)
            if test.stats.max_evidence > max_evidence:
                max_evidence = contrasts.stats.max_evidence = test.stats.max_evidence
                contrasts.stats.strongest_class = label
        if count:
            fill_zeros(sums[label])
            counts[label] = 0.0
    fill_zeros(total)


@kernel(inline=True)
def _convert_to_residuals(contrasts: ClassContrasts, label: int, sums: FloatArray, total: FloatArray) -> None:
    """Subtract the class mean from `sums`, so that prior shift alone changes no contrast."""
    count, previous_count = contrasts.counts[label], contrasts.total_counts[label]
    means = take(contrasts.means, label * len(sums), len(sums))[0]
    # The mean is frozen after `_MEAN_SAMPLE_SIZE` labels, or it would absorb gradual drift.
    gain = 1.0 / (previous_count + count) if previous_count < _MEAN_SAMPLE_SIZE else 0.0
    residual_scale = math.sqrt(max(1.0 - gain * count, 0.0))
    for i in range(len(sums)):
        excess = sums[i] - count * means[i]
        means[i] += gain * excess
        sums[i] = residual_scale * excess
        total[i] += sums[i]
    contrasts.total_counts[label] = previous_count + count


@kernel(inline=False)
def reset_contrasts(contrasts: ClassContrasts, keep_variances: bool) -> None:
    mark_cold()
    contrasts.stats.max_evidence = 0.0
    fill_zeros(contrasts.counts)
    fill_zeros(contrasts.total_counts)
    fill_zeros(contrasts.sums)
    for label in range(len(contrasts.test_stats)):
        mean_shift.reset_test(get_contrast(contrasts, label), keep_variances)
