"""PA, PA-I and PA-II (Crammer and others, 2006): the smallest step that gives a margin of 1."""

from typing import Literal, NamedTuple

from operators.classifiers.contract import Options
from operators.comparison.linear import PositiveFloat, compute_margin, create_classifier, learn_kernel, update_weights
from operators.compiled.arrays import FloatArray, Record
from operators.compiled.kernel import blocks_kernel
from operators.compiled.pointers import take

Slack = Literal["none", "linear", "squared"]
LINEAR, SQUARED = 1, 2


class PaOptions(Options, frozen=True):
    slack: Slack = "none"
    aggressiveness: PositiveFloat = 0.001


class Pa1Options(PaOptions, frozen=True):
    slack: Slack = "linear"


class Pa2Options(PaOptions, frozen=True):
    slack: Slack = "squared"


class Blocks(NamedTuple):
    weights: FloatArray


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Blocks, int]:
    weights, end = take(state, 0, (class_count, feature_count + 1))
    return Blocks(weights), end


@learn_kernel(get_blocks)
def learn_event(model: Blocks, options: Record, x: FloatArray, label: int, scratch: FloatArray) -> None:
    competitor, margin = compute_margin(model.weights, x, label)
    if margin >= 1:
        return
    squared_norm = 1.0 + (0.5 / options.aggressiveness if options.slack == SQUARED else 0.0)
    for value in x:
        squared_norm += value * value
    step = (1 - margin) / squared_norm
    step = min(step, options.aggressiveness) if options.slack == LINEAR else step
    update_weights(model.weights, x, label, competitor, step)


PASSIVE_AGGRESSIVE = [
    create_classifier("pa", "Passive-aggressive.", PaOptions, get_blocks, learn_event),
    create_classifier("pa1", "Passive-aggressive I, whose step is capped.", Pa1Options, get_blocks, learn_event),
    create_classifier("pa2", "Passive-aggressive II, whose step is damped.", Pa2Options, get_blocks, learn_event),
]
