"""Kernels shared by the sigmoid perceptrons: one-vs-rest units, fitted by least squares."""

import math

from operators.classifiers.numerics import softmax
from operators.comparison.linear import compute_score
from operators.compiled.arrays import Float32Array, FloatArray, Record
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take


@kernel(inline=True)
def compute_activation(weights: FloatArray, row: int, x: FloatArray) -> float:
    return 1 / (1 + math.exp(-compute_score(weights, row, x)))


@kernel(inline=True)
def get_first_trained_unit(class_count: int) -> int:
    """With two classes only unit 1 is trained, since unit 0 is its negation."""
    return 1 if class_count == 2 else 0


@kernel(inline=True)
def mirror_weights(weights: FloatArray) -> None:
    if len(weights) == 2:
        for column in range(weights.shape[1]):
            weights[0, column] = -weights[1, column]


@kernel
def predict_event(
    state: FloatArray, options: Record, x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    weights, _ = take(state, 0, (len(proba), len(x) + 1))
    for row in range(len(proba)):
        logit = compute_score(weights, row, x)
        proba[row] = min(logit, 0.0) - math.log1p(math.exp(-abs(logit)))
    softmax(proba)
