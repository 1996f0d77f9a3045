"""Algorithm 1 of Pavlidis et al. (2011) for K classes, on either the squared error or the log loss.

Row k of the weights gives the logit of class k + 1 against class 0; column 0 is the intercept. A row's
gradient is half the difference between its class's gradient and class 0's. That is symmetric in the classes,
and equals the paper's update for two classes.
"""

from typing import Any, Literal, NamedTuple

from operators.classifiers import forgetting
from operators.classifiers.contract import Classifier
from operators.classifiers.forgetting import LAMBDA, MEMORY, Rate
from operators.classifiers.numerics import dot, flush_to_zero, softmax
from operators.compiled.arrays import Float32Array, FloatArray, Record
from operators.compiled.intrinsics import assume_noalias
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

LOG_LOSS, SQUARED_ERROR = range(2)
MEMORY_DAMPING, LAMBDA_DAMPING, NO_DAMPING = range(3)


class LinearOptions(forgetting.ForgettingOptions, frozen=True):
    eta: Rate = 0.1
    damping: Literal["memory", "lambda", "none"] = "memory"
    """The coefficient of B in Eq. 16: η/n, η(1 − λ) or η (§3.2)."""


class Linear(NamedTuple):
    factor: FloatArray
    weights: FloatArray
    momentum: FloatArray
    """G, the exponentially weighted sum of loss gradients (Eq. 9)."""
    weight_lambda_gradients: FloatArray
    """The derivative of the weights with respect to λ (Eq. 16)."""
    momentum_lambda_gradients: FloatArray
    """B, the derivative of G with respect to λ (Eq. 17)."""


@blocks_kernel
def take_blocks(state: FloatArray, offset: int, feature_count: int, class_count: int) -> tuple[Linear, int]:
    shape = (class_count - 1, feature_count + 1)
    factor, end = take(state, offset, forgetting.FACTOR_SIZE)
    weights, end = take(state, end, shape)
    momentum, end = take(state, end, shape)
    weight_lambda_gradients, end = take(state, end, shape)
    momentum_lambda_gradients, end = take(state, end, shape)
    return Linear(factor, weights, momentum, weight_lambda_gradients, momentum_lambda_gradients), end


@blocks_kernel
def get_blocks(state: FloatArray, options: Record, feature_count: int, class_count: int) -> tuple[Linear, int]:
    return take_blocks(state, 0, feature_count, class_count)


def get_scratch_size(options: LinearOptions, feature_count: int, class_count: int) -> int:
    return 4 * class_count


@kernel
def initialize_state(state: FloatArray, options: Record, feature_count: int, class_count: int) -> None:
    forgetting.start_factor(take_blocks(state, 0, feature_count, class_count)[0].factor, options)


@kernel
def predict_proba(
    state: FloatArray, options: Record, x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    compute_logits(take_blocks(state, 0, len(x), len(proba))[0].weights, x, proba)
    softmax(proba)


@kernel
def write_report(state: FloatArray, options: Record, feature_count: int, class_count: int, rows: FloatArray) -> None:
    forgetting.report_factor(take_blocks(state, 0, feature_count, class_count)[0].factor, rows[0])


@kernel(inline=True, entry_point=True)
def compute_logits(weights: FloatArray, x: FloatArray, logits: FloatArray) -> None:
    logits[0] = 0.0
    for row in range(len(weights)):
        logits[row + 1] = weights[row, 0] + dot(take(weights, row * weights.shape[1] + 1, len(x))[0], x)


@kernel(inline=True, entry_point=True)
def update_model(
    model: Linear, options: Record, x: FloatArray, label: int, elapsed: float, loss: int, scratch: FloatArray
) -> None:
    class_count = len(model.weights) + 1
    proba, end = take(scratch, 0, class_count)
    logit_derivatives, end = take(scratch, end, class_count)
    gradients, end = take(scratch, end, class_count)
    hessian_product, end = take(scratch, end, class_count)
    compute_logits(model.weights, x, proba)
    softmax(proba)
    compute_logits(model.weight_lambda_gradients, x, logit_derivatives)
    differentiate_loss(proba, label, logit_derivatives, loss, gradients, hessian_product)
    lambda_gradient = 0.0
    for k in range(1, class_count):
        lambda_gradient += gradients[k] * logit_derivatives[k]  # Eq. 18
    if abs(lambda_gradient) < 1e30:
        _update_weights(model, options, x, elapsed, gradients, hessian_product)
        forgetting.tune(model.factor, options, lambda_gradient)
    else:
        _reset_lambda_gradients(model)


@kernel(inline=True, entry_point=True)
def differentiate_loss(
    proba: FloatArray, label: int, vector: FloatArray, loss: int, gradients: FloatArray, product: FloatArray
) -> None:
    """Write the loss's gradient with respect to the logits, and the `product` of its Hessian and `vector`.

    The squared error is ¼ Σ (y − p)², which for two classes is Eq. 1.
    """
    vector_mean = 0.0
    for k in range(len(proba)):
        vector_mean += proba[k] * vector[k]
    for k in range(len(proba)):
        gradients[k] = proba[k] - (k == label)
        product[k] = proba[k] * (vector[k] - vector_mean)
    if loss == LOG_LOSS:
        return
    mean_residual = mean_derivative = 0.0
    for k in range(len(proba)):
        mean_residual += proba[k] * gradients[k]
        mean_derivative += product[k] * (gradients[k] + proba[k])
    for k in range(len(proba)):
        residual = gradients[k] - mean_residual
        gradients[k] = 0.5 * proba[k] * residual
        product[k] = 0.5 * (product[k] * residual + proba[k] * (product[k] - mean_derivative))


@kernel(inline=True, entry_point=True)
def _update_weights(
    model: Linear, options: Record, x: FloatArray, elapsed: float, gradients: FloatArray, hessian_product: FloatArray
) -> None:
    assume_noalias()
    lambda_, eta = model.factor[LAMBDA], options.eta
    decay, decay_gradient = forgetting.decay_over(lambda_, options.tick, elapsed)
    memory = 1.0 + decay * model.factor[MEMORY]  # Eq. 3
    model.factor[MEMORY] = memory
    damped_eta = eta
    if options.damping != NO_DAMPING:
        damped_eta = eta / memory if options.damping == MEMORY_DAMPING else eta * (1.0 - lambda_)
    for row in range(len(model.weights)):
        gradient = 0.5 * (gradients[row + 1] - gradients[0])
        curvature = 0.5 * (hessian_product[row + 1] - hessian_product[0])
        coefficients = (gradient, curvature, decay, decay_gradient, eta, damped_eta)
        _update_weight(model, row, 0, 1.0, coefficients)
        for j in range(len(x)):
            _update_weight(model, row, j + 1, x[j], coefficients)


@kernel(inline=True, entry_point=True)
def _update_weight(model: Linear, row: int, j: int, z: float, coefficients: tuple[float, ...]) -> None:
    gradient, curvature, decay, decay_gradient, eta, damped_eta = coefficients
    old_momentum, old_derivative = model.momentum[row, j], model.momentum_lambda_gradients[row, j]
    momentum = flush_to_zero(gradient * z + decay * old_momentum)  # Eq. 9
    derivative = flush_to_zero(curvature * z + decay_gradient * old_momentum + decay * old_derivative)  # Eq. 17
    model.momentum[row, j] = momentum
    model.momentum_lambda_gradients[row, j] = derivative
    model.weights[row, j] -= eta * momentum  # Eq. 8
    model.weight_lambda_gradients[row, j] -= damped_eta * derivative  # Eq. 16


@kernel
def _reset_lambda_gradients(model: Linear) -> None:
    """Restart the recursion for the λ gradients after it diverges (§3.2). The current label is skipped."""
    for row in range(len(model.weights)):
        for j in range(model.weights.shape[1]):
            model.weight_lambda_gradients[row, j] = model.momentum_lambda_gradients[row, j] = 0.0


def create_classifier(name: str, summary: str, options_type: type[LinearOptions], loss: int) -> Classifier:
    def learn_label(
        state: Any, options: Any, x: Any, label: int, class_count: int, context: Any, elapsed: float, scratch: Any
    ) -> None:
        # With a constant class count, the compiler unrolls every loop over the classes.
        if class_count == 2:
            update_model(take_blocks(state, 0, len(x), 2)[0], options, x, label, elapsed, loss, scratch)
        else:
            update_model(take_blocks(state, 0, len(x), class_count)[0], options, x, label, elapsed, loss, scratch)

    learn_label.__qualname__ = f"{name}.learn_label"  # The cache keeps one version of each name.
    kernels = get_blocks, initialize_state, predict_proba, kernel(learn_label), write_report
    return Classifier(name, summary, options_type, *kernels, work_size=get_scratch_size)
