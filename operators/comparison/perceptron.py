"""Rosenblatt's perceptron, with an adaptive step or with shrinking weights: w ← shrink·w + step·y·z."""

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from operators.classifiers.contract import Options
from operators.comparison.error_trend import ErrorTrend, adapt_rate, take_error_trend, validate_error_trend
from operators.comparison.linear import PositiveFloat, compute_margin, create_classifier, learn_kernel, update_weights
from operators.compiled.arrays import FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

WindowLength = Annotated[int, Meta(ge=0, le=100_000)]
Shift = Annotated[float, Meta(ge=0, le=1e6)]


class PerceptronOptions(Options, frozen=True):
    step: PositiveFloat = 0.1
    window: WindowLength = 0
    """The length of the error rate window that adapts `step`. 0 keeps `step` constant."""
    shrink: Annotated[float, Meta(gt=0, le=1)] = 1.0
    shift: Shift = 0.0
    """Mistake k also shrinks the weights by k / (k + shift) (Cavallanti, Cesa-Bianchi and Gentile, 2007)."""


class AdaptiveOptions(PerceptronOptions, frozen=True):
    window: WindowLength = 50


class ShiftingOptions(PerceptronOptions, frozen=True):
    shift: Shift = 0.5


class Blocks(NamedTuple):
    weights: FloatArray
    mistake_count: FloatArray
    trend: ErrorTrend


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Blocks, int]:
    weights, end = take(state, 0, (class_count, feature_count + 1))
    mistake_count, end = take(state, end, 1)
    trend, end = take_error_trend(state, end, options.window)
    return Blocks(weights, mistake_count, trend), end


@kernel
def initialize_state(state: FloatArray, options: Record, feature_count: int, class_count: int) -> None:
    get_blocks(state, options, feature_count, class_count)[0].trend.rate[0] = options.step


@learn_kernel(get_blocks)
def learn_event(model: Blocks, options: Record, x: FloatArray, label: int, scratch: FloatArray) -> None:
    weights, mistake_count, trend = model
    competitor, margin = compute_margin(weights, x, label)
    if options.window:
        adapt_rate(trend, margin <= 0)
    if margin > 0:
        return
    shrink = options.shrink * (mistake_count[0] / (mistake_count[0] + options.shift) if options.shift else 1.0)
    mistake_count[0] += 1
    if shrink < 1:
        for row, column in np.ndindex(weights.shape):
            weights[row, column] *= shrink
    update_weights(weights, x, label, competitor, trend.rate[0])


PERCEPTRONS = [
    create_classifier(
        name, summary, options, get_blocks, learn_event, start=initialize_state, validate=validate_error_trend
    )
    for name, summary, options in (
        ("perceptron", "Rosenblatt's perceptron.", PerceptronOptions),
        ("adaptive-perceptron", "A perceptron whose step follows its error rate.", AdaptiveOptions),
        ("spa", "The shifting perceptron, which shrinks its weights at each mistake.", ShiftingOptions),
    )
]
