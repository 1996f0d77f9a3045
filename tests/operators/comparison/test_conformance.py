"""The classifiers' conformance suite, run on the comparison methods."""

import numpy as np
import pytest

from operators.comparison.baselines import BASELINES
from operators.comparison.catalogue import COMPARISON_METHODS
from operators.model import Model
from tests.operators.classifiers import test_conformance as suite
from tests.support.classifiers import ClassifierHarness, make_blobs

LEARNER_NAMES = [name for name, classifier in COMPARISON_METHODS.items() if classifier not in BASELINES]


@pytest.mark.parametrize("name", COMPARISON_METHODS)
def test_every_method_satisfies_the_contract(name):
    suite.test_its_default_spec_is_its_name(name)
    for features in (0, 3):
        suite.test_it_predicts_before_any_label(name, features)
    suite.test_prediction_does_not_modify_the_state(name)
    suite.test_saving_and_resuming_equals_an_uninterrupted_run(name)
    suite.test_it_stays_within_its_buffers_and_reads_no_stale_scratch(name)
    suite.test_a_corrupt_block_is_rejected_or_memory_safe(name, suite.SHAPES[1])
    for perturbation in suite.INPUT_PERTURBATIONS:
        suite.test_it_stays_finite_without_scaling(name, perturbation)


@pytest.mark.parametrize("name", LEARNER_NAMES)
def test_every_learner_adapts_to_drift(name):
    for classes in (2, 4):
        suite.test_it_learns_and_adapts_to_abrupt_drift(name, classes)
    suite.test_it_is_robust_to_redundant_features_and_units(name)
    suite.test_added_features_preserve_predictions_and_are_learnt(name)
    suite.test_an_added_class_preserves_accuracy_and_is_learnt(name)


@pytest.mark.parametrize("name", LEARNER_NAMES)
@pytest.mark.parametrize("perturbation", suite.INPUT_PERTURBATIONS)
def test_every_learner_recovers(name, perturbation):
    suite.test_it_recovers_from_perturbed_input(name, perturbation, 300)
    if (name, perturbation) != ("pa1", suite.make_collinear):
        suite.test_it_recovers_from_perturbed_input(name, perturbation, 0)


def test_pa1_recovers_from_a_collinear_start_at_the_rate_of_its_capped_step():
    """With the paper's cap of 0.001 it needs more than the suite's 1,000 labels."""
    x, y = make_blobs(6000)
    suite.make_collinear(x[:4000], y[:4000])
    assert ClassifierHarness("pa1", 3).learn_events(x, y).compute_error(*suite.HOLDOUT_SET) < 0.03


@pytest.mark.parametrize(
    ("name", "block_name", "value"),
    [
        ("rbp", "labels", 2),
        ("rbp", "competitors", -1),
        ("rbp", "mistake_count", -1),
        ("rbp", "rng_state", np.nan),
        ("forgetron", "labels", 2),
        ("forgetron", "competitors", 1e12),
        ("forgetron", "mistake_count", np.inf),
        ("window", "next_slot", 50),
        *((name, "trend.event_count", -1) for name in ("adaptive-perceptron", "adaptive-winnow", "oldc")),
    ],
)
def test_out_of_range_stored_index_is_rejected(name, block_name, value):
    layout, shape = Model.parse(name).layout, (3, 2)
    blocks = layout.split_states(layout.create_state(shape)[None], shape)
    layout.join_blocks(blocks, shape, 1)
    blocks[f"classifier.{block_name}"][0, 0] = value
    with pytest.raises(ValueError, match=block_name):
        layout.join_blocks(blocks, shape, 1)
