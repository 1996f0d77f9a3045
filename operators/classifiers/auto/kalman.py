"""Logistic regression by an extended Kalman filter: the weights follow a random walk.

Unlike gradient descent, it converges as fast along correlated or low-variance directions as along others.
The classes share one covariance, which is full over the first `MAX_FULL_FEATURES` features and diagonal
beyond. `z` is the feature vector with a leading 1.
"""

import math
from typing import NamedTuple

import numpy as np

from operators.classifiers.numerics import dot, softmax
from operators.compiled.arrays import FloatArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

MAX_FULL_FEATURES = 64
INITIAL_VARIANCE = 0.5
MAX_VARIANCE = 100.0
"""Process noise stops here. Otherwise a feature that was constant for long would cause a huge update."""
INTERCEPT_NOISE_RATIO = 10.0
MIN_CURVATURE_RATIO = 0.1
"""A confident error has no curvature, so its update would be unbounded without this floor."""


class Kalman(NamedTuple):
    weights: FloatArray
    """Row k gives the logit of class k + 1 against class 0."""
    covariance: FloatArray
    variances: FloatArray
    """Of the weights that `covariance` does not cover."""


@blocks_kernel
def take_blocks(state: FloatArray, offset: int, feature_count: int, class_count: int) -> tuple[Kalman, int]:
    full_size = min(feature_count, MAX_FULL_FEATURES) + 1
    weights, end = take(state, offset, (class_count - 1, feature_count + 1))
    covariance, end = take(state, end, (full_size, full_size))
    variances, end = take(state, end, feature_count + 1 - full_size)
    return Kalman(weights, covariance, variances), end


def initialize_model(model: Kalman) -> None:
    np.fill_diagonal(model.covariance, INITIAL_VARIANCE)
    model.variances[:] = INITIAL_VARIANCE


@kernel(inline=True, simd=True)
def compute_logits(model: Kalman, z: FloatArray, logits: FloatArray) -> None:
    logits[0] = 0.0
    for row in range(len(model.weights)):
        logits[row + 1] = dot(model.weights[row], z)


@kernel(inline=True, simd=True)
def update_model(
    model: Kalman, process_noise: float, log_prior: FloatArray, z: FloatArray, label: int, scratch: FloatArray
) -> None:
    """`process_noise` is the variance of each weight's step per label. The logits offset `log_prior`."""
    class_count, full_size = len(model.weights) + 1, len(model.covariance)
    proba, end = take(scratch, 0, class_count)
    gain, end = take(scratch, end, len(z))
    compute_logits(model, z, proba)
    for k in range(class_count):
        proba[k] += log_prior[k]
    softmax(proba)
    curvature = max(1.0 - dot(proba, proba), MIN_CURVATURE_RATIO * (1.0 - proba[label]))
    for j in range(full_size):
        gain[j] = dot(z, model.covariance[j])
    for j in range(len(model.variances)):
        gain[full_size + j] = model.variances[j] * z[full_size + j]
    damping = 1.0 / (1.0 + curvature * max(dot(gain, z), 0.0))
    for row in range(class_count - 1):
        step = damping * ((label == row + 1) - proba[row + 1] - (label == 0) + proba[0])
        for j in range(len(z)):
            model.weights[row, j] += step * gain[j]
    # With more classes, a label carries less information about each class's weights.
    information = curvature * damping / math.sqrt(class_count - 1.0)
    for j in range(len(model.variances)):
        posterior_variance = model.variances[j] - information * gain[full_size + j] ** 2.0
        model.variances[j] = min(posterior_variance + process_noise, MAX_VARIANCE)
    update_covariance(model.covariance, gain, information, process_noise, MAX_VARIANCE)
    if model.covariance[0, 0] < MAX_VARIANCE:
        model.covariance[0, 0] += INTERCEPT_NOISE_RATIO * process_noise


@kernel(inline=True, simd=True)
def update_covariance(
    covariance: FloatArray, gain: FloatArray, information: float, process_noise: float, max_variance: float
) -> None:
    """Subtract information · gain gainᵀ, and add `process_noise` to the diagonal. Overwrites `gain`."""
    scale = math.sqrt(information)
    for j in range(len(covariance)):
        gain[j] *= scale  # Scale both factors equally, so that rounding keeps the matrix symmetric.
    for i in range(len(covariance)):
        row_gain = gain[i]
        for j in range(len(covariance)):
            covariance[i, j] -= row_gain * gain[j]
    for j in range(len(covariance)):
        if covariance[j, j] < max_variance:
            covariance[j, j] += process_noise
