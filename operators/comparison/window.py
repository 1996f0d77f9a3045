"""A sigmoid perceptron refitted to each full window by RPROP (Riedmiller and Braun, 1993)."""

from typing import NamedTuple

from operators.classifiers.contract import Options
from operators.comparison.linear import BufferLength, PositiveFloat, create_classifier, learn_kernel
from operators.comparison.sigmoid import compute_activation, get_first_trained_unit, mirror_weights, predict_event
from operators.compiled.arrays import Array, FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.layout import require_range
from operators.compiled.pointers import take

ITERATION_COUNT = 10
STEP_INCREASE, STEP_DECREASE = 1.2, 0.5


class WindowOptions(Options, frozen=True):
    window: BufferLength = 50
    step: PositiveFloat = 0.1


class Blocks(NamedTuple):
    weights: FloatArray
    examples: FloatArray
    labels: FloatArray
    next_slot: FloatArray


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Blocks, int]:
    weights, end = take(state, 0, (class_count, feature_count + 1))
    examples, end = take(state, end, (options.window, feature_count))
    labels, end = take(state, end, options.window)
    next_slot, end = take(state, end, 1)
    return Blocks(weights, examples, labels, next_slot), end


@kernel(inline=True)
def _compute_gradient(model: Blocks, unit: int, gradient: FloatArray) -> None:
    """Equation 7, summed over the window."""
    for column in range(len(gradient)):
        gradient[column] = 0
    for slot in range(len(model.labels)):
        x = model.examples[slot]
        p = compute_activation(model.weights, unit, x)
        logit_gradient = (p - (model.labels[slot] == unit)) * p * (1 - p)
        gradient[0] += logit_gradient
        for feature in range(len(x)):
            gradient[feature + 1] += logit_gradient * x[feature]


@kernel(inline=True)
def _refit_unit(model: Blocks, unit: int, initial_step: float, scratch: FloatArray) -> None:
    width = model.weights.shape[1]
    gradient, end = take(scratch, 0, width)
    previous_directions, end = take(scratch, end, width)
    steps, _ = take(scratch, end, width)
    for column in range(width):
        model.weights[unit, column], previous_directions[column], steps[column] = 0, 0, initial_step
    for _ in range(ITERATION_COUNT):
        _compute_gradient(model, unit, gradient)
        for column in range(width):
            direction = int(gradient[column] > 0) - int(gradient[column] < 0)
            if direction * previous_directions[column] < 0:
                steps[column] *= STEP_DECREASE
                direction = 0
            elif direction * previous_directions[column] > 0:
                steps[column] *= STEP_INCREASE
            model.weights[unit, column] -= direction * steps[column]
            previous_directions[column] = direction


@learn_kernel(get_blocks)
def learn_event(model: Blocks, options: Record, x: FloatArray, label: int, scratch: FloatArray) -> None:
    slot = int(model.next_slot[0])
    model.labels[slot] = label
    for feature in range(len(x)):
        model.examples[slot, feature] = x[feature]
    model.next_slot[0] = (slot + 1) % options.window
    if model.next_slot[0] == 0:
        for unit in range(get_first_trained_unit(len(model.weights)), len(model.weights)):
            _refit_unit(model, unit, options.step, scratch)
        mirror_weights(model.weights)


def validate_blocks(blocks: dict[str, Array], options: WindowOptions, feature_count: int, class_count: int) -> None:
    require_range("next_slot", blocks["next_slot"], 0, options.window)


WINDOW = create_classifier(
    "window",
    "A sigmoid perceptron refitted to each full window.",
    WindowOptions,
    get_blocks,
    learn_event,
    predict=predict_event,
    validate=validate_blocks,
    work_size=lambda _, feature_count, __: 3 * (feature_count + 1),
)
