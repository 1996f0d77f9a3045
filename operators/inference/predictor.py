"""From a record and a trained model to a prediction, identically in the worker and in a loaded model file."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from operators.compiled.arrays import FloatArray, IntArray
from operators.errors import UserError
from operators.features.encoder import FeatureEncoder
from operators.features.label_encoder import NO_CLASS
from operators.features.selection import FieldSelector
from operators.inference.encoding import resize_rows
from operators.inference.prediction_kernels import get_buffer_sizes, predict_events
from operators.inference.trained_model import TrainedModel
from operators.model import Model
from operators.serde.documents import Document
from operators.serde.labels import get_class_name
from operators.serde.record_format import RecordFormat
from operators.serde.row_errors import RowErrors

_get_field_selector = lru_cache(maxsize=16)(FieldSelector)


class Prediction(NamedTuple):
    y: Any
    """None if the model has no class."""
    proba: dict[Any, float]
    score: float | None
    """The probability of the positive class. None without one, or if the model has under two classes."""


@dataclass(frozen=True)
class Predictor:
    """Immutable and without trained state, so threads may share it. To change the threshold, replace it."""

    model: Model
    record_format: RecordFormat = field(default_factory=RecordFormat)
    """Selects the fields that are features."""
    positive_class: str | None = None
    threshold: float | None = None
    """The positive class is predicted when its probability is at least this. None predicts the argmax."""

    def predict_records(self, trained_model: TrainedModel, records: list[Document]) -> list[Prediction]:
        """Predict decoded feature records. Raise UserError if one has invalid features."""
        rows = self.encode_records(records, trained_model.feature_encoder, trained_model.shape[0])
        proba, classes = self.predict_proba(trained_model, rows), trained_model.classes
        if not classes:
            return [Prediction(None, {}, None) for _ in records]
        positive_index = self.find_positive_index(classes)
        class_indexes = self.choose_classes(proba, np.full(len(proba), positive_index)).tolist()
        has_score = self.positive_class is not None and len(classes) >= 2
        return [
            Prediction(
                classes[class_index],
                dict(zip(classes, row, strict=True)),
                (0.0 if positive_index == NO_CLASS else row[positive_index]) if has_score else None,
            )
            for class_index, row in zip(class_indexes, proba.tolist(), strict=True)
        ]

    def encode_records(self, records: list[Document], encoder: FeatureEncoder | None, feature_count: int) -> FloatArray:
        """Return rows of `feature_count` columns, ignoring features for which `encoder` has no column.

        `encoder` is None for a model of list features, and is never changed.
        """
        if not records:
            return np.empty((0, feature_count))
        if encoder is None:
            return self.select_features(records, FeatureEncoder(), list_length=feature_count)
        return resize_rows(self.select_features(records, encoder.create_frozen_view()), feature_count)

    def select_features(
        self, records: list[Document], encoder: FeatureEncoder, list_length: int | None = None
    ) -> FloatArray:
        """Encode the selected fields, adding columns to `encoder`. With `list_length`, expect lists."""
        row_errors: RowErrors = {}
        rows, widths, is_named = _get_field_selector(self.record_format).encode_documents(records, encoder, row_errors)
        if row_errors:
            raise UserError(f"Record {min(row_errors)}: {row_errors[min(row_errors)].message}.")
        is_valid = is_named if list_length is None else ~is_named & (widths == list_length)
        if not is_valid.all():
            row = is_valid.argmin()
            actual = "named features" if is_named[row] else f"a list of {widths[row]} features"
            expected = "named features" if list_length is None else f"lists of {list_length}"
            raise UserError(f"Record {row} has {actual}, and this model learnt {expected}.")
        return rows

    def predict_proba(
        self, trained_model: TrainedModel, rows: FloatArray, class_order: Sequence[int] | None = None
    ) -> FloatArray:
        """Return a column for each class: by class index, or in `class_order`, a permutation of those."""
        shape, class_count = trained_model.shape, len(trained_model.classes)
        rows = np.require(resize_rows(rows, shape[0]), np.float64, ["C", "W", "A"])
        class_indexes = np.arange(class_count)[slice(None) if class_order is None else list(class_order)]
        proba, buffer_sizes = np.empty((len(rows), len(class_indexes))), get_buffer_sizes(self.model, shape)
        predict_events(self.model.handle, trained_model.state, buffer_sizes, rows, class_indexes, proba)
        return proba if class_count == shape[1] else renormalize_proba(proba)

    def find_positive_index(self, classes: Sequence[Hashable]) -> int:
        """Return the index of the positive class, in any spelling, or `NO_CLASS`."""
        if self.positive_class is not None:
            positive_name = get_class_name(self.positive_class)
            for index, label in enumerate(classes):
                if isinstance(label, str | Real) and get_class_name(label) == positive_name:  # type: ignore[arg-type]
                    return index
        return NO_CLASS

    def choose_classes(self, proba: FloatArray, positive_indexes: IntArray) -> IntArray:
        """Return each row's predicted column, given the column of its positive class, or -1 for none."""
        if self.threshold is None:
            return proba.argmax(axis=1)
        is_positive = np.arange(proba.shape[1]) == positive_indexes[:, None]
        is_flagged = (is_positive & (proba >= self.threshold)).any(axis=1)
        return np.where(is_flagged, positive_indexes, np.where(is_positive, -1.0, proba).argmax(axis=1))


def renormalize_proba(proba: FloatArray) -> FloatArray:
    """Scale the last axis to sum to 1, after the columns of unused class capacity have been dropped."""
    positive_proba = proba + 1e-300
    return positive_proba / positive_proba.sum(axis=-1, keepdims=True)
