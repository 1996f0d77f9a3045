"""Each row of the join's table of outcomes."""

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from operators.join.outcomes import EVENT_OUTCOMES, FEATURE_OUTCOMES, LABEL_OUTCOMES
from tests.support.processor import DAY, HOUR, SECOND, START, create_harness, make_feature, make_label, make_stream
from tests.support.records import make_message


def make_filler(ts, count=10):
    """Records that move the feature watermark to `ts`."""
    return [make_feature(f"filler-{ts}-{index}", ts) for index in range(count)]


@pytest.mark.parametrize("delay", [0, 1, 48])
def test_a_label_is_learnt_exactly_delay_events_later(delay):
    harness = create_harness().process_history(*make_stream(200, delay))
    assert [prediction["n"] for prediction in harness.predictions] == [max(0, index - delay) for index in range(200)]
    assert harness.counts == {"features": 200, "labels": 200, "predicted": 200, "learnt": 200}


def test_predictions_say_nothing_until_there_is_something_to_say():
    labels = [make_label(0, 1, "a"), make_label(1, 3, "b")]
    first, second, third = (
        create_harness().process_history([make_feature(index, 2 * index) for index in range(3)], labels).predictions
    )
    assert (first["y"], first["p"], first["proba"]) == (None, None, None)
    assert (second["y"], second["p"], second["proba"]) == ("a", None, None)
    assert third["proba"].keys() == {"a", "b"}
    assert third["p"] == third["proba"][third["y"]] == max(third["proba"].values())


def test_a_label_before_its_feature_is_learnt_just_after_the_prediction():
    harness = create_harness().process_history([make_feature("a", 10), make_feature("b", 11)], [make_label("a", 5)])
    assert [prediction["n"] for prediction in harness.predictions] == [0, 1]
    assert not harness.dead_letters


def test_an_event_expires_and_its_label_is_then_late():
    features = [make_feature("slow", 0), make_feature("quick", 0), *make_filler(HOUR), *make_filler(HOUR + 1)]
    harness = create_harness(label_wait="1h").process_history(
        features, [make_label("quick", HOUR), make_label("slow", HOUR + 2)]
    )
    assert (harness.counts["learnt"], harness.counts["expired"], harness.counts["late"]) == (1, 1, 1)


def test_repeats_are_duplicates_while_waiting_and_after():
    features = [make_feature(7, 0), make_feature("7", 1), make_feature(7, 10)]
    harness = create_harness().process_history(features, [make_label(7, 5, 1), make_label("7", 6, True)])
    assert len(harness.predictions) == harness.counts["learnt"] == harness.counts["duplicate_labels"] == 1
    assert harness.counts["duplicate_features"] == 2


def test_only_the_last_finished_ids_are_remembered():
    harness = create_harness()
    harness.processor.pending_store.header["finished_capacity"] = 50
    harness.process_history(*make_stream(500)).process_history([make_feature(449, DAY), make_feature(450, DAY)])
    assert harness.counts["duplicate_features"] == 1
    assert harness.predictions[-1]["id"] == 449


def test_the_latest_label_wins_until_it_is_learnt_and_then_is_a_dead_letter():
    labels = [make_label("a", 1, "first"), make_label("a", 2, "second"), make_label("a", 20, "third")]
    harness = create_harness().process_history([make_feature("a", 10), make_feature("b", 11)], labels)
    assert harness.predictions[1]["y"] == "second"
    (letter,) = harness.dead_letters
    assert (letter["reason"], letter["value"]) == ("conflicting-label", labels[2].value())


@pytest.mark.parametrize("batch", [1, 1000])
def test_a_label_that_finds_no_feature_is_a_dead_letter(batch):
    orphan = make_label("nobody", 1)
    harness = create_harness(label_wait="1h").process_history(
        make_stream(20, step=HOUR // 10)[0], [orphan], batch_size=batch
    )
    assert [(letter["reason"], letter["value"]) for letter in harness.dead_letters] == [
        ("orphan-label", orphan.value())
    ]


@pytest.mark.parametrize("position", [0, 1, 50])
def test_junk_is_dead_lettered_and_changes_nothing_else(position):
    features, labels = make_stream(100, 3)
    clean = create_harness().process_history(features, labels)
    future = make_message({"id": "soon", "ts": 4 * 10**12, "x": [1, 2, 3]})
    junk = [
        make_feature("odd", position * SECOND, [1.0] * 7),
        make_message(b"\xc1"),
        make_message(None),
        make_message({"id": 1}),
        future,
    ]
    features[position:position], labels[position:position] = (junk, [make_message(b"{"), make_message({"id": 1})])
    harness = create_harness().process_history(features, labels)
    assert harness.predictions == clean.predictions
    assert [letter["reason"] for letter in harness.dead_letters] == ["malformed"] * 7


def test_past_the_budget_all_are_predicted_and_a_sample_is_learnt():
    harness = create_harness(max_waiting=200).process_history(*make_stream(10_000, delay=4000))
    assert harness.counts["predicted"] == 10_000
    assert harness.processor.pending_store.slot_count <= 202
    assert harness.counts["unsampled"] == harness.counts["unsampled_labels"] == 10_000 - harness.counts["learnt"]
    assert harness.counts["learnt"] > 300
    assert harness.alert_kinds.count("limit-waiting") == 1
    assert not harness.dead_letters


def test_a_range_predicts_its_own_features_and_learns_all_their_labels():
    harness = create_harness(start=START + 100 * SECOND, end=START + 200 * SECOND).process_history(
        *make_stream(400, delay=50)
    )
    assert [prediction["id"] for prediction in harness.predictions] == list(range(100, 200))
    assert harness.counts["learnt"] == 100
    assert not harness.dead_letters


def test_joining_by_id_predicts_as_if_co_partitioned():
    features, labels = make_stream(600, delay=7, keys=3)
    ours = [index for index, record in enumerate(features) if record.key() != b"k0"]
    own = create_harness().process_history([features[index] for index in ours], [labels[index] for index in ours])
    by_id = create_harness(by_id=True, label_wait="1m").process_history(
        [features[index] for index in ours], *(labels[index::5] for index in range(5))
    )
    assert by_id.predictions == own.predictions
    assert by_id.counts["unmatched"] + by_id.counts["parked"] == 600 - len(ours)
    assert not by_id.dead_letters


records = st.lists(st.tuples(st.integers(0, 150), st.integers(0, 50) | st.just(10**6), st.integers(0, 2)), max_size=300)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(records, records, st.sampled_from([None, "0"]), st.integers(1, 40))
def test_every_record_ends_in_one_outcome_wherever_batches_are_cut(features, labels, default, batch):
    features = [
        make_feature(id, 100 * (index + ts), [1.0] * (2 + (id == 0))) for index, (id, ts, _) in enumerate(features)
    ]
    labels = [make_label(id, 100 * (index + ts), y) for index, (id, ts, y) in enumerate(labels)]
    whole, cut = (
        create_harness(label_wait="5s", default_label=default, max_waiting=100).process_history(
            features, labels, batch_size=size
        )
        for size in (1000, batch)
    )
    assert (cut.outputs, cut.counts) == (whole.outputs, whole.counts)
    counts = whole.processor.get_status().counts
    assert sum(counts[name] for name in FEATURE_OUTCOMES) == len(features)
    assert sum(counts[name] for name in LABEL_OUTCOMES) == len(labels)
    assert sum(counts[prediction] for prediction in EVENT_OUTCOMES) == len(whole.predictions)
    predicted = [prediction["id"] for prediction in whole.predictions]
    assert len(set(predicted)) == len(predicted)
    assert all(msgpack.unpackb(letter["value"]) for letter in whole.dead_letters)
