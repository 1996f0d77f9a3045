"""Online standardisation that recovers quickly from outliers, missing values and changes of unit."""

import math
from typing import NamedTuple

from operators.compiled.arrays import FloatArray
from operators.compiled.intrinsics import assume_noalias
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

MAX_SAMPLE_SIZE = 1000.0
MAX_Z_SCORE = 5.0
OUTLIER_Z_SCORE = 10.0
"""A value is winsorised at this many standard deviations before it updates the estimates."""
WINDOW_SIZE = 64
"""The number of events between checks for stale estimates."""
MAX_MAGNITUDE = 1e50
"""Raw values are clipped to this, so that sums of their squares stay finite."""


class Standardiser(NamedTuple):
    """A zeroed state is a valid initial state."""

    event_count: FloatArray
    sample_sizes: FloatArray
    means: FloatArray
    variances: FloatArray
    scales: FloatArray
    """1 / standard deviation, or 0 for a constant feature."""
    window_minima: FloatArray
    window_maxima: FloatArray
    window_outlier_counts: FloatArray


@blocks_kernel
def take_blocks(state: FloatArray, offset: int, feature_count: int) -> tuple[Standardiser, int]:
    event_count, end = take(state, offset, 1)
    sample_sizes, end = take(state, end, feature_count)
    means, end = take(state, end, feature_count)
    variances, end = take(state, end, feature_count)
    scales, end = take(state, end, feature_count)
    minima, end = take(state, end, feature_count)
    maxima, end = take(state, end, feature_count)
    outlier_counts, end = take(state, end, feature_count)
    return Standardiser(event_count, sample_sizes, means, variances, scales, minima, maxima, outlier_counts), end


@kernel(inline=True, entry_point=True)
def standardise_features(scaler: Standardiser, x: FloatArray, z: FloatArray) -> None:
    """Write the clipped z-scores of `x`. A missing value is imputed with the mean, so its z-score is 0."""
    for j in range(len(x)):
        z_score = min(max((x[j] - scaler.means[j]) * scaler.scales[j], -MAX_Z_SCORE), MAX_Z_SCORE)
        z[j] = z_score if abs(x[j]) < math.inf else 0.0


@kernel(inline=True, entry_point=True)
def fill_missing(x: FloatArray, z: FloatArray) -> None:
    for j in range(len(x)):
        z[j] = min(max(x[j], -MAX_MAGNITUDE), MAX_MAGNITUDE) if abs(x[j]) < math.inf else 0.0


@kernel(inline=True, entry_point=True)
def update_estimates(scaler: Standardiser, x: FloatArray) -> None:
    assume_noalias()
    for j in range(len(x)):
        if abs(x[j]) < math.inf:
            _update_feature(scaler, j, min(max(x[j], -MAX_MAGNITUDE), MAX_MAGNITUDE))
    scaler.event_count[0] += 1.0
    if int(scaler.event_count[0]) % WINDOW_SIZE == 0:
        _reset_stale_estimates(scaler)


@kernel(inline=True, entry_point=True)
def _update_feature(scaler: Standardiser, j: int, value: float) -> None:
    sample_size = min(scaler.sample_sizes[j] + 1.0, MAX_SAMPLE_SIZE)
    is_first, weight = sample_size == 1.0, 1.0 / sample_size
    mean = value if is_first else scaler.means[j]
    deviation, scale = value - mean, scaler.scales[j]
    is_outlier = abs(deviation) * scale > OUTLIER_Z_SCORE
    if is_outlier:
        deviation = math.copysign(OUTLIER_Z_SCORE / scale, deviation)
    variance = (1.0 - weight) * (scaler.variances[j] + weight * deviation * deviation)
    scaler.sample_sizes[j], scaler.means[j], scaler.variances[j] = (sample_size, mean + weight * deviation, variance)
    scaler.scales[j] = 1.0 / math.sqrt(variance) if variance > 1e-200 else 0.0
    scaler.window_minima[j] = value if is_first else min(scaler.window_minima[j], value)
    scaler.window_maxima[j] = value if is_first else max(scaler.window_maxima[j], value)
    scaler.window_outlier_counts[j] += is_outlier


@kernel
def _reset_stale_estimates(scaler: Standardiser) -> None:
    """Reset a feature if most of the window was outliers, or if the window's z-score range was negligible."""
    for j in range(len(scaler.sample_sizes)):
        z_range = (scaler.window_maxima[j] - scaler.window_minima[j]) * scaler.scales[j]
        # An outlier among a feature's first values is undetectable, so a small sample has a stricter limit.
        min_z_range = 0.5 if scaler.sample_sizes[j] <= 2 * WINDOW_SIZE else 0.01
        if scaler.window_outlier_counts[j] > WINDOW_SIZE / 2 or 0.0 < z_range < min_z_range:
            scaler.sample_sizes[j] = 0.0
        scaler.window_minima[j], scaler.window_maxima[j] = MAX_MAGNITUDE, -MAX_MAGNITUDE
        scaler.window_outlier_counts[j] = 0.0
