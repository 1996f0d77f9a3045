"""The requirements on every classifier. The registry discovers a new one, so it need not be listed here."""

import numpy as np
import pytest

from operators.classifiers import registry
from operators.inference import model_file
from operators.inference.model_file_contents import ModelFile
from operators.inference.predictor import Predictor
from operators.inference.trained_model import TrainedModel
from operators.model import Model, learn_label, predict_proba
from tests.support.classifiers import ClassifierHarness, make_blobs

pytestmark = pytest.mark.parametrize("name", registry.list_names())
HOLDOUT_SET = make_blobs(500, seed=99)
SHAPES = [(1, 2), (3, 3), (33, 2), (70, 3), (4, 40)]
"""`auto` changes its layout above 32 and 64 features, and its label packing with the class count."""
GUARD_SIZE, GUARD_VALUE = 8, 7.0


def is_distribution(proba):
    return np.isfinite(proba).all() and (proba >= 0).all() and np.allclose(proba.sum(axis=-1), 1)


def add_guards(array):
    """Return a copy of `array` that is a view into a buffer with guard elements on both sides."""
    return np.pad(array, GUARD_SIZE, constant_values=GUARD_VALUE)[GUARD_SIZE:-GUARD_SIZE]


def has_intact_guards(array):
    return (array.base[:GUARD_SIZE] == GUARD_VALUE).all() and (array.base[-GUARD_SIZE:] == GUARD_VALUE).all()


def create_guarded_buffers(harness):
    """Return `proba`, `context` and `scratch`."""
    return [add_guards(np.zeros(size, dtype)) for size, dtype in zip(harness.buffer_sizes, "dfd", strict=True)]


def list_corrupt_values(dtype, class_count):
    return [-1, class_count, 1e4, 1e12, -1e12, 1e19, np.finfo(dtype).max, np.nan, np.inf, -np.inf]


def test_its_default_spec_is_its_name(name):
    assert Model.parse(name).name == Model.parse(name).spec == name


@pytest.mark.parametrize("features", [0, 1, 3])
def test_it_predicts_before_any_label(name, features):
    assert np.allclose(ClassifierHarness(name, features, 3).predict_proba(np.ones((1, features))), 1 / 3, atol=0.01)


def test_it_learns_the_prior_without_features(name):
    harness = ClassifierHarness(name, 0).learn_events(
        np.empty((300, 0)), np.random.default_rng(0).binomial(1, 0.9, 300)
    )
    assert harness.predict_proba(np.empty((1, 0)))[0, 1] > 0.6


def test_prediction_does_not_modify_the_state(name):
    for shape in SHAPES:
        harness = ClassifierHarness(name, *shape).learn_events(*make_blobs(200, *shape))
        before = harness.state.tobytes()
        assert is_distribution(harness.predict_proba(make_blobs(100, *shape, seed=1)[0]))
        harness.get_report()
        assert harness.state.tobytes() == before


@pytest.mark.parametrize("classes", [2, 4])
def test_it_learns_and_adapts_to_abrupt_drift(name, classes):
    x, y = make_blobs(3000, 4, classes)
    harness = ClassifierHarness(name, 4, classes).learn_events(x[:500], y[:500])
    assert harness.compute_error(x[2500:], y[2500:]) < 0.04
    y = (y + 1) % classes
    assert harness.learn_events(x[500:2500], y[500:2500]).compute_error(x[2500:], y[2500:]) < 0.04


def test_it_reports_lambda_gradient_and_memory(name):
    harness = ClassifierHarness(name, 3).learn_events(*make_blobs(300, separation=1.0))
    rows = harness.get_report(1 + len(harness.model.get_part_names(["a", "b"])))
    assert np.isfinite(rows).all()
    assert ((rows[:, 0] > 0) & (rows[:, 0] <= 1) & (rows[:, 2] >= 1)).all()
    assert rows[0, 1] != 0


def test_saving_and_resuming_equals_an_uninterrupted_run(name):
    for shape in SHAPES:
        x, y = make_blobs(400, *shape, separation=1.0)
        resumed = ClassifierHarness(name, *shape).learn_events(x[:222], y[:222])
        trained_model = TrainedModel(None, list(range(shape[1])), 222, shape, resumed.state)
        data = model_file.encode_model_file(ModelFile(Predictor(resumed.model), [trained_model]))
        file = model_file.decode_model_file(data)
        resumed.model, resumed.state = file.model, file.trained_models[0].state
        expected = ClassifierHarness(name, *shape).learn_events(x, y).state
        assert resumed.learn_events(x[222:], y[222:]).state.tobytes() == expected.tobytes()


def test_it_stays_within_its_buffers_and_reads_no_stale_scratch(name):
    """A state has a fixed size, so memory use is constant if no kernel writes outside it."""
    for shape in SHAPES:
        harness, (x, y) = ClassifierHarness(name, *shape), make_blobs(200, *shape)
        state, (proba, context, scratch) = add_guards(harness.state), create_guarded_buffers(harness)
        for event, label in zip(x, y, strict=True):
            scratch[:] = proba[:] = np.nan
            predict_proba(harness.model.handle, state, event, proba, context, scratch)
            scratch[:] = np.nan
            learn_label(harness.model.handle, state, event, label, shape[1], context, 1.0, scratch)
        assert all(map(has_intact_guards, (state, proba, context, scratch)))
        assert state.tobytes() == harness.learn_events(x, y).state.tobytes()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_corrupt_block_is_rejected_or_memory_safe(name, shape):
    """With `NUMBA_BOUNDSCHECK=1`, any out-of-range access raises IndexError."""
    rng, (x, y) = np.random.default_rng(0), make_blobs(300, *shape, separation=0.5)
    harness = ClassifierHarness(name, *shape).learn_events(x, y)
    layout = harness.model.layout
    blocks = layout.split_states(harness.state[None], shape)
    for block_name, block in blocks.items():
        for value in list_corrupt_values(block.dtype, shape[1]) if block.size else ():
            corrupt_block = block.copy()
            corrupt_block.flat[rng.choice(block.size, rng.choice([1, block.size]), replace=False)] = value
            try:
                (state,) = layout.join_blocks(blocks | {block_name: corrupt_block}, shape, 1)
            except ValueError as error:
                assert f"{block_name.removeprefix('classifier.')}[" in str(error)
                continue
            harness.state = add_guards(state)
            harness.learn_events(x[:4], rng.integers(shape[1], size=4)).get_report(shape[1] + 2)
            assert np.isfinite(harness.predict_proba(x[:1])).all(), (block_name, value)
            assert has_intact_guards(harness.state), (block_name, value)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_corrupt_prediction_context_is_memory_safe(name, shape):
    rng, (x, y) = np.random.default_rng(0), make_blobs(100, *shape)
    harness = ClassifierHarness(name, *shape).learn_events(x, y)
    handle, (proba, context, scratch) = harness.model.handle, create_guarded_buffers(harness)
    for value in [*list_corrupt_values(np.float32, shape[1]), 2**24 - 1]:
        for probability in (0.1, 0.5, 0.9, 1.0):
            state = add_guards(harness.state)
            predict_proba(handle, state, x[0], proba, context, scratch)
            context[rng.random(len(context)) < probability] = value
            learn_label(handle, state, x[0], y[0], shape[1], context, 1.0, scratch)
            predict_proba(handle, state, x[1], proba, context, scratch)
            assert is_distribution(proba)
            assert all(map(has_intact_guards, (state, proba, context, scratch)))
            harness.model.layout.join_blocks(harness.model.layout.split_states(state[None], shape), shape, 1)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_grown_state_is_valid_and_trainable(name, shape):
    new_shape = (shape[0] + 32, shape[1] + 1)
    harness = ClassifierHarness(name, *shape).learn_events(*make_blobs(100, *shape)).grow_state(*new_shape)
    layout, (x, y) = harness.model.layout, make_blobs(100, *new_shape)
    (harness.state,) = layout.join_blocks(layout.split_states(harness.state[None], new_shape), new_shape, 1)
    assert is_distribution(harness.learn_events(x, y).predict_proba(x))


def make_constant(x, y):
    x[:] = 5.0


def make_collinear(x, y):
    x[:, 1] = x[:, 2] = x[:, 0]


def scale_up(x, y):
    x *= 1e12


def scale_down(x, y):
    x *= 1e-12


def add_last_outlier(x, y):
    x[-1] = 1e300


def add_first_outlier(x, y):
    x[0] = -1e12


def add_non_finite(x, y):
    x[::2, 0], x[::3, 1], x[::5, 2] = np.nan, np.inf, -np.inf


def remove_class(x, y):
    x[100:] += 4 * (np.eye(2, 3)[0] - np.eye(2, 3)[y[100:]])
    y[100:] = 0


INPUT_PERTURBATIONS = [
    make_constant,
    make_collinear,
    scale_up,
    scale_down,
    add_last_outlier,
    add_first_outlier,
    add_non_finite,
    remove_class,
]


@pytest.mark.parametrize("perturb", INPUT_PERTURBATIONS)
@pytest.mark.parametrize("clean_prefix", [0, 300])
def test_it_recovers_from_perturbed_input(name, perturb, clean_prefix):
    x, y = make_blobs(5000)
    perturb(x[clean_prefix:4000], y[clean_prefix:4000])
    harness = ClassifierHarness(name, 3).learn_events(x[:4000], y[:4000])
    assert is_distribution(harness.predict_proba(x[3900:4100]))
    assert harness.learn_events(x[4000:], y[4000:]).compute_error(*HOLDOUT_SET) < 0.03
    assert np.isfinite(harness.state).all()


@pytest.mark.parametrize("perturb", INPUT_PERTURBATIONS)
def test_it_stays_finite_without_scaling(name, perturb):
    x, y = make_blobs(1500)
    perturb(x[:1000], y[:1000])
    harness = ClassifierHarness(f"{name}:scale=false", 3).learn_events(x, y)
    assert is_distribution(harness.predict_proba(x))
    assert np.isfinite(harness.get_report()).all()


def test_it_is_robust_to_redundant_features_and_units(name):
    x, y = make_blobs(1500)
    x = np.column_stack([x * 1e12 + 1e14, x[:, 0], 2 * x[:, 0], np.full((1500, 20), 7.0), np.full(1500, np.nan)])
    assert ClassifierHarness(name, x.shape[1]).learn_events(x[:1000], y[:1000]).compute_error(x[1000:], y[1000:]) < 0.03


def test_added_features_preserve_predictions_and_are_learnt(name):
    harness = ClassifierHarness(name, 3).learn_events(*make_blobs(500))
    before = harness.predict_proba(HOLDOUT_SET[0])
    after = harness.grow_state(5, 2).predict_proba(np.pad(HOLDOUT_SET[0], [(0, 0), (0, 2)], constant_values=np.nan))
    assert np.allclose(before, after, atol=0.02)
    x, y = make_blobs(2500, 5)
    x = x[:, ::-1]
    assert harness.learn_events(x[:2000], y[:2000]).compute_error(x[2000:], y[2000:]) < 0.03


def test_an_added_class_preserves_accuracy_and_is_learnt(name):
    harness = ClassifierHarness(name, 3).learn_events(*make_blobs(500)).grow_state(3, 3)
    assert np.mean(harness.predict_proba(HOLDOUT_SET[0])[:, :2].argmax(axis=1) != HOLDOUT_SET[1]) < 0.03
    assert (
        harness.learn_events(*make_blobs(1000, class_count=3)).compute_error(*make_blobs(500, class_count=3, seed=1))
        < 0.04
    )
