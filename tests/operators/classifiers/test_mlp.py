import numpy as np
import pytest

from tests.support.classifiers import ClassifierHarness, make_blobs

BASE_SPEC = "mlp:scale=false,rule=fixed,hidden=5"


def make_xor(event_count, seed=0):
    x = np.random.default_rng(seed).uniform(-1, 1, (event_count, 2))
    return x, (x[:, 0] * x[:, 1] > 0).astype(int)


def compute_last_loss(harness, x, y):
    return -np.log(harness.predict_proba(x[-1:])[0, y[-1]])


@pytest.mark.parametrize("options", ["penalty=l1", "penalty=l2", "gamma-alpha=0.01"])
def test_it_learns_xor(options):
    assert ClassifierHarness(f"mlp:{options}", 2).learn_events(*make_xor(4000)).compute_error(*make_xor(1000, 1)) < 0.08


def test_backpropagation_matches_finite_differences():
    x, y = make_blobs(50, class_count=3, separation=1.0)
    harness = ClassifierHarness(f"{BASE_SPEC},lambda=0,gamma=0", 3, 3).learn_events(x[:-1], y[:-1])
    network = harness.model.get_blocks(harness.state, 3, 3)[0].classifier.network
    expected = []
    for weights in (network.hidden_weights, network.output_weights):
        for index in np.ndindex(weights.shape):
            original, losses = weights[index], []
            for weights[index] in (original + 1e-6, original - 1e-6, original):
                losses.append(compute_last_loss(harness, x, y))
            expected.append((losses[0] - losses[1]) / 2e-6)
    harness.learn_events(x[-1:], y[-1:])
    assert np.allclose(np.append(network.hidden_momentum, network.output_momentum), expected, atol=1e-7)


def test_replica_gradients_match_finite_differences_over_the_whole_stream():
    x, y = make_blobs(60, separation=1.0)

    def train_on_all_but_last(lambda_=0.7, gamma=0.01):
        options = f"horizon=1e15,penalty=l2,gamma-alpha=1e-12,lambda={lambda_},gamma={gamma}"
        return ClassifierHarness(f"{BASE_SPEC},{options}", 3).learn_events(x[:-1], y[:-1])

    harness = train_on_all_but_last().learn_events(x[-1:], y[-1:])
    lambda_gradient = (
        compute_last_loss(train_on_all_but_last(0.70001), x, y)
        - compute_last_loss(train_on_all_but_last(0.69999), x, y)
    ) / 2e-5
    log_gamma_gradient = (
        compute_last_loss(train_on_all_but_last(gamma=0.01001), x, y)
        - compute_last_loss(train_on_all_but_last(gamma=0.00999), x, y)
    ) / 2e-3
    assert harness.get_report()[0, 1] == pytest.approx(lambda_gradient, rel=0.01)
    assert harness.blocks["gamma"][1] == pytest.approx(log_gamma_gradient, rel=0.01)


def test_gamma_rises_on_noise_and_falls_on_structure():
    x, y = make_xor(6000)
    tuned = [ClassifierHarness("mlp:gamma-alpha=0.02", 2).learn_events(x, labels) for labels in (y[::-1], y)]
    assert tuned[0].blocks["gamma"][0] > 0.001 > tuned[1].blocks["gamma"][0]


def test_it_learns_again_after_the_penalty_has_zeroed_its_weights():
    x, y = make_xor(60_000)
    harness = ClassifierHarness("mlp:gamma=0.003", 2).learn_events(x, y[::-1])
    assert harness.learn_events(*make_xor(8000, 2)).compute_error(*make_xor(1000, 1)) < 0.1
