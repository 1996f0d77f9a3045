import pytest

from operators import limits
from operators.errors import UserError
from tests.support.processor import SECOND, create_harness, make_feature, make_label, make_stream
from tests.support.records import make_message


def get_operational_alerts(harness):
    return [alert for alert in harness.alerts if "episode" not in alert]


def test_a_healthy_stream_raises_nothing():
    assert (
        get_operational_alerts(create_harness(label_wait="200s").process_history(*make_stream(8000, delay=100))) == []
    )


def test_late_labels_name_label_wait():
    (alert, *_) = get_operational_alerts(create_harness(label_wait="10s").process_history(*make_stream(500, delay=20)))
    assert (alert["kind"], alert["id"]) == ("late-labels", "partition-1")
    assert "raise label-wait from 10s" in alert["message"]


def test_labels_of_one_class_while_most_events_expire_name_default_label():
    features, _ = make_stream(2000)
    harness = create_harness(label_wait="10s").process_history(
        features, [make_label(index, (index + 1) * SECOND) for index in range(0, 2000, 50)]
    )
    (alert,) = get_operational_alerts(harness)
    assert alert["kind"] == "one-class-labels"
    assert "default-label" in alert["message"]


def test_a_run_that_learns_nothing_is_never_silent():
    features, _ = make_stream(2000)
    assert "no-labels" in create_harness(label_wait="10s").process_history(features).alert_kinds
    unmatched = [make_label(f"other-{index}", index * SECOND) for index in range(2000)]
    assert "unmatched-labels" in create_harness().process_history(features, unmatched).alert_kinds


def test_a_stalled_label_topic_raises_one_alert_and_then_recovers():
    features, labels = make_stream(8000)
    harness = create_harness(label_wait="10s").process_history(features, labels[:2000] + labels[6000:])
    stalled, recovered = get_operational_alerts(harness)
    assert (stalled["kind"], recovered["closes"]) == ("labels-stalled", stalled["id"])


def test_a_fall_in_the_share_of_labelled_events_is_alerted():
    features, labels = make_stream(8000)
    harness = create_harness(label_wait="100s").process_history(features, labels[:4000] + labels[4000::12])
    assert [alert["kind"] for alert in get_operational_alerts(harness)] == ["join-rate"]


def damage_stream(kind, features, labels, indexes):
    for index in indexes:
        ts = (index + 1) * SECOND
        if kind == "late-labels":
            labels[index] = make_label(index - 500, ts)
            labels[index - 500] = labels[index - 501]
        elif kind == "conflicting-labels":
            labels[index] = make_label(index - 1, ts, "other")
        elif kind == "unmatched-labels":
            labels[index] = make_label(-index, ts)
        elif kind == "conflicting-ids":
            features[index], labels[index] = make_feature(index - 1, ts), labels[index - 1]
        elif kind == "suspect-times":
            features[index] = make_message({"id": index, "x": [0.0, 0.0, 0.0]})
        else:
            (features if kind == "malformed-features" else labels)[index] = make_message(b"?")


@pytest.mark.parametrize(
    "kind",
    [
        "late-labels",
        "conflicting-labels",
        "unmatched-labels",
        "conflicting-ids",
        "suspect-times",
        "malformed-labels",
        "malformed-features",
    ],
)
@pytest.mark.parametrize(("period", "is_alerted"), [(33, True), (400, False)])
def test_a_loss_of_over_one_percent_is_alerted_by_its_cause(kind, period, is_alerted):
    features, labels = make_stream(9000)
    damage_stream(kind, features, labels, range(3000, 6000, period))
    alerts = get_operational_alerts(create_harness(label_wait="100s").process_history(features, labels))
    kinds = [alert["kind"] for alert in alerts]
    assert kinds[:1] == [kind] * is_alerted
    assert kinds.count("recovered") == len(kinds) / 2


def test_labels_evicted_during_a_feature_outage_name_the_limit():
    _, labels = make_stream(2000)
    assert create_harness(max_waiting=100).process_history([], labels).alert_kinds == ["limit-parked"]


@pytest.mark.parametrize("junk", [None, b"?"])
def test_junk_does_not_stop_an_app_that_has_been_healthy(junk):
    features, labels = make_stream(2100)
    harness = create_harness().process_history([*features[:100], *[make_message(junk)] * 5000, *features[100:]], labels)
    assert (harness.counts["learnt"], len(harness.dead_letters)) == (2100, 5000)
    assert "malformed-features" in harness.alert_kinds


def test_tombstones_do_not_stop_a_new_app():
    features, labels = make_stream(100)
    assert create_harness().process_history([make_message(None)] * 3000 + features, labels).counts["learnt"] == 100


def test_another_event_with_a_known_id_is_a_dead_letter_and_a_redelivery_is_not():
    first, other_key, other_x = make_feature(1, 0), make_feature(1, 1, key=b"other"), make_feature(1, 2, (1, 2, 3))
    harness = create_harness().process_history([first, make_feature(1, 1), other_key], [make_label(1, 2)])
    harness.process_history([other_x, first])
    assert [(letter["reason"], letter["value"]) for letter in harness.dead_letters] == [
        ("conflicting-id", record.value()) for record in (other_key, other_x)
    ]
    assert harness.counts["duplicate_features"] == 4


def test_label_times_that_repeat_the_features_are_pointed_out():
    features, _ = make_stream(1500)
    assert (
        "label-times"
        in create_harness()
        .process_history(features, [make_label(index, index * SECOND, index % 2) for index in range(1500)])
        .alert_kinds
    )


def test_nearly_all_junk_stops_the_processor_unless_told_otherwise():
    junk = [make_message({"transaction": index}) for index in range(1500)]
    with pytest.raises(UserError, match=r"features are malformed \(no id"):
        create_harness().process_history(junk)
    assert len(create_harness(stop_on_junk=False).process_history(junk).dead_letters) == 1500


def exceed_limit(limit):
    if limit == "classes":
        return {}, *make_stream(600, classes=150)
    if limit == "features":
        return (
            {},
            [make_feature(index, index, {f"f{index}-{column}": 1.0 for column in range(300)}) for index in range(6)],
            [],
        )
    if limit == "record-size":
        return {}, [make_feature(1, 0), make_message(b"\x80" * (limits.MAX_RECORD_BYTES + 1))], []
    return {"max_keys": 10} if limit == "keys" else {"model_memory": 1}, *make_stream(6000, keys=6000)


@pytest.mark.parametrize("limit", ["keys", "models", "classes", "features", "record-size"])
def test_past_a_limit_it_says_so_once_and_keeps_predicting(limit):
    settings, features, labels = exceed_limit(limit)
    harness = create_harness(**settings).process_history(features, labels, batch_size=500)
    assert harness.alert_kinds.count(f"limit-{limit}") == 1
    assert len(harness.predictions) == len(features) - (limit == "record-size")
