"""A sigmoid perceptron with a step size for each weight, by stochastic meta-descent (Schraudolph, 1999)."""

from typing import Annotated, NamedTuple

from msgspec import Meta

from operators.classifiers.contract import Options
from operators.comparison.linear import PositiveFloat, compute_score, create_classifier, learn_kernel
from operators.comparison.sigmoid import compute_activation, get_first_trained_unit, mirror_weights, predict_event
from operators.compiled.arrays import FloatArray, Record
from operators.compiled.kernel import blocks_kernel
from operators.compiled.pointers import take

MIN_GAIN, MAX_GAIN, MAX_TRACE = 1e-6, 1e3, 1e6


class SmdOptions(Options, frozen=True):
    step: PositiveFloat = 0.1
    meta_step: PositiveFloat = 0.1
    decay: Annotated[float, Meta(ge=0, le=1)] = 0.99


class Blocks(NamedTuple):
    weights: FloatArray
    gains: FloatArray
    traces: FloatArray
    """The derivative of each weight with respect to the logarithm of its gain."""


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Blocks, int]:
    weights, end = take(state, 0, (class_count, feature_count + 1))
    gains, end = take(state, end, (class_count, feature_count + 1))
    traces, end = take(state, end, (class_count, feature_count + 1))
    return Blocks(weights, gains, traces), end


def initialize_state(state: FloatArray, options: Record, feature_count: int, class_count: int) -> None:
    get_blocks(state, options, feature_count, class_count)[0].gains[:] = options["step"]


@learn_kernel(get_blocks)
def learn_event(model: Blocks, options: Record, x: FloatArray, label: int, scratch: FloatArray) -> None:
    weights, gains, traces = model
    for unit in range(get_first_trained_unit(len(weights)), len(weights)):
        p = compute_activation(weights, unit, x)
        derivative, residual = p * (1 - p), (label == unit) - p
        curvature = derivative * (derivative - residual * (1 - 2 * p)) * compute_score(traces, unit, x)
        for column in range(len(x) + 1):
            z = x[column - 1] if column else 1.0
            negative_gradient, trace = residual * derivative * z, traces[unit, column]
            gain = gains[unit, column] * max(0.5, 1 + options.meta_step * negative_gradient * trace)
            gain = gains[unit, column] = min(max(gain, MIN_GAIN), MAX_GAIN)
            weights[unit, column] += gain * negative_gradient
            trace = options.decay * trace + gain * (negative_gradient - options.decay * curvature * z)
            traces[unit, column] = trace if abs(trace) < MAX_TRACE else 0.0
    mirror_weights(weights)


SMD = create_classifier(
    "smd",
    "A sigmoid perceptron by stochastic meta-descent.",
    SmdOptions,
    get_blocks,
    learn_event,
    start=initialize_state,
    predict=predict_event,
)
