"""Columns, field types, classes and forms follow recent records, for any batching and across a restore."""

from itertools import batched

import numpy as np
import pytest

from operators import limits
from operators.columnar.raw_records import RawRecords
from operators.event_time.merge import DRAINED
from operators.features.deserializer import RecordDeserializer
from operators.join.forms import MAX_FORM_VOTES
from operators.processor.model_export import export_models
from tests.support.processor import SECOND, create_harness, make_feature, make_label

SETTINGS = {"model": ("logistic",)}


def make_records(rows, labels, delay=0):
    features = [make_feature(index, index * SECOND, x) for index, x in enumerate(rows)]
    return features, [make_label(index, (index + delay) * SECOND + 1, y) for index, y in enumerate(labels)]


def process_rows(rows, labels, delay=0, **settings):
    """Also check that batch sizes, read sizes and a replay of the changelog change nothing."""
    records, settings = make_records(rows, labels, delay), SETTINGS | settings
    harness, small_batches = (
        create_harness(**settings).process_history(*records, batch_size=50_000),
        create_harness(**settings),
    )
    checkpoint = small_batches.create_checkpoint()
    assert small_batches.process_history(*records, batch_size=173, read_size=311).outputs == harness.outputs
    restored = small_batches.restore_checkpoint(checkpoint).restore_checkpoint()
    assert restored.create_checkpoint()[0] == harness.create_checkpoint()[0]
    return harness


def compute_final_error(harness, labels):
    return np.mean([prediction["y"] != labels[prediction["id"]] for prediction in harness.predictions[-500:]])


def make_payments(make_junk, count=3600):
    rng = np.random.default_rng(0)
    channels = [["web", "store", "wallet", "phone"][rng.integers(2 if row < 1500 else 4)] for row in range(count)]
    rows = [{"debug": make_junk(row), "net": rng.normal(), "via": via} for row, via in enumerate(channels)]
    for row in rows[2500:]:
        row["late"] = rng.normal()
    return rows, [int(via in ("web", "wallet")) for via in channels]


JUNK = {
    "one record": lambda row: {f"f{index}": 1 for index in range(1100 * (row == 100))},
    "first record": lambda row: {f"f{index}": 1 for index in range(1100 * (row == 0))},
    "first record that fits": lambda row: {f"f{index}": "u" for index in range(900 * (row == 0))},
    "burst of names": lambda row: {f"f{row}-{index}": 1 for index in range(50 * (100 <= row < 130))},
    "repeated record": lambda row: {f"f{index}": 1 for index in range(1100 * (100 <= row < 105))},
    "map by id": lambda row: {f"id{row}-{index}": 1 for index in range(8)},
}


@pytest.mark.parametrize("junk", JUNK)
def test_junk_fields_keep_no_column(junk):
    rows, labels = make_payments(JUNK[junk])
    harness = process_rows(rows, labels, delay=20)
    store = harness.processor.model_store
    assert sorted(store.feature_encoder.names) == ["late", "net", "via=phone", "via=store", "via=wallet", "via=web"]
    assert store.feature_count == 6
    assert compute_final_error(harness, labels) < 0.01


def test_records_read_ahead_of_a_checkpoint_are_counted_once():
    rows = [{"a": 1.0, "b": "7", "junk": JUNK["one record"](100 * (row in (5, 6)))} for row in range(9)]
    rows[5]["b"] = rows[6]["b"] = "7.5"
    features, _ = make_records(rows, [])
    harness = create_harness(**SETTINGS)
    merger = harness.processor.create_input_merger(lambda _: {})
    deserializer = RecordDeserializer(harness.processor.config.record_format)
    batch = deserializer.deserialize_features(RawRecords.from_messages(features), harness.processor.feature_encoder)
    merger.features.append_rows(batch, features)
    for buffer in merger.inputs:
        buffer.fetch_status = DRAINED
    processed_count = len(harness.processor.process_batch(merger.take_batch(6))[1].predictions.ts)
    restored = harness.restore_checkpoint().process_history(features[processed_count:])
    expected = create_harness(**SETTINGS).process_history(features)
    assert 0 < processed_count < 7
    for result in (restored, expected):
        encoder = result.processor.model_store.feature_encoder
        assert (encoder.names, encoder.type_scores) == (["a", "b=7", "b"], {"b": 98})


def test_amounts_as_text_are_learnt_and_exported_as_numbers():
    rng = np.random.default_rng(0)
    amounts = [round(rng.uniform(1, 500), rng.choice([0, 2])) for _ in range(1500)]
    labels = [int(amount > 250) for amount in amounts]
    harness = process_rows([{"amount": f"{amount:g}"} for amount in amounts], labels)
    assert compute_final_error(harness, labels) < 0.04
    predictor, (trained,) = export_models(harness.processor)
    assert [each.y for each in predictor.predict_records(trained, [{"x": {"amount": x}} for x in ("20", "480")])] == [
        0,
        1,
    ]


@pytest.mark.parametrize("by_id", [False, True])
def test_unjoined_labels_take_no_class(by_id):
    features, labels = make_records([[float(row % 2)] for row in range(300)], [row % 2 for row in range(300)])
    harness = create_harness(max_waiting=2000, by_id=by_id)
    junk = [make_label(f"unknown{index}", 0, f"comment {index}") for index in range(40_000)]
    checkpoint = harness.create_checkpoint()
    for chunk in batched(junk, 5000, strict=True):
        harness.process_history([], list(chunk))
    harness.process_history([], labels[:50]).process_history(features, labels[50:], batch_size=20)
    assert harness.processor.model_store.label_encoder.labels == [0, 1]
    assert harness.counts["learnt"] == 300
    assert len(harness.processor.pending_store.label_dictionary.labels) < 8000
    assert harness.restore_checkpoint(checkpoint).create_checkpoint()[0] == harness.create_checkpoint()[0]


@pytest.mark.parametrize("delay", [-30, 5])
@pytest.mark.parametrize("repeat_count", [1, 2])
def test_a_repeated_label_replaces_a_junk_class(repeat_count, delay):
    labels = [f"comment {row // repeat_count}" for row in range(200)] + [row % 2 for row in range(1200)]
    harness = process_rows([[float(row % 2)] for row in range(len(labels))], labels, delay)
    assert compute_final_error(harness, labels) == 0
    assert {letter["reason"] for letter in harness.dead_letters} == {"too-many-classes"}
    assert len(harness.dead_letters) <= 102
    assert all(prediction["y"] not in (0, 1) for prediction in harness.predictions[:170])


def test_a_held_label_is_not_learnt_as_the_class_that_replaces_it():
    labels = [f"comment {row}" for row in range(99)] + ["fraud"] * 3 + ["ok"] * 400
    harness = process_rows([[1.0]] * len(labels), labels, default_label="ok", label_wait="200s")
    store = harness.processor.model_store
    counts = dict(zip(store.get_classes(2), store.class_counts[2].tolist(), strict=False))
    assert counts[store.label_encoder.indexes["fraud"]] == 2


def test_all_of_the_maximum_number_of_classes_are_learnt():
    labels = [*range(limits.MAX_CLASSES), *[0, 1] * 50]
    assert process_rows([[1.0]] * len(labels), labels).counts["learnt"] == len(labels)


FORMS = {"short": lambda x: [x], "long": lambda x: [x, 1.0, 2.0], "named": lambda x: {"a": x, "b": 1.0}}


def process_forms(forms):
    labels = np.random.default_rng(0).integers(2, size=len(forms)).tolist()
    harness = process_rows([FORMS[form](float(y)) for form, y in zip(forms, labels, strict=True)], labels, delay=5)
    assert compute_final_error(harness, labels) < 0.01
    return harness, [alert["message"] for alert in harness.alerts if alert["kind"] == "form-changed"]


@pytest.mark.parametrize(
    ("old", "new", "width", "change"),
    [
        ("short", "long", 3, "a list of 1 to a list of 3"),
        ("long", "short", 1, "a list of 3 to a list of 1"),
        ("long", "named", 2, "a list of 3 to named"),
        ("named", "short", 1, "named to a list of 1"),
    ],
)
def test_a_lasting_change_of_form_is_accepted(old, new, width, change):
    harness, messages = process_forms([old] * 1500 + [new] * 1200)
    assert harness.counts["malformed_features"] == MAX_FORM_VOTES
    assert harness.processor.model_store.feature_count == width
    assert messages == [f"Features have changed from {change}."]


def test_both_forms_are_accepted_during_a_rolling_upgrade():
    harness, messages = process_forms(["short"] * 100 + ["short", "long"] * 1200)
    assert harness.counts["malformed_features"] < 2 * MAX_FORM_VOTES
    assert len(messages) == 1


@pytest.mark.parametrize(("burst_length", "alert_count"), [(MAX_FORM_VOTES, 0), (50, 2)])
def test_a_burst_of_another_form_leaves_the_models_at_their_width(burst_length, alert_count):
    harness, messages = process_forms(["short"] * 100 + ["long"] * burst_length + ["short"] * 1100)
    assert harness.counts["malformed_features"] == MAX_FORM_VOTES
    assert (harness.processor.model_store.feature_count, len(messages)) == (1, alert_count)


@pytest.mark.parametrize("seed", range(2))
def test_auto_survives_every_kind_of_junk_at_once(seed):
    rng, rows, labels = np.random.default_rng(seed), [], []
    while len(rows) < 3200:
        fault, length = rng.integers(8), rng.choice([1, 4, 30, 120])
        for row in range(len(rows), len(rows) + length):
            x = {"net": row % 2 + rng.normal(), "fee": ["3", "4.5", 6, "u", None][rng.integers(2 + fault // 2)]}
            junk = {f"id{row // 2}-{index}": "u" for index in range(3 * (fault == 0 and row < 900))}
            rows.append([1.0] * (1 + length % 7) if fault == 1 else x | junk | {"tags": ["a", "7"][: row % 3]})
            labels.append(row % 2)
    rows[0] = {f"a{index}": 1.0 for index in range(100)}
    harness = process_rows(rows, labels, delay=40, model=("auto",))
    assert harness.processor.model_store.feature_count < 32
    assert all(0 <= prediction["p"] <= 1 for prediction in harness.predictions[100:])


def test_scored_labels_keep_their_class_when_its_index_is_reused():
    labels = [f"comment {row}" for row in range(100)] + ["fraud", "ok"] * 100
    harness = create_harness(model=("auto",))
    harness.processor.score_labels, process_batch, scored = True, harness.processor.process_batch, []

    def record_scored_labels(batch):
        entry, result = process_batch(batch)
        scored.extend(result.classes[index] for index in result.scored_labels.y)
        return entry, result

    harness.processor.process_batch = record_scored_labels
    harness.process_history(*make_records([[float(row % 2)] for row in range(len(labels))], labels))
    assert scored == labels[:100] + labels[102:]
    assert [prediction["y"] for prediction in harness.predictions[-20:]] == labels[-20:]
