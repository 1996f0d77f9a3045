"""Applies micro-batches to one classifier: the champion or a challenger."""

import numpy as np

from operators.compiled.layout import Shape
from operators.inference.classification import (
    ERROR,
    ClassifierOutput,
    ClassifierTables,
    accumulate_signals,
    apply_operations,
)
from operators.inference.key_router import MicroBatch
from operators.inference.predictor import Predictor
from operators.inference.threshold import apply_flag_rate, choose_by_flag_rate
from operators.join.outcomes import PREDICT
from operators.state.model_store import ClassifierStates
from operators.state.stored_predictions import StoredPredictions


class ClassifierOperator:
    def __init__(
        self, predictor: Predictor, flag_rate: float | None, classifier: ClassifierStates, stored: StoredPredictions
    ) -> None:
        self._predictor, self._flag_rate, self._classifier, self._stored = (predictor, flag_rate, classifier, stored)
        self._shape: Shape | None = None

    def get_predictor(self) -> Predictor:
        """Return the predictor that the next event will meet."""
        return apply_flag_rate(self._predictor, self._classifier.flag_rate) if self._flag_rate else self._predictor

    def process_operations(self, batch: MicroBatch) -> ClassifierOutput:
        stored, states, count = self._stored, self._classifier.states, len(batch.operations)
        if (shape := (batch.x.shape[1], stored.proba.shape[1])) != self._shape:
            self._allocate_buffers(shape)
        output = ClassifierOutput(
            proba=np.zeros((count, shape[1])),
            y=np.empty(count, np.int8),
            class_counts=np.empty(count, np.int8),
            reports=np.empty((count, 3)),
            signal_reports=np.zeros((batch.signal_count, self._report_rows, 3)),
            signals=np.empty((batch.signal_count, ERROR + 1)),
            signal_operations=np.empty(batch.signal_count, np.int64),
        )
        tables = ClassifierTables(
            states.rows,
            states.sizes,
            self._context_sizes,
            stored.table,
            stored.proba,
            stored.contexts,
            self._scratch_buffer,
        )
        apply_operations(self._predictor.model.handle, tables, batch.operations, batch.x, output)
        if self._predictor.threshold or self._flag_rate:
            self._apply_threshold(batch, output)
        accumulate_signals(batch.operations, stored.table, self._classifier.signal_sums, output)
        return output

    def _apply_threshold(self, batch: MicroBatch, output: ClassifierOutput) -> None:
        operations, indexes = batch.operations, batch.indexes_by_kind[PREDICT]
        indexes = indexes[(operations["label"][indexes] >= 0) & (operations["class_count"][indexes] >= 2)]
        scores = output.proba[indexes], operations["label"][indexes]
        output.y[indexes] = (
            choose_by_flag_rate(self._predictor, self._classifier.flag_rate, self._flag_rate, *scores)
            if self._flag_rate
            else self._predictor.choose_classes(*scores)
        )

    def _allocate_buffers(self, shape: Shape) -> None:
        model, (feature_count, class_capacity) = self._predictor.model, shape
        shapes = [(feature_count, class_count) for class_count in range(2, class_capacity + 1)]
        self._context_sizes = np.array([0, 0, *map(model.get_context_size, shapes)])
        self._scratch_buffer = np.zeros(max(map(model.get_scratch_size, shapes)))
        self._report_rows = 1 + len(model.get_part_names(list(map(str, range(class_capacity)))))
        self._shape = shape
