import numpy as np
import pytest
from scipy import stats

from operators.model import Model
from pipeline.reproduce import comparison
from pipeline.reproduce.illustrations import PUBLISHED_FLIP_ERRORS, compute_flip_error
from pipeline.reproduce.scoring import (
    HoldoutTrial,
    PrequentialTrial,
    fresh_point_errors,
    parse_unscaled_model,
    run_model,
)
from pipeline.reproduce.truth import predict_bayes_classes
from producers.synthetic.concepts import Stagger
from producers.synthetic.gaussian import Gaussian


@pytest.mark.parametrize("run_count", [2, 3, 100])
def test_t_tests_match_scipy(run_count):
    first, second = np.random.default_rng(run_count).normal([[0], [0.5]], [[1], [3]], (2, run_count))
    expected = stats.ttest_ind(first, second, equal_var=False).pvalue
    assert comparison.compute_welch_p_value(first, second) == pytest.approx(expected, abs=1e-4)
    assert comparison.compute_paired_p_value(first, second) == pytest.approx(
        stats.ttest_rel(first, second).pvalue, abs=1e-4
    )
    assert comparison.compute_welch_p_value(first, first) == comparison.compute_paired_p_value(first, first) == 1


def test_mcnemar_uses_the_continuity_correction():
    assert comparison.compute_mcnemar_p_value(30, 50) == pytest.approx(stats.chi2.sf(19**2 / 80, 1))
    assert comparison.compute_mcnemar_p_value(0, 0) == 1


@pytest.mark.parametrize("spec", ["pa", "lambda-perceptron"])
def test_exact_linear_error_matches_the_holdout_estimate(spec):
    trial, model = (HoldoutTrial(Gaussian(dimensions=3, positive_share=0.3), seed=0), parse_unscaled_model(spec))
    history = trial.history
    sampled = run_model(model, (history.x, history.y), history.draw_test_points(np.arange(history.length), 100)).errors
    exact = trial.evaluate_model(model).errors
    assert exact.reshape(20, -1).mean(axis=1) == pytest.approx(sampled.reshape(20, -1).mean(axis=1), abs=0.007)


def test_linear_fast_path_matches_model_predictions():
    trial, model = (HoldoutTrial(Stagger(), seed=0, linear_point_count=50), parse_unscaled_model("lambda-perceptron"))
    predicted = run_model(model, (trial.history.x, trial.history.y), trial._linear_test_points)
    assert trial.evaluate_model(model).errors == pytest.approx(predicted.errors)


def test_ideal_qda_is_the_bayes_rule():
    trial = HoldoutTrial(Gaussian(dimensions=3, positive_share=0.3), seed=1)
    x, _ = trial.history.draw_test_points(np.arange(10_000), 20)
    classes = predict_bayes_classes(trial.true_parameters, x)
    for stretch in trial.history.segments[::5]:
        truth, step = stretch.draw_points, stretch.steps[-1]
        densities = [
            share * stats.multivariate_normal(mean, (1 - step / 1e4) * a.T @ a + step / 1e4 * b.T @ b).pdf(x[step])
            for share, mean, a, b in zip(
                truth.weights, truth.means[0, -1], truth.factors[0], truth.next_factors[0], strict=True
            )
        ]
        assert np.array_equal(classes[step], np.argmax(densities, axis=0))


def test_holdout_error_exceeds_the_bayes_error():
    stream = Gaussian(drift="jumps")
    errors = fresh_point_errors(Model.parse("pa"), stream, seeds=range(3))
    ideal = [HoldoutTrial(stream, seed).compute_bayes_errors().mean() for seed in range(3)]
    assert (ideal < errors).all()
    assert (errors < 0.35).all()


def test_events_of_one_tick_are_all_predicted_before_any_is_learnt():
    events = PrequentialTrial(np.zeros((6, 1)), np.array([1, 1, 1, 0, 0, 0]))
    assert events.evaluate_model(parse_unscaled_model("last-label")).errors.tolist() == [1, 0, 0, 1, 0, 0]
    assert events.evaluate_model(parse_unscaled_model("last-label"), events_per_tick=3).errors.tolist() == [1] * 6


def test_forgetting_follows_the_label_flip():
    errors = {
        forgetting: np.mean([compute_flip_error(forgetting, seed) for seed in range(40)])
        for forgetting in PUBLISHED_FLIP_ERRORS
    }
    assert errors[1.0] > 0.35 > errors[0.95] > errors[0.9] > 0.15 > errors[0.8]
