"""The forgetting factor λ that every classifier shares: its options, its state and its tuning rules."""

import math
from typing import Annotated, Literal

import msgspec

from operators.classifiers.contract import Options
from operators.compiled.arrays import FloatArray, Record
from operators.compiled.kernel import kernel

Fraction = Annotated[float, msgspec.Meta(ge=0.0, le=1.0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0.0, le=1e15)]
NonPositive = Annotated[float, msgspec.Meta(ge=-1e15, le=0.0)]
Rate = Annotated[float, msgspec.Meta(gt=0.0, le=100.0)]
Rule = Literal["fixed", "gradient", "sign", "rprop"]
FIXED_RULE, GRADIENT_RULE, SIGN_RULE, RPROP_RULE = range(4)

# Indexes into a `factor`, the state of one λ. Reports publish the first three. MEMORY is the effective
# sample size n.
LAMBDA, GRADIENT, MEMORY, STEP_SIZE, PREVIOUS_SIGN, MEAN_LAMBDA = range(6)
FACTOR_SIZE = 6


class ForgettingOptions(Options, frozen=True):
    """The defaults are those of Algorithm 1 of Pavlidis et al. (2011)."""

    rule: Rule = "sign"
    lambda_: Fraction = msgspec.field(default=0.88, name="lambda")
    alpha: Fraction = 0.005
    lambda_min: Fraction = 0.1
    lambda_max: Fraction = 0.88
    brackets: Literal["fixed", "moving"] = "fixed"
    upper_threshold: NonNegative = 0.035
    lower_threshold: NonPositive = -0.015
    tick: NonNegative = 0.0
    """The event time, in milliseconds, over which weights decay by λ. With 0 they decay by λ per label."""

    def __post_init__(self) -> None:
        if self.rule != "fixed" and not self.lambda_min <= self.lambda_ <= self.lambda_max:
            raise ValueError(
                f"a tuned lambda must start between lambda-min and lambda-max, but {self.lambda_} is outside "
                f"{self.lambda_min} to {self.lambda_max}; change them, or set rule=fixed"
            )


@kernel(inline=True, entry_point=True)
def start_factor(factor: FloatArray, options: Record) -> None:
    factor[LAMBDA] = factor[MEAN_LAMBDA] = options.lambda_
    factor[STEP_SIZE] = options.alpha


@kernel(inline=True, entry_point=True)
def decay_over(lambda_: float, tick: float, elapsed: float) -> tuple[float, float]:
    """Return the decay to apply at this step, and its derivative with respect to λ."""
    if tick == 0.0:
        return lambda_, 1.0
    ticks = elapsed / tick
    decay = lambda_**ticks
    return decay, ticks * decay / max(lambda_, 1e-3)


@kernel(inline=True, entry_point=True)
def tune(factor: FloatArray, options: Record, gradient: float) -> None:
    """Update λ by `gradient`, the latest loss's derivative with respect to it (Eq. 19; slides, Eq. 2)."""
    factor[GRADIENT] = gradient
    if options.rule == FIXED_RULE or not (gradient > options.upper_threshold or gradient < options.lower_threshold):
        return
    sign = math.copysign(1.0, gradient)
    if options.rule == GRADIENT_RULE:
        step = options.alpha * gradient
    elif options.rule == SIGN_RULE:
        step = options.alpha * sign
    else:
        step = _update_rprop_step(factor, options.alpha, sign)
    low, high = options.lambda_min, options.lambda_max
    if options.brackets:
        low, high = _update_moving_brackets(factor, low, high)
    factor[LAMBDA] = min(max(factor[LAMBDA] - step, low), high)


@kernel(inline=True, entry_point=True)
def _update_rprop_step(factor: FloatArray, alpha: float, sign: float) -> float:
    """iRprop⁻ (Igel and Hüsken, 2003): a sign change halves the step size and skips the update."""
    sign_product = sign * factor[PREVIOUS_SIGN]
    if sign_product < 0.0:
        factor[STEP_SIZE] = max(0.5 * factor[STEP_SIZE], 0.1 * alpha)
        sign = 0.0
    elif sign_product > 0.0:
        factor[STEP_SIZE] = min(1.2 * factor[STEP_SIZE], 10.0 * alpha)
    factor[PREVIOUS_SIGN] = sign
    return factor[STEP_SIZE] * sign


@kernel(inline=True, entry_point=True)
def _update_moving_brackets(factor: FloatArray, low: float, high: float) -> tuple[float, float]:
    """Return bounds on λ, within `[low, high]`, at half and twice the memory of its moving average."""
    factor[MEAN_LAMBDA] += 0.02 * (factor[LAMBDA] - factor[MEAN_LAMBDA])
    complement = max(1.0 - factor[MEAN_LAMBDA], 1e-4)
    return max(low, min(1.0 - 2.0 * complement, high)), min(high, max(1.0 - 0.5 * complement, low))


@kernel(inline=True, entry_point=True)
def report_factor(factor: FloatArray, row: FloatArray) -> None:
    row[0], row[1], row[2] = factor[LAMBDA], factor[GRADIENT], factor[MEMORY]
