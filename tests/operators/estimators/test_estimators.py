import copy
import subprocess
import sys
from datetime import datetime

import numpy as np
import pytest
from river import evaluate, metrics, preprocessing
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from operators.classifiers import registry
from operators.errors import UserError
from operators.estimators import LDA, MLP, QDA, Auto, LambdaPerceptron, Logistic, load
from operators.estimators.event_encoder import EventEncoder
from operators.features.encoder import FeatureEncoder
from operators.inference.model_file import read_model_file, write_model_file
from tests.support.classifiers import make_blobs

ESTIMATOR_CLASSES = [Auto, LambdaPerceptron, LDA, Logistic, MLP, QDA]


def to_dicts(x):
    return [dict(zip("abc", row, strict=True)) for row in x.tolist()]


def generate_payments(event_count):
    """Yield events with categories, missing values, nested and late fields, and numbers as text."""
    x, y = make_blobs(event_count)
    for index, (row, label) in enumerate(zip(x.tolist(), y.tolist(), strict=True)):
        event = {"amount": row[0] if index % 7 else None, "shop": ["5411", "taxi", "bar"][label + index % 2]}
        if index > 50:
            event |= {"late": str(row[1]) if index % 5 == 0 else row[1], "known": bool(index % 3)}
        if index % 11 == 0:
            event["card"] = {"age": index}
        yield event, ["fine", "fraud"][label]


def test_every_model_has_a_class():
    assert tuple(estimator_class.name for estimator_class in ESTIMATOR_CLASSES) == registry.list_names()


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_arrays_and_single_events_give_the_same_model(estimator_class):
    x, y = make_blobs(200, class_count=3, separation=1.0)
    y = np.array(["z", "x", "y"])[y]
    single, batched = estimator_class(), estimator_class().partial_fit(x[:1], y[:1]).partial_fit(x[1:], y[1:])
    for event, label in zip(to_dicts(x), y.tolist(), strict=True):
        single.learn_one(event, label)
    assert batched.classes_.tolist() == ["x", "y", "z"]
    by_name = [single.predict_proba_one(event) for event in to_dicts(x)]
    assert [[proba[label] for label in "xyz"] for proba in by_name] == batched.predict_proba(x).tolist()
    assert [single.predict_one(event) for event in to_dicts(x)] == batched.predict(x).tolist()


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_saved_or_copied_model_predicts_and_learns_identically(estimator_class, tmp_path):
    events, model = list(generate_payments(120)), estimator_class()
    for event, label in events[:80]:
        model.learn_one(event, label)
    model.save(tmp_path / "model")
    models = [model, load(tmp_path / "model"), estimator_class.load(tmp_path / "model"), copy.deepcopy(model)]
    assert {type(candidate) for candidate in models} == {estimator_class}
    for event, label in events[80:]:
        assert all(candidate.predict_proba_one(event) == model.predict_proba_one(event) for candidate in models)
        for candidate in models:
            candidate.learn_one(event, label)
    assert model.summary()["weights"].popitem()[1].keys() >= {"amount", "shop=taxi", "card.age"}


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
@pytest.mark.parametrize("delay", [None, 5])
def test_river_progressive_validation_accepts_the_estimator(estimator_class, delay):
    x, y = make_blobs(400)
    stream = list(zip(to_dicts(x), (y == 1).tolist(), strict=True))
    scores = evaluate.progressive_val_score(
        stream, estimator_class(), metrics.Accuracy() + metrics.ROCAUC(), delay=delay
    )
    assert min(scores.get()) > 0.9


def test_estimator_works_as_last_step_of_river_pipeline():
    x, y = make_blobs(300)
    pipeline = preprocessing.StandardScaler() | Logistic(scale=False)
    stream = zip(to_dicts(x), y.tolist(), strict=True)
    score = evaluate.progressive_val_score(stream, pipeline.clone(), metrics.Accuracy(), show_memory=True)
    assert score.get() > 0.9
    assert "Logistic" in repr(pipeline)


def test_scikit_learn_grid_search_accepts_the_estimator():
    pipeline = make_pipeline(StandardScaler(), Logistic(rule="fixed", lambda_=0.5))
    search = GridSearchCV(pipeline, {"logistic__eta": [1e-9, 0.1]}, scoring="neg_log_loss", cv=2)
    assert search.fit(*make_blobs(300)).best_params_ == {"logistic__eta": 0.1}
    assert search.best_estimator_.score(*make_blobs(300, seed=1)) > 0.95


def test_estimator_works_without_river_or_scikit_learn():
    program = (
        "import sys; sys.modules.update(river=None, sklearn=None)\n"
        "from operators.estimators import Logistic; print(Logistic().predict_one({}))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None\n"


def test_single_event_fast_paths_match_the_feature_encoder():
    event_encoder, feature_encoder = EventEncoder(), FeatureEncoder()
    numbers = [{"b": 1.5, "a": True}, {"a": 2, "b": 3.5}, {"a": "7", "b": 1}, {"a": 10**400, "b": np.nan}]
    for event in numbers + [event for event, _ in generate_payments(100)]:
        expected = feature_encoder.encode_columns({name: [value] for name, value in event.items()}, 1)[0][0]
        assert np.array_equal(event_encoder.encode_event(event, True), expected, equal_nan=True)


def test_predicting_ignores_new_names_and_adds_no_column():
    model = QDA().fit(*zip(*generate_payments(100), strict=True))
    before = model.summary()
    assert model.predict_proba_one({"amount": 1.0, "new": 5, "shop": "zoo"}) == model.predict_proba_one({"amount": 1})
    assert model.summary() == before


def test_columns_by_name_are_order_independent():
    x, y = make_blobs(100)
    model = Logistic().fit({"a": x[:, 0], "b": x[:, 1], "c": x[:, 2]}, y)
    assert np.array_equal(
        model.predict_proba({"c": x[:, 2], "a": x[:, 0], "b": x[:, 1]}), model.predict_proba(to_dicts(x))
    )


def test_classes_of_any_hashable_type_are_added_as_they_appear():
    model = Logistic()
    assert (model.predict_proba_one([1.0]), model.predict([[1.0]]).tolist()) == ({}, [None])
    model.learn_one([1.0], 0)
    assert model.predict_proba_one([1.0]) == {0: 1.0}
    model.partial_fit(np.ones((5, 1)), ["0", False, ("a", 1), 2.5, "b"])
    assert list(model.predict_proba_one([1.0])) == [0, ("a", 1), 2.5, "b"]
    assert Logistic().partial_fit([[1.0]], [7], classes=[9, 8, 7]).classes_.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    "ts",
    [
        np.array(["2024-01-01T00:00", "2024-01-01T00:02", "2024-01-01T00:01"], "datetime64[m]"),
        ["2024-01-01T00:00Z", "2024-01-01T01:02+01:00", "2024-01-01T00:01Z"],
        [datetime(2024, 1, 1, 0, minute) for minute in (0, 2, 1)],
        [0, 120_000, 60_000],
        [0.5, 120_000.5, 60_000.0],
    ],
)
def test_timestamps_drive_forgetting(ts):
    batched = Logistic(rule="fixed", lambda_=0.5, tick=60_000).fit(np.ones((3, 1)), [0, 1, 0], ts=ts)
    single = batched.clone()
    for label, timestamp in zip([0, 1, 0], ts, strict=True):
        single.learn_one([1.0], label, timestamp)
    assert batched.signals()["memory"] == single.signals()["memory"] == 1 + 1 + 0.5**2


@pytest.mark.parametrize("ts", [["soon"], [None], [np.nan], [1, 2], 1, np.array(["NaT"], "datetime64[s]")])
def test_invalid_timestamps_are_rejected(ts):
    with pytest.raises(UserError, match="ts must"):
        Logistic().fit([[1.0]], [0], ts=ts)


def test_saved_model_treats_no_field_as_reserved(tmp_path):
    events = [{"id": row[0], "x": row[1:]} for row in make_blobs(50)[0].tolist()]
    model = Logistic().fit(events, make_blobs(50)[1])
    model.save(tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict_proba(events), model.predict_proba(events))


def test_load_rejects_an_out_of_range_index_with_a_valid_checksum(tmp_path):
    """`auto` indexes an array by its recent labels, without bounds checks."""
    path = tmp_path / "model"
    Auto().fit(*make_blobs(50)).save(path)
    file = read_model_file(path)
    (model,) = file.trained_models
    indexes = file.model.layout.get_block_indexes(model.shape)["classifier.labels.recent"]
    model.state[indexes.flat[0]] = np.array([1e12, 0], np.float32).view(np.float64)[0]
    write_model_file(path, file)
    with pytest.raises(UserError, match="is outside"):
        load(path)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1.0, 2.0]], ["new"], "learnt 3 features"),
        ([[1.0, "two", 3.0]], ["new"], "rows of numbers"),
        ([1.0, 2.0, 3.0], ["new"], "one row per event"),
        ([{"a": 1.0}], ["new"], "by position"),
        (np.ones((2, 3)), ["new"], "2 events and 1 labels"),
        (np.ones((2, 3)), ["new", None], "None or NaN"),
        (np.ones((2000, 3)), np.arange(2000) / 7, "amounts or ids"),
    ],
)
def test_bad_input_is_rejected_and_changes_nothing(x, y, message):
    model = Logistic().fit(*make_blobs(50))
    before = model.summary()
    with pytest.raises(UserError, match=message):
        model.partial_fit(x, y)
    assert model.summary() == before


def test_rejected_first_batch_does_not_fix_the_width():
    (x, y), model = make_blobs(50), Logistic()
    with pytest.raises(UserError):
        model.partial_fit(x.T, y)
    assert model.partial_fit(x, y).n_features_in_ == 3


def test_load_error_names_the_mismatched_model_or_key(tmp_path):
    Logistic(eta=0.2).fit(*make_blobs(20)).save(tmp_path / "model", key="EURUSD")
    assert repr(load(tmp_path / "model", key="EURUSD")) == "Logistic(eta=0.2)"
    with pytest.raises(UserError, match="holds the model logistic"):
        QDA.load(tmp_path / "model")
    with pytest.raises(UserError, match="EURUSD"):
        load(tmp_path / "model", key="EURGBP")


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_summary_weights_have_correct_signs_in_any_units(estimator_class):
    x, y = make_blobs(1000, separation=1.5)
    summary = estimator_class().partial_fit(1e6 * x + 1e9, y, classes=[0, 1]).summary()
    negative, positive, irrelevant = summary["weights"][1].values()
    assert min(-negative, positive) > max(0.3, abs(irrelevant))
