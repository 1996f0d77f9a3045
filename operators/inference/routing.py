"""Turns join events into model operations: which model, which of its classes, and with what features."""

from typing import NamedTuple

import numpy as np

from operators.columnar.batches import NO_TIME
from operators.compiled.arrays import Array, FloatArray, IntArray, Record
from operators.compiled.kernel import kernel
from operators.join.outcomes import LEARN, PREDICT
from operators.state.key_index import NO_KEY, OVER_LIMIT
from operators.state.model_store import NO_OWN_MODEL, SHARED, TEMPLATE
from operators.state.slots import NONE

COPY = LEARN + 1
"""An operation that starts a model as a copy of the model whose index is in `slot`."""
KIND_COUNT = COPY + 1

# Why `route_events` returned.
DONE, BUFFER_FULL, NEEDS_MODEL, NEEDS_FEATURES, NEEDS_CLASS = range(5)

OPERATION_DTYPE = np.dtype(
    [
        ("ts", np.int64),
        ("watermark", np.int64),
        ("label_count", np.int64),  # the key's at a prediction, and the model's after a label
        ("elapsed_ms", np.float64),
        ("event_index", np.int32),
        ("row", np.int32),
        ("model", np.int32),
        ("slot", np.int32),
        ("kind", np.int8),
        ("class_count", np.int8),  # the model's, this label included
        ("label", np.int64),  # in the model's class order: the label, or at a prediction the positive class
        ("majority_class", np.int8),
        ("last_class", np.int8),
        ("ends_signal", np.bool_),
    ],
    align=True,
)
_HEADER_FIELDS = (
    "model_count",
    "max_models",
    "own_model_after",
    "positive_class",
    "signal_interval",
    "operation_count",
    "signal_count",
    "key_limit_event",  # the first join event that met the limit
    "model_limit_event",
)
HEADER_DTYPE = np.dtype([*((name, np.int64) for name in _HEADER_FIELDS), ("kind_counts", np.int64, KIND_COUNT)])


class RoutingTables(NamedTuple):
    header: Array
    keys: Array
    models: Array
    class_indexes: Array
    class_counts: Array
    routes: Array
    pending_x: FloatArray
    operations: Array
    operation_x: FloatArray
    indexes_by_kind: IntArray


@kernel
def route_events(
    tables: RoutingTables,
    events: Array,
    start: int,
    key_indexes: Array,
    widths: Array,
    is_named: Array,
    x: FloatArray,
    fill_values: FloatArray,
) -> tuple[int, int, int]:
    """Write the operations of `events[start:]`. Return the next event, the reason, and the width or model."""
    header = tables.header[0]
    header.operation_count = header.signal_count = 0
    header.kind_counts[:] = 0
    for index in range(start, len(events)):
        event = events[index]
        if header.operation_count + 2 > len(tables.operations):
            return index, BUFFER_FULL, 0
        if event.kind == PREDICT:
            width = widths[event.row]
            if max(1, width) > tables.pending_x.shape[1]:
                return index, NEEDS_FEATURES, max(1, width)
            if header.model_count == len(tables.models):
                return index, NEEDS_MODEL, 0
            _store_features(tables.pending_x[event.slot], x[event.row], width, is_named[event.row], fill_values)
            _route_prediction(tables, event, index, key_indexes[event.row])
        elif event.kind == LEARN:
            model = _get_model(tables, tables.routes[event.slot].key)
            label = _find_class(tables, model, event.label)
            if label == NONE and tables.models[model].class_count == tables.models[model].class_capacity:
                return index, NEEDS_CLASS, model
            _route_label(tables, event, index, model, label)
    return len(events), DONE, 0


@kernel(inline=True)
def _get_model(tables: RoutingTables, key: int) -> int:
    return max(SHARED, tables.keys[key].model)


@kernel(inline=True)
def _find_class(tables: RoutingTables, model: int, class_index: int) -> int:
    for position in range(tables.models[model].class_count):
        if tables.class_indexes[model, position] == class_index:
            return position
    return NONE


@kernel(inline=True)
def _append_operation(tables: RoutingTables, kind: int, event: Record, event_index: int, model: int) -> int:
    header = tables.header[0]
    index = tables.indexes_by_kind[kind, header.kind_counts[kind]] = header.operation_count
    header.operation_count += 1
    header.kind_counts[kind] += 1
    operation = tables.operations[index]
    operation.kind, operation.event_index, operation.model = kind, event_index, model
    operation.row, operation.slot, operation.ts, operation.watermark = (
        event.row,
        event.slot,
        event.ts,
        event.watermark,
    )
    operation.class_count = tables.models[model].class_count
    return index


@kernel(inline=True)
def _store_features(stored: FloatArray, x: FloatArray, width: int, is_named: bool, fill_values: FloatArray) -> None:
    """Past its width, a named row has each column's fill value, while a list has missing values."""
    _copy_values(x, stored, width)
    fill_count = len(fill_values) if is_named else 0
    for column in range(width, len(stored)):
        stored[column] = fill_values[column] if column < fill_count else np.nan


@kernel(inline=True)
def _copy_values(source: FloatArray, target: FloatArray, length: int) -> None:
    for column in range(length):
        target[column] = source[column]


@kernel(inline=True)
def _route_prediction(tables: RoutingTables, event: Record, event_index: int, key: int) -> None:
    header = tables.header[0]
    if key == OVER_LIMIT:
        key = NO_KEY
        header.key_limit_event = min(header.key_limit_event, event_index)
    if (
        key != NO_KEY
        and tables.keys[key].model == NO_OWN_MODEL
        and tables.keys[key].label_count >= header.own_model_after
    ):
        if header.model_count < header.max_models:
            _create_own_model(tables, event, event_index, key)
        else:
            header.model_limit_event = min(header.model_limit_event, event_index)
    model = _get_model(tables, key)
    index = _append_operation(tables, PREDICT, event, event_index, model)
    tables.operations[index].label_count = tables.keys[key].label_count
    tables.operations[index].label = _find_class(tables, model, header.positive_class)
    route, record = tables.routes[event.slot], tables.models[model]
    route.key, route.last_class = key, record.last_class
    route.majority_class = tables.class_indexes[model, record.majority_index] if record.class_count else NONE
    _copy_values(tables.pending_x[event.slot], tables.operation_x[index], tables.operation_x.shape[1])


@kernel(inline=True)
def _create_own_model(tables: RoutingTables, event: Record, event_index: int, key: int) -> None:
    header = tables.header[0]
    model, source = header.model_count, SHARED if header.own_model_after else TEMPLATE
    header.model_count += 1
    tables.keys[key].model = model
    tables.models[model] = tables.models[source]
    tables.models[model].key, tables.models[model].label_count = key, tables.keys[key].label_count
    for position in range(tables.class_indexes.shape[1]):
        tables.class_indexes[model, position] = tables.class_indexes[source, position]
        tables.class_counts[model, position] = 0
    tables.operations[_append_operation(tables, COPY, event, event_index, model)].slot = source


@kernel(inline=True)
def _route_label(tables: RoutingTables, event: Record, event_index: int, model: int, label: int) -> None:
    route, record = tables.routes[event.slot], tables.models[model]
    if label == NONE:
        label = record.class_count
        tables.class_indexes[model, label] = event.label
        record.class_count += 1
    tables.keys[route.key].label_count += 1
    tables.class_counts[model, label] += 1
    if tables.class_counts[model, label] > tables.class_counts[model, record.majority_index]:
        record.majority_index = label
    record.label_count += 1
    record.last_class = event.label
    index = _append_operation(tables, LEARN, event, event_index, model)
    operation = tables.operations[index]
    operation.label_count, operation.label = record.label_count, label
    operation.majority_class, operation.last_class = route.majority_class, route.last_class
    operation.ends_signal = record.label_count % tables.header[0].signal_interval == 0
    tables.header[0].signal_count += operation.ends_signal
    operation.elapsed_ms = 0 if record.last_ts == NO_TIME else max(0, event.ts - record.last_ts)
    record.last_ts = event.ts
    _copy_values(tables.pending_x[event.slot], tables.operation_x[index], tables.operation_x.shape[1])
