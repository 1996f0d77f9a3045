"""Validates the labels that callers pass, and converts them to a `LabelEncoder`'s class indexes."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from operators.compiled.arrays import IntArray
from operators.errors import UserError
from operators.features.label_encoder import NO_CLASS, LabelEncoder

MAX_CLASSES = 1024


def create_label_encoder(labels: Iterable[Hashable] = ()) -> LabelEncoder:
    encoder = LabelEncoder(MAX_CLASSES)
    for label in labels:
        encode_label(encoder, label)
    return encoder


def encode_label(encoder: LabelEncoder, label: Any) -> int:
    """Return the class index of `label`, adding the class if it is new. None and NaN give `NO_CLASS`."""
    label = label.item() if isinstance(label, np.generic) else label
    if not isinstance(label, Hashable):
        raise UserError(f"A label must be one hashable value, not a {type(label).__name__}.")
    if label is None or label != label:
        return NO_CLASS
    if (class_index := encoder.add_label(label)) == NO_CLASS:
        raise UserError(f"The labels have over {MAX_CLASSES} values. Are they amounts or ids, not classes?")
    return class_index


def encode_labels(encoder: LabelEncoder, y: Any) -> IntArray:
    labels = np.asarray(y) if hasattr(y, "__array__") else np.fromiter(y, object)
    if labels.shape[1:] not in ((), (1,)) or labels.ndim == 0:
        raise UserError(f"y must have one label per event, but its shape is {labels.shape}.")
    labels = labels.ravel()
    class_indexes = np.full(len(labels), NO_CLASS)
    if labels.dtype.kind in "biuU" and len(labels):
        # One vectorized pass per class is much faster than one lookup per event.
        is_pending = np.ones(len(labels), bool)
        while is_pending[row := is_pending.argmax()]:
            is_same_class = labels == labels[row]
            class_indexes += is_same_class * (encode_label(encoder, labels[row]) - NO_CLASS)
            is_pending ^= is_same_class
        return class_indexes
    for index, label in enumerate(labels.tolist()):
        class_index = encoder.indexes.get(label) if isinstance(label, Hashable) else None
        class_indexes[index] = encode_label(encoder, label) if class_index is None else class_index
    return class_indexes


def argsort_labels(labels: Sequence[Any]) -> list[int]:
    """Return the class indexes in scikit-learn's order: by label, or by `repr` for mixed types."""
    try:
        return sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError:
        return sorted(range(len(labels)), key=lambda index: repr(labels[index]))
