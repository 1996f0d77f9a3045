"""Aggregates the results of one or more partition processors into metrics."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from operators.columnar.predictions import SIGNAL_NAMES
from operators.compiled.arrays import Array, IntArray
from operators.metrics.classification import ClassificationMetrics
from operators.metrics.delays import DelayHistogram
from operators.metrics.time_series import DownsampledSeries
from operators.processor.alerting import Alert
from operators.processor.results import ProcessorResult, ScoredLabels
from operators.serde.keys import format_key
from operators.serde.labels import get_class_name

_MAX_REPORTED_KEYS = 50
_MAX_STORED_ALERTS = 10_000


class EvaluationReport:
    """The processors must have `score_labels` set, the same models and distinct names."""

    def __init__(self, title: str, has_timestamps: bool = True) -> None:
        self.title = title
        self.has_timestamps = has_timestamps
        """False if `ts` is only the event's index."""
        self.errors, self.signals = DownsampledSeries(), DownsampledSeries()
        """The errors of each model and then each baseline, and the first model's `SIGNAL_NAMES`."""
        self._event_count = 0
        self._metrics: dict[str, ClassificationMetrics] = defaultdict(ClassificationMetrics)
        self._baseline_errors: Counter[str] = Counter()
        self._class_indexes: dict[str, int] = {}
        self._label_counts: Counter[str] = Counter()
        self._positive_class: str | None = None
        self._delays = DelayHistogram()
        self._counts_by_key: dict[str | None, IntArray] | None = {}
        self._alerts: list[Alert] = []
        self._alert_counts: Counter[str] = Counter()
        self._dead_letter_counts: Counter[str] = Counter()
        self._outcomes_by_processor: dict[str, dict[str, int]] = {}

    def add_result(self, result: ProcessorResult) -> None:
        self._event_count += len(result.predictions.ts)
        self._outcomes_by_processor[result.status.config.name] = result.status.counts
        self._alerts += result.alerts[: _MAX_STORED_ALERTS - len(self._alerts)]
        self._alert_counts.update(alert["kind"] for alert in result.alerts)
        self._dead_letter_counts.update(dead_letter["reason"] for dead_letter in result.dead_letters)
        self._positive_class = result.status.config.model_config.positive_class
        if result.signals:
            ts, *series = ([signal[name] for signal in result.signals] for name in ("ts", *SIGNAL_NAMES))
            self.signals.add_rows(np.array(ts), np.array(series))
        if result.scored_labels and len(result.scored_labels.y):
            self._add_scored_labels(result, result.scored_labels)

    def build_summary(self) -> dict[str, Any]:
        """Return JSON-serializable metrics. Those of the first model are repeated at the top level."""
        label_count = len(self.errors)
        classes = {name: self._class_indexes[name] for name in sorted(+self._label_counts)}
        positive_class = self._select_positive_class(list(classes))
        models = {spec: metrics.build_summary(classes, positive_class) for spec, metrics in self._metrics.items()}
        outcomes = sum(map(Counter, self._outcomes_by_processor.values()), Counter[str]())
        return {
            "title": self.title,
            "events": self._event_count,
            "labels": label_count,
            **next(iter(models.values()), ClassificationMetrics().build_summary({}, None)),
            "positive_class": positive_class,
            "baselines": {name: errors / label_count for name, errors in self._baseline_errors.items()},
            "models": models,
            "label_delay": self._delays.build_summary(),
            "keys": self._summarize_keys(),
            "outcomes": dict(outcomes),
            "dead_letters": dict(self._dead_letter_counts),
            "alert_counts": dict(self._alert_counts),
            "alerts": sorted(self._alerts, key=lambda alert: alert["ts"]),
        }

    def _add_scored_labels(self, result: ProcessorResult, scored: ScoredLabels) -> None:
        names, indexes = list(map(get_class_name, result.classes)), self._class_indexes
        classes = np.array([indexes.setdefault(name, len(indexes)) for name in names])
        self._label_counts.update(dict(zip(names, np.bincount(scored.y).tolist(), strict=False)))
        for spec, predicted in scored.predicted_y.items():
            self._metrics[spec].add_labels(scored.y, predicted, scored.predicted_proba[spec], classes)
        is_error = np.stack([*scored.predicted_y.values(), *scored.baselines.values()]) != scored.y
        model_count = len(scored.predicted_y)
        for name, row in zip(scored.baselines, is_error[model_count:], strict=True):
            self._baseline_errors[name] += int(row.sum())
        self.errors.add_rows(scored.ts, is_error)
        self._delays.add_delays(scored.delay)
        self._add_key_errors(result, scored, is_error[:model_count])

    def _add_key_errors(self, result: ProcessorResult, scored: ScoredLabels, is_error: Array) -> None:
        key_count = max(result.status.key_count, len(self._counts_by_key or ()) - 1)
        if self._counts_by_key is None or key_count > _MAX_REPORTED_KEYS:
            self._counts_by_key = None
            return
        codes = scored.model_keys.codes
        counts = np.array([np.bincount(codes), *(np.bincount(codes, row) for row in is_error)], np.int64)
        for code in np.flatnonzero(counts[0]).tolist():
            key = format_key(scored.model_keys.values[code])
            self._counts_by_key[key] = self._counts_by_key.get(key, 0) + counts[:, code]

    def _summarize_keys(self) -> list[dict[str, Any]]:
        """The key None represents the partitions' shared models."""
        if self._counts_by_key is None or not 1 < len(self._counts_by_key) <= _MAX_REPORTED_KEYS + 1:
            return []
        summaries = []
        for key, counts in sorted(self._counts_by_key.items(), key=lambda item: (item[0] is None, item[0])):
            errors = dict(zip(self._metrics, (counts[1:] / counts[0]).tolist(), strict=True))
            summaries.append({"key": key, "labels": int(counts[0]), "error": errors})
        return summaries

    def _select_positive_class(self, classes: list[str]) -> str | None:
        """Return the configured positive class. The binary default is "1", or else the minority class."""
        if self._positive_class is not None and (name := get_class_name(self._positive_class)) in classes:
            return name
        if len(classes) != 2:
            return None
        return min(classes, key=lambda name: (name != "1", self._label_counts[name]))
