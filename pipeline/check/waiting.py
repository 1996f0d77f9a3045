"""Estimates the number of events pending in the label join, and their memory."""

from dataclasses import dataclass

import numpy as np

from operators import limits
from operators.config import ModelConfig
from operators.model import Model
from operators.state.pending_events import get_event_bytes
from pipeline.check.analysis import SampleAnalysis


@dataclass
class WaitingEstimate:
    """The field names are keys of the JSON report."""

    events_per_second: float
    events: int
    bytes: int
    events_in_largest_partition: int
    budget_of_a_partition: int


def estimate_waiting(analysis: SampleAnalysis, config: ModelConfig) -> WaitingEstimate | None:
    """Apply Little's law: the event rate, in event time, times the mean wait. None if there is no rate."""
    features = analysis.features
    times = features.batch.ts[features.valid_rows]
    # Extrapolate from the middle 90%, which is robust to timestamp outliers.
    span_ms = float(np.ptp(np.quantile(times, [0.05, 0.95]))) / 0.9 if len(times) >= 20 else 0
    if not span_ms:
        return None
    rate = features.sample.offset_count * len(times) / len(features.batch.ts) / span_ms
    events = rate * _estimate_mean_wait_ms(analysis, config)
    partition_sizes = np.bincount([record.partition() or 0 for record in features.sample.records])
    models = [Model.parse(spec, config.scale) for spec in config.model]
    class_count = min(max(2, len(analysis.get_class_names(config.default_label))), limits.MAX_CLASSES)
    event_bytes = get_event_bytes(models, (analysis.width, class_count))
    return WaitingEstimate(
        events_per_second=1000 * rate,
        events=round(events),
        bytes=round(events * event_bytes),
        events_in_largest_partition=round(events * partition_sizes.max() / partition_sizes.sum()),
        budget_of_a_partition=min(config.max_waiting, (config.waiting_memory << 20) // event_bytes),
    )


def _estimate_mean_wait_ms(analysis: SampleAnalysis, config: ModelConfig) -> float:
    if config.default_label is not None or not len(analysis.delays):
        return config.label_wait_ms
    labelled_fraction = min(1.0, analysis.labels.sample.offset_count / analysis.features.sample.offset_count)
    mean_delay = float(np.clip(analysis.delays, 0, config.label_wait_ms).mean())
    return labelled_fraction * mean_delay + (1 - labelled_fraction) * config.label_wait_ms
