"""ROC and precision-recall AUC from histograms of log-odds.

The bins are those of a low-precision float, so they resolve both probabilities near 0.5 and probabilities
near 0. Events in the same bin are tied.
"""

import math

import numpy as np

from operators.compiled.arrays import IntArray
from operators.compiled.kernel import kernel

_BINS_PER_OCTAVE = 1024
"""Bins per doubling of the absolute log-odds."""
_MIN_EXPONENT, _MAX_EXPONENT = -14, 7
"""The range of base-2 exponents of the absolute log-odds."""
_BINS_PER_SIGN = _BINS_PER_OCTAVE * (_MAX_EXPONENT - _MIN_EXPONENT)
BIN_COUNT = 2 * _BINS_PER_SIGN


@kernel(inline=True)
def get_log_odds_bin(odds: float) -> int:
    log_odds = math.log(odds)
    magnitude = min(max(abs(log_odds), 2.0**_MIN_EXPONENT), 2.0**_MAX_EXPONENT - 1)
    mantissa, exponent = math.frexp(magnitude)
    offset = (exponent - 1 - _MIN_EXPONENT) * _BINS_PER_OCTAVE + int((2 * mantissa - 1) * _BINS_PER_OCTAVE)
    return _BINS_PER_SIGN + offset if log_odds >= 0 else _BINS_PER_SIGN - 1 - offset


def compute_roc_auc(negatives: IntArray, positives: IntArray) -> float | None:
    """Return the probability that a positive outranks a negative. A tie counts as 0.5."""
    if not (negatives.any() and positives.any()):
        return None
    outranked_counts = np.cumsum(negatives) - negatives / 2
    return float((positives / positives.sum() * outranked_counts).sum() / negatives.sum())


def compute_pr_auc(negatives: IntArray, positives: IntArray) -> float | None:
    """Return average precision: the mean, over positives, of the precision at each one's threshold."""
    if not (negatives.any() and positives.any()):
        return None
    true_positives, predicted_positives = np.cumsum(positives[::-1]), np.cumsum((positives + negatives)[::-1])
    weighted_precisions = positives[::-1] * true_positives / np.maximum(predicted_positives, 1)
    return float(weighted_precisions.sum() / true_positives[-1])
