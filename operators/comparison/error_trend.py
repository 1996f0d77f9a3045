"""The change in a running error rate, which controls a learning rate (Kuncheva and Plumpton, 2008)."""

from typing import Any, NamedTuple

from operators.compiled.arrays import Array, FloatArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.layout import MAX_EXACT_COUNT, require_range
from operators.compiled.pointers import take

# Without these bounds the rate is a random walk with absorbing states at 0 and 1.
MIN_RATE, MAX_RATE = 0.01, 0.99


class ErrorTrend(NamedTuple):
    rate: FloatArray
    event_count: FloatArray
    mistakes: FloatArray


@blocks_kernel
def take_error_trend(state: FloatArray, offset: int, window: int) -> tuple[ErrorTrend, int]:
    rate, end = take(state, offset, 1)
    event_count, end = take(state, end, 1)
    mistakes, end = take(state, end, window)
    return ErrorTrend(rate, event_count, mistakes), end


def validate_error_trend(blocks: dict[str, Array], options: Any, feature_count: int, class_count: int) -> None:
    require_range("trend.event_count", blocks["trend.event_count"], 0, MAX_EXACT_COUNT)


@kernel(inline=True)
def record_outcome(trend: ErrorTrend, is_mistake: bool) -> float:
    """Append an outcome to the window, and return Δe: the resulting decrease in its error rate."""
    window, event_count = len(trend.mistakes), int(trend.event_count[0])
    evicted_mistake = trend.mistakes[event_count % window]
    trend.mistakes[event_count % window] = is_mistake
    trend.event_count[0] += 1
    return (evicted_mistake - is_mistake) / window if event_count >= window else 0.0


@kernel(inline=True)
def set_rate(trend: ErrorTrend, rate: float) -> None:
    trend.rate[0] = min(max(rate, MIN_RATE), MAX_RATE)


@kernel(inline=True)
def adapt_rate(trend: ErrorTrend, is_mistake: bool) -> None:
    """rate ← rate^(1 + Δe), which rises with the error."""
    error_decrease = record_outcome(trend, is_mistake)
    if error_decrease != 0:
        set_rate(trend, trend.rate[0] ** (1 + error_decrease))
