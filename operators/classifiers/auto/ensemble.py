"""The ensemble's state, and the kernels that evaluate, stack and train its base learners.

A prediction context holds the label count at prediction time, the recent labels, and the stacker's record.
"""

import math
from typing import NamedTuple

from operators.classifiers import discriminant, linear, network
from operators.classifiers.auto import additive, gaussians, kalman, labels, prototypes, scaler, stacker
from operators.classifiers.auto.stacker import BASE_LEARNER_COUNT, PRIOR, RECORD_WIDTH, SLOW_KALMAN
from operators.classifiers.contract import Options
from operators.classifiers.forgetting import start_factor
from operators.classifiers.logistic import LogisticOptions
from operators.compiled.arrays import Array, Float32Array, FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.layout import MAX_EXACT_COUNT, require_range
from operators.compiled.pointers import take

# Indexes of the base learners after PRIOR and SLOW_KALMAN.
FAST_PRIOR, MARKOV, AUTOREGRESSIVE, LOGISTIC, FAST_KALMAN = range(2, 7)
ADDITIVE, NEAREST_PROTOTYPE, KERNEL_DENSITY, QDA, FAST_QDA, NETWORK = range(7, BASE_LEARNER_COUNT)

LOGISTIC_OPTIONS = LogisticOptions(eta=0.004).to_record_array()
SLOW_PROCESS_NOISE, FAST_PROCESS_NOISE = 1e-6, 1e-2
NETWORK_ETA, NETWORK_DECAY = 0.04, 0.5
MIN_UNITS, MAX_UNITS = 8, 24
COUNT_MODULUS = float(1 << labels.WORD_BITS)
"""A context stores the label count modulo this, so that float32 represents it exactly."""


class Ensemble(NamedTuple):
    qda: discriminant.Discriminant
    fast_means: FloatArray
    logistic: linear.Linear
    slow_kalman: kalman.Kalman
    fast_kalman: kalman.Kalman
    additive: additive.Additive
    network: network.Network
    prototypes: prototypes.Prototypes
    labels: labels.LabelModels
    stacker: stacker.Stacker
    scaler: scaler.LongTermScaler


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Ensemble, int]:
    qda_input_size = gaussians.get_input_size(feature_count, class_count)
    unit_count = min(max(feature_count, MIN_UNITS), MAX_UNITS)
    qda, end = discriminant.take_blocks(state, qda_input_size, class_count, 0)
    fast_means, end = take(state, end, (class_count, qda_input_size))
    logistic, end = linear.take_blocks(state, end, feature_count, class_count)
    slow_kalman, end = kalman.take_blocks(state, end, feature_count, class_count)
    fast_kalman, end = kalman.take_blocks(state, end, feature_count, class_count)
    gam, end = additive.take_blocks(state, end, feature_count, class_count)
    mlp, end = network.take_blocks(state, end, feature_count, unit_count, class_count)
    codebook, end = prototypes.take_blocks(state, end, feature_count, class_count)
    history, end = labels.take_blocks(state, end, class_count)
    stack, end = stacker.take_blocks(state, end)
    scaling, end = scaler.take_blocks(state, end, feature_count)
    return Ensemble(
        qda, fast_means, logistic, slow_kalman, fast_kalman, gam, mlp, codebook, history, stack, scaling
    ), end


def get_scratch_size(options: Options, feature_count: int, class_count: int) -> int:
    max_fixed_size = max(prototypes.MAX_SLOTS, labels.LAG_COUNT, 2 * BASE_LEARNER_COUNT, MAX_UNITS + 1)
    learner_size = 4 * class_count + 2 * feature_count + max_fixed_size
    return feature_count + 1 + BASE_LEARNER_COUNT * class_count + learner_size


def get_context_size(options: Options, class_count: int) -> int:
    return 1 + labels.get_packed_size(class_count) + (class_count - 1) * RECORD_WIDTH


def get_part_names(options: Options, class_names: list[str]) -> list[str]:
    return [f"class {name}" for name in class_names]


def validate_blocks(blocks: dict[str, Array], options: Options, feature_count: int, class_count: int) -> None:
    for name, high in (("labels.recent", class_count), ("scaler.short_term.event_count", MAX_EXACT_COUNT)):
        require_range(name, blocks[name], 0, high)


def initialize_state(state: FloatArray, options: Record, feature_count: int, class_count: int) -> None:
    model = get_blocks(state, options, feature_count, class_count)[0]
    discriminant.initialize_state(state, gaussians.OPTIONS[0], model.fast_means.shape[1], class_count)
    start_factor(model.logistic.factor, LOGISTIC_OPTIONS[0])
    kalman.initialize_model(model.slow_kalman)
    kalman.initialize_model(model.fast_kalman)
    for unit in range(len(model.network.hidden_weights)):
        network.initialize_unit(model.network, unit, 0)
    prototypes.initialize_model(model.prototypes)
    stacker.initialize_model(model.stacker)


@kernel
def predict_proba(
    state: FloatArray, options: Record, raw_x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    class_count = len(proba)
    model = get_blocks(state, options, len(raw_x), class_count)[0]
    z, end = take(scratch, 0, len(raw_x) + 1)
    scaler.standardise_features(model.scaler, raw_x, z)
    x = take(z, 1, len(raw_x))[0]
    logits, end = take(scratch, end, (BASE_LEARNER_COUNT, class_count))
    buffer = take(scratch, end, len(scratch) - end)[0]
    labels.compute_logits(model.labels, logits[PRIOR], logits[FAST_PRIOR], logits[MARKOV], logits[AUTOREGRESSIVE])
    linear.compute_logits(model.logistic.weights, x, logits[LOGISTIC])
    kalman.compute_logits(model.slow_kalman, z, logits[SLOW_KALMAN])
    kalman.compute_logits(model.fast_kalman, z, logits[FAST_KALMAN])
    additive.compute_logits(model.additive, x, logits[ADDITIVE])
    prototypes.compute_logits(model.prototypes, x, logits[NEAREST_PROTOTYPE], logits[KERNEL_DENSITY], buffer)
    gaussians.compute_logits(model.qda, model.qda.means, x, logits[QDA], buffer)
    gaussians.compute_logits(model.qda, model.fast_means, x, logits[FAST_QDA], buffer)
    activations = take(buffer, 0, len(model.network.hidden_weights) + 1)[0]
    network.propagate_forward(model.network, z, activations, logits[NETWORK])
    for k in range(class_count):
        logits[NETWORK, k] = math.log(logits[NETWORK, k] + 1e-12)
        # The stacker takes offsets from the log prior, so subtract it where the base learner fits its own.
        for learner in (FAST_PRIOR, MARKOV, LOGISTIC, ADDITIVE, NETWORK):
            logits[learner, k] -= logits[PRIOR, k]
    packed_labels, record = _split_context(context, class_count)
    stacker.predict_proba(model.stacker, logits, record, proba, buffer)
    labels.pack_recent_labels(model.labels, packed_labels)
    context[0] = model.scaler.short_term.event_count[0] % COUNT_MODULUS


@kernel
def learn_label(
    state: FloatArray,
    options: Record,
    raw_x: FloatArray,
    label: int,
    class_count: int,
    context: Float32Array,
    elapsed: float,
    scratch: FloatArray,
) -> None:
    model = get_blocks(state, options, len(raw_x), class_count)[0]
    packed_labels, record = _split_context(context, class_count)
    label_count = model.scaler.short_term.event_count[0]
    delay = (label_count - context[0]) % COUNT_MODULUS
    stacker.update_model(model.stacker, record, label, label_count, delay, scratch)
    if context[0] > 0.0:
        labels.update_sequence_models(model.labels, packed_labels, label, scratch)
    scaler.update_estimates(model.scaler, raw_x)
    z, end = take(scratch, 0, len(raw_x) + 1)
    scaler.standardise_features(model.scaler, raw_x, z)
    x = take(z, 1, len(raw_x))[0]
    buffer = take(scratch, end, len(scratch) - end)[0]
    kalman.update_model(model.slow_kalman, SLOW_PROCESS_NOISE, model.labels.log_prior, z, label, buffer)
    kalman.update_model(model.fast_kalman, FAST_PROCESS_NOISE, model.labels.log_prior, z, label, buffer)
    prototypes.update_model(model.prototypes, x, label, buffer)
    labels.record_label(model.labels, label)
    gaussians.update_model(model.qda, model.fast_means, x, label, buffer)
    if stacker.has_negligible_error(record, label):
        return  # The remaining base learners are error-driven, so their updates would be negligible too.
    linear.update_model(model.logistic, LOGISTIC_OPTIONS[0], x, label, 0.0, linear.LOG_LOSS, buffer)
    additive.update_model(model.additive, x, label, buffer)
    activations, end = take(buffer, 0, len(model.network.hidden_weights) + 1)
    sgd = network.SgdConfig(NETWORK_ETA, NETWORK_DECAY, 0.0, 0.0)
    network.update_model(model.network, z, label, sgd, activations, take(buffer, end, class_count)[0])


@kernel
def write_report(state: FloatArray, options: Record, feature_count: int, class_count: int, rows: FloatArray) -> None:
    gaussians.write_report(get_blocks(state, options, feature_count, class_count)[0].qda, rows)


@kernel(inline=True)
def _split_context(context: Float32Array, class_count: int) -> tuple[Float32Array, Float32Array]:
    packed_labels, end = take(context, 1, labels.get_packed_size(class_count))
    return packed_labels, take(context, end, (class_count - 1, RECORD_WIDTH))[0]
