import numpy as np
import pytest

from operators.classifiers.forgetting import FACTOR_SIZE, LAMBDA, ForgettingOptions, start_factor, tune


def trace_lambda(gradients, **options):
    records = ForgettingOptions(**{"lambda_": 0.5, "alpha": 0.01} | options).to_record_array()
    factor, values = np.zeros(FACTOR_SIZE), []
    start_factor(factor, records[0])
    for gradient in gradients:
        tune(factor, records[0], float(gradient))
        values.append(factor[LAMBDA])
    return values


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("fixed", [0.5, 0.5, 0.5, 0.5, 0.5]),
        ("gradient", [0.48, 0.45, 0.45, 0.46, 0.47]),
        ("sign", [0.49, 0.48, 0.48, 0.49, 0.5]),
        ("rprop", [0.49, 0.478, 0.478, 0.478, 0.484]),
    ],
)
def test_each_rule_descends_on_gradients_beyond_the_thresholds(rule, expected):
    assert trace_lambda([2, 3, 0.03, -1, -1], rule=rule) == pytest.approx(expected)


def test_fixed_brackets_clip_lambda():
    assert trace_lambda([1e9, -1e9, np.nan], rule="gradient") == [0.1, 0.88, 0.88]


def test_moving_brackets_limit_one_large_gradient_but_track_repeated_ones():
    values = trace_lambda([1e9] * 300, rule="gradient", brackets="moving", lambda_=0.99, lambda_max=0.999)
    assert values[0] == pytest.approx(0.98)
    assert values[-1] == 0.1
