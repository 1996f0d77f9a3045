"""The episode state machine: one alert for each change, and one recovery record when it ends."""

import math

from operators.compiled.arrays import Record
from operators.compiled.intrinsics import mark_cold
from operators.compiled.kernel import kernel
from operators.drift.contrasts import reset_contrasts
from operators.drift.diagnosis import (
    CLASS_BALANCE,
    DIAGNOSIS,
    FEATURE_SHIFT,
    GRADUAL_DRIFT,
    JUMP,
    KIND_COUNT,
    RECOVERED,
    TestStatistics,
    compute_statistics,
    diagnose_change,
    exceeds_label_threshold,
    exceeds_warning_level,
    has_inflated_variance,
)
from operators.drift.error_cusum import end_error_run, reset_cusum
from operators.drift.evidence import Evidence, write_class_weights, write_errors, write_shifts
from operators.drift.feature_monitor import FeatureMonitor, reset_feature_monitor
from operators.drift.label_monitor import LabelMonitor, reset_label_monitor
from operators.drift.mean_shift import reset_test
from operators.drift.records import STREAM_POSITION, create_enum_values, create_record_dtype

STILL_OPEN, RESTORED, SETTLED, OVERTAKEN = create_enum_values(4)

_MAX_DEFERRAL_EVENTS = 128.0
_LABELS_PER_CHECK, _MIN_CHECKS_TO_SETTLE = 100.0, 4.0
_UNLABELLED_EVENTS_TO_SETTLE = 500.0
_GRADUAL_COOLDOWN, _SUDDEN_COOLDOWN, _ONGOING_DRIFT_LABELS = 2000.0, 400.0, 1200.0
_MIN_GRADUAL_LABELS = 200.0

EPISODE = create_record_dtype(
    "number kind is_sudden raised_ts raised_event_count check_count last_check_error has_pending_alert "
    "deferred_ts deferred_event_count event_count_at_last_label "
    "is_suppressed suppression_start_ts suppression_end_ts drift_end",
    cooldown_end=(float, KIND_COUNT),
    diagnosis=DIAGNOSIS,
    onset=STREAM_POSITION,
    last_check=STREAM_POSITION,
)
"""`kind` is 0 while no episode is open. `has_pending_alert` queues an alert behind the recovery just written.

Alarms of a kind are deduplicated until `cooldown_end[kind]`, which is a label count, or an event count for
`FEATURE_SHIFT`. `drift_end` is the label count until which gradual drift is assumed to continue.
"""


@kernel(inline=True)
def update_episode(
    episode: Record, features: FeatureMonitor, labels: LabelMonitor, budget: float, evidence: Evidence
) -> bool:
    """Advance the episode. Return whether an alert or a recovery was written to `evidence`."""
    position = labels.stats.position
    if episode.is_suppressed and position.ts >= episode.suppression_end_ts:
        episode.is_suppressed = 0.0
        reset_label_monitor(labels)
    is_active = episode.kind or episode.deferred_event_count or episode.has_pending_alert
    if not (is_active or exceeds_warning_level(features, labels)):
        return False
    statistics = compute_statistics(features, labels, budget)
    if _check_alarm(episode, features, labels, statistics):
        return _handle_alarm(episode, features, labels, statistics, evidence)
    outcome = _check_recovery(episode, features.stats.event_count, position) if episode.kind else STILL_OPEN
    return outcome != STILL_OPEN and _close_episode(episode, outcome, position, evidence.summary)


@kernel(inline=False)
def _handle_alarm(
    episode: Record, features: FeatureMonitor, labels: LabelMonitor, statistics: TestStatistics, evidence: Evidence
) -> bool:
    mark_cold()
    position = labels.stats.position
    episode.deferred_event_count = episode.has_pending_alert = 0.0
    diagnosis = episode.diagnosis
    diagnose_change(diagnosis, features, labels, statistics, position.label_count < episode.drift_end)
    is_new_change = _is_new_change(episode, diagnosis, features.stats.event_count, position)
    if is_new_change and episode.kind:
        episode.has_pending_alert = 1.0
        return _close_episode(episode, OVERTAKEN, position, evidence.summary)
    if is_new_change:
        _open_episode(episode, diagnosis, features.stats, position, evidence.summary)
        write_shifts(evidence.feature_shifts, features, labels, diagnosis.kind != FEATURE_SHIFT)
        from_error_run = max(statistics.model, statistics.reference) >= 1.0
        write_class_weights(evidence.class_weights, labels, from_error_run)
    # A small jump can be diagnosed as gradual, so ongoing drift needs an old onset or inflated variance.
    is_gradual = position.label_count - diagnosis.onset.label_count > _MIN_GRADUAL_LABELS
    is_recurring = not is_new_change and has_inflated_variance(labels)
    is_ongoing = not diagnosis.is_sudden and (is_gradual or is_recurring)
    _extend_cooldown(episode, diagnosis, is_ongoing, features.stats, position)
    if diagnosis.kind == FEATURE_SHIFT and (is_new_change or not is_ongoing):
        _suppress_label_alarms(episode, diagnosis.onset.ts, features.stats.latest_ts)
    _reset_tests(features, labels, int(diagnosis.kind), not is_ongoing)
    return is_new_change


@kernel(inline=True)
def has_label_alarm(episode: Record, labels: LabelMonitor, statistics: TestStatistics) -> bool:
    is_suppressed = episode.is_suppressed != 0 and labels.stats.position.ts >= episode.suppression_start_ts
    return exceeds_label_threshold(labels, statistics) and not is_suppressed


@kernel(inline=True)
def _check_alarm(episode: Record, features: FeatureMonitor, labels: LabelMonitor, statistics: TestStatistics) -> bool:
    """Return whether to handle an alarm now.

    While labels are arriving, a feature shift alarm is deferred, because they may reveal concept drift.
    """
    position, event_count = labels.stats.position, features.stats.event_count
    if episode.has_pending_alert or has_label_alarm(episode, labels, statistics):
        return True
    if not episode.deferred_event_count:
        if statistics.features < 1.0:
            return False
        episode.deferred_event_count, episode.deferred_ts = event_count, features.stats.latest_ts
    has_later_labels = not position.label_count or labels.stats.block_start.ts > episode.deferred_ts
    deferral_start = min(episode.deferred_event_count, episode.event_count_at_last_label)
    return has_later_labels or event_count - deferral_start >= _MAX_DEFERRAL_EVENTS


@kernel(inline=True)
def _is_new_change(episode: Record, diagnosis: Record, event_count: float, position: Record) -> bool:
    if diagnosis.kind != JUMP and position.label_count < episode.drift_end:
        return False
    if not diagnosis.is_sudden and position.label_count < episode.cooldown_end[GRADUAL_DRIFT]:
        return False
    current_count = event_count if diagnosis.kind == FEATURE_SHIFT else position.label_count
    return current_count >= episode.cooldown_end[int(diagnosis.kind)]


@kernel(inline=True)
def _open_episode(episode: Record, diagnosis: Record, feature_stats: Record, position: Record, summary: Record) -> None:
    episode.number += 1.0
    episode.kind, episode.is_sudden, episode.check_count = diagnosis.kind, diagnosis.is_sudden, 0.0
    episode.raised_ts, episode.raised_event_count = feature_stats.latest_ts, feature_stats.event_count
    episode.onset, episode.last_check = diagnosis.onset, position
    summary.kind, summary.episode, summary.is_sudden = diagnosis.kind, episode.number, diagnosis.is_sudden
    write_errors(summary, episode.onset, episode.onset, position)


@kernel(inline=True)
def _extend_cooldown(
    episode: Record, diagnosis: Record, is_ongoing: bool, feature_stats: Record, position: Record
) -> None:
    """Extend the cooldown. After a gradual change it is at least 4 times the detection delay."""
    kind, cooldown = int(diagnosis.kind), _SUDDEN_COOLDOWN
    if not diagnosis.is_sudden:
        kind = GRADUAL_DRIFT if position.label_count < episode.cooldown_end[GRADUAL_DRIFT] else kind
        cooldown = max(_GRADUAL_COOLDOWN, 4.0 * (position.label_count - diagnosis.onset.label_count))
    if kind == JUMP:
        episode.cooldown_end[GRADUAL_DRIFT] = episode.drift_end = 0.0
    else:
        current_count = feature_stats.event_count if kind == FEATURE_SHIFT else position.label_count
        episode.cooldown_end[kind] = max(episode.cooldown_end[kind], current_count + cooldown)
    if diagnosis.kind == GRADUAL_DRIFT and is_ongoing:
        episode.drift_end = position.label_count + _ONGOING_DRIFT_LABELS


@kernel(inline=True)
def _suppress_label_alarms(episode: Record, onset_ts: float, detection_ts: float) -> None:
    """Suppress supervised alarms for the shifted events, whose delayed labels would repeat the alert."""
    episode.is_suppressed, episode.suppression_end_ts = 1.0, detection_ts
    episode.suppression_start_ts = onset_ts - (detection_ts - onset_ts)


@kernel(inline=True)
def _reset_tests(features: FeatureMonitor, labels: LabelMonitor, kind: int, is_full_reset: bool) -> None:
    """Reset the tests that `kind` affects. Ongoing drift keeps the variances, so a jump is detectable."""
    if is_full_reset and kind != CLASS_BALANCE:
        reset_feature_monitor(features)
        if kind != FEATURE_SHIFT:
            reset_label_monitor(labels)
        return
    reset_test(features.test, not is_full_reset)
    if kind == FEATURE_SHIFT:
        return
    # Prior shift leaves the class-conditional distributions unchanged, so the contrasts stay valid.
    if kind != CLASS_BALANCE:
        reset_contrasts(labels.contrasts, True)
    for test in (labels.balance_test, labels.error_test):
        reset_test(test, not is_full_reset)
    for cusum in (labels.model_cusum, labels.reference_cusum):
        if is_full_reset:
            reset_cusum(cusum)
        else:
            end_error_run(cusum)


@kernel(inline=False)
def _check_recovery(episode: Record, event_count: float, position: Record) -> int:
    """Return the outcome: `RESTORED` at the baseline error, `SETTLED` at a plateau, or `STILL_OPEN`."""
    mark_cold()
    kind = int(episode.kind)
    current_count = event_count if kind == FEATURE_SHIFT else position.label_count
    is_cooldown_over = episode.is_sudden != 0 or current_count >= episode.cooldown_end[kind]
    unlabelled_count = event_count - max(episode.event_count_at_last_label, episode.raised_event_count)
    if kind == FEATURE_SHIFT and is_cooldown_over and unlabelled_count >= _UNLABELLED_EVENTS_TO_SETTLE:
        return SETTLED
    if position.ts < episode.raised_ts:
        # Exclude predictions made before the alert from the recovery check.
        episode.last_check = position
    label_count = position.label_count - episode.last_check.label_count
    if label_count < _LABELS_PER_CHECK:
        return STILL_OPEN
    error = (position.error_count - episode.last_check.error_count) / label_count
    baseline = episode.onset.baseline_error
    episode.check_count += 1.0
    if is_cooldown_over and error <= baseline + math.sqrt((baseline * (1.0 - baseline) + 0.01) / label_count):
        return RESTORED
    has_plateaued = episode.check_count >= _MIN_CHECKS_TO_SETTLE and error >= episode.last_check_error
    if is_cooldown_over and has_plateaued:
        return SETTLED
    episode.last_check, episode.last_check_error = position, error
    return STILL_OPEN


@kernel(inline=False)
def _close_episode(episode: Record, outcome: int, position: Record, summary: Record) -> bool:
    mark_cold()
    summary.kind, summary.episode = RECOVERED, episode.number
    summary.closed_kind, summary.outcome = episode.kind, outcome
    write_errors(summary, episode.onset, episode.last_check, position)
    episode.kind = 0.0
    return True
