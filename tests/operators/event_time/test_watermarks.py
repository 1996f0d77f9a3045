import msgpack
import numpy as np
import pytest

from tests.support.processor import DAY, HOUR, SECOND, START, create_harness, make_feature, make_label, make_stream
from tests.support.records import NOW, make_message


def replace_timestamp(record, ts):
    return make_message(msgpack.unpackb(record.value()) | {"ts": ts}, record.key())


def sort_by_time(features, labels):
    return sorted(labels + features, key=lambda record: msgpack.unpackb(record.value())["ts"])


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("position", [0, 100])
@pytest.mark.parametrize("ts", [NOW, START + 200 * SECOND, 1])
def test_one_outlier_timestamp_costs_no_other_event_its_label(side, position, ts):
    inputs = make_stream(300, delay=20)
    inputs[side][position] = replace_timestamp(inputs[side][position], ts)
    harness = create_harness(label_wait="30s").process_history(*inputs)
    assert (harness.counts["learnt"], harness.predictions[-1]["n"]) == (300, 279)


@pytest.mark.parametrize("position", [0, 100, 101])
def test_nor_when_records_arrive_one_by_one(position):
    records = sort_by_time(*make_stream(150, delay=20))
    records[position] = replace_timestamp(records[position], NOW)
    assert create_harness(label_wait="30s").process_live(*records).counts["learnt"] == 150


def test_a_wrong_future_time_does_not_keep_other_events_from_expiring():
    features, labels = make_stream(300)
    features[5] = replace_timestamp(features[5], NOW)
    harness = create_harness(label_wait="30s").process_live(*features[:6])
    assert harness.process_history(features[6:], labels[9::10]).counts["waiting"] <= 36


def test_events_just_after_a_real_gap_get_their_whole_wait():
    features, labels = make_stream(10)
    later_features = [make_feature(f"later-{index}", 30 * DAY + index * HOUR // 10) for index in range(50)]
    later_labels = [make_label(f"later-{index}", 30 * DAY + (index + 9) * HOUR // 10) for index in range(50)]
    harness = create_harness(label_wait="1h").process_live(
        *sort_by_time(features + later_features, labels[:5] + later_labels)
    )
    assert (harness.counts["expired"], harness.counts["learnt"]) == (5, 55)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("length", [3, 10, 1000, 5000])
def test_records_with_no_time_in_history_take_their_neighbours_and_not_the_load_time(side, length):
    inputs = make_stream(8000, delay=20, step=HOUR)
    for index in range(100, 100 + length):
        fields = msgpack.unpackb(inputs[side][index].value())
        inputs[side][index] = make_message({name: fields[name] for name in fields.keys() - {"ts"}}, b"k0")
    harness = create_harness().process_history(*inputs)
    assert harness.counts["suspect_times"] == length
    assert harness.counts["learnt"] >= 8000 - length
    assert max(prediction["ts"] for prediction in harness.predictions) < START + 8000 * HOUR
    assert [prediction["n"] for prediction in harness.predictions[-3:]] == [
        harness.counts["learnt"] - count for count in (23, 22, 21)
    ]


def test_features_stamped_ahead_of_kafka_expire_no_event_and_no_early_label():
    features, labels = make_stream(300, delay=300)
    skewed = [
        make_message({"id": f"skewed{index}", "ts": START + HOUR + index, "x": [0.0] * 3}, b"k", START + 300 * SECOND)
        for index in range(10)
    ]
    harness = create_harness(label_wait="30m").process_history(features[:290], labels[290:]).process_history(skewed)
    assert harness.process_history(features[290:], labels[:290]).counts["learnt"] == 300


@pytest.mark.parametrize("has_live_traffic", [False, True])
def test_history_loaded_into_a_running_app_waits_for_its_labels(has_live_traffic):
    harness, (features, labels) = create_harness(), make_stream(5000, step=HOUR)
    if has_live_traffic:
        times = range(NOW - START - 100, NOW - START)
        harness.process_history([make_feature(ts, ts) for ts in times], [make_label(ts, ts + 1) for ts in times])
    assert (
        harness.process_history(features).process_history([], labels).counts["learnt"] == 5000 + 100 * has_live_traffic
    )


@pytest.mark.parametrize(("outage", "spacing"), [(2000, 1), (2000, 500), (600, 1), (150, 1)])
def test_a_backlog_stamped_as_it_is_sent_makes_no_false_default(outage, spacing):
    """The label source is down for `outage` seconds, and then sends a label every `spacing` ms until it catches up."""
    features, _ = make_stream(8000)
    labels, sent_at = [], 0
    for index in range(0, 7900, 5):
        known_at = (index + 10) * SECOND
        sent_at = max(
            sent_at + spacing, (2000 + outage) * SECOND if 0 <= known_at - 2000 * SECOND < outage * SECOND else known_at
        )
        labels.append(make_label(index, sent_at))
    harness = create_harness(default_label="0", label_wait="100s").process_history(features, labels)
    assert "late" not in harness.counts
    assert harness.counts["waiting"] < 250


@pytest.mark.parametrize("labels_per_day", [50, 5000])
def test_daily_label_files_in_random_order_make_no_false_default(labels_per_day):
    rng, count = np.random.default_rng(0), 6 * labels_per_day
    features, _ = make_stream(count, step=DAY // labels_per_day)
    times = np.arange(count) * (DAY // labels_per_day) + rng.integers(HOUR, 47 * HOUR, count)
    labels = [make_label(int(index), int(times[index])) for index in np.lexsort((rng.random(count), times // DAY))]
    counts = create_harness(default_label="0", label_wait="2d").process_history(features, labels).counts
    assert counts["learnt"] > count / 2
    assert "defaulted" not in counts


def test_a_lagging_label_partition_holds_expiry_and_is_named_but_an_empty_one_does_not():
    features, labels = make_stream(2000)
    harness = create_harness(default_label="0", label_wait="100s", by_id=True)
    harness.process_history(features, labels[::4], labels[1:1000:4], [])
    assert 1000 < harness.counts["waiting"] < 1200
    (alert,) = (alert for alert in harness.alerts if alert["kind"] == "labels-stalled")
    assert "partition 1 " in alert["message"]
    harness.process_history([], [], labels[1001::4], [])
    assert "late" not in harness.counts
    assert harness.counts["waiting"] < 120


def test_a_label_partition_that_never_returns_holds_expiry_only_for_a_time():
    features, labels = make_stream(3000)
    harness = create_harness(default_label="0", label_wait="100s", by_id=True)
    assert harness.process_history(features, labels[::4], labels[1:200:4]).counts["waiting"] < 120


def test_date_only_labels_are_not_mistaken_for_copies_of_the_feature_time():
    features = [make_feature(index, index // 2000 * DAY) for index in range(8000)]
    labels = sort_by_time([], [make_label(index, (index // 2000 + index % 5) * DAY) for index in range(8000)])
    harness = create_harness()
    process_batch, verdicts = harness.processor.process_batch, []

    def record_verdict(batch):
        entry, result = process_batch(batch)
        verdicts.append(result.status.has_repeated_label_times)
        return entry, result

    harness.processor.process_batch = record_verdict
    assert harness.process_history(features, labels, batch_size=100).counts["learnt"] == 8000
    assert not any(verdicts)


def make_fraud_stream(count, rate, longest_delay):
    rng = np.random.default_rng(1)
    is_bad = rng.random(count) < rate
    x = rng.normal(size=(count, 2)) + is_bad[:, None]
    known = {int(index): int(index + rng.integers(1, longest_delay)) for index in np.flatnonzero(is_bad)}
    labels = [make_label(index, known[index] * SECOND) for index in sorted(known, key=known.get)]
    return [make_feature(index, index * SECOND, x[index].tolist()) for index in range(count)], labels


@pytest.mark.parametrize("max_waiting", [2_000_000, 100], ids=["all wait", "a twentieth waits"])
def test_default_labels_keep_the_probabilities_true_to_the_rate(max_waiting):
    settings = {"model": ("logistic",), "positive_class": "1", "max_waiting": max_waiting}
    harness = create_harness(default_label="0", label_wait="2000s", **settings).process_history(
        *make_fraud_stream(40_000, 0.05, 2000)
    )
    assert np.mean([prediction["score"] for prediction in harness.predictions[20_000:]]) == pytest.approx(0.05, rel=0.4)
    assert "late" not in harness.counts


def test_with_a_default_every_event_is_learnt_when_its_wait_ends():
    harness = create_harness(default_label="0", label_wait="100s").process_history(*make_fraud_stream(2000, 0.2, 100))
    assert [prediction["n"] for prediction in harness.predictions[:1800]] == [
        max(0, index - 100) for index in range(1800)
    ]


def test_a_dead_or_lagging_label_source_creates_no_defaults():
    features, labels = make_fraud_stream(2000, 0.2, 100)
    harness = create_harness(default_label="0", label_wait="100s").process_history(features)
    assert harness.counts["waiting"] == 2000
    labels[3] = replace_timestamp(labels[3], NOW)
    harness.process_live(*labels)
    assert harness.counts["learnt"] + harness.counts.get("held", 0) == len(labels)
    assert harness.counts["defaulted"] > 1400
