"""Numerical primitives that several classifiers share."""

import math

from operators.compiled.arrays import FloatArray
from operators.compiled.kernel import kernel


@kernel(inline=True, entry_point=True)
def softmax(scores: FloatArray) -> None:
    """Convert logits to probabilities in place."""
    if len(scores) == 2:
        odds = math.exp(min(scores[0] - scores[1], 700.0))
        scores[1] = 1.0 / (1.0 + odds)
        scores[0] = odds * scores[1]
        return
    max_score = scores[0]
    for k in range(1, len(scores)):
        max_score = max(max_score, scores[k])
    total = 0.0
    for k in range(len(scores)):
        scores[k] = math.exp(scores[k] - max_score)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] /= total


@kernel(inline=True, simd=True)
def dot(left: FloatArray, right: FloatArray) -> float:
    """Return the dot product over the first `len(right)` elements."""
    total = 0.0
    for j in range(len(right)):
        total += left[j] * right[j]
    return total


@kernel(inline=True, entry_point=True)
def flush_to_zero(value: float) -> float:
    """Keep a decaying sum out of the subnormal range, which is slow on many CPUs."""
    return value if abs(value) > 1e-150 else 0.0
