"""The classifier interface: options, and five kernels over one flat float64 state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from operators.compiled.arrays import Array


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    """A classifier's hyperparameters: numbers, booleans and `Literal` choices, each with a default."""

    def to_record_array(self) -> Array:
        """Return an array of the one record that kernels take. A choice is its index in the `Literal`."""
        hints = get_type_hints(type(self))
        fields, values = [], []
        for name, value in msgspec.structs.asdict(self).items():
            is_choice = get_origin(hints[name]) is Literal
            fields.append((name, np.float64 if hints[name] is float else np.int64))
            values.append(get_args(hints[name]).index(value) if is_choice else value)
        return np.array([tuple(values)], dtype=fields)


@dataclass(frozen=True)
class Classifier:
    """Classes are indexed from 0 in order of first occurrence, and `class_count` is at least 2.

    blocks(state, options, feature_count, class_count) -> (named tuple of views, size)
        A `blocks_kernel` that slices with `take`. The field names are stored in snapshots and model files.
        Give features and classes their own axes, so that a state can grow.
    start(state, options, feature_count, class_count)
        Initialize a zeroed state.
    predict(state, options, x, proba, context, scratch)
        Write each class's probability without modifying `state`. `context`, the float32 prediction context,
        is stored with the pending event.
    learn(state, options, x, label, class_count, context, elapsed, scratch)
        `context` is what `predict` wrote for this event. It is restored without validation, so clamp any
        index read from it. `elapsed` is the event time since the previous training event, in milliseconds
        and never negative.
    report(state, options, feature_count, class_count, rows)
        Write λ, its gradient and the memory into `rows[0]`, and those of each part into any further rows.

    `x` is finite and standardised, unless `takes_raw_features` is set.
    """

    name: str
    summary: str
    options: type[Options]
    blocks: Callable[..., tuple[Any, int]]
    start: Callable[..., None]
    predict: Callable[..., None]
    learn: Callable[..., None]
    report: Callable[..., None]
    work_size: Callable[[Any, int, int], int] = lambda options, feature_count, class_count: 0
    """The length of `scratch`."""
    context_size: Callable[[Any, int], int] = lambda options, class_count: 0
    """Independent of `feature_count`, so that a stored context stays valid when a feature is added."""
    part_names: Callable[[Any, list[str]], list[str]] = lambda options, class_names: []
    takes_raw_features: bool = False
    validate: Callable[[dict[str, Array], Any, int, int], None] | None = None
    """`validate(blocks, options, feature_count, class_count)` raises ValueError, with `require_range`, for
    a stored value that a kernel cannot use as an index, count or loop bound. Axis 0 is the row."""
