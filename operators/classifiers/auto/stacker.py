"""Stack the base learners' logits into one distribution, training only on their prediction-time outputs.

A base learner outputs a logit offset from the log prior. A meta-learner is a softmax over a weighted sum of
the log prior and the offsets, with one weight per base learner for any number of classes. A Kalman filter
fits it on the log loss, which also calibrates it. The output is a mixture of three components, weighted by
their recent log loss: a slow meta-learner, a fast one, and the class prior.

A `record` is the stacker's part of the prediction context. It has a row for each class after class 0: the
base learners' logits against class 0, and then the probability from each component.
"""

import math
from typing import NamedTuple

import numpy as np

from operators.classifiers.auto.kalman import MIN_CURVATURE_RATIO, update_covariance
from operators.classifiers.numerics import flush_to_zero, softmax
from operators.compiled.arrays import Array, Float32Array, FloatArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

BASE_LEARNER_COUNT = 13
PRIOR, SLOW_KALMAN = range(2)
"""The base learners with long memories, whose logits are not clipped."""
META_LEARNER_COUNT = PRIOR_COMPONENT = 2
COMPONENT_COUNT = META_LEARNER_COUNT + 1
RECORD_WIDTH = BASE_LEARNER_COUNT + COMPONENT_COUNT
SLOW_PROCESS_NOISE, FAST_PROCESS_NOISE = 1e-7, 3e-4
INITIAL_WEIGHT, INITIAL_VARIANCE, MAX_VARIANCE = 0.1, 0.05, 0.2
PRIOR_VARIANCE, FALLBACK_VARIANCE = 0.002, 0.01
MAX_LOGIT_GAP = 15.0
"""Each base learner's logits are soft-clipped to within this of its maximum, so that none dominates."""
LIKELIHOOD_DISCOUNT, LIKELIHOOD_EXPONENT = 0.001, 0.15
NEGLIGIBLE_ERROR_RATIO = 0.01
LONG_DELAY, MAX_DELAY_FRACTION = 200.0, 0.8
"""A record is stale if more than this many labels, and this fraction of all labels, were learnt after it."""


class Stacker(NamedTuple):
    weights: FloatArray
    """By meta-learner and base learner."""
    covariances: FloatArray
    discounted_log_likelihoods: FloatArray
    """By component."""
    mixture_weights: FloatArray


@blocks_kernel
def take_blocks(state: FloatArray, offset: int) -> tuple[Stacker, int]:
    weights, end = take(state, offset, (META_LEARNER_COUNT, BASE_LEARNER_COUNT))
    covariances, end = take(state, end, (META_LEARNER_COUNT, BASE_LEARNER_COUNT, BASE_LEARNER_COUNT))
    log_likelihoods, end = take(state, end, COMPONENT_COUNT)
    mixture_weights, end = take(state, end, COMPONENT_COUNT)
    return Stacker(weights, covariances, log_likelihoods, mixture_weights), end


def initialize_model(model: Stacker) -> None:
    model.weights[:] = INITIAL_WEIGHT
    model.covariances[:] = INITIAL_VARIANCE * np.eye(BASE_LEARNER_COUNT)
    model.weights[:, PRIOR], model.covariances[:, PRIOR, PRIOR] = 1.0, PRIOR_VARIANCE
    model.discounted_log_likelihoods[PRIOR_COMPONENT] = -2.0
    model.mixture_weights[:] = model.discounted_log_likelihoods
    softmax(model.mixture_weights)


@kernel(inline=True, simd=True)
def predict_proba(
    model: Stacker, logits: FloatArray, record: Float32Array, proba: FloatArray, scratch: FloatArray
) -> None:
    """`logits` has a row for each base learner."""
    class_count = len(proba)
    for learner in range(BASE_LEARNER_COUNT):
        _store_logits(logits[learner], 0.0 if learner <= SLOW_KALMAN else 1.0 / MAX_LOGIT_GAP, record, learner)
    output = take(scratch, 0, class_count)[0]
    for k in range(class_count):
        proba[k] = 0.0
    for component in range(COMPONENT_COUNT):
        output[0] = 0.0
        for row in range(class_count - 1):
            is_prior = component == PRIOR_COMPONENT
            output[row + 1] = record[row, PRIOR] if is_prior else _dot_unrolled(model.weights[component], record[row])
        softmax(output)
        for k in range(class_count):
            proba[k] += model.mixture_weights[component] * output[k]
        for row in range(class_count - 1):
            record[row, BASE_LEARNER_COUNT + component] = output[row + 1]


@kernel(inline=True)
def _store_logits(logits: FloatArray, clip_scale: float, record: Float32Array, learner: int) -> None:
    max_logit = logits[0]
    for k in range(1, len(logits)):
        max_logit = max(max_logit, logits[k])
    reference = (logits[0] - max_logit) / (1.0 + clip_scale * (max_logit - logits[0]))
    for k in range(1, len(logits)):
        logit = (logits[k] - max_logit) / (1.0 + clip_scale * (max_logit - logits[k])) - reference
        record[k - 1, learner] = logit if abs(logit) < math.inf else 0.0


@kernel(inline=True, simd=True)
def _dot_unrolled(weights: FloatArray, values: Array) -> float:
    """Return a dot product over the base learners. Its length is a constant, so the loop is unrolled."""
    total = 0.0
    for learner in range(BASE_LEARNER_COUNT):
        total += weights[learner] * values[learner]
    return total


@kernel(inline=True, simd=True)
def update_model(
    model: Stacker, record: Float32Array, label: int, label_count: float, delay: float, scratch: FloatArray
) -> None:
    """Of the `label_count` labels learnt so far, `delay` were learnt after `record` was written."""
    if delay > max(LONG_DELAY, MAX_DELAY_FRACTION * label_count):
        _shrink_weights(model)
        return
    rate, log_likelihoods = _compute_adaptation_rate(record, delay), model.discounted_log_likelihoods
    for component in range(COMPONENT_COUNT):
        log_likelihoods[component] *= 1.0 - rate * LIKELIHOOD_DISCOUNT
        likelihood = max(_get_probability(record, component, label), 1e-6)
        log_likelihoods[component] += LIKELIHOOD_EXPONENT * math.log(likelihood)
        model.mixture_weights[component] = log_likelihoods[component]
    softmax(model.mixture_weights)
    if has_negligible_error(record, label):
        return
    for index in range(META_LEARNER_COUNT):
        process_noise = SLOW_PROCESS_NOISE + index * rate * FAST_PROCESS_NOISE
        _update_meta_learner(model.weights[index], model.covariances[index], process_noise, record, label, scratch)


@kernel(inline=True)
def has_negligible_error(record: Float32Array, label: int) -> bool:
    """Return whether both meta-learners' errors on `label` were negligible relative to the prior's."""
    error = 1.0 - min(_get_probability(record, 0, label), _get_probability(record, 1, label))
    return error < NEGLIGIBLE_ERROR_RATIO * (1.0 - _get_probability(record, PRIOR_COMPONENT, label))


@kernel(inline=True)
def _shrink_weights(model: Stacker) -> None:
    """Handle a stale record, which shows only that the label delay is long.

    Shrink the weights toward the long-memory base learners. Reduce the covariance too, since a bad update
    would take long to correct.
    """
    for index in range(META_LEARNER_COUNT):
        weights, covariance = model.weights[index], model.covariances[index]
        decay = 0.999 if covariance[SLOW_KALMAN, SLOW_KALMAN] > FALLBACK_VARIANCE else 1.0
        for learner in range(BASE_LEARNER_COUNT):
            weights[learner] = flush_to_zero(0.99 * weights[learner] + 0.01 * (learner <= SLOW_KALMAN))
            for column in range(BASE_LEARNER_COUNT):
                covariance[learner, column] *= decay


@kernel(inline=True)
def _compute_adaptation_rate(record: Float32Array, delay: float) -> float:
    """Return at most 1, and less where a label is less informative: imbalanced classes, a long `delay`."""
    purity = 0.0
    for k in range(len(record) + 1):
        purity += _get_probability(record, PRIOR_COMPONENT, k) ** 2.0
    return min(max(5.0 * (1.0 - purity), 0.01), 1.0) / (1.0 + delay / LONG_DELAY)


@kernel(inline=True)
def _get_probability(record: Float32Array, component: int, label: int) -> float:
    if label > 0:
        return float(record[label - 1, BASE_LEARNER_COUNT + component])
    remainder = 1.0
    for row in range(len(record)):
        remainder -= record[row, BASE_LEARNER_COUNT + component]
    return remainder


@kernel(inline=True, simd=True)
def _update_meta_learner(
    weights: FloatArray,
    covariance: FloatArray,
    process_noise: float,
    record: Float32Array,
    label: int,
    scratch: FloatArray,
) -> None:
    """Take one Kalman step on the one-vs-rest problem for `label`."""
    proba, end = take(scratch, 0, len(record) + 1)
    margins, end = take(scratch, end, BASE_LEARNER_COUNT)
    gain, end = take(scratch, end, BASE_LEARNER_COUNT)
    proba[0] = 0.0
    for row in range(len(record)):
        proba[row + 1] = _dot_unrolled(weights, record[row])
    softmax(proba)
    proba[label] = error = 0.0
    for k in range(len(proba)):
        error += proba[k]
    if error < 1e-6:
        return
    for learner in range(BASE_LEARNER_COUNT):
        margins[learner] = 0.0
    for row in range(len(record)):
        coefficient = (row + 1 == label) - proba[row + 1] / error
        for learner in range(BASE_LEARNER_COUNT):
            margins[learner] += coefficient * record[row, learner]
    variance = 0.0
    for learner in range(BASE_LEARNER_COUNT):
        gain[learner] = _dot_unrolled(margins, covariance[learner])
        variance += gain[learner] * margins[learner]
    curvature = error * max(1.0 - error, MIN_CURVATURE_RATIO)
    damping = 1.0 / (1.0 + curvature * max(variance, 0.0))
    for learner in range(BASE_LEARNER_COUNT):
        weights[learner] += error * damping * gain[learner]
    update_covariance(covariance, gain, curvature * damping, process_noise, MAX_VARIANCE)
