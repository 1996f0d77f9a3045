"""Kernels shared by the linear methods. Each state begins with `weights`: one row per class, bias first.

With two classes the rows have opposite signs, and their difference is the paper's β.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from operators.classifiers.contract import Classifier, Options
from operators.classifiers.numerics import softmax
from operators.compiled.arrays import Float32Array, FloatArray, Record
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take

PositiveFloat = Annotated[float, Meta(gt=0, le=1e6)]
BufferLength = Annotated[int, Meta(ge=1, le=100_000)]


@kernel(simd=True)
def compute_score(weights: FloatArray, row: int, x: FloatArray) -> float:
    total = weights[row, 0]
    for feature in range(len(x)):
        total += weights[row, feature + 1] * x[feature]
    return total


@kernel(inline=True)
def compute_margin(weights: FloatArray, x: FloatArray, label: int) -> tuple[int, float]:
    """Return the highest-scoring wrong class and `label`'s margin over it: y·β·z for two classes."""
    competitor, max_score = -1, -math.inf
    for row in range(len(weights)):
        if row != label:
            candidate = compute_score(weights, row, x)
            if competitor < 0 or candidate > max_score:
                competitor, max_score = row, candidate
    return competitor, compute_score(weights, label, x) - max_score


@kernel
def update_weights(weights: FloatArray, x: FloatArray, label: int, competitor: int, step: float) -> None:
    """β ← β + step·y·z, split equally between the two classes' rows."""
    half_step = step / 2
    weights[label, 0] += half_step
    weights[competitor, 0] -= half_step
    for feature in range(len(x)):
        weights[label, feature + 1] += half_step * x[feature]
        weights[competitor, feature + 1] -= half_step * x[feature]


@kernel
def predict_event(
    state: FloatArray, options: Record, x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    weights, _ = take(state, 0, (len(proba), len(x) + 1))
    for row in range(len(proba)):
        proba[row] = compute_score(weights, row, x)
    softmax(proba)


@kernel
def report_no_forgetting(
    state: FloatArray, options: Record, feature_count: int, class_count: int, rows: FloatArray
) -> None:
    """With no forgetting factor to tune, λ is 1, and its gradient and memory are 0."""
    rows[0, 0], rows[0, 1], rows[0, 2] = 1, 0, 0


def learn_kernel(get_blocks: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(blocks, options, x, label, scratch)` as the `learn` kernel of a `Classifier`."""

    def compile_function(function: Callable[..., None]) -> Callable[..., None]:
        learn_blocks = kernel(inline=True)(function)

        def learn_label(
            state: Any, options: Any, x: Any, label: int, class_count: int, context: Any, elapsed: float, scratch: Any
        ) -> None:
            learn_blocks(get_blocks(state, options, len(x), class_count)[0], options, x, label, scratch)

        # The cache keeps one version of each name.
        learn_label.__qualname__ = f"{function.__module__}.{function.__name__}.learn_label"
        return kernel(learn_label)

    return compile_function


def create_classifier(
    name: str, summary: str, options: type[Options], get_blocks: Any, learn_event: Any, **overrides: Any
) -> Classifier:
    defaults: dict[str, Any] = {"start": lambda *_: None, "predict": predict_event, "report": report_no_forgetting}
    return Classifier(name, summary, options, get_blocks, learn=learn_event, **defaults | overrides)
