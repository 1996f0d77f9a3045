"""Budget perceptrons, which store a bounded set of misclassified examples.

See Cavallanti, Cesa-Bianchi and Gentile (2007).
The first-order weights are v = Σ y·z over that set, and the second-order weights are (I + Σ zzᵀ)⁻¹·v.
Including the new point in that sum, as the original does, scales its score and never changes the sign.
"""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from operators.classifiers.contract import Options
from operators.comparison.inverse import multiply_matrix_vector, set_identity, update_inverse
from operators.comparison.linear import BufferLength, compute_margin, create_classifier, learn_kernel, update_weights
from operators.compiled.arrays import Array, FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.layout import MAX_EXACT_COUNT, require_range
from operators.compiled.pointers import take

DiscardPolicy = Literal["random", "oldest"]
OLDEST = 1
LEHMER_MULTIPLIER, LEHMER_MODULUS = 48271, 2147483647


class RbpOptions(Options, frozen=True):
    budget: BufferLength = 100
    discard: DiscardPolicy = "random"
    second_order: bool = False


class LbpOptions(RbpOptions, frozen=True):
    discard: DiscardPolicy = "oldest"


class RbsopOptions(RbpOptions, frozen=True):
    second_order: bool = True


class LbsopOptions(LbpOptions, frozen=True):
    second_order: bool = True


class Blocks(NamedTuple):
    weights: FloatArray
    first_order_weights: FloatArray
    inverse: FloatArray
    support_vectors: FloatArray
    labels: FloatArray
    competitors: FloatArray
    mistake_count: FloatArray
    rng_state: FloatArray


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Blocks, int]:
    width = feature_count + 1
    weights, end = take(state, 0, (class_count, width))
    first_order_weights, end = take(state, end, (class_count, width))
    inverse, end = take(state, end, (width * options.second_order, width * options.second_order))
    support_vectors, end = take(state, end, (options.budget, width))
    labels, end = take(state, end, options.budget)
    competitors, end = take(state, end, options.budget)
    mistake_count, end = take(state, end, 1)
    rng_state, end = take(state, end, 1)
    return Blocks(
        weights, first_order_weights, inverse, support_vectors, labels, competitors, mistake_count, rng_state
    ), end


@kernel
def initialize_state(state: FloatArray, options: Record, feature_count: int, class_count: int) -> None:
    model = get_blocks(state, options, feature_count, class_count)[0]
    set_identity(model.inverse)
    model.rng_state[0] = 1


@kernel
def _accumulate_example(model: Blocks, slot: int, sign: float, scratch: FloatArray) -> bool:
    """Add (`sign` 1) or subtract (-1) a stored example. Return False if the inverse update failed."""
    z, label, competitor = model.support_vectors[slot], int(model.labels[slot]), int(model.competitors[slot])
    update_weights(model.first_order_weights, take(z, 1, len(z) - 1)[0], label, competitor, sign)
    return len(model.inverse) == 0 or update_inverse(model.inverse, z, sign, 1.0, scratch)


@kernel(inline=True)
def _recompute_sums(model: Blocks, example_count: int, scratch: FloatArray) -> None:
    set_identity(model.inverse)
    for row, column in np.ndindex(model.first_order_weights.shape):
        model.first_order_weights[row, column] = 0
    for slot in range(example_count):
        _accumulate_example(model, slot, 1.0, scratch)


@learn_kernel(get_blocks)
def learn_event(model: Blocks, options: Record, x: FloatArray, label: int, scratch: FloatArray) -> None:
    competitor, margin = compute_margin(model.weights, x, label)
    if margin > 0:
        return
    mistake_count, is_inverse_valid = int(model.mistake_count[0]), True
    slot = mistake_count % options.budget
    if mistake_count >= options.budget:
        if options.discard != OLDEST:
            model.rng_state[0] = int(model.rng_state[0]) * LEHMER_MULTIPLIER % LEHMER_MODULUS
            slot = int(model.rng_state[0]) % options.budget
        is_inverse_valid = _accumulate_example(model, slot, -1.0, scratch)
    model.support_vectors[slot, 0], model.labels[slot], model.competitors[slot] = 1, label, competitor
    for feature in range(len(x)):
        model.support_vectors[slot, feature + 1] = x[feature]
    model.mistake_count[0] += 1
    is_inverse_valid &= _accumulate_example(model, slot, 1.0, scratch)
    # Subtraction accumulates rounding error, so also recompute the sums periodically.
    if not is_inverse_valid or (mistake_count + 1) % (4 * options.budget) == 0:
        _recompute_sums(model, min(mistake_count + 1, options.budget), scratch)
    for row in range(len(model.weights)):
        if options.second_order:
            multiply_matrix_vector(model.inverse, model.first_order_weights[row], model.weights[row])
        else:
            for column in range(len(x) + 1):
                model.weights[row, column] = model.first_order_weights[row, column]


def validate_blocks(blocks: dict[str, Array], options: RbpOptions, feature_count: int, class_count: int) -> None:
    require_range("labels", blocks["labels"], 0, class_count)
    require_range("competitors", blocks["competitors"], 0, class_count)
    require_range("mistake_count", blocks["mistake_count"], 0, MAX_EXACT_COUNT)
    require_range("rng_state", blocks["rng_state"], 0, LEHMER_MODULUS)


_create_perceptron = partial(
    create_classifier,
    get_blocks=get_blocks,
    learn_event=learn_event,
    start=initialize_state,
    validate=validate_blocks,
    work_size=lambda _, feature_count, __: feature_count + 1,
)
BUDGET_PERCEPTRONS = [
    _create_perceptron("rbp", "A budget perceptron that discards a mistake at random.", RbpOptions),
    _create_perceptron("lbp", "A budget perceptron that discards its oldest mistake.", LbpOptions),
    _create_perceptron("rbsop", "A second-order budget perceptron that discards at random.", RbsopOptions),
    _create_perceptron("lbsop", "A second-order budget perceptron that discards the oldest.", LbsopOptions),
]
