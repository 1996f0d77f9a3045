"""Fits feature rows to a trained model, whose columns are fixed."""

import numpy as np

from operators.compiled.arrays import FloatArray


def resize_rows(rows: FloatArray, feature_count: int) -> FloatArray:
    """Truncate `rows`, or pad them with NaN. Kernels have no bounds checks, so the width must be exact."""
    if rows.shape[1] == feature_count:
        return rows
    resized = np.full((len(rows), feature_count), np.nan)
    resized[:, : rows.shape[1]] = rows[:, :feature_count]
    return resized
