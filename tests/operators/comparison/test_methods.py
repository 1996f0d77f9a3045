"""Each method against a reference implementation of its published two-class rule, with labels of ±1."""

import numpy as np
import pytest

from operators.comparison.catalogue import COMPARISON_METHODS
from operators.model import Model, learn_label, predict_proba
from producers.synthetic.gaussian import Gaussian
from producers.synthetic.history import History

HISTORY = History(Gaussian(dimensions=3), seed=3, length=600)
X, Y = HISTORY.x, HISTORY.y
Z, SIGNS = np.column_stack([np.ones(len(X)), X]), 2 * Y - 1


def predict_prequentially(spec, x=X, y=Y, classes=2, scale=False):
    """Return the model's probabilities for each event, before it learns that event."""
    model, shape = Model.parse(spec, scale=scale), (x.shape[1], classes)
    state, scratch, context = (
        model.layout.create_state(shape),
        np.empty(model.get_scratch_size(shape)),
        np.empty(0, np.float32),
    )
    proba = np.empty((len(x), classes))
    for step, label in enumerate(y):
        predict_proba(model.handle, state, x[step], proba[step], context, scratch)
        learn_label(model.handle, state, x[step], label, classes, context, 0.0, scratch)
    return proba


def apply_sigmoid(logits):
    return (1 + np.tanh(np.asarray(logits) / 2)) / 2


def assert_scores(spec, expected):
    assert predict_prequentially(spec)[:, 1] == pytest.approx(apply_sigmoid(list(expected)), abs=1e-6)


def get_error_decrease(mistakes, window):
    return (mistakes[-window - 1] - mistakes[-1]) / window if len(mistakes) > window else 0


@pytest.mark.parametrize(
    ("spec", "step"),
    [
        ("pa", lambda loss, length: loss / length),
        ("pa1:aggressiveness=0.05", lambda loss, length: min(0.05, loss / length)),
        ("pa2", lambda loss, length: loss / (length + 1 / 0.002)),
    ],
)
def test_passive_aggressive(spec, step):
    def generate_scores(w):
        for z, y in zip(Z, SIGNS, strict=True):
            yield w @ z
            w += step(max(0, 1 - y * w @ z), z @ z) * y * z

    assert_scores(spec, generate_scores(np.zeros(4)))


@pytest.mark.parametrize(
    ("spec", "shrink", "window"),
    [
        ("perceptron", lambda k: 1, 10**6),
        ("perceptron:shrink=0.7", lambda k: 0.7, 10**6),
        ("spa:shift=3", lambda k: 1 - 3 / (3 + k), 10**6),
        ("adaptive-perceptron:window=25", lambda k: 1, 25),
    ],
)
def test_perceptrons(spec, shrink, window):
    def generate_scores(w, rate, mistakes):
        for z, y in zip(Z, SIGNS, strict=True):
            yield w @ z
            mistakes.append(int(y * w @ z <= 0))
            rate **= 1 + get_error_decrease(mistakes, window)
            w = shrink(sum(mistakes) - 1) * w + rate * y * z if mistakes[-1] else w

    assert_scores(spec, generate_scores(np.zeros(4), 0.1, []))


def test_balanced_winnow():
    def generate_scores(plus, minus, factor, mistakes):
        for z, y in zip(Z, SIGNS, strict=True):
            yield (plus - minus) @ z
            mistakes.append(int(y * (plus - minus) @ z <= 0))
            factor = min(factor * (1 + get_error_decrease(mistakes, 50)), 0.99)
            if mistakes[-1]:
                plus, minus = plus * factor ** (-y * z), minus * factor ** (y * z)

    assert_scores("adaptive-winnow", generate_scores(np.ones(4), np.ones(4), 0.9, []))


@pytest.mark.parametrize("second_order", [False, True])
def test_least_recent_budget(second_order):
    def generate_scores(support_indexes):
        for step, z in enumerate(Z):
            w = SIGNS[support_indexes] @ Z[support_indexes]
            w = np.linalg.solve(np.eye(4) + Z[support_indexes].T @ Z[support_indexes], w) if second_order else w
            yield w @ z
            support_indexes = [*support_indexes, step][-10:] if SIGNS[step] * w @ z <= 0 else support_indexes

    assert_scores("lbsop:budget=10" if second_order else "lbp:budget=10", generate_scores([]))


@pytest.mark.parametrize(("random", "oldest"), [("rbp", "lbp"), ("rbsop", "lbsop")])
def test_random_budgets_differ_from_least_recent_only_once_full(random, oldest):
    assert predict_prequentially(f"{random}:budget=600") == pytest.approx(predict_prequentially(f"{oldest}:budget=600"))
    assert predict_prequentially(f"{random}:budget=10") != pytest.approx(predict_prequentially(f"{oldest}:budget=10"))


def test_forgetron():
    def compute_score(x, support_indexes, coefficients):
        return coefficients * SIGNS[support_indexes] @ np.exp(-((X[support_indexes] - x) ** 2).sum(axis=1) / 2)

    support_indexes, coefficients, damage, mistakes, shrinks, classes = [], np.empty(0), 0.0, 0, [], []
    for step, x in enumerate(X):
        classes.append(int(compute_score(x, support_indexes, coefficients) > 0))
        if SIGNS[step] * compute_score(x, support_indexes, coefficients) > 0:
            continue
        support_indexes, coefficients, mistakes = ([*support_indexes, step], np.append(coefficients, 1), mistakes + 1)
        if len(support_indexes) > 10:
            sigma, mu = (
                coefficients[0],
                SIGNS[support_indexes[0]] * compute_score(X[support_indexes[0]], support_indexes, coefficients),
            )
            phi = np.linspace(0, 1, 100_001)
            added_damage = (sigma * phi) ** 2 + 2 * sigma * phi * (1 - phi * mu)
            largest = np.flatnonzero(added_damage + damage <= 15 / 32 * mistakes)[-1]
            damage, support_indexes, coefficients = (
                damage + added_damage[largest],
                support_indexes[1:],
                coefficients[1:] * phi[largest],
            )
            shrinks.append(phi[largest])
    assert min(shrinks) < 0.9
    assert predict_prequentially("forgetron:budget=10").argmax(axis=1).tolist() == classes


def test_oldc_with_constant_rate_one_half_is_lda():
    history = History(Gaussian(drift="static", dimensions=3), seed=1, length=3000)
    x, y = history.x, history.y
    means = np.array([x[y == label].mean(axis=0) for label in (0, 1)])
    direction = np.linalg.solve(np.cov((x - means[y]).T), means[1] - means[0])
    batch = apply_sigmoid((x[-20:] - means.mean(axis=0)) @ direction + np.log(y.mean() / (1 - y.mean())))
    assert predict_prequentially("oldc:memory=0,window=3000", x, y)[-20:, 1] == pytest.approx(batch, abs=0.01)


def test_smd():
    def generate_scores(w, gains, v):
        for z, y in zip(Z, Y, strict=True):
            yield w @ z

            def compute_negative_gradient(w, z=z, y=y):
                p = apply_sigmoid(w @ z)
                return (y - p) * p * (1 - p) * z

            g, hessian_v = (
                compute_negative_gradient(w),
                (compute_negative_gradient(w - 1e-6 * v) - compute_negative_gradient(w + 1e-6 * v)) / 2e-6,
            )
            gains = gains * np.maximum(0.5, 1 + 0.1 * g * v)
            w, v = w + gains * g, 0.99 * v + gains * (g - 0.99 * hessian_v)

    assert_scores("smd", generate_scores(np.zeros(4), np.full(4, 0.1), np.zeros(4)))


def test_window_is_refitted_when_full_and_ignores_earlier_windows():
    proba = predict_prequentially("window")[:, 1]
    assert (proba[:50] == 0.5).all()
    assert (proba[50:] != 0.5).all()
    assert predict_prequentially("window", X[200:], Y[200:])[50:, 1] == pytest.approx(proba[250:])


def test_baselines():
    y = np.array([0, 1, 1, 2, 1, 0, 0, 0, 2])
    assert predict_prequentially("last-label", X[:9], y, 3).argmax(axis=1)[1:].tolist() == y[:-1].tolist()
    assert predict_prequentially("majority", X[:9], y, 3)[-1] == pytest.approx(np.array([5, 4, 2]) / 11)


@pytest.mark.parametrize("name", [name for name in COMPARISON_METHODS if name not in ("majority", "last-label")])
def test_every_method_separates_four_classes(name):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 4, 1000)
    x = 5 * np.eye(4)[y] + rng.standard_normal((1000, 4))
    assert (predict_prequentially(name, x, y, 4, scale=True).argmax(axis=1) != y)[500:].mean() < 0.1
