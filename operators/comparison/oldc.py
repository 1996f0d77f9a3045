"""The online linear discriminant classifier (Kuncheva and Plumpton, 2008).

A new point has weight rate / (1 − rate) and each earlier point has weight 1, so a rate of ½ is plain LDA.
"""

import math
from typing import Annotated, NamedTuple

from msgspec import Meta

from operators.classifiers.contract import Options
from operators.comparison.error_trend import ErrorTrend, adapt_rate, take_error_trend, validate_error_trend
from operators.comparison.inverse import multiply_matrix_vector, set_identity, update_inverse
from operators.comparison.linear import BufferLength, compute_margin, create_classifier, learn_kernel
from operators.compiled.arrays import FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

MAX_PRECISION = 1e10


class OldcOptions(Options, frozen=True):
    rate: Annotated[float, Meta(gt=0, lt=1)] = 0.5
    window: BufferLength = 50
    memory: Annotated[int, Meta(ge=0, le=10**15)] = 200
    """The cap on the total weight of earlier points. 0 is no cap, as published: the step size then tends
    to 0 on an unbounded stream."""


class Blocks(NamedTuple):
    weights: FloatArray
    means: FloatArray
    class_counts: FloatArray
    priors: FloatArray
    precision: FloatArray
    trend: ErrorTrend


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Blocks, int]:
    weights, end = take(state, 0, (class_count, feature_count + 1))
    means, end = take(state, end, (class_count, feature_count))
    class_counts, end = take(state, end, class_count)
    priors, end = take(state, end, class_count)
    precision, end = take(state, end, (feature_count, feature_count))
    trend, end = take_error_trend(state, end, options.window)
    return Blocks(weights, means, class_counts, priors, precision, trend), end


@kernel
def initialize_state(state: FloatArray, options: Record, feature_count: int, class_count: int) -> None:
    model = get_blocks(state, options, feature_count, class_count)[0]
    set_identity(model.precision)
    model.trend.rate[0] = options.rate


@kernel(inline=True)
def _update_precision(precision: FloatArray, residual: FloatArray, odds: float, scratch: FloatArray) -> None:
    if not update_inverse(precision, residual, odds, 1 / (1 + odds), scratch):
        set_identity(precision)
    # A constant feature's precision would diverge, so add variance above `MAX_PRECISION`.
    for feature in range(len(residual)):
        if precision[feature, feature] > MAX_PRECISION:
            for other in range(len(residual)):
                residual[other] = other == feature
            update_inverse(precision, residual, 1 / MAX_PRECISION, 1.0, scratch)


@learn_kernel(get_blocks)
def learn_event(model: Blocks, options: Record, x: FloatArray, label: int, scratch: FloatArray) -> None:
    feature_count = len(x)
    memory = options.memory if options.memory else math.inf
    event_count = min(model.trend.event_count[0], memory)
    adapt_rate(model.trend, compute_margin(model.weights, x, label)[1] <= 0)
    weight = model.trend.rate[0] / (1 - model.trend.rate[0])
    residual, _ = take(scratch, feature_count, feature_count)
    mean_step = weight / (min(model.class_counts[label], memory) + weight)
    for feature in range(feature_count):
        model.means[label, feature] += mean_step * (x[feature] - model.means[label, feature])
        residual[feature] = x[feature] - model.means[label, feature]
    model.class_counts[label] += 1
    # The initial identity covariance counts as one point.
    _update_precision(model.precision, residual, weight / (event_count + 1), scratch)
    for row in range(len(model.weights)):
        model.priors[row] += weight / (event_count + weight) * ((row == label) - model.priors[row])
        slopes = take(model.weights[row], 1, feature_count)[0]
        distance = multiply_matrix_vector(model.precision, model.means[row], slopes)
        model.weights[row, 0] = math.log(max(model.priors[row], 1e-12)) - distance / 2


OLDC = create_classifier(
    "oldc",
    "Online linear discriminant analysis, with an error-driven rate.",
    OldcOptions,
    get_blocks,
    learn_event,
    start=initialize_state,
    validate=validate_error_trend,
    work_size=lambda _, feature_count, __: 2 * feature_count,
)
