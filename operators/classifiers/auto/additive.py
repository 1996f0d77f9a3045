"""A generalised additive model (GAM), piecewise linear in each feature, trained by RMSProp on the log loss.

It captures thresholds, bands and other nonlinear effects of a single feature.
"""

import math
from typing import NamedTuple

from operators.classifiers.auto.float32 import view_float32
from operators.classifiers.numerics import dot, softmax
from operators.compiled.arrays import Float32Array, FloatArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

KNOT_COUNT = 10
LEARNING_RATE = 0.8
RMSPROP_DECAY, RMSPROP_EPSILON = 0.998, 0.5


class Additive(NamedTuple):
    knot_values: FloatArray
    """By feature, knot and class: the logit of class k + 1 against class 0."""
    squared_gradient_sums: Float32Array
    """By feature and knot, exponentially weighted."""


@blocks_kernel
def take_blocks(state: FloatArray, offset: int, feature_count: int, class_count: int) -> tuple[Additive, int]:
    knot_values, end = take(state, offset, (feature_count, KNOT_COUNT, class_count - 1))
    squared_gradient_sums, end = take(state, end, (feature_count, KNOT_COUNT // 2))
    return Additive(knot_values, view_float32(squared_gradient_sums)), end


@kernel(inline=True)
def _find_segment(value: float) -> tuple[int, float]:
    """Return the knot below a finite `value`, and the fraction to the next. Knots are densest at the mean."""
    position = min(max(0.5 + 0.65 * value / (1.5 + abs(value)), 0.0), 0.999999) * (KNOT_COUNT - 1)
    knot = int(position)
    return knot, position - knot


@kernel(inline=True, simd=True)
def compute_logits(model: Additive, x: FloatArray, logits: FloatArray) -> None:
    for k in range(len(logits)):
        logits[k] = 0.0
    for j in range(len(x)):
        knot, fraction = _find_segment(x[j])
        for row in range(len(logits) - 1):
            left_value = model.knot_values[j, knot, row]
            logits[row + 1] += left_value + fraction * (model.knot_values[j, knot + 1, row] - left_value)


@kernel(inline=True, simd=True)
def update_model(model: Additive, x: FloatArray, label: int, scratch: FloatArray) -> None:
    gradients = take(scratch, 0, model.knot_values.shape[2] + 1)[0]
    compute_logits(model, x, gradients)
    softmax(gradients)
    gradients[label] -= 1.0
    squared_norm = dot(gradients, gradients)
    if squared_norm < 1e-6:
        return
    for j in range(len(x)):
        left_knot, fraction = _find_segment(x[j])
        for side in range(2):
            knot, weight = left_knot + side, fraction if side else 1.0 - fraction
            total = RMSPROP_DECAY * model.squared_gradient_sums[j, knot] + weight * weight * squared_norm + 1e-12
            model.squared_gradient_sums[j, knot] = total
            step = LEARNING_RATE * weight / math.sqrt((total + RMSPROP_EPSILON) * (len(x) + 1.0))
            for row in range(len(gradients) - 1):
                model.knot_values[j, knot, row] -= step * (gradients[row + 1] - gradients[0])
