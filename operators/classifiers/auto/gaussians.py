"""Two base learners from the self-tuning QDA: one with its own means, and one with faster-adapting means.

A few labels suffice to track a mean but not a covariance, so drifting classes need both rates.
The ensemble reports this QDA's λ, gradient and memory.
"""

import math

from operators.classifiers import discriminant
from operators.classifiers.discriminant import Discriminant, DiscriminantOptions
from operators.classifiers.forgetting import GRADIENT, LAMBDA, MEMORY, report_factor
from operators.classifiers.gaussian import compute_mahalanobis
from operators.classifiers.numerics import flush_to_zero
from operators.compiled.arrays import FloatArray
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take

MAX_FEATURES = 32
MAX_COVARIANCE_ELEMENTS = 1 << 14
"""Summed over all classes."""
DEGREES_OF_FREEDOM = 10.0
"""The densities are Student's t, so that one outlying feature cannot dominate."""
FAST_MEAN_RATE = 0.15
OPTIONS = DiscriminantOptions(rule="fixed", lambda_=0.97, shrinkage=0.05, refresh=4).to_record_array()
"""With `rule="fixed"` the QDA still computes the gradient, which `_tune_lambda` applies."""
LAMBDA_LEARNING_RATE, MAX_RELATIVE_STEP = 0.15, 0.4
MIN_LAMBDA, MAX_LAMBDA = 0.9, 0.999


@kernel(inline=True, entry_point=True)
def get_input_size(feature_count: int, class_count: int) -> int:
    """Return the number of leading features that the QDA uses."""
    return min(feature_count, MAX_FEATURES, int(math.sqrt(MAX_COVARIANCE_ELEMENTS / class_count)))


@kernel(inline=True)
def compute_logits(
    qda: Discriminant, means: FloatArray, x: FloatArray, logits: FloatArray, scratch: FloatArray
) -> None:
    inputs = take(x, 0, means.shape[1])[0]
    for k in range(len(logits)):
        distance = max(compute_mahalanobis(qda.precisions[k], means[k], inputs, scratch), 0.0)
        log_kernel = (DEGREES_OF_FREEDOM + len(inputs)) * math.log(1.0 + distance / DEGREES_OF_FREEDOM)
        logits[k] = -0.5 * (qda.log_determinants[k] + log_kernel)


@kernel(inline=True)
def update_model(qda: Discriminant, fast_means: FloatArray, x: FloatArray, label: int, scratch: FloatArray) -> None:
    inputs, factor = take(x, 0, fast_means.shape[1])[0], qda.factors[label]
    discriminant.update_model(qda, OPTIONS[0], inputs, label, 0.0, scratch)
    _tune_lambda(factor)
    rate = max(FAST_MEAN_RATE, 1.0 / factor[MEMORY])
    for j in range(len(inputs)):
        fast_means[label, j] = flush_to_zero(fast_means[label, j] + rate * (x[j] - fast_means[label, j]))


@kernel(inline=True)
def _tune_lambda(factor: FloatArray) -> None:
    """Descend on log(1 − λ). On λ itself, a step size that suits 0.999 converges too slowly from 0.9."""
    complement = 1.0 - factor[LAMBDA]
    step = min(max(LAMBDA_LEARNING_RATE * factor[GRADIENT] * complement, -MAX_RELATIVE_STEP), MAX_RELATIVE_STEP)
    factor[LAMBDA] = min(max(1.0 - complement * (1.0 + step), MIN_LAMBDA), MAX_LAMBDA)


@kernel(inline=True)
def write_report(qda: Discriminant, rows: FloatArray) -> None:
    """Write the prior-weighted mean over classes, and then a row per class."""
    discriminant.write_mean_factor(qda, OPTIONS[0], rows[0])
    for k in range(min(len(rows) - 1, len(qda.factors))):
        report_factor(qda.factors[k], rows[k + 1])
