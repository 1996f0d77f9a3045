"""Balanced Winnow (Littlestone, 1988), whose factor β follows its error rate.

A mistake multiplies w⁺ by β^(−y·z) and divides w⁻ by the same, so w⁺ − w⁻ is 2·sinh(log w⁺).
"""

import math
from typing import Annotated, NamedTuple

from msgspec import Meta

from operators.classifiers.contract import Options
from operators.comparison import error_trend
from operators.comparison.linear import BufferLength, compute_margin, create_classifier, learn_kernel, update_weights
from operators.compiled.arrays import FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

MAX_EXPONENT = 30.0


class WinnowOptions(Options, frozen=True):
    factor: Annotated[float, Meta(gt=0, lt=1)] = 0.9
    window: BufferLength = 50


class Blocks(NamedTuple):
    weights: FloatArray
    exponents: FloatArray
    trend: error_trend.ErrorTrend


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Blocks, int]:
    weights, end = take(state, 0, (class_count, feature_count + 1))
    exponents, end = take(state, end, (class_count, feature_count + 1))
    trend, end = error_trend.take_error_trend(state, end, options.window)
    return Blocks(weights, exponents, trend), end


@kernel
def initialize_state(state: FloatArray, options: Record, feature_count: int, class_count: int) -> None:
    get_blocks(state, options, feature_count, class_count)[0].trend.rate[0] = options.factor


@learn_kernel(get_blocks)
def learn_event(model: Blocks, options: Record, x: FloatArray, label: int, scratch: FloatArray) -> None:
    weights, exponents, trend = model
    competitor, margin = compute_margin(weights, x, label)
    error_trend.set_rate(trend, trend.rate[0] * (1 + error_trend.record_outcome(trend, margin <= 0)))
    if margin > 0:
        return
    update_weights(exponents, x, label, competitor, -2 * math.log(trend.rate[0]))
    for row in (label, competitor):
        for column in range(len(x) + 1):
            exponents[row, column] = min(max(exponents[row, column], -MAX_EXPONENT), MAX_EXPONENT)
            weights[row, column] = math.sinh(exponents[row, column])


WINNOW = create_classifier(
    "adaptive-winnow",
    "Balanced Winnow, with an error-driven factor.",
    WinnowOptions,
    get_blocks,
    learn_event,
    start=initialize_state,
    validate=error_trend.validate_error_trend,
)
