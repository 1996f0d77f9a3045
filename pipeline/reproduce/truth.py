"""A hyperplane's exact error and the Bayes classifier, from the true parameters of two Gaussian classes."""

import math
from typing import NamedTuple

import numpy as np

from operators.compiled.arrays import FloatArray, IntArray
from operators.compiled.kernel import kernel
from producers.synthetic.gaussian import Mixture
from producers.synthetic.history import History


class TrueParameters(NamedTuple):
    means: FloatArray
    """By step and class."""
    blend: FloatArray
    """By step: the interpolation weight of the segment's last covariance."""
    segment_indexes: IntArray
    priors: FloatArray
    """By segment and class."""
    covariances: FloatArray
    """By segment, class and interpolation endpoint."""


def get_true_parameters(history: History) -> TrueParameters | None:
    """Return None unless the history has two classes of one Gaussian each."""
    mixtures = [segment.draw_points for segment in history.segments if isinstance(segment.draw_points, Mixture)]
    if not mixtures or len(mixtures[0].weights) != 2:
        return None
    factors = np.array([np.stack([mixture.factors[0], mixture.next_factors[0]], axis=1) for mixture in mixtures])
    return TrueParameters(
        np.ascontiguousarray(np.concatenate([mixture.means[0] for mixture in mixtures])[: history.length]),
        np.concatenate([mixture.blend for mixture in mixtures]),
        np.repeat(np.arange(len(mixtures)), [len(mixture.blend) for mixture in mixtures])[: history.length],
        np.array([mixture.weights for mixture in mixtures]),
        factors.swapaxes(-1, -2) @ factors,
    )


def compute_exact_errors(parameters: TrueParameters, hyperplanes: FloatArray) -> FloatArray:
    """Return, by step, the error probability of the rule that predicts 1 where β·z > 0."""
    errors = np.zeros(len(hyperplanes))
    for label in (0, 1):
        _add_errors(parameters, hyperplanes, label, errors)
    return errors


@kernel
def _add_errors(parameters: TrueParameters, hyperplanes: FloatArray, label: int, errors: FloatArray) -> None:
    means, blends, segment_indexes, priors, covariances = parameters
    first_variance = last_variance = 0.0
    for step in range(len(hyperplanes)):
        hyperplane, segment, blend = hyperplanes[step], segment_indexes[step], blends[step]
        is_new_segment = step == 0 or segment != segment_indexes[step - 1]
        if is_new_segment or _arrays_differ(hyperplane, hyperplanes[step - 1]):
            first_variance, last_variance = _project_variance(covariances[segment, label, 0], hyperplane), 0.0
            if blend > 0 or blends[min(step + 1, len(hyperplanes) - 1)] > 0:
                last_variance = _project_variance(covariances[segment, label, 1], hyperplane)
        mean = hyperplane[0]
        for feature in range(len(hyperplane) - 1):
            mean += hyperplane[feature + 1] * means[step, label, feature]
        variance = (1 - blend) * first_variance + blend * last_variance
        positive_proba = math.erfc(-mean / math.sqrt(2 * variance)) / 2 if variance > 0 else int(mean > 0)
        errors[step] += priors[segment, label] * abs(label - positive_proba)


@kernel(inline=True)
def _arrays_differ(hyperplane: FloatArray, other: FloatArray) -> bool:
    has_difference = False
    for column in range(len(hyperplane)):
        has_difference |= hyperplane[column] != other[column]
    return has_difference


@kernel(simd=True)
def _project_variance(covariance: FloatArray, hyperplane: FloatArray) -> float:
    total = 0.0
    for row in range(len(covariance)):
        for column in range(len(covariance)):
            total += hyperplane[row + 1] * covariance[row, column] * hyperplane[column + 1]
    return total


def predict_bayes_classes(parameters: TrueParameters, x: FloatArray) -> IntArray:
    """Return the Bayes classifier's predictions. The axes of `x` are step, point and feature."""
    scores = np.empty((2, *x.shape[:2]))
    for segment, endpoints in enumerate(parameters.covariances):
        steps = slice(*np.searchsorted(parameters.segment_indexes, [segment, segment + 1]))
        blend = parameters.blend[steps, None, None][: len(x[steps])]
        for label, (first, last) in enumerate(endpoints):
            # A basis that diagonalizes both endpoints also diagonalizes every interpolated covariance.
            whitening = np.linalg.inv(np.linalg.cholesky((first + last) / 2))
            eigenvalues, eigenvectors = np.linalg.eigh(whitening @ first @ whitening.T)
            variances = np.maximum((1 - blend) * eigenvalues + blend * (2 - eigenvalues), 1e-15)
            offsets = (x[steps] - parameters.means[steps, label, None]) @ (whitening.T @ eigenvectors)
            constant = np.log(max(parameters.priors[segment, label], 1e-300)) + np.log(np.diag(whitening)).sum()
            scores[label, steps] = constant - (np.log(variances) + offsets**2 / variances).sum(axis=-1) / 2
    return scores.argmax(axis=0)
