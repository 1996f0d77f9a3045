import copy

import numpy as np
import pytest

from operators.errors import UserError
from operators.model import Model
from tests.support.classifiers import ClassifierHarness, make_blobs


def test_specs_are_canonical_and_round_trip():
    model = Model.parse(" Lambda_Perceptron: lambda=.3, RULE=fixed, eta=0.1, tick=1e-7", scale=False)
    assert model.spec == "lambda-perceptron:rule=fixed,lambda=0.3,tick=1e-07,scale=false"
    assert Model.parse(model.spec) == Model.parse(model.full_spec) == copy.deepcopy(model) == model
    assert Model.parse("lda") != Model.parse("lda", scale=False)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("forest", "lambda-perceptron, lda, logistic"),
        ("logistic:rate=1", "no option 'rate'.*eta"),
        ("logistic:eta", "name:option=value"),
        ("logistic:eta=1,eta=2", "twice"),
        ("logistic:eta=-1", "eta cannot be '-1'"),
        ("logistic:eta=nan", "eta cannot be 'nan'"),
        ("logistic:rule=adam", "fixed, gradient, sign, rprop"),
        ("logistic:lambda=0.99", "lambda-max"),
        ("mlp:hidden=2.5", "hidden cannot be"),
    ],
)
def test_an_invalid_spec_error_names_the_cause(spec, message):
    with pytest.raises(UserError, match=message):
        Model.parse(spec)


@pytest.mark.parametrize("scale", [True, False])
def test_a_missing_value_is_imputed_with_the_mean_or_zero_without_scaling(scale):
    harness = ClassifierHarness(f"logistic:scale={scale}", 3).learn_events(*make_blobs(200))
    imputed = harness.blocks["scaler.means"][0] if scale else 0.0
    assert np.array_equal(harness.predict_proba([[np.nan, 1, 2]]), harness.predict_proba([[imputed, 1, 2]]))


@pytest.mark.parametrize(
    ("spec", "label_count", "event", "is_learnt"),
    [
        ("qda:self-train=0.99", 200, [4, 0, 0], True),
        ("qda:self-train=0.99", 200, [2, 2, 0], False),
        ("qda:self-train=0.5", 8, [4, 0, 0], False),
        ("qda", 200, [4, 0, 0], False),
    ],
)
def test_self_training_requires_the_option_confidence_and_two_trained_classes(spec, label_count, event, is_learnt):
    harness = ClassifierHarness(spec, 3).learn_events(*make_blobs(label_count))
    before = harness.blocks["means"]
    is_changed = (harness.learn_events([event], [-1]).blocks["means"] != before).any(axis=1)
    assert is_changed.tolist() == [is_learnt, False]
