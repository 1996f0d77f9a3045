"""The decision threshold: a fixed one, or under `flag-rate`, a quantile of recent scores."""

from copy import replace

import numpy as np

from operators.compiled.arrays import FloatArray, IntArray
from operators.inference.predictor import Predictor
from operators.state.schema import FlagRateState

_FLAGS_PER_WINDOW = 100
_REFRESHES_PER_WINDOW = 20


def apply_flag_rate(predictor: Predictor, state: FlagRateState) -> Predictor:
    """Return a predictor that flags the scores strictly above the current quantile."""
    return replace(predictor, threshold=float(np.nextafter(state.quantile, np.inf)))


def choose_by_flag_rate(
    predictor: Predictor, state: FlagRateState, flag_rate: float, proba: FloatArray, positive_indexes: IntArray
) -> IntArray:
    """As `Predictor.choose_classes`. The quantile is refreshed at fixed counts, whatever the batch size."""
    window = int(np.clip(_FLAGS_PER_WINDOW / min(flag_rate, 1 - flag_rate), 1000, 200_000))
    period = window // _REFRESHES_PER_WINDOW
    scores, y = proba[np.arange(len(proba)), positive_indexes], np.empty(len(proba), np.int64)
    start = 0
    while start < len(scores):
        rows = slice(start, min(len(scores), start + period - state.score_count % period))
        y[rows] = apply_flag_rate(predictor, state).choose_classes(proba[rows], positive_indexes[rows])
        state.recent_scores = np.concatenate([state.recent_scores, scores[rows]])[-window:]
        state.score_count += rows.stop - start
        if state.score_count % period == 0:
            state.quantile = float(np.quantile(state.recent_scores, 1 - flag_rate))
        start = rows.stop
    return y
