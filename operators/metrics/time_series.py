"""Time series in event time, downsampled by averaging to a bounded number of points."""

from typing import NamedTuple

import numpy as np

from operators.compiled.arrays import Array, FloatArray, IntArray

_TARGET_POINT_COUNT = 4000


class SeriesPoints(NamedTuple):
    ts: IntArray
    """The median timestamp of each point's rows, which is robust to outliers."""
    row_counts: IntArray
    sums: FloatArray
    """Shape (series count, point count)."""

    @property
    def means(self) -> FloatArray:
        return self.sums / self.row_counts


class DownsampledSeries:
    """Accepts out-of-order rows, such as those from several partitions."""

    def __init__(self) -> None:
        self._chunks: list[SeriesPoints] = []
        self._row_count = self._point_count = 0

    def add_rows(self, ts: IntArray, series: Array) -> None:
        """`series` has shape (series count, len(ts))."""
        self._row_count += len(ts)
        starts = np.arange(0, len(ts), self._row_count // _TARGET_POINT_COUNT + 1)
        row_counts = np.diff(starts, append=len(ts))
        sums = np.add.reduceat(series, starts, axis=1, dtype=np.float64)
        self._chunks.append(SeriesPoints(ts[starts + row_counts // 2], row_counts, sums))
        self._point_count += len(starts)
        if self._point_count > 3 * _TARGET_POINT_COUNT:
            self._chunks, self._point_count = [self.get_points(_TARGET_POINT_COUNT)], _TARGET_POINT_COUNT

    def __len__(self) -> int:
        return self._row_count

    def get_points(self, max_count: int) -> SeriesPoints:
        """Return at most `max_count` points of about equal row count, by time. Requires at least one row."""
        ts, row_counts, sums = (np.concatenate(column, axis=-1) for column in zip(*self._chunks, strict=True))
        order = np.argsort(ts, kind="stable")
        ts, row_counts, sums = ts[order], row_counts[order], sums[:, order]
        buckets = (np.cumsum(row_counts) - row_counts) * max_count // self._row_count
        starts = np.unique(buckets, return_index=True)[1]
        median_ts = ts[starts + np.diff(starts, append=len(ts)) // 2]
        return SeriesPoints(median_ts, np.add.reduceat(row_counts, starts), np.add.reduceat(sums, starts, 1))
