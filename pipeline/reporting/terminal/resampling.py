"""Resamples a series to the width of a terminal or HTML chart."""

import numpy as np

from operators.compiled.arrays import FloatArray


def resample_series(values: FloatArray, width: int) -> FloatArray:
    """Average or repeat `values` into `width` bins, ignoring non-finite values."""
    bin_starts, is_finite = np.arange(width) * len(values) // width, np.isfinite(values)
    with np.errstate(invalid="ignore"):
        sums = np.add.reduceat(np.where(is_finite, values, 0), bin_starts)
        return sums / np.add.reduceat(is_finite * 1.0, bin_starts)
