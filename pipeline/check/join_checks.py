"""Checks for conditions that would keep labels from being joined and learnt."""

import numpy as np

from operators import limits
from operators.config import ModelConfig
from operators.durations import format_duration
from operators.serde.labels import get_class_name
from pipeline.check.analysis import SampleAnalysis
from pipeline.check.findings import Finding, Findings
from pipeline.check.waiting import WaitingEstimate

_MIN_RECORDS = 20
"""With fewer records, a proportion is too noisy to report."""


def check_join(analysis: SampleAnalysis, join: str, by_id_reason: str | None) -> Findings:
    features, labels = analysis.features, analysis.labels
    joined_count, label_count = len(analysis.delays), len(labels.valid_rows)
    if label_count and len(features.valid_rows) and not joined_count:
        is_certain = features.sample.is_complete
        message = "No label has the id of a sampled feature: check id-field and label-id-field"
        message += "." if is_certain else ", or raise --sample."
        yield Finding("stop" if is_certain else "warning", "no-join", message)
    elif joined_count and features.sample.is_complete and joined_count < 0.9 * label_count:
        orphan_count = label_count - joined_count
        message = f"{orphan_count:,} of {label_count:,} labels have no feature in {features.sample.topic}."
        yield Finding("warning", "orphan-labels", message)
    if by_id_reason and join == "by-partition":
        yield Finding("stop", "partitioned-apart", f"Set join to by-id: {by_id_reason}.")


def check_label_delays(analysis: SampleAnalysis, config: ModelConfig) -> Findings:
    delays = analysis.delays
    if len(delays) < _MIN_RECORDS:
        return
    if (delays == 0).mean() >= 0.99:
        yield Finding(
            "stop",
            "label-times",
            "Labels repeat their features' times, so a replay would learn them before they were known: "
            "set label-time-field to when a label became known.",
        )
    if (early_fraction := (delays < 0).mean()) > 0.1:
        message = f"{early_fraction:.0%} of labels come before their features: see label-time-field and time-unit."
        yield Finding("warning", "early-labels", message)
    if (late_fraction := (delays > config.label_wait_ms).mean()) > 0.02:
        yield Finding(
            "stop" if late_fraction > 0.5 else "warning",
            "late-labels",
            f"{late_fraction:.0%} of labels miss label-wait ({format_duration(config.label_wait_ms)}) "
            f"and are not learnt. 99% come within {format_duration(np.quantile(delays, 0.99))}.",
        )


def check_classes(analysis: SampleAnalysis, config: ModelConfig) -> Findings:
    if analysis.classes.total() < _MIN_RECORDS:
        return
    classes = analysis.get_class_names(config.default_label)
    if len(classes) == 1:
        message = "Labels are all of one class. If a missing label means the other class, set default-label."
        yield Finding("stop", "one-class-labels", message)
    if len(classes) > limits.MAX_CLASSES:
        message = f"Labels have {len(classes):,} classes, and the limit is {limits.MAX_CLASSES}: check label-field."
        yield Finding("stop", "too-many-classes", message)
    if config.positive_class is not None and get_class_name(config.positive_class) not in classes:
        yield Finding("warning", "no-such-class", f"No label is the positive-class, {config.positive_class!r}.")


def check_waiting_limits(waiting: WaitingEstimate | None) -> Findings:
    if waiting and waiting.events_in_largest_partition > waiting.budget_of_a_partition:
        yield Finding(
            "warning",
            "limit-waiting",
            f"{waiting.events_in_largest_partition:,} events would wait in one partition, whose limit is "
            f"{waiting.budget_of_a_partition:,}, so they would be sampled: see max-waiting, waiting-memory.",
        )
