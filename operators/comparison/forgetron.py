"""The self-tuned Forgetron (Dekel, Shalev-Shwartz and Singer, 2008), with a Gaussian kernel."""

import math
from typing import NamedTuple

from operators.classifiers.contract import Options
from operators.classifiers.numerics import softmax
from operators.comparison.linear import BufferLength, PositiveFloat, create_classifier
from operators.compiled.arrays import Array, Float32Array, FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.layout import MAX_EXACT_COUNT, require_range
from operators.compiled.pointers import take

MAX_DAMAGE_PER_MISTAKE = 15 / 32
NEGLIGIBLE_EXPONENT = 30.0


class ForgetronOptions(Options, frozen=True):
    budget: BufferLength = 100
    width: PositiveFloat = 1.0


class Blocks(NamedTuple):
    """A ring buffer of `budget + 1` slots, since the oldest example is evicted after the newest is added."""

    support_vectors: FloatArray
    coefficients: FloatArray
    labels: FloatArray
    competitors: FloatArray
    mistake_count: FloatArray
    damage: FloatArray


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Blocks, int]:
    slot_count = options.budget + 1
    support_vectors, end = take(state, 0, (feature_count, slot_count))
    coefficients, end = take(state, end, slot_count)
    labels, end = take(state, end, slot_count)
    competitors, end = take(state, end, slot_count)
    mistake_count, end = take(state, end, 1)
    damage, end = take(state, end, 1)
    return Blocks(support_vectors, coefficients, labels, competitors, mistake_count, damage), end


@kernel
def _compute_scores(model: Blocks, width: float, x: FloatArray, scores: FloatArray, distances: FloatArray) -> float:
    """Write each class's score, and return the factor that the scores were divided by to avoid underflow."""
    example_count = min(int(model.mistake_count[0]), len(model.coefficients))
    for row in range(len(scores)):
        scores[row] = 0
    for slot in range(example_count):
        distances[slot] = 0 if model.coefficients[slot] > 0 else math.inf
    for feature in range(len(x)):
        column, value = model.support_vectors[feature], x[feature]
        for slot in range(example_count):
            distances[slot] += (column[slot] - value) ** 2.0
    min_distance, gamma = math.inf, 0.5 / width**2.0
    for slot in range(example_count):
        min_distance = min(min_distance, distances[slot])
    for slot in range(example_count):
        exponent = (distances[slot] - min_distance) * gamma
        if exponent < NEGLIGIBLE_EXPONENT:
            half_score = model.coefficients[slot] * math.exp(-exponent) / 2
            scores[int(model.labels[slot])] += half_score
            scores[int(model.competitors[slot])] -= half_score
    return math.exp(-min_distance * gamma)


@kernel
def predict_event(
    state: FloatArray, options: Record, x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    _compute_scores(get_blocks(state, options, len(x), len(proba))[0], options.width, x, proba, scratch)
    softmax(proba)


@kernel(inline=True)
def _shrink_and_evict(model: Blocks, oldest: int, margin: float) -> None:
    """Shrink by the largest φ ≤ 1 that keeps the damage, Σ (σφ)² + 2σφ(1 − φμ), within its bound."""
    coefficient = model.coefficients[oldest]
    quadratic_term, linear_term = coefficient * (coefficient - 2 * margin), 2 * coefficient
    damage_budget = max(MAX_DAMAGE_PER_MISTAKE * model.mistake_count[0] - model.damage[0], 0.0)
    shrink = 1.0
    if quadratic_term + linear_term > damage_budget:
        discriminant = max(linear_term**2.0 + 4 * quadratic_term * damage_budget, 0.0)
        shrink = 2 * damage_budget / (linear_term + math.sqrt(discriminant))
        for slot in range(len(model.coefficients)):
            model.coefficients[slot] *= shrink
    model.damage[0] += quadratic_term * shrink**2.0 + linear_term * shrink
    model.coefficients[oldest] = 0


@kernel
def learn_event(
    state: FloatArray,
    options: Record,
    x: FloatArray,
    label: int,
    class_count: int,
    context: Float32Array,
    elapsed: float,
    scratch: FloatArray,
) -> None:
    model, slot_count = get_blocks(state, options, len(x), class_count)[0], options.budget + 1
    scores, end = take(scratch, slot_count, class_count)
    _compute_scores(model, options.width, x, scores, scratch)
    competitor = 1 if label == 0 else 0
    for row in range(class_count):
        if row != label and scores[row] > scores[competitor]:
            competitor = row
    if scores[label] > scores[competitor]:
        return
    newest = int(model.mistake_count[0]) % slot_count
    model.coefficients[newest], model.labels[newest], model.competitors[newest] = 1, label, competitor
    model.mistake_count[0] += 1
    oldest = (newest + 1) % slot_count
    evicted_x, _ = take(scratch, end, len(x))
    for feature in range(len(x)):
        model.support_vectors[feature, newest] = x[feature]
        evicted_x[feature] = model.support_vectors[feature, oldest]
    if model.mistake_count[0] >= slot_count:
        factor = _compute_scores(model, options.width, evicted_x, scores, scratch)
        margin = scores[int(model.labels[oldest])] - scores[int(model.competitors[oldest])]
        _shrink_and_evict(model, oldest, factor * margin)


def validate_blocks(blocks: dict[str, Array], options: ForgetronOptions, feature_count: int, class_count: int) -> None:
    require_range("labels", blocks["labels"], 0, class_count)
    require_range("competitors", blocks["competitors"], 0, class_count)
    require_range("mistake_count", blocks["mistake_count"], 0, MAX_EXACT_COUNT)


FORGETRON = create_classifier(
    "forgetron",
    "A kernel perceptron that shrinks its support vectors before it evicts them.",
    ForgetronOptions,
    get_blocks,
    learn_event,
    predict=predict_event,
    validate=validate_blocks,
    work_size=lambda options, feature_count, class_count: options.budget + 1 + class_count + feature_count,
)
