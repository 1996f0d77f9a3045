"""Stable feature scaling for the base learners: the standardiser's estimates, averaged over a longer memory.

The standardiser tracks the latest 1,000 labels. Scaling that changes so fast soon invalidates a prototype or
a rare class's Gaussian. The long-term estimates are reset to the standardiser's only when they are stale.
"""

import math
from typing import NamedTuple

from operators.classifiers import standardiser
from operators.classifiers.standardiser import MAX_Z_SCORE
from operators.compiled.arrays import FloatArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

MAX_SAMPLE_SIZE = 20_000.0
UPDATE_INTERVAL = 16
"""The number of labels between updates, once the standardiser's sample is full."""
MAX_DEVIATION, MIN_DEVIATION = 10.0, 0.01
"""Bounds on the short-term mean shift and standard deviation, in long-term standard deviations."""


class LongTermScaler(NamedTuple):
    short_term: standardiser.Standardiser
    sample_sizes: FloatArray
    means: FloatArray
    scales: FloatArray
    """1 / standard deviation, or 0 for a constant feature."""
    is_continuous: FloatArray
    """1 once a feature has had a value other than 0 or 1. Until then it is only centred, because scaling
    would let a rare category dominate."""


@blocks_kernel
def take_blocks(state: FloatArray, offset: int, feature_count: int) -> tuple[LongTermScaler, int]:
    short_term, end = standardiser.take_blocks(state, offset, feature_count)
    sample_sizes, end = take(state, end, feature_count)
    means, end = take(state, end, feature_count)
    scales, end = take(state, end, feature_count)
    is_continuous, end = take(state, end, feature_count)
    return LongTermScaler(short_term, sample_sizes, means, scales, is_continuous), end


@kernel(inline=True)
def standardise_features(scaler: LongTermScaler, x: FloatArray, z: FloatArray) -> None:
    """Write 1 and then the clipped z-scores, which are finite for any state. A missing value gives 0."""
    z[0] = 1.0
    for j in range(len(x)):
        z_score = (x[j] - scaler.means[j]) * (scaler.scales[j] if scaler.is_continuous[j] else 1.0)
        z[j + 1] = min(max(z_score, -MAX_Z_SCORE), MAX_Z_SCORE) if abs(z_score) < math.inf else 0.0


@kernel(inline=True)
def update_estimates(scaler: LongTermScaler, x: FloatArray) -> None:
    standardiser.update_estimates(scaler.short_term, x)
    is_update_due = int(scaler.short_term.event_count[0]) % UPDATE_INTERVAL == 0
    for j in range(len(x)):
        if x[j] != 0.0 and x[j] != 1.0 and abs(x[j]) < math.inf:
            scaler.is_continuous[j] = 1.0
        if scaler.sample_sizes[j] < standardiser.MAX_SAMPLE_SIZE or scaler.scales[j] == 0.0:
            _copy_short_term(scaler, j)
        elif is_update_due:
            _merge_short_term(scaler, j)


@kernel(inline=True)
def _copy_short_term(scaler: LongTermScaler, j: int) -> None:
    scaler.sample_sizes[j], scaler.means[j] = scaler.short_term.sample_sizes[j], scaler.short_term.means[j]
    scaler.scales[j] = scaler.short_term.scales[j]


@kernel(inline=True)
def _merge_short_term(scaler: LongTermScaler, j: int) -> None:
    scale = scaler.scales[j]
    shift = (scaler.short_term.means[j] - scaler.means[j]) * scale
    variance = scaler.short_term.variances[j] * scale**2.0
    if not abs(shift) < MAX_DEVIATION or not variance < MAX_DEVIATION**2.0 or 0.0 < variance < MIN_DEVIATION**2.0:
        _copy_short_term(scaler, j)
        return
    scaler.sample_sizes[j] = min(scaler.sample_sizes[j] + UPDATE_INTERVAL, MAX_SAMPLE_SIZE)
    weight = UPDATE_INTERVAL / scaler.sample_sizes[j]
    scaler.means[j] += weight * shift / scale
    scaler.scales[j] = min(scale / math.sqrt(1.0 + weight * (variance + shift * shift - 1.0)), 1e100)
