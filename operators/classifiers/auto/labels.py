"""Base learners that use only past labels: two priors, a Markov chain and an autoregressive model.

The last two train on the labels that were available at prediction time, which the prediction context stores.
They therefore learn the dependence across the stream's actual label delay.
"""

import math
from typing import NamedTuple

import numpy as np

from operators.classifiers.auto.float32 import view_float32
from operators.classifiers.numerics import flush_to_zero, softmax
from operators.compiled.arrays import Float32Array, FloatArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.pointers import take

LAG_COUNT = 48
WORD_BITS = 24
"""A float32 represents integers of this many bits exactly."""
SLOW_DECAY, FAST_DECAY, TRANSITION_DECAY = 0.99995, 0.9, 0.995
PSEUDOCOUNT = 0.3
LAG_LEARNING_RATE, RMSPROP_DECAY = 0.3, 0.999


class LabelModels(NamedTuple):
    """All counts and sums are exponentially weighted."""

    slow_counts: FloatArray
    log_prior: FloatArray
    """The logarithms of the slow counts. Every other base learner outputs a logit offset from these."""
    fast_counts: FloatArray
    transition_counts: FloatArray
    """By the latest label at prediction time, and the true label."""
    recent: Float32Array
    """The latest labels, newest first."""
    lag_weights: Float32Array
    """By lag: the amount added to the logit of the class at that lag."""
    squared_gradient_sum: FloatArray
    """Of `lag_weights`, averaged over the lags."""


@blocks_kernel
def take_blocks(state: FloatArray, offset: int, class_count: int) -> tuple[LabelModels, int]:
    slow_counts, end = take(state, offset, class_count)
    log_prior, end = take(state, end, class_count)
    fast_counts, end = take(state, end, class_count)
    transitions, end = take(state, end, (class_count, class_count))
    recent, end = take(state, end, LAG_COUNT // 2)
    lag_weights, end = take(state, end, LAG_COUNT // 2)
    square_sum, end = take(state, end, 1)
    return LabelModels(
        slow_counts, log_prior, fast_counts, transitions, view_float32(recent), view_float32(lag_weights), square_sum
    ), end


@kernel(inline=True, entry_point=True)
def _get_packing(class_count: int) -> tuple[int, int]:
    """Return the bits per label and the labels per word."""
    bit_count = 1
    while 1 << bit_count < class_count:
        bit_count += 1
    return bit_count, WORD_BITS // bit_count


@kernel(inline=True, entry_point=True)
def get_packed_size(class_count: int) -> int:
    """Return the number of words that the recent labels take in a prediction context."""
    return -(-LAG_COUNT // _get_packing(class_count)[1])


@kernel(inline=True, simd=True)
def pack_recent_labels(model: LabelModels, words: Float32Array) -> None:
    bit_count, word_length = _get_packing(len(model.slow_counts))
    for word_index in range(len(words)):
        word, first_lag = 0, word_index * word_length
        for index in range(min(word_length, LAG_COUNT - first_lag)):
            word |= int(model.recent[first_lag + index]) << (bit_count * index)
        words[word_index] = word


@kernel(inline=True)
def _unpack_recent_labels(words: Float32Array, class_count: int, recent: Float32Array) -> None:
    """Write labels in `[0, class_count)` for any `words`, since a stored context may be corrupt."""
    bit_count, word_length = _get_packing(class_count)
    mask = (1 << bit_count) - 1
    for word_index in range(len(words)):
        word = int(words[word_index]) if abs(words[word_index]) < 1 << WORD_BITS else 0
        first_lag = word_index * word_length
        for index in range(min(word_length, LAG_COUNT - first_lag)):
            recent[first_lag + index] = min((word >> (bit_count * index)) & mask, class_count - 1)


@kernel(inline=True, simd=True)
def compute_logits(
    model: LabelModels, slow: FloatArray, fast: FloatArray, markov: FloatArray, autoregressive: FloatArray
) -> None:
    latest_label, pseudocount = int(model.recent[0]), PSEUDOCOUNT * 2.0 / len(slow)
    for k in range(len(slow)):
        slow[k] = model.log_prior[k]
        fast[k] = math.log(model.fast_counts[k] + pseudocount)
        markov[k] = math.log(model.transition_counts[latest_label, k] + pseudocount)
    _compute_lag_logits(model.lag_weights, model.recent, autoregressive)


@kernel(inline=True, simd=True)
def _compute_lag_logits(weights: Float32Array, recent: Float32Array, logits: FloatArray) -> None:
    for k in range(len(logits)):
        total = np.float32(0.0)
        for lag in range(LAG_COUNT):
            total += weights[lag] if recent[lag] == np.float32(k) else np.float32(0.0)
        logits[k] = total


@kernel(inline=True, simd=True)
def update_sequence_models(model: LabelModels, words: Float32Array, label: int, scratch: FloatArray) -> None:
    """`words` holds the recent labels as packed at prediction time."""
    class_count, weights = len(model.slow_counts), model.lag_weights
    recent = view_float32(take(scratch, 0, LAG_COUNT // 2)[0])
    gradients = take(scratch, LAG_COUNT // 2, class_count)[0]
    _unpack_recent_labels(words, class_count, recent)
    _update_counts(model.transition_counts[int(recent[0])], TRANSITION_DECAY, label)
    _compute_lag_logits(weights, recent, gradients)
    for k in range(class_count):
        gradients[k] += model.log_prior[k]
    softmax(gradients)
    gradients[label] -= 1.0
    square_sum = model.squared_gradient_sum
    step, squared_norm = LAG_LEARNING_RATE / math.sqrt(1.0 + square_sum[0]), 0.0
    for lag in range(LAG_COUNT):
        gradient = gradients[int(recent[lag])]
        weights[lag] -= step * gradient
        squared_norm += gradient * gradient
    square_sum[0] = flush_to_zero(RMSPROP_DECAY * square_sum[0] + squared_norm / LAG_COUNT)


@kernel(inline=True, simd=True)
def record_label(model: LabelModels, label: int) -> None:
    _update_counts(model.slow_counts, SLOW_DECAY, label)
    for k in range(len(model.log_prior)):
        model.log_prior[k] = math.log1p(model.slow_counts[k] / PSEUDOCOUNT)
    _update_counts(model.fast_counts, FAST_DECAY, label)
    for lag in range(LAG_COUNT - 1, 0, -1):
        model.recent[lag] = model.recent[lag - 1]
    model.recent[0] = label


@kernel(inline=True, entry_point=True)
def _update_counts(counts: FloatArray, decay: float, label: int) -> None:
    for k in range(len(counts)):
        counts[k] = flush_to_zero(decay * counts[k])
    counts[label] += 1.0
