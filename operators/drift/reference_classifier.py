"""A slowly adapting reference classifier, whose errors persist after an abrupt drift.

The production model adapts within a few labels, so its own errors give too little evidence. The reference is
an averaged passive-aggressive classifier on the scores, and hence roughly quadratic in the features.
"""

import math
from typing import NamedTuple

from operators.compiled.arrays import FloatArray
from operators.compiled.intrinsics import assume_noalias, mark_cold
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take
from operators.drift.records import fill_zeros
from operators.drift.scores import SCORE_COUNT, SPREAD

CURRENT, AVERAGED = range(2)
_CONFIDENCE_BIN_EDGES = (0.15, 0.35, 0.6, 0.9, 1.3, 2.0)
_SPREAD_OFFSET = 0.35
_BIAS_INPUT = 0.7
_STEP_SCALE, _MAX_AGE = 12.0, 16384.0
_AVERAGING_INTERVAL, _AVERAGING_RATE = 8, 4.0


class ReferenceClassifier(NamedTuple):
    """Class 0 has no weights: its decision score is fixed at 0."""

    weights: FloatArray
    biases: FloatArray
    feature_attribution: FloatArray
    """Each feature's contribution to the wrong classes' decision scores in the current error run."""


@kernel(inline=True)
def take_reference_classifier(
    state: FloatArray, offset: int, feature_count: int, class_count: int
) -> tuple[ReferenceClassifier, int]:
    weights, end = take(state, offset, (class_count - 1, 2, SCORE_COUNT, feature_count))
    biases, end = take(state, end, (class_count - 1, 2))
    feature_attribution, end = take(state, end, feature_count)
    return ReferenceClassifier(weights, biases, feature_attribution), end


@kernel(inline=False, simd=True)
def predict_and_update(
    reference: ReferenceClassifier, scores: FloatArray, label: int, age: float, is_in_error_run: bool
) -> tuple[int, bool]:
    """Predict, train on `label` and zero `scores`. Return the confidence bin and whether it was an error."""
    for j in range(scores.shape[1]):
        scores[SPREAD, j] -= _SPREAD_OFFSET
    inputs = take(scores, 0, scores.size)[0]
    weights = take(reference.weights, 0, (len(reference.biases), 2, len(inputs)))[0]
    predicted, best_score, second_score = 0, 0.0, -math.inf
    label_score, competitor, competitor_score = 0.0, 0, 0.0 if label else -math.inf
    for class_index in range(1, len(weights) + 1):
        current = reference.biases[class_index - 1, CURRENT]
        averaged = reference.biases[class_index - 1, AVERAGED]
        for i in range(len(inputs)):
            current += weights[class_index - 1, CURRENT, i] * inputs[i]
            averaged += weights[class_index - 1, AVERAGED, i] * inputs[i]
        predicted = class_index if averaged > best_score else predicted
        best_score, second_score = max(best_score, averaged), max(second_score, min(best_score, averaged))
        if class_index == label:
            label_score = current
        elif current > competitor_score:
            competitor, competitor_score = class_index, current
    if predicted != label:
        _update_attribution(reference, scores, predicted, label, is_in_error_run)
    if label_score - competitor_score < 1.0:
        loss = 1.0 - label_score + competitor_score
        _update_weights(weights, reference.biases, inputs, label, competitor, loss, min(age, _MAX_AGE))
    if int(age) % _AVERAGING_INTERVAL == 0:
        _update_averages(weights, reference.biases, min(age, _MAX_AGE))
    fill_zeros(inputs)
    confidence_bin = 0
    for margin in _CONFIDENCE_BIN_EDGES:
        confidence_bin += best_score - second_score > margin
    return confidence_bin, predicted != label


@kernel(inline=False)
def _update_attribution(
    reference: ReferenceClassifier, scores: FloatArray, predicted: int, label: int, is_in_error_run: bool
) -> None:
    assume_noalias()
    if not is_in_error_run:
        fill_zeros(reference.feature_attribution)
    for class_index, sign in ((predicted, 1.0), (label, -1.0)):
        for score in range(SCORE_COUNT if class_index else 0):
            for j in range(len(reference.feature_attribution)):
                weight = reference.weights[class_index - 1, AVERAGED, score, j]
                reference.feature_attribution[j] += sign * weight * scores[score, j]


@kernel(inline=True, simd=True)
def _update_weights(
    weights: FloatArray, biases: FloatArray, inputs: FloatArray, label: int, competitor: int, loss: float, age: float
) -> None:
    squared_norm = _BIAS_INPUT**2.0
    for i in range(len(inputs)):
        squared_norm += inputs[i] * inputs[i]
    step = min(loss / squared_norm, _STEP_SCALE / math.sqrt((age + 30.0) * squared_norm))
    for class_index, signed_step in ((label, step), (competitor, -step)):
        if class_index:
            biases[class_index - 1, CURRENT] += signed_step * _BIAS_INPUT**2.0
            for i in range(len(inputs)):
                weights[class_index - 1, CURRENT, i] += signed_step * inputs[i]


@kernel(inline=True)
def _update_averages(weights: FloatArray, biases: FloatArray, age: float) -> None:
    gain = min(1.0, _AVERAGING_RATE * _AVERAGING_INTERVAL / (age + _AVERAGING_INTERVAL))
    for row in range(len(weights)):
        biases[row, AVERAGED] += gain * (biases[row, CURRENT] - biases[row, AVERAGED])
        for i in range(weights.shape[2]):
            weights[row, AVERAGED, i] += gain * (weights[row, CURRENT, i] - weights[row, AVERAGED, i])


@kernel(inline=False)
def reset_reference_classifier(reference: ReferenceClassifier) -> None:
    mark_cold()
    fill_zeros(reference.weights)
    fill_zeros(reference.biases)
