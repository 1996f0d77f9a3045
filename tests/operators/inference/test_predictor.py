"""An exported model predicts a raw record as the processor that exported it does."""

import copy

import msgpack
import numpy as np
import pytest

from operators.columnar.raw_records import RawRecords
from operators.config import ModelConfig, ProcessorConfig
from operators.errors import UserError
from operators.estimators import load
from operators.event_time.merge import DRAINED
from operators.features.deserializer import RecordDeserializer
from operators.inference.model_file import read_model_file, write_model_file
from operators.inference.model_file_contents import ModelFile
from operators.processor.model_export import export_models
from operators.processor.partition_processor import PartitionProcessor
from operators.serde.output_serializer import OutputSerializer
from operators.serde.record_format import RecordFormat
from tests.support.records import NOW, make_message

# No probe crosses an update of the `flag-rate` threshold, which happens every 50 scored predictions.
TRAINING_COUNT, PROBE_COUNT = 308, 34

# By name: the field settings, and a function from an id, a time and the features to a record.
RECORD_LAYOUTS = {
    "standard": ({}, lambda id, ts, x: {"id": id, "ts": ts, "x": x}),
    "list": ({}, lambda id, ts, x: {"id": id, "ts": ts, "x": [x["amount"], x["card"]["age"]]}),
    "own-fields": (
        {"id_field": "ref", "time_field": "at", "label_id_field": "id", "exclude": ("card.*",)},
        lambda id, ts, x: {"ref": id, "at": ts, "y": id % 2, **x},
    ),
    "include": ({"include": ("amount", "country")}, lambda id, ts, x: {"id": id, "ts": ts, **x}),
    "features-field": (
        {"features_field": "event.data", "exclude": ("country",)},
        lambda id, ts, x: {"id": id, "ts": ts, "amount": -id, "event": {"data": x}},
    ),
}
DECISION_SETTINGS = [{}, {"threshold": 0.2}, {"flag_rate": 0.15}]


class App:
    """A processor, trained on records of one layout."""

    def __init__(self, layout, path, **settings):
        field_settings, self.make_record = RECORD_LAYOUTS[layout]
        record_format = RecordFormat(**field_settings)
        model_config = ModelConfig(model=("logistic",), **{"positive_class": "TRUE"} | settings)
        self.processor = PartitionProcessor(ProcessorConfig(model_config=model_config, record_format=record_format))
        self.deserializer, self.path = RecordDeserializer(record_format), path
        rng, records, labels = np.random.default_rng(0), [], []
        for id in range(TRAINING_COUNT + PROBE_COUNT):
            amount, age, noise = rng.normal(size=3).tolist()
            features = {"amount": amount, "country": ["PT", "GB"][id % 2], "card": {"age": age}}
            records.append(self.make_record(id, NOW + 2 * id, features))
            labels.append(
                make_message({"id": id, "ts": NOW + 2 * id + 1, "y": amount + noise > 0}, b"k", NOW + 2 * id + 1)
            )
        self.process_records(records[:TRAINING_COUNT], labels[:TRAINING_COUNT])
        self.probes = records[TRAINING_COUNT:]
        write_model_file(path, ModelFile(*export_models(self.processor)))

    def process_records(self, records, labels=(), key=b"k"):
        merger, messages = self.processor.create_input_merger(dict), [make_message(record, key) for record in records]
        features = self.deserializer.deserialize_features(
            RawRecords.from_messages(messages), self.processor.feature_encoder
        )
        merger.features.append_rows(features, messages)
        if labels:
            merger.labels[0].append_rows(self.deserializer.deserialize_labels(RawRecords.from_messages(labels)), labels)
        for buffer in merger.inputs:
            buffer.fetch_status = DRAINED
        _, result = self.processor.process_batch(merger.take_batch(10_000))
        values = OutputSerializer("msgpack").serialize_predictions(result.predictions, result.classes)
        return list(map(msgpack.unpackb, values))


def approximate_proba(published):
    return pytest.approx({False: 1 - published["score"], True: published["score"]}, abs=1e-6)


@pytest.mark.parametrize("settings", DECISION_SETTINGS, ids=str)
@pytest.mark.parametrize("layout", RECORD_LAYOUTS)
def test_exported_model_predicts_what_the_processor_publishes_next(layout, settings, tmp_path):
    app = App(layout, tmp_path / "model", **settings)
    file, estimator = read_model_file(app.path), load(app.path, "k")
    predictions = file.predictor.predict_records(file.select_model(b"k"), app.probes)
    published = app.process_records(app.probes)
    for record, prediction, expected in zip(app.probes, predictions, published, strict=True):
        assert prediction.y == estimator.predict_one(record) == expected["y"]
        assert prediction.proba == estimator.predict_proba_one(record) == approximate_proba(expected)
        assert prediction.score == pytest.approx(expected["score"], abs=1e-6)
    expected_y = [expected["y"] for expected in published]
    columns = {name: [record[name] for record in app.probes] for name in app.probes[0]}
    assert estimator.predict(app.probes).tolist() == estimator.predict(columns).tolist() == expected_y
    assert estimator.score(app.probes, expected_y) == 1
    assert (expected_y != [expected["score"] > 0.5 for expected in published]) == bool(settings)


@pytest.mark.parametrize("layout", RECORD_LAYOUTS)
def test_bare_features_predict_like_their_record(layout, tmp_path):
    app, features = App(layout, tmp_path / "model"), {"amount": 0.7, "country": "GB", "card": {"age": 1.5}}
    estimator = load(app.path, "k")
    actual = estimator.predict_proba_one([0.7, 1.5] if layout == "list" else features)
    assert actual == estimator.predict_proba_one(app.make_record(0, NOW, features))


def test_loaded_model_keeps_its_predictor_through_training_and_saving(tmp_path):
    app = App("own-fields", tmp_path / "model", threshold=0.2)
    estimator = copy.deepcopy(load(app.path, "k"))
    estimator.learn_one(app.probes[0] | {"new": 1.5}, True)
    estimator.partial_fit(app.probes, [True] * len(app.probes)).save(tmp_path / "saved")
    saved = read_model_file(tmp_path / "saved")
    assert saved.predictor == read_model_file(app.path).predictor
    assert sorted(saved.get_feature_names(saved.trained_models[0])) == ["amount", "country=GB", "country=PT", "new"]
    assert saved.accepts_records


def test_prediction_leaves_the_feature_encoder_unchanged(tmp_path):
    file = read_model_file(App("standard", tmp_path / "model").path)
    model = file.select_model(b"k")
    columns = model.feature_encoder.to_dict()
    records = [{"x": {"amount": 1.0, "country": "FR", "new": 2}}, {"x": {"amount": 1.0}}]
    with_unknown, without_unknown = file.predictor.predict_records(model, records)
    assert with_unknown == without_unknown
    assert model.feature_encoder.to_dict() == columns


def test_unknown_key_gets_the_shared_model(tmp_path):
    app = App("standard", tmp_path / "model", own_model_after=100)
    (published,) = app.process_records(app.probes[:1], key=b"new")
    assert load(app.path, "new").predict_proba_one(app.probes[0]) == approximate_proba(published)
    assert load(app.path, "k").predict_proba_one(app.probes[0]) != approximate_proba(published)


@pytest.mark.parametrize(
    ("layout", "record", "message"),
    [
        ("standard", {"id": 1}, "Record 1: no features"),
        ("standard", {"x": [1.0, 2.0]}, "Record 1 has a list of 2 features"),
        ("list", {"x": [1.0, 2.0, 3.0]}, "a list of 3 features, and this model learnt lists of 2"),
        ("list", {"x": {"amount": 1.0}}, "Record 1 has named features"),
    ],
)
def test_invalid_record_is_rejected(layout, record, message, tmp_path):
    app = App(layout, tmp_path / "model")
    file = read_model_file(app.path)
    with pytest.raises(UserError, match=message):
        file.predictor.predict_records(file.select_model(b"k"), [app.probes[0], record])
