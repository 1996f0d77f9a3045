"""One model's drift detector: a flat state, and the two kernels that the processor calls.

`budget` is the expected count of events or labels per false alert. A kernel returns True if it has written an
alert or a recovery to `evidence`, which `describe_alert` decodes.

The names of blocks and record fields are stored in format 2, and format 1 is migrated by offset. Changing a
name or the order requires a migration.
"""

from typing import Any, NamedTuple

from operators.compiled.arrays import Array, FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.layout import MAX_EXACT_COUNT, Shape, StateLayout, require_range
from operators.drift import feature_monitor, label_monitor
from operators.drift.alert_fields import describe_alert
from operators.drift.diagnosis import KIND_COUNT, compute_statistics
from operators.drift.episodes import EPISODE, has_label_alarm, update_episode
from operators.drift.evidence import get_evidence_size, take_evidence
from operators.drift.mean_shift import BLOCK_SIZE, TEST_STATS
from operators.drift.records import expand_records, take_record
from operators.drift.scores import MAX_INVERSE_SCALE, SAMPLE_SIZE

__all__ = ["LAYOUT", "describe_alert", "detect_on_features", "detect_on_label", "get_evidence_size"]


class DriftDetector(NamedTuple):
    episode: Record
    features: feature_monitor.FeatureMonitor
    labels: label_monitor.LabelMonitor


@blocks_kernel
def _take_blocks(state: FloatArray, feature_count: int, class_count: int) -> tuple[DriftDetector, int]:
    episode, end = take_record(state, 0, EPISODE)
    features, end = feature_monitor.take_feature_monitor(state, end, feature_count)
    labels, end = label_monitor.take_label_monitor(state, end, feature_count, class_count)
    return DriftDetector(episode, features, labels), end


@kernel
def _get_state_size(state: FloatArray, feature_count: int, class_count: int) -> int:
    return _take_blocks(state, feature_count, class_count)[1]


def _get_named_blocks(state: FloatArray, feature_count: int, class_count: int) -> tuple[Any, int]:
    """Return the blocks with records expanded by field, and the state's size.

    Returning a record to Python dereferences it, so a `state` that is too short gives no blocks.
    """
    size = _get_state_size(state, feature_count, class_count)
    if len(state) < size:
        return (), size
    blocks = _take_blocks(state, feature_count, class_count)[0]
    contrasts = blocks.labels.contrasts
    contrasts = contrasts._replace(test_stats=contrasts.test_stats.view(TEST_STATS)[:, 0])
    return expand_records(blocks._replace(labels=blocks.labels._replace(contrasts=contrasts))), size


def _initialize_state(state: FloatArray, feature_count: int, class_count: int) -> None:
    """Initialize each feature as constant, which is correct for one added after the scaler was fitted."""
    _take_blocks(state, feature_count, class_count)[0].features.scaler.inverse_scale[:] = MAX_INVERSE_SCALE


def _validate_blocks(blocks: dict[str, Array], shape: Shape) -> None:
    """Check the values that become indexes, loop bounds or integers. In all others, NaN and infinity are safe."""
    ranges_by_field = {
        "kind": (0, KIND_COUNT),
        "sample_count": (0, SAMPLE_SIZE + 1),
        "strongest_class": (0, shape[1] if shape[1] > 2 else 1),
        "block_size": (0, BLOCK_SIZE),
        "ts": (-(2**63), 2**64),  # float64 rounds the largest int64 up to 2**63.
        **dict.fromkeys(("number", "age", "label_count"), (0, MAX_EXACT_COUNT)),
    }
    for name, values in blocks.items():
        if bounds := ranges_by_field.get(name.rpartition(".")[2]):
            require_range(name, values, *bounds)
            if (fractional_values := values[values % 1 != 0]).size:
                raise ValueError(f"{name} contains {fractional_values[0]}, expected an integer")


LAYOUT = StateLayout(_get_named_blocks, _initialize_state, _validate_blocks)


@kernel
def detect_on_features(
    state: FloatArray, x: FloatArray, class_count: int, ts: int, budget: float, evidence: FloatArray
) -> bool:
    """Update the detector with the features `x` of an event at prediction time."""
    episode, features, labels = _take_blocks(state, len(x), class_count)[0]
    is_due = feature_monitor.observe_features(features, x, ts, labels.stats.position)
    is_due |= episode.has_pending_alert != 0
    return is_due and _end_blocks_and_update_episode(state, len(x), class_count, budget, evidence)


@kernel
def detect_on_label(
    state: FloatArray,
    x: FloatArray,
    label: int,
    proba: FloatArray,
    forgetting_factor: float,
    ts: int,
    budget: float,
    evidence: FloatArray,
) -> bool:
    """Update the detector with `label`, and the published `proba` and the `ts` of its event."""
    episode, features, labels = _take_blocks(state, len(x), len(proba))[0]
    episode.event_count_at_last_label = features.stats.event_count
    is_due = label_monitor.observe_label(labels, features.scaler, x, label, proba, forgetting_factor, ts)
    is_due |= episode.has_pending_alert != 0 or label_monitor.get_max_likelihood_ratio(labels) >= budget
    return is_due and _end_blocks_and_update_episode(state, len(x), len(proba), budget, evidence)


@kernel
def _end_blocks_and_update_episode(
    state: FloatArray, feature_count: int, class_count: int, budget: float, evidence: FloatArray
) -> bool:
    """End the full blocks. A CUSUM alarm also ends partial blocks, so the alert covers the latest events."""
    episode, features, labels = _take_blocks(state, feature_count, class_count)[0]
    is_urgent = label_monitor.get_max_likelihood_ratio(labels) >= budget
    is_urgent = is_urgent and has_label_alarm(episode, labels, compute_statistics(features, labels, budget))
    min_block_size = 1 if is_urgent else BLOCK_SIZE
    if features.stats.block_size >= min_block_size:
        feature_monitor.end_feature_block(features)
    if labels.stats.block_size >= min_block_size:
        label_monitor.end_label_block(labels, features.scaler)
    evidence_views = take_evidence(evidence, feature_count, class_count)
    return update_episode(episode, features, labels, budget, evidence_views)
