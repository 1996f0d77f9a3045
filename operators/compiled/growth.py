"""Resize arrays between batches, since kernels do not allocate."""

import numpy as np

from operators.compiled.arrays import Array


def grow_rows(array: Array, row_count: int) -> Array:
    """Return `array` with at least `row_count` rows. New rows are zero pages, committed on first write."""
    if len(array) >= row_count:
        return array
    grown = np.zeros((max(row_count, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    _view_bytes(grown)[: array.nbytes] = _view_bytes(array)
    return grown


def grow_columns(array: Array, column_count: int, fill: Array | float = 0) -> Array:
    """Return `array` with at least `column_count` columns. `fill` is a scalar, or a value per new column."""
    if array.shape[1] >= column_count:
        return array
    grown = np.empty((len(array), column_count), array.dtype)
    grown[:, : array.shape[1]] = array
    grown[:, array.shape[1] :] = fill
    return grown


def _view_bytes(array: Array) -> Array:
    """numpy copies a structured array field by field, which is many times slower than copying its bytes."""
    return array.reshape(-1).view(np.uint8)
