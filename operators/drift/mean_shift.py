"""A multivariate EWMA test for a mean shift in bounded scores, which arrive summed in blocks.

Each block's residual from the baseline mean updates three exponentially weighted moving averages (windows). A
window's evidence, in nats, is the larger of two tail bounds: one for the largest standardized deviation, and
one for the sum of squares. A variance inflation factor, estimated for each score, discounts the deviations of
autocorrelated scores.
"""

import math
from typing import NamedTuple

import numpy as np

from operators.compiled.arrays import FloatArray, Record
from operators.compiled.intrinsics import assume_noalias, mark_cold
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take
from operators.drift.records import STREAM_POSITION, create_record_dtype, fill_zeros, take_record

BLOCK_SIZE = 8
WARNING_LEVEL = 1.5
"""A window whose evidence is at most this many nats is in control."""

SHORT, MEDIUM, LONG, WINDOW_COUNT = range(4)
# Rows of `moments`. The first `WINDOW_COUNT` rows are the moving averages.
SUMS, MEAN, NOISE_VARIANCE, TREND_VARIANCE, INFLATION, MIN_INFLATION, ROW_COUNT = range(3, 10)

_GAINS = np.array([1 / 4, 1 / 16, 1 / 64])
# Each window's variance for independent blocks. SHORT is measured relative to MEDIUM.
_VARIANCES = np.array([1 / 7 + 1 / 31 - 2 / 19, 1 / 31, 1 / 127])
_EVALUATION_MASKS = (0, 1, 7)
_MAX_MEMORY_BLOCKS = 1024.0
_MIN_TEST_AGE = 8.0
_WARM_UP_BLOCKS = 12.0
_INFLATION_LAG_BLOCKS = 32.0
_MAX_SHORT_RANGE_INFLATION = 1.7
# Sparse scores have heavier tails than their variance implies. Bernstein's bound adds a term proportional to
# the deviation, and the sub-Gaussian bound adds a constant. Both hold, so the smaller applies.
_BERNSTEIN = 0.35
_SUB_GAUSSIAN = 0.12
_MIN_VARIANCE = 1e-4

_WINDOW_STATS = create_record_dtype("evidence last_in_control_age", last_in_control=STREAM_POSITION)
TEST_STATS = create_record_dtype(
    "age weight bernstein_factor squares_mean squares_variance variance_inflation max_evidence",
    windows=(_WINDOW_STATS, WINDOW_COUNT),
)
TEST_STATS_SIZE = TEST_STATS.itemsize // 8


class MeanShiftTest(NamedTuple):
    stats: Record
    """`max_evidence` is the maximum over `windows`, each of which stores its last in-control position."""
    moments: FloatArray
    """Shape (ROW_COUNT, score_count, width)."""


@kernel(inline=True)
def take_mean_shift_test(state: FloatArray, offset: int, score_count: int, width: int) -> tuple[MeanShiftTest, int]:
    stats, end = take_record(state, offset, TEST_STATS)
    moments, end = take(state, end, (ROW_COUNT, score_count, width))
    return MeanShiftTest(stats, moments), end


@kernel(inline=False)
def reset_test(test: MeanShiftTest, keep_variances: bool) -> None:
    """Discard the baseline means and moving averages, and the variance estimates unless `keep_variances`."""
    mark_cold()
    stats = test.stats
    stats.weight = stats.max_evidence = 0.0
    for window in range(WINDOW_COUNT):
        stats.windows[window].evidence = 0.0
    fill_zeros(test.moments[: WINDOW_COUNT if keep_variances else ROW_COUNT])
    if not keep_variances:
        stats.age = stats.squares_mean = stats.squares_variance = stats.variance_inflation = 0.0


@kernel(inline=False)
def update_test(test: MeanShiftTest, weight: float, max_inflation: float, block_start: Record) -> None:
    """Consume and zero the `SUMS` row, whose mean and variance are proportional to `weight`.

    `max_inflation` caps the variance inflation factor of the medium and long windows.
    """
    stats = test.stats
    moments = take(test.moments, 0, (ROW_COUNT, test.moments.shape[1] * test.moments.shape[2]))[0]
    windows = moments[SHORT], moments[MEDIUM], moments[LONG]
    variances = moments[NOISE_VARIANCE], moments[TREND_VARIANCE], moments[INFLATION]
    _update_moments(stats, weight, windows, moments[SUMS], moments[MEAN], variances)
    stats.max_evidence = 0.0
    for window in range(WINDOW_COUNT):
        window_stats = stats.windows[window]
        # An in-control window is evaluated every 1, 2 or 8 blocks, according to its time constant.
        is_due = window_stats.evidence > WARNING_LEVEL or int(stats.age) & _EVALUATION_MASKS[window] == 0
        if stats.age >= _MIN_TEST_AGE and is_due:
            limit = 1e9 if window == SHORT else max_inflation
            window_stats.evidence = _compute_window_evidence(stats, moments, window, limit)
        stats.max_evidence = max(stats.max_evidence, window_stats.evidence)
        if window_stats.evidence <= WARNING_LEVEL:
            window_stats.last_in_control, window_stats.last_in_control_age = block_start, stats.age


@kernel(inline=True, simd=True)
def _update_moments(
    stats: Record,
    weight: float,
    windows: tuple[FloatArray, ...],
    sums: FloatArray,
    means: FloatArray,
    variances: tuple[FloatArray, ...],
) -> None:
    assume_noalias()
    short_averages, medium_averages, long_averages = windows
    noise_variances, trend_variances, inflations = variances
    previous_weight = stats.weight
    stats.weight = min(previous_weight + weight, _MAX_MEMORY_BLOCKS * BLOCK_SIZE)
    stats.age += previous_weight > 0
    stats.bernstein_factor = _BERNSTEIN / math.sqrt(weight)
    # Recursive residuals are uncorrelated, even while the mean has few observations.
    residual_scale = math.sqrt(previous_weight / (weight * (previous_weight + weight)))
    mean_gain = 1.0 / (previous_weight + weight)
    gain = 1.0 / min(stats.age + 1.0, _MAX_MEMORY_BLOCKS) if previous_weight else 0.0
    # The inflation estimate lags, so that it does not absorb a change before the test detects it.
    is_change_suspected = stats.windows[SHORT].evidence > 2.5 and stats.age > _INFLATION_LAG_BLOCKS
    lag_gain = min(max(1.0 / _INFLATION_LAG_BLOCKS, 2.0 * gain), 1.0)
    lag_gain *= 0.125 if is_change_suspected else 1.0
    sum_of_squares = variance_inflation = 0.0
    for i in range(len(sums)):
        excess = sums[i] - weight * means[i]
        sums[i] = 0.0
        means[i] += mean_gain * excess
        residual = residual_scale * excess
        innovation = residual - short_averages[i]
        short = short_averages[i] + _GAINS[SHORT] * innovation
        medium = medium_averages[i] + _GAINS[MEDIUM] * (residual - medium_averages[i])
        short_averages[i], medium_averages[i] = short, medium
        long_averages[i] += _GAINS[LONG] * (residual - long_averages[i])
        # Both are variances of differences: robust to a step, and equal for independent blocks.
        square = innovation * innovation * (1.0 - _GAINS[SHORT] / 2)
        noise_variance = noise_variances[i] + gain * (square - noise_variances[i])
        trend_variance = trend_variances[i] + gain * (
            (short - medium) ** 2.0 * (1 / _VARIANCES[SHORT]) - trend_variances[i]
        )
        noise_variances[i], trend_variances[i] = noise_variance, trend_variance
        inflations[i] += lag_gain * (trend_variance / (noise_variance + _MIN_VARIANCE) - inflations[i])
        variance_inflation += inflations[i]
        sum_of_squares += square / (noise_variance + _SUB_GAUSSIAN)
    sum_of_squares -= stats.squares_mean
    stats.squares_mean += gain * sum_of_squares
    stats.squares_variance += gain * (sum_of_squares * sum_of_squares - stats.squares_variance)
    stats.variance_inflation = variance_inflation / max(len(sums), 1)


@kernel(inline=True, simd=True)
def compute_deviation(
    stats: Record, moments: FloatArray, window: int, i: int, max_inflation: float
) -> tuple[float, float]:
    """Return the deviation of score `i` in `window`, and its variance under the null hypothesis."""
    deviation = moments[window, i] - (moments[MEDIUM, i] if window == SHORT else 0.0)
    min_inflation = max(moments[MIN_INFLATION, i], 1.0)
    inflation = min(moments[INFLATION, i], max_inflation * (min_inflation * min_inflation) ** 2.0)
    inflation = max(inflation, min_inflation)
    inflation *= 1.0 + (_WARM_UP_BLOCKS * max(stats.variance_inflation, 1.0) / stats.age) ** 2.0
    # Inflation grows with the window's length. These exponents bound that of a random walk.
    growth = inflation / min(min_inflation, _MAX_SHORT_RANGE_INFLATION)
    inflation *= 1.0 if window == SHORT else growth if window == MEDIUM else growth * growth
    tail = min(_SUB_GAUSSIAN, stats.bernstein_factor * _GAINS[window] / _VARIANCES[window] * abs(deviation))
    return deviation, _VARIANCES[window] * (moments[NOISE_VARIANCE, i] + tail + _MIN_VARIANCE) * inflation


@kernel(inline=True, simd=True)
def _compute_window_evidence(stats: Record, moments: FloatArray, window: int, max_inflation: float) -> float:
    size = moments.shape[1]
    sum_of_squares = eighth_power_sum = 0.0
    for i in range(size):
        deviation, variance = compute_deviation(stats, moments, window, i, max_inflation)
        square = deviation * deviation / variance
        sum_of_squares += square
        # The 8-norm approximates the maximum, which would not vectorize.
        eighth_power_sum += ((square * square) ** 2.0) ** 2.0
    if sum_of_squares <= 2 * WARNING_LEVEL:
        return 0.0
    max_score_evidence = 0.5 * math.sqrt(math.sqrt(math.sqrt(eighth_power_sum))) - math.log(size)
    joint_evidence = _solve_tail_bound(sum_of_squares, stats.squares_mean, stats.squares_variance / 2, size)
    return max(max_score_evidence, joint_evidence)


@kernel(inline=True)
def compute_level_evidence(test: MeanShiftTest) -> float:
    """Return the evidence of the largest deviation among the level scores (score index 0)."""
    score_count, width = test.moments.shape[1:]
    moments, max_evidence = take(test.moments, 0, (ROW_COUNT, score_count * width))[0], 0.0
    for window in range(WINDOW_COUNT if test.stats.age >= _MIN_TEST_AGE else 0):
        for i in range(width):
            deviation, variance = compute_deviation(test.stats, moments, window, i, 1.0)
            max_evidence = max(max_evidence, 0.5 * deviation * deviation / variance - math.log(width))
    return max_evidence


@kernel(inline=True)
def _solve_tail_bound(sum_of_squares: float, mean: float, eigenvalue_squares: float, size: int) -> float:
    """Return the exponent x of the Laurent-Massart tail bound exp(−x).

    Solves sum_of_squares = mean + 2√(eigenvalue_squares·x) + 2·max_eigenvalue·x, where the eigenvalues
    are those of the scores' correlation matrix. Any excess over independent scores is attributed to one
    common factor, which is the worst case.
    """
    if sum_of_squares <= mean:
        return 0.0
    max_eigenvalue = math.sqrt(max(eigenvalue_squares - mean * mean / size, 0.0) + 1.0)
    root = math.sqrt(eigenvalue_squares + 2 * max_eigenvalue * (sum_of_squares - mean))
    return ((root - math.sqrt(eigenvalue_squares)) / (2 * max_eigenvalue)) ** 2.0
