"""One model's state, which grows as features and classes appear."""

from collections.abc import Sequence
from math import isfinite
from typing import Any, Self

import numpy as np

from operators.compiled.arrays import FloatArray, IntArray
from operators.compiled.layout import Shape
from operators.errors import UserError
from operators.estimators.event_encoder import EventEncoder
from operators.estimators.labels import create_label_encoder, encode_label, encode_labels
from operators.estimators.record_encoder import RecordEncoder
from operators.estimators.training_kernels import learn_event, learn_events
from operators.features.label_encoder import NO_CLASS
from operators.features.state_selection import select_features
from operators.inference.encoding import resize_rows
from operators.inference.model_file_contents import ModelFile
from operators.inference.prediction_kernels import get_buffer_sizes, predict_event
from operators.inference.predictor import Predictor, renormalize_proba
from operators.inference.trained_model import TrainedModel
from operators.serde.timestamps import parse_timestamps

MAX_STATE_SIZE = 1 << 28
"""In float64 elements: 2 GB."""


class Learner:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.model = predictor, predictor.model
        self.event_encoder = EventEncoder()
        self.label_encoder = create_label_encoder()
        self.label_count = 0
        self._max_timestamp: float | None = None
        self._set_state(self.model.layout.create_state((0, 2)), (0, 2))

    @classmethod
    def from_model_file(cls, file: ModelFile, trained_model: TrainedModel) -> Self:
        learner = cls(file.get_predictor(trained_model.partition))
        encoder, shape = trained_model.feature_encoder, trained_model.shape
        if file.accepts_records:
            learner.event_encoder = RecordEncoder(learner.predictor, encoder, shape[0])
        else:
            learner.event_encoder = EventEncoder(encoder, shape[0] if trained_model.label_count or shape[0] else None)
        # A key's model that was copied from the shared model is trained before the key's first label.
        is_trained = file.model.get_blocks(trained_model.state, *shape)[0].class_counts.any()
        learner.label_count = trained_model.label_count or int(is_trained)
        learner.label_encoder = create_label_encoder(trained_model.classes)
        learner._set_state(trained_model.state.copy(), shape)
        learner.ensure_capacity(learner.event_encoder.feature_count or 0, 2)
        return learner

    def to_model_file(self, key: bytes | None = None) -> ModelFile:
        accepts_records = isinstance(self.event_encoder, RecordEncoder)
        return ModelFile(self.predictor, [self.to_trained_model(key)], accepts_records=accepts_records)

    def to_trained_model(self, key: bytes | None = None) -> TrainedModel:
        classes, encoder = self.label_encoder.labels, self.event_encoder.feature_encoder
        return TrainedModel(key, classes, self.label_count, self.shape, self.state, encoder)

    def ensure_capacity(self, feature_count: int, class_count: int) -> None:
        layout, shape = (self.model.layout, (max(feature_count, self.shape[0]), max(class_count, self.shape[1])))
        if shape == self.shape:
            return
        if layout.get_size(shape) > MAX_STATE_SIZE:
            raise UserError(
                f"{self.model.name} would need over 2 GB for {shape[0]} features and {shape[1]} classes. "
                "Use fewer, or a linear model."
            )
        if self.label_count:
            self._set_state(layout.grow_states(self.state[None], self.shape, shape)[0], shape)
        else:
            # Initial values depend on the shape, and an untrained state has nothing to preserve.
            self._set_state(layout.create_state(shape), shape)

    def predict_event(self, x: Any) -> dict[Any, float]:
        labels = self.label_encoder.labels
        if not self.label_count:
            return dict.fromkeys(labels, 1.0 / len(labels)) if labels else {}
        row, proba = self.event_encoder.encode_event(x, False), np.empty(self.shape[1])
        if len(row) != self.shape[0]:
            row = resize_rows(row[None], self.shape[0])[0]
        predict_event(self.model.handle, self.state, self._buffer_sizes, row, proba)
        if len(labels) != len(proba):
            proba = renormalize_proba(proba[: len(labels)])
        return dict(zip(labels, proba.tolist()))  # noqa: B905 (a keyword makes zip twice as slow)

    def predict_events(self, events: Any, class_order: Sequence[int] | None = None) -> FloatArray:
        rows = self.event_encoder.encode_events(events, False)
        return self.predictor.predict_proba(self.to_trained_model(), rows, class_order)

    def choose_classes(self, proba: FloatArray) -> IntArray:
        positive_index = self.predictor.find_positive_index(self.label_encoder.labels)
        return self.predictor.choose_classes(proba, np.full(len(proba), positive_index))

    def learn_event(self, x: Any, y: Any, ts: Any) -> None:
        if not self.label_count:
            self._reset_unused_encoder()
        row = self.event_encoder.encode_event(x, True)
        if self.event_encoder.kept_columns:
            self._drop_columns()
        elapsed = 1.0 if ts is None else self._advance_time(ts)
        try:
            class_index = self.label_encoder.indexes[y]
        except KeyError, TypeError:
            class_index = encode_label(self.label_encoder, y)
            self._check_labelled(class_index != NO_CLASS)
        if len(row) != self.shape[0] or class_index >= self.shape[1]:
            self.ensure_capacity(len(row), class_index + 1)
            row = resize_rows(row[None], self.shape[0])[0]
        learn_event(self.model.handle, self.state, self._buffer_sizes, row, class_index, elapsed)
        self.label_count += class_index != NO_CLASS

    def learn_events(self, events: Any, y: Any, ts: Any) -> None:
        if not self.label_count:
            self._reset_unused_encoder()
        rows = self.event_encoder.encode_events(events, True)
        self._drop_columns()
        # Encode with a copy, so that a rejected batch adds no class.
        batch_encoder = create_label_encoder(self.label_encoder.labels)
        class_indexes = encode_labels(batch_encoder, y)
        if len(class_indexes) != len(rows):
            raise UserError(f"There are {len(rows)} events and {len(class_indexes)} labels.")
        self._check_labelled(class_indexes.min(initial=0) != NO_CLASS)
        elapsed = np.ones(len(rows)) if ts is None else self._advance_times(ts, len(rows))
        start = 0
        # Grow the state at each new class's first event, so that results do not depend on batch boundaries.
        while start < len(rows):
            self.ensure_capacity(rows.shape[1], int(class_indexes[start]) + 1)
            class_count = max(self.shape[1], len(self.label_encoder.labels))
            self.label_encoder = create_label_encoder(batch_encoder.labels[:class_count])
            exceeds_capacity = class_indexes[start:] >= self.shape[1]
            end = start + int(exceeds_capacity.argmax()) if exceeds_capacity.any() else len(rows)
            x, labels = resize_rows(rows[start:end], self.shape[0]), class_indexes[start:end]
            learn_events(self.model.handle, self.state, self._buffer_sizes, x, labels, elapsed[start:end])
            self.label_count += int(np.count_nonzero(labels != NO_CLASS))
            start = end

    def _reset_unused_encoder(self) -> None:
        """A rejected first call must not fix the form or the number of features."""
        if not self.shape[0]:
            self.event_encoder = EventEncoder()

    def _drop_columns(self) -> None:
        while self.event_encoder.kept_columns:
            kept = [column for column in self.event_encoder.kept_columns.pop(0) if column < self.shape[0]]
            state = select_features(self.model.layout, self.state[None], self.shape, kept)[0]
            self._set_state(state, (len(kept), self.shape[1]))

    def _set_state(self, state: FloatArray, shape: Shape) -> None:
        self.state, self.shape = state, shape
        self._buffer_sizes = get_buffer_sizes(self.model, shape)

    def _check_labelled(self, is_labelled: bool) -> None:
        if not is_labelled and not self.model.common_options.self_train:
            raise UserError("A label is None or NaN. Omit that event, or set self_train to learn from it.")

    def _advance_time(self, ts: Any) -> float:
        """Equivalent to `_advance_times` on one event, with a fast path for a float."""
        if type(ts) is not float or not isfinite(ts) or (previous := self._max_timestamp) is None:
            return self._advance_times([ts], 1)[0]
        self._max_timestamp = max(previous, ts)
        return self._max_timestamp - previous

    def _advance_times(self, ts: Any, event_count: int) -> FloatArray:
        """Return the milliseconds by which each event advances the maximum timestamp."""
        timestamps = _to_milliseconds(ts, event_count)
        if not event_count:
            return timestamps
        previous = timestamps[0] if self._max_timestamp is None else self._max_timestamp
        running_max = np.maximum.accumulate(np.append(previous, timestamps))
        self._max_timestamp = float(running_max[-1])
        return np.diff(running_max)


def _to_milliseconds(ts: Any, event_count: int) -> FloatArray:
    message = "ts must have one time per event: milliseconds, a numpy datetime64, a datetime or ISO 8601 text"
    try:
        values = np.asarray(ts)
        # Numbers bypass the parser, which would round them to whole milliseconds.
        is_parsed = values.ndim == 1 and values.dtype.kind not in "biufm"
        timestamps = (parse_timestamps(values, "ms") if is_parsed else values).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"{message} ({error}).") from None
    if timestamps.shape != (event_count,) or not np.isfinite(timestamps).all():
        raise UserError(f"{message}.")
    return timestamps
