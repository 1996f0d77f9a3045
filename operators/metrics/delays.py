"""A log-scale histogram of label delays."""

import numpy as np

from operators.compiled.arrays import IntArray

_DROPPED_BITS = 15
"""A bin index is a float32's bit pattern without these low bits, which gives 256 bins per octave."""
_QUANTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99}


class DelayHistogram:
    def __init__(self) -> None:
        self._counts = np.zeros(1 << (31 - _DROPPED_BITS), np.int64)
        self._min_delay, self._max_delay = np.iinfo(np.int64).max, 0

    def add_delays(self, delays: IntArray) -> None:
        np.add.at(self._counts, delays.astype(np.float32).view(np.int32) >> _DROPPED_BITS, 1)
        self._min_delay = int(delays.min(initial=self._min_delay))
        self._max_delay = int(delays.max(initial=self._max_delay))

    def build_summary(self) -> dict[str, int] | None:
        """Return the exact minimum and maximum, and quantiles within 0.4%. None if there are no delays."""
        cumulative_counts = np.cumsum(self._counts)
        if not (total := cumulative_counts[-1]):
            return None
        bins = np.searchsorted(cumulative_counts, [quantile * total for quantile in _QUANTILES.values()])
        lower_edges = (bins.astype(np.int32) << _DROPPED_BITS).view(np.float32).tolist()
        estimates = (max(int(edge), self._min_delay) for edge in lower_edges)
        quantiles = dict(zip(_QUANTILES, estimates, strict=True))
        return {"min": self._min_delay, **quantiles, "max": self._max_delay}
