"""Baselines that ignore the features. A model that does not outperform them gains nothing from features."""

import math
from typing import NamedTuple

from operators.classifiers.contract import Options
from operators.comparison.linear import PositiveFloat, create_classifier, learn_kernel
from operators.compiled.arrays import FloatArray, Record
from operators.compiled.kernel import blocks_kernel
from operators.compiled.pointers import take

MIN_LAST_LABEL_LOGIT = 0.01


class BaselineOptions(Options, frozen=True):
    smoothing: PositiveFloat = 1.0
    """Added to each count, so that no probability is 0."""


class Blocks(NamedTuple):
    weights: FloatArray
    class_counts: FloatArray
    repeat_count: FloatArray
    change_count: FloatArray


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Blocks, int]:
    weights, end = take(state, 0, (class_count, feature_count + 1))
    class_counts, end = take(state, end, class_count)
    repeat_count, end = take(state, end, 1)
    change_count, end = take(state, end, 1)
    return Blocks(weights, class_counts, repeat_count, change_count), end


@learn_kernel(get_blocks)
def learn_majority(model: Blocks, options: Record, x: FloatArray, label: int, scratch: FloatArray) -> None:
    model.class_counts[label] += 1
    model.weights[label, 0] = math.log1p(model.class_counts[label] / options.smoothing)


@learn_kernel(get_blocks)
def learn_last_label(model: Blocks, options: Record, x: FloatArray, label: int, scratch: FloatArray) -> None:
    """Give `label` the observed probability of a repeated label, but always keep it the argmax."""
    weights, _, repeat_count, change_count = model
    (repeat_count if weights[label, 0] > 0 else change_count)[0] += 1
    for row in range(len(weights)):
        weights[row, 0] = 0
    odds = (repeat_count[0] + options.smoothing) / (change_count[0] + options.smoothing)
    weights[label, 0] = max(math.log(odds * (len(weights) - 1)), MIN_LAST_LABEL_LOGIT)


BASELINES = [
    create_classifier("majority", "The most frequent label so far.", BaselineOptions, get_blocks, learn_majority),
    create_classifier("last-label", "The label learnt most recently.", BaselineOptions, get_blocks, learn_last_label),
]
