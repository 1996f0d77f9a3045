"""The store of events that wait for a label, labels that wait for an event, and recently finished ids."""

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Self

import numpy as np

from operators.columnar.batches import Label
from operators.compiled.arrays import Array, FloatArray, IntArray
from operators.compiled.growth import grow_columns, grow_rows
from operators.compiled.layout import Shape, require_range
from operators.features.label_encoder import LabelEncoder
from operators.model import Model
from operators.state import id_index
from operators.state.model_store import SHARED, ModelStore
from operators.state.schema import PendingEventsSnapshot
from operators.state.slots import (
    DEFERRED,
    EARLY,
    FINISHED_ID_DTYPE,
    FREE,
    HEADER_DTYPE,
    NONE,
    PENDING,
    SKIPPED,
    SLOT_DTYPE,
    list_queue,
)
from operators.state.stored_predictions import PREDICTION_DTYPE, StoredPredictions
from operators.state.validation import join_table, require_array, split_table

DEDUPLICATION_CACHE_SIZE = 1_000_000

ROUTE_DTYPE = np.dtype([("key", np.int32), ("majority_class", np.int8), ("last_class", np.int8)])
"""An event's key, and what the two baselines predicted for it."""

_STORED_SLOT_FIELDS = tuple(
    name for name in SLOT_DTYPE.names or () if name not in ("prev_index", "next_index", "queue")
)
_INDEX_BYTES = 22
"""Per id, at the index's lowest load factor of 3/8."""
_GROWTH_FACTOR = 8


def get_event_bytes(models: Sequence[Model], shape: Shape) -> int:
    """Return the memory that one pending event takes, which `waiting-memory` limits."""
    feature_count, class_count = shape
    prediction_bytes = sum(
        PREDICTION_DTYPE.itemsize + 4 * (class_count + model.get_context_size(shape)) for model in models
    )
    return SLOT_DTYPE.itemsize + ROUTE_DTYPE.itemsize + _INDEX_BYTES + 8 * feature_count + prediction_bytes


class PendingEventStore:
    """Columns indexed by slot. The join allocates the slots, and routing then fills in their features."""

    slots: Array
    label_numbers: IntArray
    """Written only for early labels, so that its pages otherwise stay untouched."""
    buckets: IntArray
    """The id index, which `reserve_ids` builds."""

    def __init__(self) -> None:
        self.header = np.zeros(1, HEADER_DTYPE)
        self.header["finished_capacity"] = DEDUPLICATION_CACHE_SIZE
        self.finished_ids = np.zeros(0, FINISHED_ID_DTYPE)
        self.early_label_records: dict[int, bytes] = {}
        """By label number, for the dead letter that an early label may become."""
        self.label_dictionary = LabelEncoder(sys.maxsize)
        """Gives a code to the value of every recent label, joined or not."""
        self.routes = np.zeros(0, ROUTE_DTYPE)
        self.features = np.zeros((0, 0))
        self.predictions: dict[Model, StoredPredictions] = {}
        self._link_slots(np.zeros(0, SLOT_DTYPE), 0, 0, np.zeros(0, np.int64))

    @property
    def slot_count(self) -> int:
        return int(self.header["slot_count"][0])

    def list_slots(self, queue: int) -> IntArray:
        slots = self.slots[: self.slot_count]
        return list_queue(
            slots["next_index"], self.header["heads"][0, queue], int(np.count_nonzero(slots["queue"] == queue))
        )

    def get_model_indexes(self, model_store: ModelStore) -> Array:
        """Return the model that will learn the event in each slot."""
        return np.maximum(SHARED, model_store.key_table["model"][self.routes["key"][: self.slot_count]])

    def reserve_ids(self, open_count: int, record_count: int) -> None:
        """Ensure that the join can take `record_count` records while `open_count` slots are in use."""
        capacity = int(self.header["finished_capacity"][0])
        finished_count = min(capacity, int(self.header["finished_count"][0]))
        self.slots = grow_rows(self.slots, open_count + record_count)
        if len(self.label_numbers) < len(self.slots):
            # Copying the whole array would make every page of it resident.
            early_slots = np.flatnonzero(self.slots["queue"][: self.slot_count] == EARLY)
            old_numbers, self.label_numbers = self.label_numbers, np.zeros(len(self.slots), np.int64)
            self.label_numbers[early_slots] = old_numbers[early_slots]
        id_count = open_count + finished_count + record_count
        # The ring is certain to fill, so it and the index grow to their final size in a few large steps.
        next_size = capacity
        while id_count < next_size // _GROWTH_FACTOR:
            next_size //= _GROWTH_FACTOR
        if len(self.finished_ids) < min(capacity, id_count):
            self.finished_ids = grow_rows(self.finished_ids, next_size)
        if 4 * id_count >= 3 * len(self.buckets):
            open_slots = np.flatnonzero(self.slots["queue"][: self.slot_count] != FREE)
            self.buckets = id_index.build_index(
                open_slots, self.slots, self.finished_ids[:finished_count], max(id_count, next_size)
            )

    def reserve_payloads(self) -> None:
        """Ensure a row of features and predictions for every slot that the join has allocated."""
        self.routes = grow_rows(self.routes, self.slot_count)
        self.features = grow_rows(self.features, self.slot_count)
        for predictions in self.predictions.values():
            predictions.ensure_capacity(self.slot_count)

    def set_models(self, models: Sequence[Model]) -> None:
        self.predictions = {
            model: self.predictions.get(model) or StoredPredictions(self.slot_count) for model in models
        }

    def add_features(self, fill_values: FloatArray) -> None:
        """Add columns, which have these values for the events that are already pending."""
        self.features = grow_columns(
            self.features[: self.slot_count], self.features.shape[1] + len(fill_values), fill_values
        )

    def ensure_class_capacity(self, shape: Shape) -> None:
        for model, predictions in self.predictions.items():
            predictions.proba = grow_columns(predictions.proba[: self.slot_count], shape[1])
            predictions.contexts = grow_columns(
                predictions.contexts[: self.slot_count], _get_max_context_size(model, shape)
            )

    def compact_label_dictionary(self, classes: Sequence[Label], other_codes: Array) -> None:
        """Keep only `classes`, the early labels and `other_codes`, which is renumbered in place."""
        old_labels, self.label_dictionary = self.label_dictionary.labels, LabelEncoder(sys.maxsize, classes)
        for codes, rows in ((self.slots["label"], self.list_slots(EARLY)), (other_codes, other_codes != NONE)):
            codes[rows] = [self.label_dictionary.add_label(old_labels[code]) for code in codes[rows].tolist()]

    def compact_slots(self, referenced_slots: Array) -> IntArray:
        """Drop the free slots that are not in `referenced_slots`, and return each old slot's new index."""
        pending_slots, deferred_slots, early_slots = map(self.list_slots, (PENDING, DEFERRED, EARLY))
        free_slots = np.unique(referenced_slots[self.slots["queue"][referenced_slots] == FREE])
        kept_slots = np.concatenate([pending_slots, deferred_slots, early_slots, free_slots])
        new_indexes = np.full(self.slot_count, NONE)
        new_indexes[kept_slots] = np.arange(len(kept_slots))
        self.routes, self.features = self.routes[kept_slots], self.features[kept_slots]
        for predictions in self.predictions.values():
            predictions.select_slots(kept_slots)
        self._link_slots(
            self.slots[kept_slots], len(pending_slots), len(deferred_slots), self.label_numbers[early_slots]
        )
        return new_indexes

    def create_snapshot(self) -> PendingEventsSnapshot:
        deferred_slots, early_slots = self.list_slots(DEFERRED), self.list_slots(EARLY)
        pending_slots = np.concatenate([self.list_slots(PENDING), deferred_slots])
        finished_count, capacity = (int(self.header[name][0]) for name in ("finished_count", "finished_capacity"))
        ring, oldest = self.finished_ids[: min(finished_count, capacity)], finished_count % capacity
        return PendingEventsSnapshot(
            events=split_table(self.slots, pending_slots, _STORED_SLOT_FIELDS),
            deferred_count=len(deferred_slots),
            routes=split_table(self.routes, pending_slots),
            features=self.features.take(pending_slots, 0),
            predictions=[predictions.create_snapshot(pending_slots) for predictions in self.predictions.values()],
            early_labels=split_table(self.slots, early_slots, _STORED_SLOT_FIELDS),
            early_label_numbers=self.label_numbers[early_slots],
            label_dictionary=self.label_dictionary.labels.copy(),
            early_label_records=self.early_label_records.copy(),
            finished_ids={name: np.roll(ring[name], -oldest) for name in FINISHED_ID_DTYPE.names or ()},
        )

    @classmethod
    def from_snapshot(cls, snapshot: PendingEventsSnapshot, model_store: ModelStore) -> Self:
        """Raise ValueError unless the snapshot is valid, and refers only to what `model_store` has."""
        events = join_table("events", snapshot.events, SLOT_DTYPE, names=_STORED_SLOT_FIELDS)
        early_labels = join_table("early_labels", snapshot.early_labels, SLOT_DTYPE, names=_STORED_SLOT_FIELDS)
        store, class_count = cls(), len(model_store.label_encoder.labels)
        store.routes = join_table("routes", snapshot.routes, ROUTE_DTYPE, len(events))
        store.finished_ids = join_table("finished_ids", snapshot.finished_ids, FINISHED_ID_DTYPE)
        store.features, store.early_label_records = snapshot.features, snapshot.early_label_records
        require_array("features", store.features, np.float64, len(events), model_store.feature_count)
        require_array("early_label_numbers", snapshot.early_label_numbers, np.int64, len(early_labels))
        pending_count = len(events) - snapshot.deferred_count
        require_range("deferred_count", np.array([snapshot.deferred_count]), 0, len(events) + 1)
        require_range("deferred events.label", events["label"][pending_count:], 0, class_count)
        require_range("events.label", events["label"], NONE, class_count)
        store.label_dictionary = LabelEncoder(sys.maxsize, snapshot.label_dictionary)
        require_range("early_labels.label", early_labels["label"], 0, len(store.label_dictionary.labels))
        require_range("routes.key", store.routes["key"], 0, len(model_store.keys))
        require_range("finished_ids.final_status", store.finished_ids["final_status"], SKIPPED, class_count)
        if len(store.finished_ids) > DEDUPLICATION_CACHE_SIZE:
            raise ValueError(f"finished_ids has {len(store.finished_ids)} rows, over {DEDUPLICATION_CACHE_SIZE}")
        if not store.early_label_records.keys() >= set(snapshot.early_label_numbers.tolist()) - {NONE}:
            raise ValueError("early_label_records lacks the record of an early label")
        shape = model_store.max_shape
        for classifier, predictions in zip(model_store.classifiers, snapshot.predictions, strict=True):
            context_size = _get_max_context_size(classifier.model, shape)
            store.predictions[classifier.model] = StoredPredictions.from_snapshot(
                predictions, len(events), shape[1], context_size
            )
        store.header["finished_count"] = len(store.finished_ids)
        slots = np.concatenate([events, early_labels]) if len(early_labels) else events
        store._link_slots(slots, pending_count, snapshot.deferred_count, snapshot.early_label_numbers)
        store.reserve_payloads()
        return store

    def _link_slots(self, slots: Array, pending_count: int, deferred_count: int, early_label_numbers: IntArray) -> None:
        """Adopt `slots`, which are grouped by queue, in the order of the queues."""
        bounds = *accumulate((0, pending_count, deferred_count, len(early_label_numbers))), len(slots)
        slots["prev_index"], slots["next_index"] = np.arange(-1, len(slots) - 1), np.arange(1, len(slots) + 1)
        heads, tails = [NONE] * 4, [NONE] * 4
        for queue in (PENDING, DEFERRED, EARLY, FREE):
            start, end = bounds[queue : queue + 2]
            if start < end:
                slots["queue"][start:end] = queue
                slots["prev_index"][start] = slots["next_index"][end - 1] = NONE
                heads[queue], tails[queue] = start, end - 1
        header = self.header
        header["heads"], header["tails"] = heads[:FREE], tails[:FREE]
        header["free_head"], header["slot_count"] = heads[FREE], len(slots)
        self.slots = slots
        self.label_numbers = np.zeros(len(slots), np.int64)
        self.label_numbers[bounds[EARLY] : bounds[FREE]] = early_label_numbers
        self.buckets = np.zeros(0, np.int64)


def _get_max_context_size(model: Model, shape: Shape) -> int:
    feature_count, class_capacity = shape
    if not feature_count:
        return 0
    return max(model.get_context_size((feature_count, count)) for count in range(2, class_capacity + 1))
