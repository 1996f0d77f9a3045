"""Combines the tests' evidence into a diagnosis: whether there is a change, its kind and its onset."""

import math
from typing import NamedTuple

from operators.compiled.arrays import Record
from operators.compiled.intrinsics import mark_cold
from operators.compiled.kernel import kernel
from operators.drift.contrasts import get_strongest_contrast
from operators.drift.error_cusum import compute_cusum_evidence, is_explained_by_prior_shift
from operators.drift.feature_monitor import FeatureMonitor
from operators.drift.label_monitor import LabelMonitor, get_autocorrelation_time, get_max_likelihood_ratio
from operators.drift.mean_shift import LONG, MEDIUM, SHORT, WARNING_LEVEL, compute_level_evidence
from operators.drift.records import STREAM_POSITION, create_enum_values, create_record_dtype

KIND_COUNT = 5
RECOVERED, JUMP, GRADUAL_DRIFT, CLASS_BALANCE, FEATURE_SHIFT = create_enum_values(KIND_COUNT)

# Each test's threshold is log(budget) plus its margin. Only the windows' tail bounds are conservative.
_REFERENCE_MARGIN, _MODEL_MARGIN, _ERRORS_MARGIN, _WINDOWS_MARGIN = 0.3, 2.0, 1.0, -1.0
_MIN_BUDGET = 100.0
_MIN_SWITCH_COUNT = 12.0
_WARM_UP_SWITCH_COUNT = 200.0
_MAX_SUDDEN_BLOCKS = 12.0
_MAX_JUMP_LABELS, _MAX_JUMP_LABELS_DURING_DRIFT = 48.0, 14.0
_MAX_MODEL_RUN_LABELS = 60.0
_HIGH_VARIANCE_INFLATION = 1.4


class TestStatistics(NamedTuple):
    """Each test's evidence divided by its threshold: a value of at least 1 is an alarm."""

    model: float
    reference: float
    errors: float
    contrast: float
    balance: float
    features: float
    label_weight: float
    """The effective sample size of one label, where an independent label has 1."""


DIAGNOSIS = create_record_dtype("kind is_sudden", onset=STREAM_POSITION)


@kernel(inline=True)
def exceeds_warning_level(features: FeatureMonitor, labels: LabelMonitor) -> bool:
    """Return whether any test has enough evidence to justify `compute_statistics`."""
    errors, balance, contrasts = labels.error_test.stats, labels.balance_test.stats, labels.contrasts.stats
    label_evidence = max(errors.max_evidence, balance.max_evidence, contrasts.max_evidence)
    max_evidence = max(label_evidence, features.test.stats.max_evidence)
    return max_evidence > WARNING_LEVEL or get_max_likelihood_ratio(labels) > _MIN_BUDGET


@kernel(inline=False)
def compute_statistics(features: FeatureMonitor, labels: LabelMonitor, budget: float) -> TestStatistics:
    """The false alarm probability falls as exp(−evidence), so each threshold is based on log(budget)."""
    log_budget, label_inflation = math.log(max(budget, _MIN_BUDGET)), get_autocorrelation_time(labels)
    autocorrelation = features.scaler.stats.autocorrelation
    feature_inflation = 1.0 + 2.0 * autocorrelation / (1.02 - autocorrelation)
    model_weight, reference_weight, block_weight = _compute_label_weights(
        label_inflation, feature_inflation, features.test.stats.variance_inflation, labels.stats.switch_count
    )
    # A model that is retraining can remain overconfident for many labels on stationary data.
    run_length = labels.stats.position.label_count - labels.model_cusum.stats.onset.label_count
    model_evidence = compute_cusum_evidence(labels.model_cusum) * (run_length <= _MAX_MODEL_RUN_LABELS)
    error_moments = labels.error_test.moments
    is_rising = min(error_moments[SHORT, 0, 0], error_moments[MEDIUM, 0, 0], error_moments[LONG, 0, 0]) > 0
    contrast_inflation = math.sqrt(max(feature_inflation, label_inflation))
    return TestStatistics(
        model_evidence * model_weight / (log_budget + _MODEL_MARGIN),
        compute_cusum_evidence(labels.reference_cusum) * reference_weight / (log_budget + _REFERENCE_MARGIN),
        labels.error_test.stats.max_evidence * is_rising * block_weight / (log_budget + _ERRORS_MARGIN),
        labels.contrasts.stats.max_evidence / contrast_inflation / (log_budget + _WINDOWS_MARGIN),
        labels.balance_test.stats.max_evidence * block_weight / (log_budget + _WINDOWS_MARGIN),
        # Features inherit the autocorrelation of the labels.
        features.test.stats.max_evidence / max(1.0, label_inflation / 5.0) / (log_budget + _WINDOWS_MARGIN),
        reference_weight,
    )


@kernel(inline=True)
def _compute_label_weights(
    label_inflation: float, feature_inflation: float, block_inflation: float, switch_count: float
) -> tuple[float, float, float]:
    """Return a label's effective sample size for the model CUSUM, the reference CUSUM and the block tests.

    Each test estimates the autocorrelation of its own evidence, but converges slowly, so these coarser
    estimates apply during warm-up. They always apply to the reference classifier, which is too slow to track
    autocorrelated features.
    """
    warm_up_fraction = _WARM_UP_SWITCH_COUNT / (_WARM_UP_SWITCH_COUNT + switch_count)
    dependence = max(label_inflation + 2.0 / math.sqrt(switch_count + 1.0), feature_inflation)
    model = 1.0 / (1.0 + (dependence - 1.0) * max(warm_up_fraction, 0.05))
    excess_inflation = max(feature_inflation, block_inflation) - 1.0
    reference = 1.0 / (1.0 + excess_inflation * (0.2 + 0.8 * math.sqrt(warm_up_fraction)))
    return model, min(model, reference), model / math.sqrt(math.sqrt(dependence))


@kernel(inline=True)
def exceeds_label_threshold(labels: LabelMonitor, statistics: TestStatistics) -> bool:
    """No supervised test alarms before `_MIN_SWITCH_COUNT`, while label autocorrelation is unknown."""
    max_statistic = max(
        statistics.model, statistics.reference, statistics.errors, statistics.contrast, statistics.balance
    )
    return max_statistic >= 1.0 and labels.stats.switch_count >= _MIN_SWITCH_COUNT


@kernel(inline=True)
def has_inflated_variance(labels: LabelMonitor) -> bool:
    return get_strongest_contrast(labels.contrasts).stats.variance_inflation > _HIGH_VARIANCE_INFLATION


@kernel(inline=True)
def diagnose_change(
    diagnosis: Record, features: FeatureMonitor, labels: LabelMonitor, statistics: TestStatistics, is_drifting: bool
) -> None:
    """Write to `diagnosis` the simplest kind of change that explains all `statistics`, and its onset."""
    cusum_statistic = max(statistics.model, statistics.reference)
    cusum = labels.model_cusum if statistics.model > statistics.reference else labels.reference_cusum
    contrast_stats = get_strongest_contrast(labels.contrasts).stats
    max_statistic = max(
        cusum_statistic, statistics.errors, statistics.contrast, statistics.balance, statistics.features
    )
    is_prior_shift = is_explained_by_prior_shift(cusum)
    # Covariate shift changes the contrasts of a feature's square and products, but not of its level.
    level_evidence = compute_level_evidence(get_strongest_contrast(labels.contrasts))
    level_statistic = statistics.contrast * min(level_evidence / max(contrast_stats.max_evidence, 1.0), 1.0)
    concept_statistic = max(statistics.errors, 0.7 * cusum_statistic, level_statistic)
    is_balance_dominant = statistics.balance > max(0.4 * max_statistic, 1.5 * statistics.contrast)
    if cusum_statistic == max_statistic:
        _estimate_run_onset(diagnosis, cusum.stats.onset, labels, statistics, is_drifting)
        diagnosis.kind = CLASS_BALANCE if is_prior_shift else JUMP if diagnosis.is_sudden else GRADUAL_DRIFT
    elif is_balance_dominant and (cusum_statistic < 0.5 or is_prior_shift):
        _estimate_window_onset(diagnosis, labels.balance_test.stats, False)
        diagnosis.kind = CLASS_BALANCE
    elif statistics.features == max_statistic and concept_statistic < 0.25 * min(max_statistic, 1.5):
        _estimate_window_onset(diagnosis, features.test.stats, False)
        diagnosis.kind = FEATURE_SHIFT
    else:
        leading_stats = labels.error_test.stats if statistics.errors > statistics.contrast else contrast_stats
        leading_stats = features.test.stats if statistics.features == max_statistic else leading_stats
        _estimate_window_onset(diagnosis, leading_stats, is_drifting)
        diagnosis.kind = JUMP if diagnosis.is_sudden else GRADUAL_DRIFT


@kernel(inline=False)
def _estimate_run_onset(
    diagnosis: Record, run_onset: Record, labels: LabelMonitor, statistics: TestStatistics, is_drifting: bool
) -> None:
    """Set `onset` and `is_sudden` from an error run. It is sudden unless it continues an earlier trend."""
    mark_cold()
    contrast_stats = get_strongest_contrast(labels.contrasts).stats
    short_evidence, max_evidence = contrast_stats.windows[SHORT].evidence, contrast_stats.max_evidence
    has_trend = statistics.contrast > 0.3 and short_evidence < 0.5 * max_evidence
    is_nonstationary = is_drifting or contrast_stats.variance_inflation > _HIGH_VARIANCE_INFLATION
    _estimate_window_onset(diagnosis, contrast_stats, is_drifting)
    max_jump_labels = _MAX_JUMP_LABELS_DURING_DRIFT if has_trend or is_nonstationary else _MAX_JUMP_LABELS
    is_step = short_evidence > max(2.5, 0.6 * max_evidence) and not is_nonstationary
    run_length = labels.stats.position.label_count - run_onset.label_count
    diagnosis.is_sudden = run_length * statistics.label_weight <= max_jump_labels or is_step
    if diagnosis.is_sudden or not has_trend or run_onset.label_count < diagnosis.onset.label_count:
        diagnosis.onset = run_onset


@kernel(inline=False)
def _estimate_window_onset(diagnosis: Record, stats: Record, is_drifting: bool) -> None:
    """Set `onset` and `is_sudden` from the shortest window whose evidence is near the maximum."""
    mark_cold()
    window, min_evidence = 0, (1.0 if is_drifting else 0.6) * stats.max_evidence
    while window < LONG and stats.windows[window].evidence < min_evidence:
        window += 1
    is_recent = stats.age - stats.windows[window].last_in_control_age <= _MAX_SUDDEN_BLOCKS
    is_nonstationary = is_drifting or stats.variance_inflation > _HIGH_VARIANCE_INFLATION
    is_step = stats.windows[SHORT].evidence > 0.15 * stats.max_evidence and not is_nonstationary
    diagnosis.is_sudden = is_recent and (window == SHORT or is_step)
    diagnosis.onset = stats.windows[window].last_in_control
