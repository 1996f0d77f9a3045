"""Compare the SIMD intrinsics with numpy."""

import numba
import numpy as np

from operators.classifiers.auto.float32 import LANE_COUNT, add_squared_distances, view_float32


@numba.njit
def add_distances_to_second_half(totals, block, x, weights):
    add_squared_distances(totals, view_float32(block), LANE_COUNT, x, weights)


def test_squared_distances_are_added_only_to_the_selected_columns():
    rng = np.random.default_rng(0)
    points, (x, weights) = rng.random((5, 2 * LANE_COUNT), np.float32), rng.random((2, 5))
    totals = np.ones(2 * LANE_COUNT, np.float32)
    add_distances_to_second_half(totals, points.view(np.float64), x, weights)
    is_selected = np.arange(2 * LANE_COUNT) >= LANE_COUNT
    assert np.allclose(totals, 1 + weights @ (points - x[:, None]) ** 2 * is_selected)
