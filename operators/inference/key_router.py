"""Runs the routing kernel over the two stores, and owns its output buffers."""

from typing import NamedTuple

import numpy as np

from operators.compiled.arrays import Array, FloatArray, IntArray
from operators.inference.routing import HEADER_DTYPE, KIND_COUNT, OPERATION_DTYPE, RoutingTables, route_events
from operators.state.model_store import ModelStore
from operators.state.pending_events import PendingEventStore
from operators.state.schema import LogEntry

_NO_EVENT = np.iinfo(np.int64).max
_MICRO_BATCH_VALUES = 1 << 17
"""So many feature values stay in the CPU cache."""


class MicroBatch(NamedTuple):
    """Consecutive model operations. The router's next call overwrites them."""

    operations: Array
    x: FloatArray
    indexes_by_kind: list[IntArray]
    signal_count: int


class KeyRouter:
    def __init__(self, model_store: ModelStore, pending_store: PendingEventStore) -> None:
        self._model_store, self._pending_store = model_store, pending_store
        self._header = np.zeros(1, HEADER_DTYPE)
        self.max_models = 0
        self._allocate_buffers()
        self.pop_limit_events()

    def apply_config(self, own_model_after: int, positive_class: int, signal_interval: int) -> None:
        header = self._header[0]
        header["own_model_after"], header["positive_class"] = own_model_after, positive_class
        header["signal_interval"] = signal_interval

    def route_events(
        self, events: Array, start: int, entry: LogEntry, fill_values: FloatArray
    ) -> tuple[MicroBatch, int, int, int]:
        """Return a micro-batch, followed by the result of `routing.route_events`."""
        models, pending, header = self._model_store, self._pending_store, self._header[0]
        if self._operation_x.shape[1] != models.feature_count:
            self._allocate_buffers()
        header["model_count"], header["max_models"] = models.model_count, self.max_models
        tables = RoutingTables(
            self._header,
            models.key_table,
            models.model_table,
            models.class_indexes,
            models.class_counts,
            pending.routes,
            pending.features,
            self._operations,
            self._operation_x,
            self._indexes_by_kind,
        )
        columns = entry.key_indexes, entry.widths, entry.is_named, entry.x
        stop = route_events(tables, events, start, *columns, fill_values)
        models.model_count, count = int(header["model_count"]), header["operation_count"]
        by_kind = [
            indexes[:length] for indexes, length in zip(self._indexes_by_kind, header["kind_counts"], strict=True)
        ]
        return MicroBatch(
            self._operations[:count], self._operation_x[:count], by_kind, int(header["signal_count"])
        ), *stop

    def record_model_limit(self, event_index: int) -> None:
        self._header["model_limit_event"] = np.minimum(self._header["model_limit_event"], event_index)

    def pop_limit_events(self) -> dict[str, int]:
        """Return the limits met since the last call, each with the first join event that met it."""
        header = self._header[0]
        events = {"keys": int(header["key_limit_event"]), "models": int(header["model_limit_event"])}
        header["key_limit_event"] = header["model_limit_event"] = _NO_EVENT
        return {limit: index for limit, index in events.items() if index != _NO_EVENT}

    def _allocate_buffers(self) -> None:
        feature_count = self._model_store.feature_count
        capacity = max(256, _MICRO_BATCH_VALUES // max(8, feature_count))
        self._operations, self._operation_x = (np.zeros(capacity, OPERATION_DTYPE), np.zeros((capacity, feature_count)))
        self._indexes_by_kind = np.zeros((KIND_COUNT, capacity), np.int64)
