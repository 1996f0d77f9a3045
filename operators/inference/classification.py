"""The kernels that apply a micro-batch of operations, in order, to one classifier's states."""

from typing import NamedTuple

from operators import model
from operators.compiled.arrays import Array, Float32Array, FloatArray, IntArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take
from operators.inference.routing import COPY
from operators.join.outcomes import LEARN, PREDICT
from operators.state.slots import NONE
from operators.state.stored_predictions import MISSING, VALID

# The columns of a signal. A classifier's report has the first three.
FORGETTING_FACTOR, GRADIENT, MEMORY, ERROR = range(4)


class ClassifierTables(NamedTuple):
    states: FloatArray
    state_sizes: IntArray
    context_sizes: IntArray
    predictions: Array
    predicted_proba: Float32Array
    contexts: Float32Array
    scratch_buffer: FloatArray


class ClassifierOutput(NamedTuple):
    """A row for each operation, in its model's class order. A label's row has its event's prediction."""

    proba: FloatArray
    y: Array
    class_counts: Array
    reports: FloatArray
    """λ, gradient and memory after each label."""
    signal_reports: FloatArray
    """For each signal, the report of the model and of each of its parts."""
    signals: FloatArray
    signal_operations: IntArray


@kernel
def apply_operations(
    handle: IntArray, tables: ClassifierTables, operations: Array, x: FloatArray, output: ClassifierOutput
) -> None:
    signal_count, scratch = 0, tables.scratch_buffer
    for index in range(len(operations)):
        operation = operations[index]
        if operation.kind == COPY:
            for column in range(tables.states.shape[1]):
                tables.states[operation.model, column] = tables.states[operation.slot, column]
            continue
        class_count = max(2, operation.class_count)
        state = _get_row(tables.states, operation.model, tables.state_sizes[class_count])
        context = _get_row(tables.contexts, operation.slot, tables.context_sizes[class_count])
        proba, features = _get_row(output.proba, index, class_count), _get_row(x, index, x.shape[1])
        stored = tables.predictions[operation.slot]
        # A context from before the model gained a class no longer fits it.
        if operation.kind == PREDICT or stored.context_status != VALID or max(2, stored.class_count) != class_count:
            model.predict_proba(handle, state, features, proba, context, scratch)
            if operation.kind == PREDICT or stored.context_status == MISSING:
                _store_prediction(tables, operation, proba)
        if operation.kind == PREDICT:
            output.y[index] = _find_likeliest(proba, operation.class_count)
            output.class_counts[index] = operation.class_count
            model.learn_unlabelled(handle, state, features, proba, context, scratch)
            continue
        _load_prediction(tables, operation.slot, proba)
        output.class_counts[index] = stored.class_count
        model.learn_label(handle, state, features, operation.label, class_count, context, operation.elapsed_ms, scratch)
        model.write_report(handle, state, len(features), class_count, take(output.reports, 3 * index, (1, 3))[0])
        if operation.ends_signal:
            model.write_report(handle, state, len(features), class_count, output.signal_reports[signal_count])
            signal_count += 1


@blocks_kernel
def _get_row(table: Array, row: int, length: int) -> Array:
    return take(table, row * table.shape[1], length)[0]


@kernel(inline=True)
def _find_likeliest(proba: FloatArray, class_count: int) -> int:
    likeliest = 0 if class_count else NONE
    for index in range(1, class_count):
        if proba[index] > proba[likeliest]:
            likeliest = index
    return likeliest


@kernel(inline=True)
def _store_prediction(tables: ClassifierTables, operation: Record, proba: FloatArray) -> None:
    stored = tables.predictions[operation.slot]
    stored.context_status, stored.class_count = VALID, operation.class_count
    for index in range(len(proba)):
        tables.predicted_proba[operation.slot, index] = proba[index]


@kernel(inline=True)
def _load_prediction(tables: ClassifierTables, slot: int, proba: FloatArray) -> None:
    """With fewer than two classes no probability was published, so the distribution is taken as uniform."""
    class_count = tables.predictions[slot].class_count
    for index in range(len(proba)):
        if class_count < 2:
            proba[index] = 1 / len(proba)
        else:
            proba[index] = tables.predicted_proba[slot, index] if index < class_count else 0.0


@kernel
def accumulate_signals(operations: Array, predictions: Array, signal_sums: Array, output: ClassifierOutput) -> None:
    """Store each predicted class until its label, and average each model's labels into signals."""
    signal_count = 0
    for index in range(len(operations)):
        operation = operations[index]
        if operation.kind == PREDICT:
            predictions[operation.slot].y = output.y[index]
        elif operation.kind == LEARN:
            output.y[index] = predictions[operation.slot].y
            sums = signal_sums[operation.model]
            sums.forgetting_factor += output.reports[index, FORGETTING_FACTOR]
            sums.gradient += output.reports[index, GRADIENT]
            sums.memory += output.reports[index, MEMORY]
            sums.error += output.y[index] != operation.label
            sums.label_count += 1
            if operation.ends_signal:
                for column, total in enumerate((sums.forgetting_factor, sums.gradient, sums.memory, sums.error)):
                    output.signals[signal_count, column] = total / sums.label_count
                sums.forgetting_factor = sums.gradient = sums.memory = sums.error = sums.label_count = 0.0
                output.signal_operations[signal_count] = index
                signal_count += 1


@kernel
def map_to_partition_classes(
    operations: Array, indexes: IntArray, class_indexes: Array, output: ClassifierOutput, y: IntArray, proba: FloatArray
) -> None:
    """Reorder these operations' predictions. With under two classes, the row of `proba` is not written."""
    for row in range(len(indexes)):
        index = indexes[row]
        classes, class_count = class_indexes[operations[index].model], output.class_counts[index]
        y[row] = NONE if output.y[index] == NONE else classes[output.y[index]]
        if class_count >= 2:
            for position in range(class_count):
                proba[row, classes[position]] = output.proba[index, position]
