"""The unsupervised test for covariate shift."""

from typing import NamedTuple

from operators.compiled.arrays import FloatArray, Record
from operators.compiled.intrinsics import mark_cold
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take
from operators.drift import mean_shift, scores
from operators.drift.records import STREAM_POSITION, create_record_dtype, take_record

_RECENT_MEAN_GAIN = 1 / 8
_BASELINE_MEMORY_BLOCKS = 512.0
_MAX_MAGNITUDE = 1e300

_STATS = create_record_dtype("event_count latest_ts block_size in_control_block_count", block_start=STREAM_POSITION)


class FeatureMonitor(NamedTuple):
    stats: Record
    """`block_start` is the stream position at the current block's first event."""
    scaler: scores.FeatureScaler
    recent_means: FloatArray
    """Each feature's raw mean over recent events. `baseline_means` is its mean while in control."""
    baseline_means: FloatArray
    test: mean_shift.MeanShiftTest


@kernel(inline=True)
def take_feature_monitor(state: FloatArray, offset: int, feature_count: int) -> tuple[FeatureMonitor, int]:
    stats, end = take_record(state, offset, _STATS)
    scaler, end = scores.take_scaler(state, end, feature_count)
    recent_means, end = take(state, end, feature_count)
    baseline_means, end = take(state, end, feature_count)
    test, end = mean_shift.take_mean_shift_test(state, end, scores.SCORE_COUNT, feature_count)
    return FeatureMonitor(stats, scaler, recent_means, baseline_means, test), end


@kernel(inline=True)
def observe_features(features: FeatureMonitor, x: FloatArray, ts: int, position: Record) -> bool:
    """Add `x` to the current block, and return whether the block is full. `position` is the last label's."""
    stats, recent_means = features.stats, features.recent_means
    stats.event_count += 1.0
    stats.latest_ts = ts
    gain = _RECENT_MEAN_GAIN if stats.event_count > 1.0 else 1.0
    for j in range(len(x)):
        recent_means[j] += gain * (x[j] - recent_means[j]) if abs(x[j]) < _MAX_MAGNITUDE else 0.0
    if features.scaler.stats.sample_count < scores.SAMPLE_SIZE:
        scores.add_sample(features.scaler, x, features.test.moments)
        return False
    if not stats.block_size:
        stats.block_start = position
        stats.block_start.ts = ts
    scores.update_proximity_rates(features.scaler, x)
    scores.add_scores(features.scaler, x, features.test.moments[mean_shift.SUMS])
    stats.block_size += 1.0
    return stats.block_size == mean_shift.BLOCK_SIZE


@kernel(inline=True)
def end_feature_block(features: FeatureMonitor) -> None:
    stats, test = features.stats, features.test
    age = int(test.stats.age)
    if age < 16 or age % 4 == 0:
        scores.estimate_autocorrelation(features.scaler, test.moments[mean_shift.MIN_INFLATION])
    mean_shift.update_test(test, stats.block_size, 1e9, stats.block_start)
    stats.block_size = 0.0
    if test.stats.max_evidence > mean_shift.WARNING_LEVEL:
        return
    stats.in_control_block_count = min(stats.in_control_block_count + 1.0, _BASELINE_MEMORY_BLOCKS)
    gain = 1.0 / stats.in_control_block_count
    for j in range(len(features.baseline_means)):
        features.baseline_means[j] += gain * (features.recent_means[j] - features.baseline_means[j])
    is_check_due = age == 3 or age == 15 or age % 64 == 63
    spreads = test.moments[mean_shift.MEAN, scores.SPREAD]
    if is_check_due and scores.widen_scales(features.scaler, features.recent_means, spreads):
        mean_shift.reset_test(test, False)


@kernel(inline=False)
def reset_feature_monitor(features: FeatureMonitor) -> None:
    mark_cold()
    features.stats.block_size = features.stats.in_control_block_count = 0.0
    features.scaler.stats.sample_count = 0.0
    features.scaler.stats.version += 1.0
    mean_shift.reset_test(features.test, False)
