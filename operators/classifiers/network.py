"""A network with one hidden layer, trained by backpropagation with momentum. Column 0 is the intercept."""

import math
from typing import NamedTuple

from operators.classifiers.numerics import dot, flush_to_zero, softmax
from operators.compiled.arrays import FloatArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take


class Network(NamedTuple):
    hidden_weights: FloatArray
    output_weights: FloatArray
    hidden_momentum: FloatArray
    output_momentum: FloatArray


class SgdConfig(NamedTuple):
    eta: float
    decay: float
    l1: float
    l2: float


@blocks_kernel
def take_blocks(
    state: FloatArray, offset: int, feature_count: int, unit_count: int, class_count: int
) -> tuple[Network, int]:
    hidden_weights, end = take(state, offset, (unit_count, feature_count + 1))
    output_weights, end = take(state, end, (class_count, unit_count + 1))
    hidden_momentum, end = take(state, end, (unit_count, feature_count + 1))
    output_momentum, end = take(state, end, (class_count, unit_count + 1))
    return Network(hidden_weights, output_weights, hidden_momentum, output_momentum), end


@kernel
def initialize_unit(network: Network, unit: int, seed: int) -> None:
    """Draw uniform weights from a hash, scaled so that the pre-activation has a variance near 1."""
    weights = network.hidden_weights[unit]
    for j in range(len(weights)):
        bits = seed * 1_000_003 + unit * 7_919 + j * 104_729
        for _ in range(3):
            bits = ((bits ^ (bits >> 15)) * 0x2C1B3C6D + 1) & 0xFFFFFFFF
        bound = math.sqrt(3.0 / (len(weights) - 1)) if j else 1.0
        weights[j] = bound * (bits / 2**31 - 1.0)


@kernel(inline=True, entry_point=True)
def prepend_intercept(x: FloatArray, inputs: FloatArray) -> None:
    inputs[0] = 1.0
    for j in range(len(x)):
        inputs[j + 1] = x[j]


@kernel(simd=True)
def propagate_forward(network: Network, inputs: FloatArray, activations: FloatArray, proba: FloatArray) -> None:
    """The activation function is a/√(1 + a²), which resembles tanh at a fraction of its cost."""
    for unit in range(len(network.hidden_weights)):
        activations[unit + 1] = dot(network.hidden_weights[unit], inputs)
    for unit in range(len(activations)):
        activations[unit] /= math.sqrt(1.0 + activations[unit] * activations[unit])
    activations[0] = 1.0
    for k in range(len(proba)):
        proba[k] = dot(network.output_weights[k], activations)
    softmax(proba)


@kernel(simd=True)
def update_model(
    network: Network, inputs: FloatArray, label: int, sgd: SgdConfig, activations: FloatArray, proba: FloatArray
) -> float:
    """Take one step on the exponentially weighted log loss. Return this event's loss before the step."""
    propagate_forward(network, inputs, activations, proba)
    loss = -math.log(max(proba[label], 1e-300))
    proba[label] -= 1.0
    for unit in range(len(network.hidden_weights)):
        gradient = 0.0
        for k in range(len(proba)):
            gradient += proba[k] * network.output_weights[k, unit + 1]
        complement = max(1.0 - activations[unit + 1] ** 2.0, 0.0)
        gradient *= complement * math.sqrt(complement)
        _update_weights(network.hidden_weights[unit], network.hidden_momentum[unit], gradient, inputs, sgd)
    for k in range(len(proba)):
        _update_weights(network.output_weights[k], network.output_momentum[k], proba[k], activations, sgd)
    return loss


@kernel(inline=True, entry_point=True)
def _update_weights(
    weights: FloatArray, momentum: FloatArray, gradient: float, inputs: FloatArray, sgd: SgdConfig
) -> None:
    """The penalty is a proximal step, so it never changes a weight's sign. The intercept is not penalised."""
    intercept = weights[0]
    threshold, l2_scale = sgd.eta * sgd.l1, 1.0 / (1.0 + 2.0 * sgd.eta * sgd.l2)
    for j in range(len(inputs)):
        momentum[j] = flush_to_zero(gradient * inputs[j] + sgd.decay * momentum[j])
        weight = weights[j] - sgd.eta * momentum[j]
        weights[j] = l2_scale * (weight - min(max(weight, -threshold), threshold))
    weights[0] = intercept - sgd.eta * momentum[0]
