"""A multilayer perceptron with adaptive forgetting and a penalty γ (Adams et al., 2010).

The gradients for λ and γ are finite differences. A replica of the network trains on the same events with a
perturbed value, and the two losses on each new event are compared.
"""

import math
from typing import Annotated, Literal, NamedTuple

import msgspec

from operators.classifiers import forgetting, network
from operators.classifiers.contract import Classifier
from operators.classifiers.forgetting import LAMBDA, MEMORY, Fraction, NonNegative, NonPositive, Rate, Rule
from operators.classifiers.network import Network, SgdConfig
from operators.classifiers.numerics import dot
from operators.compiled.arrays import Array, Float32Array, FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.layout import require_range
from operators.compiled.pointers import take

PERTURBATION = 1e-4
"""The difference between the network's λ, or log γ, and its replica's."""
GAMMA, GAMMA_GRADIENT, GAMMA_MEAN_SQUARE = range(3)
MIN_GAMMA, MAX_GAMMA = 1e-7, 0.1
MIN_SQUARED_NORM = 1e-3
"""A hidden unit whose weights fall below this is reinitialized."""


class MlpOptions(forgetting.ForgettingOptions, frozen=True):
    eta: Rate = 0.03
    rule: Rule = "gradient"
    alpha: Fraction = 0.004
    upper_threshold: NonNegative = 0.0
    lower_threshold: NonPositive = 0.0
    hidden: Annotated[int, msgspec.Meta(ge=1, le=4096)] = 16
    penalty: Literal["l1", "l2"] = "l1"
    gamma: Fraction = 0.001
    gamma_alpha: Fraction = 0.0
    """The step size for log γ. With 0, γ is fixed."""
    horizon: Annotated[float, msgspec.Meta(ge=1.0, le=1e15)] = 50.0
    """The time constant, in labels, with which a replica decays toward the network, to prevent divergence."""
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0


class Mlp(NamedTuple):
    factor: FloatArray
    gamma: FloatArray
    """γ, the loss's derivative with respect to log γ, and that derivative's mean square."""
    next_unit: FloatArray
    """The index, modulo `hidden`, of the next hidden unit to check."""
    network: Network
    lambda_replica: Network
    gamma_replica: Network


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Mlp, int]:
    factor, end = take(state, 0, forgetting.FACTOR_SIZE)
    gamma, end = take(state, end, 3)
    next_unit, end = take(state, end, 1)
    primary, end = network.take_blocks(state, end, feature_count, options.hidden, class_count)
    lambda_replica, end = network.take_blocks(state, end, feature_count, options.hidden, class_count)
    unit_count, output_count = (options.hidden, class_count) if options.gamma_alpha > 0.0 else (0, 0)
    gamma_replica, end = network.take_blocks(state, end, feature_count, unit_count, output_count)
    return Mlp(factor, gamma, next_unit, primary, lambda_replica, gamma_replica), end


def validate_blocks(blocks: dict[str, Array], options: MlpOptions, feature_count: int, class_count: int) -> None:
    require_range("next_unit", blocks["next_unit"], 0, options.hidden + 1)


@kernel
def initialize_state(state: FloatArray, options: Record, feature_count: int, class_count: int) -> None:
    model = get_blocks(state, options, feature_count, class_count)[0]
    forgetting.start_factor(model.factor, options)
    model.gamma[GAMMA] = options.gamma
    for unit in range(options.hidden):
        _initialize_unit(model, options, unit)


@kernel
def predict_proba(
    state: FloatArray, options: Record, x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    model = get_blocks(state, options, len(x), len(proba))[0]
    inputs, end = take(scratch, 0, len(x) + 1)
    network.prepend_intercept(x, inputs)
    network.propagate_forward(model.network, inputs, take(scratch, end, options.hidden + 1)[0], proba)


@kernel
def learn_label(
    state: FloatArray,
    options: Record,
    x: FloatArray,
    label: int,
    class_count: int,
    context: Float32Array,
    elapsed: float,
    scratch: FloatArray,
) -> None:
    model = get_blocks(state, options, len(x), class_count)[0]
    inputs, end = take(scratch, 0, len(x) + 1)
    activations, end = take(scratch, end, options.hidden + 1)
    proba = take(scratch, end, class_count)[0]
    network.prepend_intercept(x, inputs)
    gamma = model.gamma[GAMMA]
    decay, decay_gradient = forgetting.decay_over(model.factor[LAMBDA], options.tick, elapsed)
    model.factor[MEMORY] = 1.0 + decay * model.factor[MEMORY]
    sgd = _create_sgd_config(options, decay, gamma)
    loss = network.update_model(model.network, inputs, label, sgd, activations, proba)

    sgd = _create_sgd_config(options, decay - PERTURBATION * decay_gradient, gamma)
    replica_loss = network.update_model(model.lambda_replica, inputs, label, sgd, activations, proba)
    forgetting.tune(model.factor, options, (loss - replica_loss) / PERTURBATION)
    _decay_replica(model.lambda_replica, model.network, 1.0 / options.horizon)
    if options.gamma_alpha > 0.0:
        sgd = _create_sgd_config(options, decay, gamma * (1.0 - PERTURBATION))
        replica_loss = network.update_model(model.gamma_replica, inputs, label, sgd, activations, proba)
        _tune_gamma(model.gamma, options.gamma_alpha, (loss - replica_loss) / PERTURBATION)
        _decay_replica(model.gamma_replica, model.network, 1.0 / options.horizon)
    _reset_next_unit_if_dead(model, options)


@kernel
def write_report(state: FloatArray, options: Record, feature_count: int, class_count: int, rows: FloatArray) -> None:
    forgetting.report_factor(get_blocks(state, options, feature_count, class_count)[0].factor, rows[0])


@kernel(inline=True, entry_point=True)
def _create_sgd_config(options: Record, decay: float, gamma: float) -> SgdConfig:
    return SgdConfig(options.eta, decay, 0.0 if options.penalty else gamma, gamma if options.penalty else 0.0)


@kernel(inline=True, entry_point=True)
def _tune_gamma(gamma: FloatArray, alpha: float, gradient: float) -> None:
    """Take an RMSProp step on log γ, since γ spans orders of magnitude."""
    gamma[GAMMA_GRADIENT] = gradient
    gamma[GAMMA_MEAN_SQUARE] += 0.01 * (gradient * gradient + 1e-30 - gamma[GAMMA_MEAN_SQUARE])
    updated = gamma[GAMMA] * math.exp(-alpha * gradient / math.sqrt(gamma[GAMMA_MEAN_SQUARE]))
    gamma[GAMMA] = min(max(updated, MIN_GAMMA), MAX_GAMMA)


@kernel
def _decay_replica(replica: Network, primary: Network, rate: float) -> None:
    for index in range(len(primary)):
        size = primary[index].size
        values, targets = take(replica[index], 0, size)[0], take(primary[index], 0, size)[0]
        for j in range(size):
            values[j] += rate * (targets[j] - values[j])


@kernel(inline=True, entry_point=True)
def _reset_next_unit_if_dead(model: Mlp, options: Record) -> None:
    """The penalty zeroes an unused unit, which then gets no gradient and could not recover after a drift."""
    unit = int(model.next_unit[0]) % options.hidden
    model.next_unit[0] = unit + 1
    weights = model.network.hidden_weights[unit, 1:]
    if len(weights) and dot(weights, weights) < MIN_SQUARED_NORM:
        _initialize_unit(model, options, unit)


@kernel
def _initialize_unit(model: Mlp, options: Record, unit: int) -> None:
    for replica in (model.network, model.lambda_replica, model.gamma_replica):
        if len(replica.hidden_weights):
            network.initialize_unit(replica, unit, options.seed)
            for k in range(len(replica.output_weights)):
                replica.output_weights[k, unit + 1] = 0.0


CLASSIFIER = Classifier(
    name="mlp",
    summary="A network with one hidden layer, an L1 or L2 penalty and a self-tuning λ",
    options=MlpOptions,
    blocks=get_blocks,
    start=initialize_state,
    predict=predict_proba,
    learn=learn_label,
    report=write_report,
    work_size=lambda options, feature_count, class_count: feature_count + options.hidden + class_count + 2,
    validate=validate_blocks,
)
