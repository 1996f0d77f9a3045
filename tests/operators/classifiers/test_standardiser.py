import numpy as np
import pytest

from tests.support.classifiers import ClassifierHarness


def estimate_moments(column):
    x, y = np.reshape(column, (-1, 1)), np.zeros(len(column), int)
    blocks = ClassifierHarness("logistic", 1).learn_events(x, y).blocks
    return blocks["scaler.means"][0], blocks["scaler.variances"][0] ** 0.5


def make_noise(count):
    return np.random.default_rng(0).normal(size=count)


def test_initial_estimates_are_the_exact_moments_of_non_missing_values():
    column = 1e9 + 3 * make_noise(900)
    column[::7] = np.nan
    assert estimate_moments(column) == pytest.approx((np.nanmean(column), np.nanstd(column)), rel=1e-6)


@pytest.mark.parametrize("index", [0, 1, 2, 30, 500])
@pytest.mark.parametrize("magnitude", [1e3, 1e12, 1e308])
def test_estimates_recover_from_an_outlier_at_any_index(index, magnitude):
    column = make_noise(index + 400)
    column[index] = magnitude
    assert estimate_moments(column) == pytest.approx((0, 1), abs=0.3)


@pytest.mark.parametrize(("scale", "shift"), [(1e12, 0), (1e-12, 0), (1, 1e12)])
def test_estimates_adapt_to_a_change_of_unit_within_a_few_windows(scale, shift):
    mean, deviation = estimate_moments(np.append(make_noise(3000), shift + scale * make_noise(300)))
    assert ((mean - shift) / scale, deviation / scale) == pytest.approx((0, 1), abs=0.2)


def test_a_slow_trend_does_not_reset_the_estimates():
    assert estimate_moments(np.arange(20_000.0))[1] == pytest.approx(1000, rel=0.05)
