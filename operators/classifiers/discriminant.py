"""The state and updates that LDA and QDA share: a Gaussian per class and a prior, each with forgetting."""

import math
from typing import Annotated, Any, NamedTuple

import msgspec

from operators.classifiers import forgetting, gaussian
from operators.classifiers.contract import Classifier
from operators.classifiers.forgetting import LAMBDA, MEMORY, Fraction, NonNegative, NonPositive, Rate, Rule
from operators.classifiers.numerics import softmax
from operators.classifiers.prior import Prior, compute_prior_gradient, get_prior_probability, take_prior, update_prior
from operators.compiled.arrays import FloatArray, Record
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take


class DiscriminantOptions(forgetting.ForgettingOptions, frozen=True):
    rule: Rule = "gradient"
    lambda_: Fraction = msgspec.field(default=0.97, name="lambda")
    alpha: Fraction = 0.00003
    lambda_min: Fraction = 0.9
    lambda_max: Fraction = 0.999
    upper_threshold: NonNegative = 0.0
    lower_threshold: NonPositive = 0.0
    shrinkage: NonNegative = 0.2
    """The pseudocount, per feature, that shrinks a covariance toward the identity."""
    smoothing: Rate = 0.1
    """The pseudocount of each class in the prior."""
    block: NonNegative = 0.0
    """Events less than this many milliseconds after a block's first event form one rank-k update."""
    refresh: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] = 0
    """The number of labels between covariance inversions. 0 means `feature_count / 8`: O(d²) per label."""


class Discriminant(NamedTuple):
    """The blocks from `factors` to `precisions` are by class. Each gradient is with respect to λ."""

    prior: Prior
    factors: FloatArray
    memory_gradients: FloatArray
    times_since_decay: FloatArray
    labels_since_inversion: FloatArray
    log_determinants: FloatArray
    means: FloatArray
    mean_gradients: FloatArray
    covariances: FloatArray
    covariance_gradients: FloatArray
    precisions: FloatArray
    labels_since_pooling: FloatArray
    pooled_precision: FloatArray
    """Empty for QDA."""


@blocks_kernel
def take_blocks(state: FloatArray, feature_count: int, class_count: int, pooled_size: int) -> tuple[Discriminant, int]:
    prior, end = take_prior(state, 0, class_count)
    factors, end = take(state, end, (class_count, forgetting.FACTOR_SIZE))
    memory_gradients, end = take(state, end, (class_count, 1))
    times_since_decay, end = take(state, end, (class_count, 1))
    labels_since_inversion, end = take(state, end, (class_count, 1))
    log_determinants, end = take(state, end, class_count)
    means, end = take(state, end, (class_count, feature_count))
    mean_gradients, end = take(state, end, (class_count, feature_count))
    covariances, end = take(state, end, (class_count, feature_count, feature_count))
    covariance_gradients, end = take(state, end, (class_count, feature_count, feature_count))
    precisions, end = take(state, end, (class_count, feature_count, feature_count))
    labels_since_pooling, end = take(state, end, 1)
    pooled_precision, end = take(state, end, (pooled_size, pooled_size))
    scalars = factors, memory_gradients, times_since_decay, labels_since_inversion, log_determinants
    moments = means, mean_gradients, covariances, covariance_gradients, precisions
    return Discriminant(prior, *scalars, *moments, labels_since_pooling, pooled_precision), end


def get_scratch_size(options: DiscriminantOptions, feature_count: int, class_count: int) -> int:
    return 2 * feature_count


def get_part_names(options: DiscriminantOptions, class_names: list[str]) -> list[str]:
    return ["prior", *(f"class {name}" for name in class_names)]


@kernel
def initialize_state(state: FloatArray, options: Record, feature_count: int, class_count: int) -> None:
    model = take_blocks(state, feature_count, class_count, 0)[0]
    forgetting.start_factor(model.prior.factor, options)
    for k in range(class_count):
        forgetting.start_factor(model.factors[k], options)
        for j in range(feature_count):
            model.precisions[k, j, j] = 1.0


@kernel
def write_report(state: FloatArray, options: Record, feature_count: int, class_count: int, rows: FloatArray) -> None:
    """The first row is the mean over classes, weighted by the prior."""
    model = take_blocks(state, feature_count, class_count, 0)[0]
    write_mean_factor(model, options, rows[0])
    for row in range(1, min(len(rows), class_count + 2)):
        forgetting.report_factor(model.prior.factor if row == 1 else model.factors[row - 2], rows[row])


@kernel(inline=True)
def write_mean_factor(model: Discriminant, options: Record, row: FloatArray) -> None:
    for column in range(3):
        row[column] = 0.0
        for k in range(len(model.factors)):
            row[column] += get_prior_probability(model.prior, k, options.smoothing) * model.factors[k, column]


@kernel(inline=True, entry_point=True)
def compute_posterior(model: Discriminant, options: Record, scores: FloatArray) -> None:
    """Convert log-likelihoods to probabilities in place (Eq. 3). An unseen class gets its prior."""
    unseen_mass = 0.0
    for k in range(len(scores)):
        prior = get_prior_probability(model.prior, k, options.smoothing)
        is_seen = model.factors[k, MEMORY] > 0.0
        scores[k] = scores[k] + math.log(prior) if is_seen else -1e300
        unseen_mass += 0.0 if is_seen else prior
    softmax(scores)
    if unseen_mass > 0.0:
        for k in range(len(scores)):
            prior = get_prior_probability(model.prior, k, options.smoothing)
            scores[k] = scores[k] * (1.0 - unseen_mass) if model.factors[k, MEMORY] > 0.0 else prior


@kernel(inline=True, entry_point=True)
def update_model(
    model: Discriminant, options: Record, x: FloatArray, label: int, elapsed: float, scratch: FloatArray
) -> None:
    """Update the prior and the Gaussian of class `label` with one event."""
    prior = model.prior
    prior.time_since_decay[0] += elapsed
    for k in range(len(model.times_since_decay)):
        model.times_since_decay[k, 0] += elapsed
    gradient = compute_prior_gradient(prior, label, options.smoothing)
    decay, decay_gradient = _advance_decay(prior.factor, prior.time_since_decay, options)
    update_prior(prior, label, decay, decay_gradient)
    forgetting.tune(prior.factor, options, gradient)
    _update_class(model, options, x, label, scratch)


@kernel(inline=True, entry_point=True)
def _update_class(model: Discriminant, options: Record, x: FloatArray, k: int, scratch: FloatArray) -> None:
    deviation, end = take(scratch, 0, len(x))
    vector = take(scratch, end, len(x))[0]
    factor, precision, pseudocount = model.factors[k], model.precisions[k], options.shrinkage * len(x)
    mean, mean_gradient = model.means[k], model.mean_gradients[k]
    covariance, covariance_gradient = model.covariances[k], model.covariance_gradients[k]
    moments = gaussian.Gaussian(factor, model.memory_gradients[k], mean, mean_gradient, covariance, covariance_gradient)
    for j in range(len(x)):
        deviation[j] = x[j] - moments.mean[j]
    gradient = 0.0
    if factor[MEMORY] > 0.0:
        gradient = gaussian.compute_loss_gradient(moments, precision, deviation, pseudocount, vector)
    decay, decay_gradient = _advance_decay(factor, model.times_since_decay[k], options)
    gaussian.update_moments(moments, deviation, decay, decay_gradient)
    # Normalise the loss by the feature count, so that one step size suits any dimension.
    forgetting.tune(factor, options, gradient / max(len(x), 1) if abs(gradient) < math.inf else 0.0)
    if advance_refresh_counter(model.labels_since_inversion[k], factor[MEMORY], options, len(x)):
        gaussian.shrink_covariance(moments.covariance, factor[MEMORY], pseudocount, precision)
        model.log_determinants[k] = gaussian.invert_matrix(precision, vector)


@kernel(inline=True, entry_point=True)
def _advance_decay(factor: FloatArray, time_since_decay: FloatArray, options: Record) -> tuple[float, float]:
    """Decay once per block, not between its k events, which gives n ← λn + k and the like."""
    if time_since_decay[0] < options.block and factor[MEMORY] > 0.0:
        return 1.0, 0.0
    elapsed, time_since_decay[0] = time_since_decay[0], 0.0
    return forgetting.decay_over(factor[LAMBDA], options.tick, elapsed)


@kernel(inline=True, entry_point=True)
def advance_refresh_counter(counter: FloatArray, memory: float, options: Record, feature_count: int) -> bool:
    """Count a label and return whether to invert. Each of the first labels changes a covariance greatly."""
    counter[0] += 1.0
    if counter[0] < (options.refresh or feature_count / 8) and not (1.0 <= memory <= 3.0):
        return False
    counter[0] = 0.0
    return True


def create_classifier(name: str, summary: str, blocks: Any, predict: Any, learn: Any) -> Classifier:
    kernels = blocks, initialize_state, predict, learn, write_report
    return Classifier(name, summary, DiscriminantOptions, *kernels, get_scratch_size, part_names=get_part_names)
