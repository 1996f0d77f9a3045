"""Numbers classes in order of first appearance, the same on Kafka, in `evaluate` and in the Python classes."""

from collections.abc import Hashable, Iterable
from itertools import repeat
from numbers import Real
from typing import Any

import numpy as np

from operators.compiled.arrays import Array
from operators.serde.labels import get_class_name
lazy from operators.columnar.dictionary_column import DictionaryColumn

NO_CLASS = -1


class LabelEncoder:
    """Spellings of one class share its index, and the class keeps the first.

    >>> encoder = LabelEncoder(max_classes=2)
    >>> [encoder.add_label(label) for label in ("0", "fraud", False, "other", None)], encoder.labels
    ([0, 1, 0, -1, -1], ['0', 'fraud'])
    """

    def __init__(self, max_classes: int, labels: Iterable[Hashable] = ()) -> None:
        self.max_classes = max_classes
        self.labels: list[Any] = []
        self.indexes: dict[Hashable, int] = {}
        """By every spelling seen so far."""
        for label in labels:
            self.add_label(label)

    @property
    def class_names(self) -> list[str]:
        return list(map(get_class_name, self.labels))

    def add_label(self, label: Hashable) -> int:
        """Return the label's class index, or `NO_CLASS` for None and for a class past `max_classes`."""
        if label is None:
            return NO_CLASS
        if (index := self.indexes.get(label)) is not None:
            return index
        name = get_class_name(label) if isinstance(label, str | Real) else label  # type: ignore[arg-type]
        if name not in self.indexes:
            if len(self.labels) == self.max_classes:
                return NO_CLASS
            self.indexes[name] = len(self.labels)
            self.labels.append(label)
        return self.indexes.setdefault(label, self.indexes[name])

    def replace_label(self, index: int, label: Hashable) -> None:
        """`label` must not be a spelling of any class."""
        labels, self.labels, self.indexes = self.labels, [], {}
        for kept_label in (*labels[:index], label, *labels[index + 1 :]):
            self.add_label(kept_label)

    def encode_labels(self, labels: DictionaryColumn[Any]) -> Array:
        """Return `add_label` of each row, with one look-up for each distinct known value."""
        known = np.fromiter(map(self.indexes.get, labels.values, repeat(NO_CLASS)), np.int32, len(labels.values))
        indexes = known.take(labels.codes)
        if len(indexes) and known.min() == NO_CLASS:
            new_rows = np.flatnonzero(indexes == NO_CLASS)
            indexes[new_rows] = list(map(self.add_label, labels[new_rows]))
        return indexes
