"""Aligns a model with a partition's columns, which may be more than its own and in another order."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from operators import limits
from operators.compiled.arrays import FloatArray, IntArray
from operators.compiled.layout import Shape
from operators.errors import UserError
from operators.features.columns import MAX_ONE_HOT_COLUMNS, Column
from operators.features.encoder import FeatureEncoder
from operators.model import Model

_ADVICE = "Import into a new app, with as many partitions as the source or with one model for all keys"


def list_columns(encoder: FeatureEncoder) -> list[Column]:
    return list(encoder.table.indexes)


def create_encoder(columns: Iterable[Column], *sources: FeatureEncoder) -> FeatureEncoder:
    """A field has its type in the first of `sources` that has one for it."""
    scores = {**source.type_scores for source in reversed(sources)}
    return FeatureEncoder.from_dict(
        {"columns": columns, "overflowed": any(source.has_overflowed for source in sources), "type_scores": scores}
    )


def merge_encoders(first: FeatureEncoder, others: Collection[FeatureEncoder]) -> FeatureEncoder:
    """Return an encoder with the columns of `first`, followed by those that only `others` have."""
    columns = list(dict.fromkeys(column for encoder in (first, *others) for column in list_columns(encoder)))
    for name, count in Counter(name for name, detail in columns if isinstance(detail, str)).items():
        if count > MAX_ONE_HOT_COLUMNS:
            raise UserError(
                f"only {MAX_ONE_HOT_COLUMNS} categories of {name!r} get a column each, and the models that "
                f"would share a partition have chosen different ones. {_ADVICE}"
            )
    if len(columns) > limits.MAX_COLUMNS:
        raise UserError(
            f"the models that would share a partition have {len(columns)} columns, "
            f"and the limit is {limits.MAX_COLUMNS}. {_ADVICE}"
        )
    return create_encoder(columns, first, *others)


def compute_feature_order(source: FeatureEncoder, target: FeatureEncoder, feature_count: int) -> IntArray:
    """For each target column, return its index in a `source` model that has grown to `feature_count`."""
    indexes = {column: index for index, column in enumerate(list_columns(source))}
    order = [indexes.setdefault(column, len(indexes)) for column in list_columns(target)[:feature_count]]
    return np.array([*order, *range(len(order), feature_count)])


def align_states(model: Model, states: FloatArray, old_shape: Shape, new_shape: Shape, order: IntArray) -> FloatArray:
    """Grow rows of states to `new_shape`, so that feature j is the one that was at `order[j]`."""
    return model.layout.grow_states(states, old_shape, new_shape)[:, _compute_permutation(model, new_shape, order)]


def _compute_permutation(model: Model, shape: Shape, order: IntArray) -> IntArray:
    """A block's axis indexes features if it grows with them. Any fixed entries precede the features."""
    permutation = np.arange(model.layout.get_size(shape))
    if np.array_equal(order, np.arange(len(order))):
        return permutation
    one_feature, two_features = (model.layout.get_block_indexes((count, 2)) for count in (1, 2))
    for name, indexes in model.layout.get_block_indexes(shape).items():
        permuted = indexes
        for axis, (length, grown_length) in enumerate(
            zip(one_feature[name].shape, two_features[name].shape, strict=True)
        ):
            if grown_length == length + 1:
                fixed_count = length - 1
                prefix = _get_closed_prefix(model, order, indexes.shape[axis] - fixed_count)
                permuted = permuted.take(np.concatenate([np.arange(fixed_count), fixed_count + prefix]), axis)
        permutation[indexes] = permuted
    return permutation


def _get_closed_prefix(model: Model, order: IntArray, length: int) -> IntArray:
    """A block may cover only the first `length` features, which must then stay among the first."""
    if order[:length].max() >= length:
        raise UserError(
            f"part of {model.name} reads only the first {length} columns, and the models that would share a "
            f"partition have different ones. {_ADVICE}"
        )
    return order[:length]
