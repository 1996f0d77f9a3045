"""What an input's buffered records say about its next one. A window is a record and `LOOKAHEAD` after it."""

from typing import NamedTuple

import numpy as np

from operators.columnar.batches import NO_TIME
from operators.compiled.arrays import Array, IntArray
from operators.compiled.kernel import kernel

LOOKAHEAD = 2048
"""Over twice the longest burst of wrong times that the records after it can outvote."""
NEVER = np.iinfo(np.int64).max


class InputColumns(NamedTuple):
    """The buffered records of every input, end to end."""

    ts: IntArray
    kafka_ts: IntArray
    has_time: Array
    window_minimums: IntArray
    """The earliest time field in each record's window, or `NEVER`."""


@kernel(inline=True)
def get_own_time(columns: InputColumns, row: int) -> int:
    return columns.ts[row] if columns.has_time[row] and columns.ts[row] != NO_TIME else NEVER


@kernel(inline=False)
def compute_window_minimums(columns: InputColumns, start: int, end: int) -> None:
    """Van Herk's algorithm: a window is the suffix of one block and a prefix of the next."""
    for block in range(start, end, LOOKAHEAD):
        block_end, suffix, prefix = min(end, block + LOOKAHEAD), NEVER, NEVER
        for row in range(block_end - 1, block - 1, -1):
            suffix = columns.window_minimums[row] = min(suffix, get_own_time(columns, row))
        for row in range(block, block_end if block_end < end else block):
            prefix = min(prefix, get_own_time(columns, min(row + LOOKAHEAD, end - 1)))
            columns.window_minimums[row] = min(columns.window_minimums[row], prefix)


@kernel(inline=False)
def scan_window(columns: InputColumns, start: int, end: int, floor: int, threshold: int) -> tuple[int, bool]:
    """Among the time fields from `floor` up, return the earliest, and whether most are below `threshold`."""
    earliest, balance = NEVER, 0
    for row in range(start, end):
        ts = get_own_time(columns, row)
        if floor <= ts < NEVER:
            earliest = min(earliest, ts)
            balance += 1 if ts < threshold else -1
    return earliest, balance > 0


@kernel(inline=False)
def find_next_time(columns: InputColumns, start: int, end: int, floor: int, ceiling: int) -> int:
    """Return the first row whose time field is in [floor, ceiling), or -1."""
    for row in range(start, end):
        if floor <= get_own_time(columns, row) < ceiling:
            return row
    return -1
