"""The supervised tests: of the error rate, the class priors and the class-conditional scores."""

from typing import NamedTuple

from operators.compiled.arrays import FloatArray, Record
from operators.compiled.intrinsics import mark_cold
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take
from operators.drift import mean_shift, reference_classifier
from operators.drift.contrasts import ClassContrasts, reset_contrasts, take_class_contrasts, update_contrasts
from operators.drift.error_cusum import ErrorCusum, reset_cusum, take_error_cusum, update_cusum
from operators.drift.records import STREAM_POSITION, create_enum_values, create_record_dtype, take_record
from operators.drift.scores import SAMPLE_SIZE, SCORE_COUNT, FeatureScaler, add_scores

_UNCERTAINTY_BIN_EDGES = (0.35, 0.22, 0.12, 0.05, 0.015, 0.002)
_MAX_EXPECTED_SWITCH_COUNT = 2000.0
_ONE = create_enum_values(2)[1]

_STATS = create_record_dtype(
    "block_size previous_label switch_count expected_switch_count scaler_version",
    position=STREAM_POSITION,
    block_start=STREAM_POSITION,
)


class LabelMonitor(NamedTuple):
    stats: Record
    """`position` is the stream position of the last label, and `block_start` of the current block's first."""
    model_cusum: ErrorCusum
    reference_cusum: ErrorCusum
    reference: reference_classifier.ReferenceClassifier
    scores: FloatArray
    contrasts: ClassContrasts
    balance_test: mean_shift.MeanShiftTest
    error_test: mean_shift.MeanShiftTest


@kernel(inline=True)
def take_label_monitor(
    state: FloatArray, offset: int, feature_count: int, class_count: int
) -> tuple[LabelMonitor, int]:
    stats, end = take_record(state, offset, _STATS)
    model_cusum, end = take_error_cusum(state, end, class_count)
    reference_cusum, end = take_error_cusum(state, end, class_count)
    reference, end = reference_classifier.take_reference_classifier(state, end, feature_count, class_count)
    scores, end = take(state, end, (SCORE_COUNT, feature_count))
    contrasts, end = take_class_contrasts(state, end, feature_count, class_count)
    balance_test, end = mean_shift.take_mean_shift_test(state, end, _ONE, class_count)
    error_test, end = mean_shift.take_mean_shift_test(state, end, _ONE, _ONE)
    return LabelMonitor(
        stats, model_cusum, reference_cusum, reference, scores, contrasts, balance_test, error_test
    ), end


@kernel(inline=True)
def observe_label(
    labels: LabelMonitor,
    scaler: FeatureScaler,
    x: FloatArray,
    label: int,
    proba: FloatArray,
    forgetting_factor: float,
    ts: int,
) -> bool:
    """Add a label to the current block, and return whether the block is full."""
    stats, position = labels.stats, labels.stats.position
    position.ts = ts
    if not stats.block_size:
        stats.block_start = position
    if scaler.stats.sample_count == SAMPLE_SIZE and stats.scaler_version == scaler.stats.version:
        _observe_scores(labels, scaler, x, label)
    confidence_bin, is_error = _score_prediction(proba, label)
    update_cusum(labels.model_cusum, label, confidence_bin, is_error, position)
    position.label_count += 1.0
    position.error_count += is_error
    position.baseline_error = labels.model_cusum.stats.baseline_error
    position.forgetting_factor = forgetting_factor
    labels.balance_test.moments[mean_shift.SUMS, 0, label] += 1.0
    labels.error_test.moments[mean_shift.SUMS, 0, 0] += is_error
    stats.switch_count += label != stats.previous_label
    stats.previous_label = label
    stats.block_size += 1.0
    return stats.block_size == mean_shift.BLOCK_SIZE


@kernel(inline=True)
def _score_prediction(proba: FloatArray, label: int) -> tuple[int, bool]:
    predicted = confidence_bin = 0
    for class_index in range(1, len(proba)):
        predicted = class_index if proba[class_index] > proba[predicted] else predicted
    for edge in _UNCERTAINTY_BIN_EDGES:
        confidence_bin += 1.0 - proba[predicted] < edge
    return confidence_bin, predicted != label


@kernel(inline=True)
def _observe_scores(labels: LabelMonitor, scaler: FeatureScaler, x: FloatArray, label: int) -> None:
    add_scores(scaler, x, labels.scores)
    width = labels.scores.size
    scores, sums = take(labels.scores, 0, width)[0], take(labels.contrasts.sums, label * width, width)[0]
    for i in range(width):
        sums[i] += scores[i]
    labels.contrasts.counts[label] += 1.0
    cusum_stats = labels.reference_cusum.stats
    confidence_bin, is_error = reference_classifier.predict_and_update(
        labels.reference, labels.scores, label, cusum_stats.age + 1.0, cusum_stats.peak_likelihood_ratio > 0
    )
    update_cusum(labels.reference_cusum, label, confidence_bin, is_error, labels.stats.position)


@kernel(inline=True)
def end_label_block(labels: LabelMonitor, scaler: FeatureScaler) -> None:
    stats, size = labels.stats, labels.stats.block_size
    counts = labels.balance_test.moments[mean_shift.SUMS, 0]
    class_priors = labels.balance_test.moments[mean_shift.MEAN, 0]
    for label, count in enumerate(counts):
        prior = class_priors[label] if labels.balance_test.stats.weight else count / size
        stats.expected_switch_count += count * (1.0 - prior)
    if stats.expected_switch_count > _MAX_EXPECTED_SWITCH_COUNT:
        stats.switch_count *= 0.5
        stats.expected_switch_count *= 0.5
    if stats.scaler_version == scaler.stats.version:
        # Autocorrelated labels alone can inflate the variance of the contrasts.
        max_inflation = get_autocorrelation_time(labels) ** 3.0
        update_contrasts(labels.contrasts, scaler, labels.scores, max_inflation, stats.block_start)
    else:
        stats.scaler_version = scaler.stats.version
        reset_contrasts(labels.contrasts, False)
        reference_classifier.reset_reference_classifier(labels.reference)
        reset_cusum(labels.reference_cusum)
    for test in (labels.balance_test, labels.error_test):
        mean_shift.update_test(test, size, 1e9, stats.block_start)
    stats.block_size = 0.0


@kernel(inline=True)
def get_autocorrelation_time(labels: LabelMonitor) -> float:
    """Return the labels per independent label: (1 + ρ) / (1 − ρ) for a Markov chain."""
    stats = labels.stats
    return max(2.0 * (stats.expected_switch_count + 1.0) / (stats.switch_count + 1.0) - 1.0, 1.0)


@kernel(inline=True)
def get_max_likelihood_ratio(labels: LabelMonitor) -> float:
    model, reference = labels.model_cusum.stats, labels.reference_cusum.stats
    return max(model.max_likelihood_ratio, reference.max_likelihood_ratio)


@kernel(inline=False)
def reset_label_monitor(labels: LabelMonitor) -> None:
    """Invalidating `scaler_version` also resets the reference and the contrasts, at the block's end."""
    mark_cold()
    labels.stats.block_size = 0.0
    labels.stats.scaler_version = -1.0
    for cusum in (labels.model_cusum, labels.reference_cusum):
        reset_cusum(cusum)
    for test in (labels.balance_test, labels.error_test):
        mean_shift.reset_test(test, False)
    labels.contrasts.stats.max_evidence = 0.0
