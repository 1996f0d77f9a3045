"""A CUSUM test on a classifier's confident errors. It has the shortest detection delay of the tests.

Predictions are binned by confidence, and each bin estimates its own error rate, so the classifier need not be
calibrated. Each alternative hypothesis is that a fraction `_FLIP_RATES[i]` of the predictions has become
wrong. An error run lasts while any likelihood ratio exceeds 1.
"""

import math
from typing import NamedTuple

from operators.compiled.arrays import FloatArray, Record
from operators.compiled.intrinsics import mark_cold
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take
from operators.drift.records import STREAM_POSITION, create_record_dtype, fill_zeros, take_record

CONFIDENCE_BIN_COUNT = 7
LABEL_COUNT, ERROR_COUNT = range(2)
_FLIP_RATES = (0.25, 0.55, 0.9)
_HYPOTHESIS_COUNT = len(_FLIP_RATES)
_MIN_TEST_AGE = 40.0
_DECAY_FACTOR, _MAX_DECAY_INTERVAL = 0.6, 4096.0
_OVERSHOOT_THRESHOLD, _MAX_LOG_PEAK = 4.0, 30.0
_PRIOR_RUN_COUNT, _MAX_RUN_COUNT = 4.0, 200.0
_BASELINE_MEMORY_LABELS = 500.0
_MAX_INFORMATIVE_ERROR_RATE = 0.4
"""Above this error rate, a run of errors indicates only that the labels are autocorrelated."""

_STATS = create_record_dtype(
    "age next_decay_age max_likelihood_ratio peak_likelihood_ratio run_count mean_overshoot baseline_error",
    likelihood_ratios=(float, _HYPOTHESIS_COUNT),
    bin_label_counts=(float, CONFIDENCE_BIN_COUNT),
    bin_error_counts=(float, CONFIDENCE_BIN_COUNT),
    onset=STREAM_POSITION,
)


class ErrorCusum(NamedTuple):
    stats: Record
    """Likelihood ratios are stored minus 1. `onset` is the position of the current run's first label."""
    baseline_counts: FloatArray
    """Label and error counts by class outside the current run. `run_counts` has those inside it."""
    run_counts: FloatArray


@kernel(inline=True)
def take_error_cusum(state: FloatArray, offset: int, class_count: int) -> tuple[ErrorCusum, int]:
    stats, end = take_record(state, offset, _STATS)
    baseline_counts, end = take(state, end, (class_count, 2))
    run_counts, end = take(state, end, (class_count, 2))
    return ErrorCusum(stats, baseline_counts, run_counts), end


@kernel(inline=True)
def update_cusum(cusum: ErrorCusum, label: int, confidence_bin: int, is_error: bool, position: Record) -> None:
    """Update the likelihood ratios with one prediction. `position` is the stream position before `label`."""
    stats = cusum.stats
    if is_error and stats.age >= _MIN_TEST_AGE:
        _update_on_error(stats, confidence_bin, position)
    elif stats.peak_likelihood_ratio:
        stats.max_likelihood_ratio = 0.0
        for i in range(_HYPOTHESIS_COUNT):
            ratio = (1.0 + stats.likelihood_ratios[i]) * (1.0 - _FLIP_RATES[i])
            stats.likelihood_ratios[i] = max(ratio - 1.0, 0.0)
            stats.max_likelihood_ratio = max(stats.max_likelihood_ratio, stats.likelihood_ratios[i])
        if not stats.max_likelihood_ratio:
            end_error_run(cusum)
    counts = cusum.run_counts if stats.peak_likelihood_ratio else cusum.baseline_counts
    counts[label, LABEL_COUNT] += 1.0
    counts[label, ERROR_COUNT] += is_error
    stats.bin_label_counts[confidence_bin] += 1.0
    stats.bin_error_counts[confidence_bin] += is_error
    stats.age += 1.0
    memory = min((stats.age + 2.0) / 3.0, _BASELINE_MEMORY_LABELS)
    stats.baseline_error += (is_error - stats.baseline_error) / memory
    if stats.age >= stats.next_decay_age:
        _decay_counts(cusum)


@kernel(inline=False)
def _update_on_error(stats: Record, confidence_bin: int, position: Record) -> None:
    if not stats.peak_likelihood_ratio:
        stats.onset = position
    # The error rate is non-increasing in confidence, so a sparse bin is pooled with lower bins.
    label_count, error_count, error_rate = 1.0, 0.4, 1.0
    for bin_index in range(confidence_bin, -1, -1):
        label_count += stats.bin_label_counts[bin_index]
        error_count += stats.bin_error_counts[bin_index]
        error_rate = min(error_rate, error_count / label_count)
    if error_rate > _MAX_INFORMATIVE_ERROR_RATE:
        return
    for i in range(_HYPOTHESIS_COUNT):
        factor = 1.0 + _FLIP_RATES[i] * (1.0 - error_rate) / error_rate
        stats.likelihood_ratios[i] = min((1.0 + stats.likelihood_ratios[i]) * factor - 1.0, 1e100)
        stats.max_likelihood_ratio = max(stats.max_likelihood_ratio, stats.likelihood_ratios[i])
    stats.peak_likelihood_ratio = max(stats.peak_likelihood_ratio, stats.max_likelihood_ratio)


@kernel(inline=False)
def end_error_run(cusum: ErrorCusum) -> None:
    """Close the current run, and update `mean_overshoot`.

    For independent errors, the peak log likelihood ratio overshoots a threshold by 1 nat on average. A larger
    overshoot indicates clustered errors.
    """
    stats = cusum.stats
    if stats.peak_likelihood_ratio > math.exp(_OVERSHOOT_THRESHOLD):
        stats.run_count = min(stats.run_count + 1.0, _MAX_RUN_COUNT)
        overshoot = min(math.log(stats.peak_likelihood_ratio), _MAX_LOG_PEAK) - _OVERSHOOT_THRESHOLD - 1.0
        stats.mean_overshoot += (overshoot - stats.mean_overshoot) / (stats.run_count + _PRIOR_RUN_COUNT)
    stats.peak_likelihood_ratio = stats.max_likelihood_ratio = 0.0
    for i in range(_HYPOTHESIS_COUNT):
        stats.likelihood_ratios[i] = 0.0
    for label in range(len(cusum.run_counts)):
        for column in (LABEL_COUNT, ERROR_COUNT):
            cusum.baseline_counts[label, column] += cusum.run_counts[label, column]
            cusum.run_counts[label, column] = 0.0


@kernel(inline=False)
def _decay_counts(cusum: ErrorCusum) -> None:
    """Decay the counts each time `age` doubles, to discount the errors of an untrained classifier."""
    mark_cold()
    stats = cusum.stats
    stats.next_decay_age = stats.age + min(max(stats.age, 16.0), _MAX_DECAY_INTERVAL)
    for confidence_bin in range(CONFIDENCE_BIN_COUNT):
        stats.bin_label_counts[confidence_bin] *= _DECAY_FACTOR
        stats.bin_error_counts[confidence_bin] *= _DECAY_FACTOR
    for label in range(len(cusum.run_counts)):
        for column in (LABEL_COUNT, ERROR_COUNT):
            cusum.baseline_counts[label, column] *= _DECAY_FACTOR


@kernel(inline=True)
def compute_cusum_evidence(cusum: ErrorCusum) -> float:
    clustering = 1.0 + 1.5 * max(cusum.stats.mean_overshoot - 0.1, 0.0)
    return math.log(1.0 + cusum.stats.max_likelihood_ratio) / clustering


@kernel(inline=False)
def is_explained_by_prior_shift(cusum: ErrorCusum) -> bool:
    """Return whether prior shift explains the run better than a change in per-class error rates."""
    mark_cold()
    baseline_counts, run_counts = cusum.baseline_counts, cusum.run_counts
    baseline_total = run_total = prior_shift_log_ratio = error_shift_log_ratio = 0.0
    for label in range(len(run_counts)):
        baseline_total += baseline_counts[label, LABEL_COUNT] + 0.5
        run_total += run_counts[label, LABEL_COUNT]
    for label in range(len(run_counts)):
        label_count, error_count = run_counts[label, LABEL_COUNT], run_counts[label, ERROR_COUNT]
        error_rate = (baseline_counts[label, ERROR_COUNT] + 0.5) / (baseline_counts[label, LABEL_COUNT] + 1.0)
        expected_count = run_total * (baseline_counts[label, LABEL_COUNT] + 0.5) / baseline_total
        prior_shift_log_ratio += _compute_g_term(label_count, expected_count)
        if error_count > label_count * error_rate:
            correct_term = _compute_g_term(label_count - error_count, label_count * (1.0 - error_rate))
            error_shift_log_ratio += _compute_g_term(error_count, label_count * error_rate) + correct_term
    return prior_shift_log_ratio > 2.0 * error_shift_log_ratio + 2.0 + len(run_counts) / 2


@kernel(inline=True)
def _compute_g_term(count: float, expected: float) -> float:
    """Return one cell's term in the log likelihood ratio of a G-test."""
    return count * math.log(count / expected) if count else 0.0


@kernel(inline=False)
def reset_cusum(cusum: ErrorCusum) -> None:
    """Discard the error rates and the current run. Keep the overshoot estimate."""
    mark_cold()
    stats = cusum.stats
    stats.age = stats.next_decay_age = stats.peak_likelihood_ratio = stats.max_likelihood_ratio = 0.0
    for i in range(_HYPOTHESIS_COUNT):
        stats.likelihood_ratios[i] = 0.0
    for confidence_bin in range(CONFIDENCE_BIN_COUNT):
        stats.bin_label_counts[confidence_bin] = stats.bin_error_counts[confidence_bin] = 0.0
    fill_zeros(cusum.baseline_counts)
    fill_zeros(cusum.run_counts)
