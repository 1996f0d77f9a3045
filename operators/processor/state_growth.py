"""Resizes both stores as features and classes come and go, within `model-memory` and `waiting-memory`."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from operators.columnar.batches import Label
from operators.compiled.arrays import Array, FloatArray
from operators.compiled.layout import Shape
from operators.config import ModelConfig
from operators.join.outcomes import LEARN
from operators.state.model_store import NO_OWN_MODEL, SHARED, ModelStore
from operators.state.pending_events import PendingEventStore, get_event_bytes
from operators.state.slots import NONE


class StateGrowth:
    def __init__(self, model_store: ModelStore, pending_store: PendingEventStore, config: ModelConfig) -> None:
        self._models, self._pending, self._config = model_store, pending_store, config

    def get_max_models(self, shape: Shape) -> int:
        return (self._config.model_memory << 20) // self._models.get_model_bytes(shape)

    def evict_models(self, shape: Shape) -> bool:
        """Evict the models that would not fit in `model-memory` at `shape`. Return whether there were any."""
        max_models = max(SHARED + 1, self.get_max_models(shape))
        if self._models.model_count <= max_models:
            return False
        old_models, old_classes = self._pending.get_model_indexes(self._models), self._models.class_indexes
        is_evicted = self._models.evict_models(max_models)[old_models] == NO_OWN_MODEL
        self._remap_predictions(np.flatnonzero(is_evicted), old_classes[old_models[is_evicted]])
        return True

    def compact_pending_events(self, shape: Shape, unrouted_events: Array) -> None:
        """Drop free slots, if they would exceed `waiting-memory` at `shape`. The join has already sampled."""
        event_bytes = get_event_bytes(list(self._pending.predictions), shape)
        if self._pending.slot_count * event_bytes > self._config.waiting_memory << 20:
            has_slot = unrouted_events["kind"] <= LEARN
            slots = unrouted_events["slot"][has_slot]
            unrouted_events["slot"][has_slot] = self._pending.compact_slots(slots)[slots]

    def add_features(self, fill_values: FloatArray) -> None:
        """Give every model and pending event as many features as `fill_values` has."""
        self._pending.add_features(fill_values[self._models.feature_count :])
        self._models.add_features(len(fill_values))
        self._pending.ensure_class_capacity(self._models.max_shape)

    def select_features(self, columns: Iterable[int]) -> None:
        """Keep only these columns, in ascending order, and at least one."""
        kept = [column for column in columns if column < self._models.feature_count] or [0]
        if len(kept) < self._models.feature_count:
            self._pending.features = self._pending.features[: self._pending.slot_count].take(kept, 1)
            self._models.select_features(kept)

    def replace_class(self, class_index: int, label: Label) -> None:
        self._models.replace_class(class_index, label)
        for baseline in (self._pending.routes["majority_class"], self._pending.routes["last_class"]):
            baseline[baseline == class_index] = NONE

    def add_class(self, model: int) -> None:
        old_shape = self._models.max_shape
        self._models.add_class(model)
        if self._models.max_shape != old_shape:
            self._pending.ensure_class_capacity(self._models.max_shape)

    @contextmanager
    def replace_models(self, models: Collection[int]) -> Iterator[None]:
        """Keep stored predictions valid while the block overwrites `models`, which it may also add to."""
        old_models, old_classes = (self._pending.get_model_indexes(self._models), self._models.class_indexes.copy())
        yield
        self._pending.ensure_class_capacity(self._models.max_shape)
        slots = np.flatnonzero(np.isin(self._pending.get_model_indexes(self._models), list(models)))
        self._remap_predictions(slots, old_classes[old_models[slots]])

    def _remap_predictions(self, slots: Array, old_classes: Array) -> None:
        """A stored prediction is in its model's class order, which `old_classes` gives for each slot."""
        models = self._pending.get_model_indexes(self._models)[slots]
        new_classes, class_counts = (
            self._models.class_indexes[models],
            self._models.model_table["class_count"][models],
        )
        new_indexes = np.full(new_classes.shape, NONE)
        for index in range(new_classes.shape[1]):
            is_same_class = (old_classes == new_classes[:, index, None]) & (index < class_counts[:, None])
            new_indexes[:, : old_classes.shape[1]][is_same_class] = index
        for predictions in self._pending.predictions.values():
            predictions.remap_classes(slots, new_indexes, class_counts)
