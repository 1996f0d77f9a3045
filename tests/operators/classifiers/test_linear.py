import numpy as np
import pytest

from operators.classifiers.linear import LOG_LOSS, SQUARED_ERROR, differentiate_loss
from operators.estimators import LambdaPerceptron
from tests.support.classifiers import ClassifierHarness, make_blobs

PAPER_SPEC = "lambda-perceptron:scale=false"


def run_algorithm_1(xs, ys, damping=lambda lam, n: 1 / n, alpha=0.005, eta=0.1):
    """A literal transcription of the paper's pseudocode, with an explicit Hessian."""
    beta, g, g_lambda_beta, b = np.zeros((4, xs.shape[1] + 1))
    lam, n = 0.88, 0.0
    for x, y in zip(xs, ys, strict=True):
        z = np.append(1.0, x)
        p = 1 / (1 + np.exp(-beta @ z))
        n = 1 + lam * n
        gradient = -z * (y - p) * p * (1 - p)
        hessian = ((p * (1 - p)) ** 2 - (y - p) * p * (1 - p) * (1 - 2 * p)) * np.outer(z, z)
        previous_g, g = g, gradient + lam * g
        beta = beta - eta * g
        g_lambda_e = gradient @ g_lambda_beta
        next_lam = lam
        if g_lambda_e > 0.035 or g_lambda_e < -0.015:
            next_lam = np.clip(lam - alpha * np.sign(g_lambda_e), 0.1, 0.88)
        b = hessian @ g_lambda_beta + previous_g + lam * b
        g_lambda_beta = g_lambda_beta - eta * damping(lam, n) * b
        lam = next_lam
        yield p, lam, g_lambda_e, n


@pytest.mark.parametrize(
    ("options", "overrides"),
    [("", {}), (",rule=fixed", {"alpha": 0}), (",damping=lambda", {"damping": lambda lam, n: 1 - lam})],
)
def test_the_binary_case_equals_algorithm_1(options, overrides):
    x, y = make_blobs(600, separation=1.5)
    y[300:] = 1 - y[300:]
    harness = ClassifierHarness(PAPER_SPEC + options, 3)
    actual = [
        (harness.predict_proba([event])[0, 1], *harness.learn_events([event], [label]).get_report()[0])
        for event, label in zip(x, y, strict=True)
    ]
    expected = np.array(list(run_algorithm_1(x, y, **overrides)))
    assert np.allclose(actual, expected, rtol=1e-7, atol=1e-9)
    assert "fixed" in options or np.ptp(expected[:, 1]) > 0.05


def test_electricity_matches_the_paper(shared_data):
    table = np.loadtxt(shared_data / "electricity" / "openml.csv", str, delimiter=",", skiprows=1)
    model, error_count = LambdaPerceptron(scale=False), 0
    for x, y in zip(table[:, [1, 2, 4, 6, 7]].astype(float).tolist(), table[:, 8].tolist(), strict=True):
        event = dict(enumerate(x))
        error_count += model.predict_one(event) != y
        model.learn_one(event, y)
    assert error_count / 45_312 == pytest.approx(0.2992, abs=0.0002)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


@pytest.mark.parametrize("loss", [SQUARED_ERROR, LOG_LOSS])
@pytest.mark.parametrize("classes", [2, 5])
def test_gradient_and_hessian_product_match_finite_differences(loss, classes):
    def compute_loss(scores):
        proba = softmax(scores)
        return np.sum((proba - np.eye(classes)[1]) ** 2) / 4 if loss == SQUARED_ERROR else -np.log(proba[1])

    def estimate_gradient(scores, step=1e-4):
        return np.array([compute_loss(scores + h) - compute_loss(scores - h) for h in step * np.eye(classes)]) / (
            2 * step
        )

    scores, vector, gradients, hessian_product = np.random.default_rng(classes).normal(size=(4, classes))
    differentiate_loss(softmax(scores), 1, vector, loss, gradients, hessian_product)
    assert np.allclose(gradients, estimate_gradient(scores), atol=1e-8)
    expected_product = (estimate_gradient(scores + 1e-4 * vector) - estimate_gradient(scores - 1e-4 * vector)) / 2e-4
    assert np.allclose(hessian_product, expected_product, atol=1e-6)


@pytest.mark.parametrize("name", ["lambda-perceptron", "logistic"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("tick", [0, 2])
def test_undamped_lambda_gradient_matches_finite_differences(name, classes, tick):
    x, y = make_blobs(80, class_count=classes, separation=1.0)
    elapsed = np.random.default_rng(1).exponential(2, 80)

    def train_on_all_but_last(lambda_):
        spec = f"{name}:scale=false,rule=fixed,damping=none,tick={tick},lambda={lambda_}"
        return ClassifierHarness(spec, 3, classes).learn_events(x[:-1], y[:-1], elapsed[:-1])

    def compute_loss(lambda_):
        proba = train_on_all_but_last(lambda_).predict_proba(x[-1:])[0]
        return -np.log(proba[y[-1]]) if name == "logistic" else np.sum((proba - np.eye(classes)[y[-1]]) ** 2) / 4

    actual = train_on_all_but_last(0.7).learn_events(x[-1:], y[-1:]).get_report()[0, 1]
    assert actual == pytest.approx((compute_loss(0.700001) - compute_loss(0.699999)) / 2e-6, rel=1e-5)


def test_predictions_are_invariant_to_class_order():
    x, y = make_blobs(300, class_count=3, separation=1.0)
    permuted = ClassifierHarness("logistic", 3, 3).learn_events(x, (y + 1) % 3).predict_proba(x)
    assert np.allclose(
        ClassifierHarness("logistic", 3, 3).learn_events(x, y).predict_proba(x), np.roll(permuted, -1, axis=1)
    )
