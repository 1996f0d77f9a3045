"""Checks on stored arrays, which kernels index without bounds checks. Each raises ValueError."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from operators.compiled.arrays import Array, IntArray
from operators.state.schema import Table


def require_array(name: str, array: Array, dtype: Any, *shape: int | None) -> None:
    """A length of None in `shape` allows any."""
    has_shape = array.ndim == len(shape) and all(
        expected in (None, length) for expected, length in zip(shape, array.shape, strict=True)
    )
    if array.dtype != dtype or not has_shape:
        raise ValueError(f"{name} has type {array.dtype} and shape {array.shape}, not {np.dtype(dtype)} and {shape}")


def split_table(records: Array, rows: IntArray | slice, names: Iterable[str] | None = None) -> Table:
    """Return copies of the named columns, by default all, of these rows."""
    return {
        name: np.require(records[name][rows], requirements=["C", "O"]) for name in names or records.dtype.names or ()
    }


def join_table(
    name: str, table: Table, dtype: np.dtype[Any], row_count: int | None = None, names: Iterable[str] | None = None
) -> Array:
    """Invert `split_table`. Fields of `dtype` that are not in `names` are zero."""
    expected = set(names or dtype.names or ())
    if table.keys() != expected:
        raise ValueError(f"{name} has missing or unknown columns: {sorted(table.keys() ^ expected)}")
    if row_count is None:
        row_count = min(column.size for column in table.values())
    for field, column in table.items():
        require_array(f"{name}.{field}", column, dtype[field].base, row_count, *dtype[field].shape)
    records = np.zeros(row_count, dtype)
    for field, column in table.items():
        records[field] = column
    return records
