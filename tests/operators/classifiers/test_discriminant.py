import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from tests.support.classifiers import ClassifierHarness, make_blobs

BASE_OPTIONS = "scale=false,rule=fixed"


def make_correlated(event_count, features=4, classes=3):
    x, y = make_blobs(event_count, features, classes, separation=1.5)
    mixing = np.eye(features) + 0.3 * np.random.default_rng(5).normal(size=(classes, features, features))
    return np.einsum("nij,nj->ni", mixing[y], x), y


class MaximumLikelihoodCovariance:
    """Normalises by n, whereas some releases of scikit-learn's QDA default to n − 1."""

    def fit(self, x):
        self.covariance_ = np.cov(x.T, bias=True)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("lda", LinearDiscriminantAnalysis(solver="lsqr")),
        ("qda", QuadraticDiscriminantAnalysis(solver="eigen", covariance_estimator=MaximumLikelihoodCovariance())),
    ],
)
def test_it_matches_scikit_learn_without_forgetting(name, reference):
    x, y = make_correlated(500)
    harness = ClassifierHarness(f"{name}:{BASE_OPTIONS},lambda=1,shrinkage=0,smoothing=1e-9", 4, 3).learn_events(
        x[:400], y[:400]
    )
    assert np.allclose(
        harness.predict_proba(x[400:]), reference.fit(x[:400], y[:400]).predict_proba(x[400:]), atol=1e-7
    )


def assert_weighted_moments(harness, x, y, get_weights):
    blocks = harness.blocks
    for k in range(harness.shape[1]):
        samples, weights = x[y == k], get_weights(y == k)
        assert np.allclose(blocks["means"][k], np.average(samples, 0, weights))
        assert np.allclose(blocks["covariances"][k], np.cov(samples.T, aweights=weights, bias=True))
        assert harness.get_report(2 + k + 1)[-1, 2] == pytest.approx(weights.sum())
    all_weights = get_weights(y >= 0)
    assert np.allclose(blocks["prior.frequencies"], np.bincount(y, all_weights) / all_weights.sum())


def test_moments_are_exponentially_weighted():
    x, y = make_correlated(200)
    harness = ClassifierHarness(f"qda:{BASE_OPTIONS},lambda=0.9", 4, 3).learn_events(x, y)
    assert_weighted_moments(harness, x, y, lambda mask: 0.9 ** np.arange(mask.sum())[::-1])


def test_simultaneous_events_are_one_rank_k_update():
    x, y = make_correlated(200)
    ts = np.arange(200) // 25 * 60_000

    def get_weights(mask):
        block = np.unique(ts[mask], return_inverse=True)[1]
        return 0.6 ** (block.max() - block)

    harness = ClassifierHarness(f"qda:{BASE_OPTIONS},lambda=0.6,block=1", 4, 3).learn_events(
        x, y, np.diff(ts, prepend=0)
    )
    assert_weighted_moments(harness, x, y, get_weights)


def test_with_a_tick_weights_decay_by_event_time():
    x, y = make_correlated(200)
    elapsed = np.random.default_rng(0).exponential(100, 200)
    ts = elapsed.cumsum()
    harness = ClassifierHarness(f"lda:{BASE_OPTIONS},lambda=0.9,tick=250", 4, 3).learn_events(x, y, elapsed)
    assert_weighted_moments(harness, x, y, lambda mask: 0.9 ** ((ts[mask][-1] - ts[mask]) / 250))


@pytest.mark.parametrize("options", ["shrinkage=0", "shrinkage=2", "tick=3", "block=4"])
def test_lambda_gradients_match_finite_differences(options):
    x, y = make_correlated(120)
    label = y[-1]

    def train_on_all_but_last(lambda_):
        return ClassifierHarness(f"qda:{BASE_OPTIONS},{options},lambda={lambda_}", 4, 3).learn_events(x[:-1], y[:-1])

    def compute_losses(lambda_):
        harness = train_on_all_but_last(lambda_)
        blocks, memories = harness.blocks, harness.get_report(5)[1:, 2]
        pseudocount, memory = 4 * harness.model.options.shrinkage, memories[1 + label]
        covariance = (memory * blocks["covariances"][label] + pseudocount * np.eye(4)) / (memory + pseudocount)
        prior = (memories[0] * blocks["prior.frequencies"][label] + 0.1) / (memories[0] + 0.3)
        return -np.array([np.log(prior), multivariate_normal(blocks["means"][label], covariance).logpdf(x[-1]) / 4])

    gradients = train_on_all_but_last(0.93).learn_events(x[-1:], y[-1:]).get_report(5)[[1, 2 + label], 1]
    assert np.allclose(gradients, (compute_losses(0.930001) - compute_losses(0.929999)) / 2e-6, rtol=1e-5)


def test_only_the_class_that_drifts_shortens_its_memory():
    x, y = make_blobs(4060)
    x[4000:, 2] += 3 * y[4000:]
    harness = ClassifierHarness("qda:scale=false", 3).learn_events(x[:4000], y[:4000])
    assert harness.model.get_part_names(["a", "b"]) == ["prior", "class a", "class b"]
    before, after = 1 - harness.get_report(4)[2:, 0], 1 - harness.learn_events(x[4000:], y[4000:]).get_report(4)[2:, 0]
    assert after[1] - before[1] > 3 * abs(after[0] - before[0])


@pytest.mark.parametrize("name", ["lda", "qda"])
def test_it_learns_from_fewer_examples_than_features(name):
    x, y = make_blobs(400, 128, separation=0.0)
    x += 0.7 * y[:, None]
    assert ClassifierHarness(name, 128).learn_events(x[:100], y[:100]).compute_error(x[100:], y[100:]) < 0.1
