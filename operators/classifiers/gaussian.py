"""One Gaussian with forgetting: its moments, their gradients with respect to λ, and its precision."""

import math
from typing import NamedTuple

from operators.classifiers.forgetting import MEMORY
from operators.classifiers.numerics import dot, flush_to_zero
from operators.compiled.arrays import FloatArray
from operators.compiled.kernel import kernel


class Gaussian(NamedTuple):
    factor: FloatArray
    memory_gradient: FloatArray
    mean: FloatArray
    mean_gradient: FloatArray
    covariance: FloatArray
    covariance_gradient: FloatArray


@kernel(inline=True, entry_point=True)
def update_memory(
    factor: FloatArray, memory_gradient: FloatArray, decay: float, decay_gradient: float
) -> tuple[float, float]:
    """Apply n ← λn + 1. Return the new event's weight, 1/n, and that weight's gradient."""
    memory_gradient[0] = decay_gradient * factor[MEMORY] + decay * memory_gradient[0]
    factor[MEMORY] = decay * factor[MEMORY] + 1.0
    weight = 1.0 / factor[MEMORY]
    return weight, -memory_gradient[0] * weight * weight


@kernel(simd=True)
def update_moments(gaussian: Gaussian, deviation: FloatArray, decay: float, decay_gradient: float) -> None:
    """The exact form of the slides' recursion: add (x − old mean)(x − new mean)ᵀ to the scatter matrix."""
    weight, weight_gradient = update_memory(gaussian.factor, gaussian.memory_gradient, decay, decay_gradient)
    old_weight, mean_gradient = 1.0 - weight, gaussian.mean_gradient
    for i in range(len(deviation)):
        row, row_gradient = gaussian.covariance[i], gaussian.covariance_gradient[i]
        gain = weight * old_weight * deviation[i]
        gain_gradient = weight_gradient * (old_weight - weight) * deviation[i] - weight * old_weight * mean_gradient[i]
        for j in range(len(deviation)):
            increment = gain_gradient * deviation[j] - gain * mean_gradient[j]
            row_gradient[j] = flush_to_zero(old_weight * row_gradient[j] - weight_gradient * row[j] + increment)
            row[j] = flush_to_zero(old_weight * row[j] + gain * deviation[j])
    for i in range(len(deviation)):
        mean_gradient[i] = flush_to_zero(old_weight * mean_gradient[i] + weight_gradient * deviation[i])
        gaussian.mean[i] = flush_to_zero(gaussian.mean[i] + weight * deviation[i])


@kernel(simd=True)
def compute_loss_gradient(
    gaussian: Gaussian, precision: FloatArray, deviation: FloatArray, pseudocount: float, u: FloatArray
) -> float:
    """Return the derivative by λ of an event's negative log-likelihood under the shrunk covariance.

    With u = Σ⁻¹(x − μ), it is ½ tr((Σ⁻¹ − uuᵀ) Σ′) − u·μ′. `u` is a scratch buffer.
    """
    total = gaussian.factor[MEMORY] + pseudocount
    shrinkage = pseudocount / total
    shrinkage_gradient = -pseudocount * gaussian.memory_gradient[0] / (total * total)
    for i in range(len(deviation)):
        u[i] = dot(precision[i], deviation)
    trace = 0.0
    for i in range(len(deviation)):
        row, row_gradient, inverse = gaussian.covariance[i], gaussian.covariance_gradient[i], precision[i]
        for j in range(len(deviation)):
            trace += (inverse[j] - u[i] * u[j]) * ((1.0 - shrinkage) * row_gradient[j] - shrinkage_gradient * row[j])
        if row[i] > 0.0:
            trace += (inverse[i] - u[i] * u[i]) * shrinkage_gradient
    return 0.5 * trace - dot(u, gaussian.mean_gradient)


@kernel
def shrink_covariance(covariance: FloatArray, memory: float, pseudocount: float, out: FloatArray) -> None:
    """Shrink toward the identity with the weight of `pseudocount` events. `out` may be `covariance`."""
    shrinkage = pseudocount / (memory + pseudocount)
    for i in range(len(covariance)):
        has_variance = covariance[i, i] > 0.0
        for j in range(len(covariance)):
            out[i, j] = (1.0 - shrinkage) * covariance[i, j]
        # A constant feature gets the same variance in every class, so that it does not affect the posterior.
        out[i, i] = out[i, i] * (1.0 + 1e-10) + shrinkage + 1e-100 if has_variance else 1.0


@kernel(simd=True)
def invert_matrix(matrix: FloatArray, pivot_row: FloatArray) -> float:
    """Invert a positive definite matrix in place by Gauss-Jordan elimination. Return its log determinant."""
    log_determinant = 0.0
    for k in range(len(matrix)):
        pivot = max(matrix[k, k], 1e-100)
        log_determinant += math.log(pivot)
        matrix[k, k] = 1.0
        for j in range(len(pivot_row)):
            pivot_row[j] = matrix[k, j] / pivot
        for i in range(len(matrix)):
            row = matrix[i]
            multiplier = row[k]
            for j in range(len(pivot_row)):
                row[j] = (0.0 if j == k else row[j]) - multiplier * pivot_row[j]
        for j in range(len(pivot_row)):
            matrix[k, j] = pivot_row[j]
    return log_determinant


@kernel(simd=True)
def compute_mahalanobis(precision: FloatArray, mean: FloatArray, x: FloatArray, deviation: FloatArray) -> float:
    """Return the squared Mahalanobis distance. `deviation` is a scratch buffer."""
    for j in range(len(x)):
        deviation[j] = x[j] - mean[j]
    total = 0.0
    for i in range(len(x)):
        row = precision[i]
        for j in range(len(x)):
            total += deviation[i] * row[j] * deviation[j]
    return total
