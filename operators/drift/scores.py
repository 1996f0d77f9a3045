"""Transforms raw features into bounded scores, which are robust to units, heavy tails and outliers.

Each feature has three scores: its level in [−1, 1], the squared level (spread), and the product of its level
with the preceding feature's. Centre and scale are fitted on the first `SAMPLE_SIZE` events and then frozen,
so a stationary stream has stationary scores.
"""

import math
from typing import NamedTuple

from operators.compiled.arrays import FloatArray, Record
from operators.compiled.intrinsics import assume_noalias, mark_cold
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take
from operators.drift.records import create_record_dtype, fill_zeros, take_record

LEVEL, SPREAD, PRODUCT, SCORE_COUNT = range(4)
SAMPLE_SIZE = 21
_TRIMMED_SAMPLE_COUNT = 2
MAX_INVERSE_SCALE = 1e300
"""The inverse scale of a constant feature: any deviation saturates its level."""
_MAX_MEMORY_EVENTS = 4096.0
_AUTOCORRELATED_PROXIMITY_RATE = 0.55

_STATS = create_record_dtype("sample_count version event_count autocorrelation")


class FeatureScaler(NamedTuple):
    stats: Record
    """`version` increments when the scale changes. `autocorrelation` is from 0 (independent events) to 1."""
    centre: FloatArray
    inverse_scale: FloatArray
    previous_values: FloatArray
    proximity_rate: FloatArray
    """The rate at which a value is closer to its predecessor than to `centre`: about 0.37 if i.i.d."""


@kernel(inline=True)
def take_scaler(state: FloatArray, offset: int, feature_count: int) -> tuple[FeatureScaler, int]:
    stats, end = take_record(state, offset, _STATS)
    centre, end = take(state, end, feature_count)
    inverse_scale, end = take(state, end, feature_count)
    previous_values, end = take(state, end, feature_count)
    proximity_rate, end = take(state, end, feature_count)
    return FeatureScaler(stats, centre, inverse_scale, previous_values, proximity_rate), end


@kernel(inline=True)
def add_scores(scaler: FeatureScaler, x: FloatArray, sums: FloatArray) -> None:
    """Add the scores of `x` to `sums`. NaN scores 0, so missing values reduce a feature's spread."""
    assume_noalias()
    previous_level = 0.0
    for j in range(len(x)):
        level = (x[j] - scaler.centre[j]) * scaler.inverse_scale[j]
        level = min(max(level, -1.0), 1.0) if level == level else 0.0
        sums[LEVEL, j] += level
        sums[SPREAD, j] += level * level
        sums[PRODUCT, j] += level * previous_level
        previous_level = level


@kernel(inline=True)
def update_proximity_rates(scaler: FeatureScaler, x: FloatArray) -> None:
    assume_noalias()
    scaler.stats.event_count = min(scaler.stats.event_count + 1.0, _MAX_MEMORY_EVENTS)
    gain = 1.0 / (scaler.stats.event_count + 8.0)
    for j in range(len(x)):
        is_closer_to_previous = abs(x[j] - scaler.previous_values[j]) < abs(x[j] - scaler.centre[j])
        scaler.proximity_rate[j] += gain * (is_closer_to_previous - scaler.proximity_rate[j])
        scaler.previous_values[j] = x[j]


@kernel(inline=False, simd=True)
def estimate_autocorrelation(scaler: FeatureScaler, inflations: FloatArray) -> None:
    """Write each score's minimum variance inflation factor to `inflations`.

    The proximity rate converges much sooner than the estimate from block residuals.
    """
    total = 0.0
    for j in range(len(scaler.proximity_rate)):
        proximity_rate = scaler.proximity_rate[j]
        inflation = min(max(0.5 / (1.0 - proximity_rate), 1.0), 10.0)
        inflations[LEVEL, j] = inflation
        # Products of autocorrelated levels are also heavy-tailed.
        inflations[SPREAD, j] = inflations[PRODUCT, j] = inflation * min(inflation * inflation, 4.0)
        total += max(2.0 * proximity_rate - 1.0, 0.0)
    scaler.stats.autocorrelation = total / max(len(scaler.proximity_rate), 1)


@kernel(inline=False)
def widen_scales(scaler: FeatureScaler, recent_means: FloatArray, spreads: FloatArray) -> bool:
    """Increase the scale of features whose levels saturate, and return whether any scale changed.

    The initial sample of an autocorrelated feature underestimates its range.
    """
    mark_cold()
    has_widened = False
    for j, spread in enumerate(spreads):
        if spread > (0.3 if scaler.proximity_rate[j] > _AUTOCORRELATED_PROXIMITY_RATE else 0.9):
            inverse_scale = scaler.inverse_scale[j] / (1.5 + 3.0 * spread)
            scaler.inverse_scale[j] = min(inverse_scale, 0.5 / abs(recent_means[j] - scaler.centre[j]))
            has_widened = True
    scaler.stats.version += has_widened
    return has_widened


@kernel(inline=False)
def add_sample(scaler: FeatureScaler, x: FloatArray, buffer: FloatArray) -> None:
    """Append `x` to `buffer`, and fit the scaler once it holds `SAMPLE_SIZE` events."""
    mark_cold()
    samples = take(buffer, 0, (SAMPLE_SIZE, len(x)))[0]
    for j in range(len(x)):
        samples[int(scaler.stats.sample_count), j] = x[j] if math.isfinite(x[j]) else math.nan
    scaler.stats.sample_count += 1.0
    if scaler.stats.sample_count == SAMPLE_SIZE:
        for j in range(len(x)):
            _fit_feature(scaler, samples, j)
        fill_zeros(samples)
        scaler.stats.version += 1.0


@kernel(inline=True)
def _fit_feature(scaler: FeatureScaler, samples: FloatArray, j: int) -> None:
    """Set the centre of feature `j` to its median, and its scale to its trimmed maximum deviation."""
    finite_count = _sort_column(samples, j)
    centre = samples[finite_count // 2, j] if finite_count else 0.0
    for i in range(SAMPLE_SIZE):
        samples[i, j] = abs(samples[i, j] - centre) if samples[i, j] != centre else math.nan
    off_centre_count = _sort_column(samples, j)
    scale_index = max(off_centre_count - 1 - _TRIMMED_SAMPLE_COUNT, 0)
    inverse = 1.0 / samples[scale_index, j] if off_centre_count else math.inf
    scaler.centre[j] = centre
    is_autocorrelated = scaler.proximity_rate[j] > _AUTOCORRELATED_PROXIMITY_RATE
    max_inverse = scaler.inverse_scale[j] if is_autocorrelated else MAX_INVERSE_SCALE
    scaler.inverse_scale[j] = min(inverse, max_inverse)


@kernel(inline=False)
def _sort_column(samples: FloatArray, j: int) -> int:
    """Insertion-sort column `j` in place, with NaN last. Return the count of non-NaN values."""
    mark_cold()
    count = 0
    for i in range(len(samples)):
        value, samples[i, j] = samples[i, j], math.nan
        if value == value:
            index = count
            while index and samples[index - 1, j] > value:
                samples[index, j] = samples[index - 1, j]
                index -= 1
            samples[index, j] = value
            count += 1
    return count
