"""Builds a dead letter for each record that the join rejects."""

from typing import Any

import msgpack

from operators import limits
from operators.columnar.batches import NO_TIME, MergedBatch, RowErrorKind
from operators.features.label_encoder import LabelEncoder
from operators.join.forms import describe_form
from operators.join.outcomes import (
    CONFLICTING_ID,
    CONFLICTING_LABEL,
    LABEL_BUFFERED,
    LABEL_RELEASED,
    MALFORMED_FEATURE,
    MALFORMED_LABEL,
    ORPHAN_LABEL,
    WRONG_FORM,
    JoinEvents,
)
from operators.join.tables import BY_NAME
from operators.serde.labels import get_class_name
from operators.state.slots import NONE

_EARLY_LABEL_VALUE_BYTES = 4096


class DeadLetterBuilder:
    """For one batch, whose first label has the number `first_label_number`."""

    def __init__(self, batch: MergedBatch, events: JoinEvents, first_label_number: int) -> None:
        self._batch, self._events, self._first_label_number = batch, events, first_label_number

    def build_dead_letters(
        self, dictionary: LabelEncoder, early_label_records: dict[int, bytes]
    ) -> list[dict[str, Any]]:
        batch, letters = self._batch, []
        indexes = self._events.find_kinds(
            MALFORMED_FEATURE, WRONG_FORM, CONFLICTING_ID, MALFORMED_LABEL, CONFLICTING_LABEL, ORPHAN_LABEL
        )
        for number, ts, _, expected, _, kind in self._events.rows[indexes].tolist():
            if number == NONE:
                continue  # An early label whose record was not kept.
            reason, row = "malformed", number - self._first_label_number
            if kind in (MALFORMED_FEATURE, WRONG_FORM, CONFLICTING_ID):
                source = batch.get_feature_source(number)
            else:
                source = batch.get_label_source(row) if row >= 0 else msgpack.unpackb(early_label_records[number])
            if kind == MALFORMED_FEATURE:
                detail = batch.features.row_errors[number].message
            elif kind == WRONG_FORM:
                form = BY_NAME if batch.features.is_named[number] else batch.features.widths[number]
                detail = f"x is {describe_form(form)}, where others are {describe_form(expected)}"
            elif kind == CONFLICTING_ID:
                reason, detail = "conflicting-id", "an earlier event has this id, and another key or other features"
            elif kind == MALFORMED_LABEL and ts == NO_TIME:
                detail = batch.labels.row_errors[row].message
            elif kind == MALFORMED_LABEL:
                reason, detail = (
                    "too-many-classes",
                    f"this label would exceed the limit of {limits.MAX_CLASSES} classes",
                )
            elif kind == CONFLICTING_LABEL:
                reason, detail = (
                    "conflicting-label",
                    f"this event has already been learnt as {get_class_name(dictionary.labels[expected])!r}",
                )
            else:
                reason, detail = "orphan-label", "no feature with this id arrived within label-wait"
            letters.append({"reason": reason, "detail": detail, **source})
        return letters

    def find_oversize_event(self) -> int | None:
        indexes = self._events.find_kinds(MALFORMED_FEATURE, MALFORMED_LABEL)
        for index, (row, *_, kind) in zip(indexes.tolist(), self._events.rows[indexes].tolist(), strict=True):
            if kind == MALFORMED_FEATURE:
                error = self._batch.features.row_errors.get(row)
            else:
                error = self._batch.labels.row_errors.get(row - self._first_label_number)
            if error and error.kind is RowErrorKind.OVERSIZE:
                return index
        return None

    def collect_early_label_records(self) -> dict[int, bytes]:
        """Return the records of the labels that this batch leaves waiting, by label number."""
        records = {}
        for number in list_retained_labels(self._events):
            source = self._batch.get_label_source(number - self._first_label_number)
            if source.get("value"):
                source["value"] = source["value"][:_EARLY_LABEL_VALUE_BYTES]
            records[number] = msgpack.packb(source)
        return records


def list_retained_labels(events: JoinEvents) -> list[int]:
    """Return the numbers of the early labels that these events leave waiting."""
    buffered_numbers = events.rows["row"][events.find_kinds(LABEL_BUFFERED)].tolist()
    return sorted(set(buffered_numbers).difference(list_released_labels(events)))


def list_released_labels(events: JoinEvents) -> list[int]:
    """Return the numbers of the early labels whose records are no longer needed."""
    return events.rows["row"][events.find_kinds(LABEL_RELEASED, ORPHAN_LABEL)].tolist()
