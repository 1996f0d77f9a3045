import numpy as np
import pytest

from operators.drift import detector
from operators.estimators import Logistic
from operators.features.state_selection import reset_class, select_features
from operators.model import Model


@pytest.mark.parametrize("name", ["auto", "lda", "mlp", "drift"])
def test_selecting_features_inverts_growth(name):
    layout = detector.LAYOUT if name == "drift" else Model.parse(name).layout
    state = np.random.default_rng(0).normal(size=(1, layout.get_size((70, 3))))
    grown = layout.grow_states(state, (70, 3), (90, 3))
    np.testing.assert_array_equal(
        select_features(layout, grown, (90, 3), range(70)), layout.grow_states(grown, (90, 3), (70, 3))
    )


def test_a_selected_feature_keeps_its_weights_and_a_reset_class_loses_its_own():
    layout = Model.parse("logistic").layout
    state = np.arange(1.0, 1 + layout.get_size((4, 3)))
    weights = state[layout.get_block_indexes((4, 3))["classifier.weights"]]
    (selected,) = select_features(layout, state[None], (4, 3), [1, 3])
    reset_class(layout, selected, (2, 3), 1)
    assert selected[layout.get_block_indexes((2, 3))["classifier.weights"]].tolist() == [
        [0, 0, 0],
        weights[1, [0, 2, 4]].tolist(),
    ]


@pytest.mark.parametrize("is_batch", [False, True])
def test_an_estimator_drops_junk_columns_and_reads_integer_texts(is_batch):
    amounts = np.random.default_rng(0).integers(2, 1000, 2300) / 2
    events, labels = [{"amount": f"{amount:g}", "shop": "a"} for amount in amounts], (amounts > 250).tolist()
    events[0] |= {f"a{index}": 1.0 for index in range(100)}
    model = Logistic().fit(events[:50], labels[:50])
    if is_batch:
        model.partial_fit(events[50:], labels[50:])
    for event, label in () if is_batch else zip(events[50:], labels[50:], strict=True):
        model.learn_one(event, label)
    assert model.n_features_in_ == 4  # Two amounts came before the field was known to be numeric.
    assert [model.predict_one({"amount": text, "shop": "a"}) for text in ("200", "300")] == [False, True]
