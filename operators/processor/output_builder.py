"""Collects one batch's predictions, scored labels and signals from its micro-batches."""

import sys
from typing import Any

import numpy as np

from operators.columnar.batches import FeatureBatch, Label
from operators.columnar.dictionary_column import DictionaryColumn
from operators.columnar.predictions import SIGNAL_NAMES, PredictionBatch
from operators.compiled.arrays import Array, FloatArray, IntArray
from operators.drift import detector
from operators.features.label_encoder import NO_CLASS, LabelEncoder
from operators.inference.classification import ERROR, ClassifierOutput, map_to_partition_classes
from operators.join.outcomes import LEARN, PREDICT
from operators.processor.alerting import IndexedAlert
from operators.processor.model_operator import MicroBatchResult
from operators.processor.results import ScoredLabels
from operators.serde.keys import format_key
from operators.state.model_store import ModelStore


class OutputBuilder:
    def __init__(self, store: ModelStore, score_labels: bool, replacing_labels: list[Label]) -> None:
        """`replacing_labels` take over class indexes during the batch."""
        self.classes = LabelEncoder(sys.maxsize, [*store.label_encoder.labels, *replacing_labels])
        """The outputs' classes: every label that is a class at some point in the batch."""
        self._has_replacements = bool(replacing_labels)
        self._store, self._score_labels = store, score_labels
        self._prediction_parts: list[tuple[Array, ...]] = []
        self.scored_parts: list[ScoredLabels] = []
        self.signals: list[dict[str, Any]] = []

    def add_result(self, result: MicroBatchResult) -> None:
        operations, indexes = result.batch.operations, result.batch.indexes_by_kind[PREDICT]
        y, proba = self._map_classes(operations, indexes, result.outputs[0], unknown_proba=np.nan)
        self._prediction_parts.append((operations["row"][indexes], y, proba, operations["label_count"][indexes]))
        self.signals += self._build_signals(result)
        if self._score_labels:
            self.scored_parts.append(self._build_scored_labels(result))

    def build_predictions(self, features: FeatureBatch, positive_class: int) -> PredictionBatch:
        empty = np.empty(0, np.int64)
        parts: list[tuple[Array, ...]] = self._prediction_parts or [
            (empty, empty, np.empty((0, len(self.classes.labels))), empty)
        ]
        rows, y, proba, label_counts = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        ids, keys, ts = features.ids, features.keys, features.ts
        if len(rows) < len(ts):
            ids, keys, ts = list(map(list(ids).__getitem__, rows.tolist())), keys[rows], ts[rows]
        score = None
        if positive_class >= 0:
            # A model that has other classes but has never learnt the positive one gives it a score of 0.
            score = np.where(np.isnan(proba).all(axis=1), np.nan, np.nan_to_num(proba[:, positive_class]))
        return PredictionBatch(ids, keys, ts, y, proba, label_counts, score)

    def _build_scored_labels(self, result: MicroBatchResult) -> ScoredLabels:
        store, indexes = self._store, result.batch.indexes_by_kind[LEARN]
        operations = result.batch.operations.take(indexes)
        predicted = {
            classifier.spec: self._map_classes(result.batch.operations, indexes, output, unknown_proba=0.0)
            for classifier, output in zip(store.classifiers, result.outputs, strict=True)
        }
        return ScoredLabels(
            model_keys=DictionaryColumn(store.keys.keys_by_index, store.model_table["key"][operations["model"]]),
            ts=operations["ts"],
            delay=np.maximum(operations["watermark"], operations["ts"]) - operations["ts"],
            y=self._to_output_classes(store.class_indexes[operations["model"], operations["label"]]).astype(np.int64),
            predicted_y={spec: y for spec, (y, _) in predicted.items()},
            predicted_proba={spec: proba for spec, (_, proba) in predicted.items()},
            baselines={
                "majority": self._to_output_classes(operations["majority_class"]),
                "last_label": self._to_output_classes(operations["last_class"]),
            },
        )

    def _build_signals(self, result: MicroBatchResult) -> list[dict[str, Any]]:
        store, (champion, *challengers) = self._store, result.outputs
        operations = result.batch.operations.take(champion.signal_operations)
        columns = (
            _format_keys(store, operations["model"]),
            operations["ts"].tolist(),
            operations["label_count"].tolist(),
        )
        signals: list[dict[str, Any]] = [
            {"key": key, "ts": ts, "n": count, "lambda": factor, "gradient": gradient, "memory": memory, "error": error}
            for key, ts, count, (factor, gradient, memory, error) in zip(
                *columns, champion.signals.tolist(), strict=True
            )
        ]
        if champion.signal_reports.shape[1] > 1:
            models, class_counts = operations["model"].tolist(), operations["class_count"].tolist()
            part_reports = champion.signal_reports[:, 1:].tolist()
            class_names = store.label_encoder.class_names if signals else []
            for signal, model, class_count, reports in zip(signals, models, class_counts, part_reports, strict=True):
                names = store.classifiers[0].model.get_part_names(_name_classes(store, class_names, model, class_count))
                signal["parts"] = {
                    name: dict(zip(SIGNAL_NAMES, report, strict=True))
                    for name, report in zip(names, reports, strict=False)
                }
        for classifier, output in zip(store.classifiers[1:], challengers, strict=True):
            for signal, error in zip(signals, output.signals[:, ERROR].tolist(), strict=True):
                signal.setdefault("challengers", {})[classifier.spec] = {"error": error}
        return signals

    def _map_classes(
        self, operations: Array, indexes: IntArray, output: ClassifierOutput, unknown_proba: float
    ) -> tuple[IntArray, FloatArray]:
        y = np.empty(len(indexes), np.int64)
        proba = np.full((len(indexes), len(self.classes.labels)), unknown_proba)
        map_to_partition_classes(
            operations, indexes, self._to_output_classes(self._store.class_indexes), output, y, proba
        )
        return y, proba

    def _to_output_classes(self, class_indexes: Array) -> Array:
        if not self._has_replacements:
            return class_indexes
        return np.array([*map(self.classes.add_label, self._store.label_encoder.labels), NO_CLASS])[class_indexes]


def build_drift_alerts(store: ModelStore, result: MicroBatchResult, feature_names: list[str]) -> list[IndexedAlert]:
    alerts = []
    for index, evidence in result.detections:
        operation, feature_count = result.batch.operations[index], result.batch.x.shape[1]
        names = [*feature_names, *map(str, range(len(feature_names), feature_count))][:feature_count]
        classes = _name_classes(store, store.label_encoder.class_names, operation["model"], operation["class_count"])
        (key,) = _format_keys(store, [operation["model"]])
        alert = {"key": key, "ts": int(operation["ts"]), "n": int(operation["label_count"])}
        alerts.append((int(operation["event_index"]), alert | detector.describe_alert(evidence, names, classes)))
    return alerts


def _format_keys(store: ModelStore, models: Array | list[int]) -> list[str | None]:
    return [format_key(store.keys.keys_by_index[key]) for key in store.model_table["key"][models].tolist()]


def _name_classes(store: ModelStore, class_names: list[str], model: int, class_count: int) -> list[str]:
    names = [class_names[index] for index in store.class_indexes[model, :class_count].tolist()]
    return names + ["unseen"] * (2 - len(names))
