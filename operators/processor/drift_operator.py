"""Runs the drift detector over the champion's operations, and converts the alert budget into labels per key."""

import numpy as np

from operators.columnar.batches import NO_TIME
from operators.compiled.arrays import Array, FloatArray, IntArray, Record
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take
from operators.config import ProcessorConfig
from operators.drift import detector
from operators.inference.classification import FORGETTING_FACTOR, ClassifierOutput
from operators.inference.key_router import MicroBatch
from operators.inference.routing import COPY
from operators.join.outcomes import LEARN, PREDICT
from operators.state.model_store import ModelStore
from operators.state.schema import Table
from operators.state.state_matrix import group_by_capacity
from operators.state.validation import join_table, split_table

_MIN_BUDGET, _MAX_BUDGET = 1e3, 1e10
_RATE_WINDOW_EVENTS = 1 << 20
_BUDGET_DTYPE = np.dtype(
    [
        ("event_count", np.int64),
        ("window_start", np.int64),
        ("labels_per_alert", np.float64),
        ("configured_labels", np.float64),
        ("configured_ms", np.float64),  # for this partition's share of the app's budget
    ]
)


class DriftOperator:
    def __init__(self, model_store: ModelStore) -> None:
        self._model_store = model_store
        self._budget = np.array([(0, NO_TIME, _MAX_BUDGET, 0, 0)], _BUDGET_DTYPE)

    def apply_config(self, config: ProcessorConfig) -> None:
        label_count, duration_ms = config.model_config.false_alert_budget
        self._budget["configured_labels"], self._budget["configured_ms"] = (
            label_count,
            duration_ms * config.partitions,
        )
        if not duration_ms:
            self._budget["labels_per_alert"] = min(label_count, _MAX_BUDGET)

    def detect_drift(self, batch: MicroBatch, output: ClassifierOutput) -> list[tuple[int, FloatArray]]:
        """Return the index of each operation that raised an alert, with the evidence."""
        states, operations, feature_count = self._model_store.drift_states, batch.operations, batch.x.shape[1]
        if len(copies := batch.indexes_by_kind[COPY]):
            # A model may start as a copy, but its detector starts afresh.
            for capacity, rows in group_by_capacity(np.maximum(2, operations["class_count"][copies])).items():
                states.reset_states(operations["model"][copies[rows]], (feature_count, capacity))
        evidence = np.zeros(detector.get_evidence_size(self._model_store.max_shape))
        arrays = states.rows, states.sizes, self._budget, operations, batch.x, output.proba, output.reports
        detections, index = [], -1
        while (index := _find_next_alert(*arrays, index + 1, evidence)) < len(operations):
            shape = feature_count, max(2, int(operations[index]["class_count"]))
            detections.append((index, evidence[: detector.get_evidence_size(shape)].copy()))
        return detections

    def create_snapshot(self) -> Table:
        return split_table(self._budget, slice(1))

    def load_snapshot(self, budget: Table) -> None:
        self._budget = join_table("alert_budget", budget, _BUDGET_DTYPE, 1)


@kernel
def _find_next_alert(
    states: FloatArray,
    state_sizes: IntArray,
    budgets: Array,
    operations: Array,
    x: FloatArray,
    proba: FloatArray,
    reports: FloatArray,
    start: int,
    evidence: FloatArray,
) -> int:
    """Update the detectors until an operation raises an alert. Return its index, or `len(operations)`."""
    budget = budgets[0]
    for index in range(start, len(operations)):
        operation = operations[index]
        class_count, ts = max(2, operation.class_count), operation.ts
        state = take(states, operation.model * states.shape[1], state_sizes[class_count])[0]
        if operation.kind == PREDICT:
            _update_budget(budget, operation.watermark)
            if detector.detect_on_features(state, x[index], class_count, ts, budget.labels_per_alert, evidence):
                return index
        elif operation.kind == LEARN:
            predicted, factor = (take(proba, index * proba.shape[1], class_count)[0], reports[index, FORGETTING_FACTOR])
            if detector.detect_on_label(
                state, x[index], operation.label, predicted, factor, ts, budget.labels_per_alert, evidence
            ):
                return index
    return len(operations)


@kernel(inline=True)
def _update_budget(budget: Record, watermark: int) -> None:
    """Allow one false alert in as many labels as the partition has events in `configured_ms`."""
    if watermark == NO_TIME:
        return
    if budget.window_start == NO_TIME:
        budget.window_start = watermark
    budget.event_count += 1
    if budget.event_count == _RATE_WINDOW_EVENTS:
        budget.event_count //= 2
        budget.window_start = watermark - (watermark - budget.window_start) // 2
    if budget.event_count % 16 == 0:
        expected_events = budget.configured_ms * budget.event_count / max(1, watermark - budget.window_start)
        budget.labels_per_alert = min(max(expected_events, budget.configured_labels, _MIN_BUDGET), _MAX_BUDGET)
