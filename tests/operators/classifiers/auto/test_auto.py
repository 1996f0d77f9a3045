"""Properties specific to the default model. The conformance suite covers those of every classifier."""

from collections import deque

import numpy as np
import pytest

from operators.model import Model, learn_label, predict_proba
from producers.synthetic.gaussian import Gaussian
from producers.synthetic.history import History
from tests.support.classifiers import ClassifierHarness, make_blobs


def run_prequential(x, y, delay=0, spec="auto"):
    """Return each event's probabilities, with its label learnt `delay` events later."""
    model, shape = Model.parse(spec), (x.shape[1], int(y.max()) + 1)
    state, scratch = model.layout.create_state(shape), np.empty(model.get_scratch_size(shape))
    proba, contexts = np.empty((len(y), shape[1])), deque()
    x = np.ascontiguousarray(x, float)
    for index in range(len(y)):
        if index > delay:
            event, label = x[index - delay - 1], int(y[index - delay - 1])
            learn_label(model.handle, state, event, label, shape[1], contexts.popleft(), 0.0, scratch)
        contexts.append(np.empty(model.get_context_size(shape), np.float32))
        predict_proba(model.handle, state, x[index], proba[index], contexts[-1], scratch)
    return proba


def compute_second_half_error(x, y, delay=0, spec="auto"):
    return np.mean((run_prequential(x, y, delay, spec).argmax(axis=1) != y)[len(y) // 2 :])


def measure_memory(stream, steps):
    """Return the reported memory at each label count in `steps`, averaged over seeds."""
    samples = []
    for history in (History(stream, seed) for seed in range(6)):
        harness = ClassifierHarness("auto", stream.feature_count)
        segments = map(slice, [0, *steps[:-1]], steps, strict=True)
        samples.append(
            [harness.learn_events(history.x[segment], history.y[segment]).get_report()[0, 2] for segment in segments]
        )
    return np.mean(samples, axis=0)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def test_a_model_fits_in_16_kb_and_grows_no_faster_than_its_features():
    size = Model.parse("auto").layout.get_size
    assert size((8, 2)) * 8 <= 16_000
    assert size((1000, 2)) < 5 * size((200, 2))


def test_it_learns_a_checkerboard(rng):
    x = rng.uniform(0, 3, (4000, 2))
    assert compute_second_half_error(x, np.floor(x).sum(axis=1).astype(int) % 2) < 0.12


@pytest.mark.parametrize("drift", ["gradual", "jumps", "both"])
def test_it_outperforms_the_lambda_perceptron_on_drifting_gaussians(drift):
    history = History(Gaussian(dimensions=8, drift=drift), seed=200)
    x, y = history.x[:3000], history.y[:3000]
    assert compute_second_half_error(x, y) < compute_second_half_error(x, y, spec="lambda-perceptron") - 0.05


@pytest.mark.parametrize("classes", [2, 5, 40])
def test_it_learns_periodic_labels_across_the_delay(rng, classes):
    y = np.tile(rng.permutation(40) % classes, 50)
    assert compute_second_half_error(rng.normal(size=(len(y), 2)), y, delay=25) < 0.02


def test_it_uses_label_autocorrelation_only_at_short_delays(rng):
    y = np.cumsum(rng.random(8000) < 0.05) % 2
    x = rng.normal(size=(len(y), 2))
    assert compute_second_half_error(x, y) < 0.06
    delayed_proba = run_prequential(x, y, delay=100)[4000:, 1]
    assert np.mean(np.abs(delayed_proba - 0.5)) < 0.1


def test_its_probabilities_are_calibrated(rng):
    x = rng.normal(size=(8000, 4))
    true_proba = 1 / (1 + np.exp(1 - 2 * x[:, 0] - np.abs(x[:, 1])))
    proba = run_prequential(x, rng.binomial(1, true_proba))[:, 1]
    assert np.mean(np.abs(proba - true_proba)[4000:]) < 0.04


@pytest.mark.parametrize("delay", [0, 15_000])
def test_a_rare_class_is_calibrated_at_any_delay(rng, delay):
    y = rng.binomial(1, 0.002, 60_000)
    proba = run_prequential(rng.normal(size=(len(y), 4)) + y[:, None], y, delay)[:, 1]
    after_first_positive = slice(y.argmax() + delay + 1, None)
    assert proba[after_first_positive].mean() / y[after_first_positive].mean() == pytest.approx(1, abs=0.25)


def test_it_predicts_the_majority_class_on_noise(rng):
    y = rng.binomial(1, 0.45, 10_000)
    assert compute_second_half_error(rng.normal(size=(len(y), 8)), y) < y[5000:].mean() + 0.005


def test_an_absent_class_is_retained_while_the_feature_means_shift():
    x, y = make_blobs(600, class_count=3)
    harness = ClassifierHarness("auto", 3, 3).learn_events(x, y).learn_events(*make_blobs(1500, class_count=3, seed=1))
    other_x, labels = make_blobs(9000, class_count=3, seed=2)
    harness.learn_events(other_x[labels == 0], labels[labels == 0]).learn_events(x[:30], y[:30])
    assert harness.compute_error(x[30:], y[30:]) < 0.05


def test_memory_falls_after_a_jump_and_grows_again():
    stream = Gaussian(dimensions=8, drift="jumps", first_jump=2000, jump_every=10_000)
    before, after, later = measure_memory(stream, [2000, 2100, 3500])
    assert 4 * after < min(before, later)


def test_memory_is_shorter_under_faster_drift():
    streams = (Gaussian(dimensions=8, drift="gradual", sigma=sigma) for sigma in (0.03, 0.1, 0.2))
    slow, fast, fastest = (measure_memory(stream, [2000, 2500, 3000]).mean() for stream in streams)
    assert slow > 1.5 * fast > 2.25 * fastest


@pytest.mark.parametrize(("delay", "max_error"), [(0, 0.072), (48, 0.2146)])
def test_error_on_electricity(shared_data, delay, max_error):
    rows = np.loadtxt(shared_data / "electricity/openml.csv", str, delimiter=",", skiprows=1)
    y = (rows[:, -1] == "UP").astype(int)
    assert np.mean(run_prequential(rows[:, 1:-1].astype(float), y, delay).argmax(axis=1) != y) < max_error
