import numpy as np
import pytest

from operators.errors import UserError
from tests.support.processor import SECOND, create_harness, make_config, make_feature, make_label, make_stream

SETTINGS = {
    "model": ("logistic", "lambda-perceptron"),
    "label_wait": "40s",
    "positive_class": "1",
    "flag_rate": 0.2,
    "signal_every": 10,
    "own_model_after": 20,
}


def make_irregular_stream(count, start=0):
    """Features by name that come and go, new classes and keys, and labels that are early, late or missing."""
    rng = np.random.default_rng(start)
    features, labels = [], []
    for index in range(start, start + count):
        y = int(rng.integers(2 + min(2, index // 300)))
        x = {"amount": y + rng.normal(), "shop": f"s{rng.integers(1 + index // 100)}"}
        key = b"k%d" % rng.integers(1 + index // 150)
        features.append(make_feature(index, index * SECOND, x | ({"extra": rng.normal()} if index > 400 else {}), key))
        labels.append((index + int(rng.integers(-5, 50)), index if rng.random() < 0.95 else -index, y))
    return features, [make_label(id, ts * SECOND, y) for ts, id, y in sorted(labels)]


@pytest.mark.parametrize(("batch", "read"), [(1, 10_000), (7, 13), (333, 1)])
def test_results_do_not_depend_on_where_batches_are_cut(batch, read):
    inputs = make_irregular_stream(700)
    whole = create_harness(**SETTINGS).process_history(*inputs, batch_size=10_000)
    assert all(whole.outputs)
    assert (
        create_harness(**SETTINGS).process_history(*inputs, batch_size=batch, read_size=read).outputs == whole.outputs
    )


@pytest.mark.parametrize("snapshot_after", [0, 250, 700])
def test_a_snapshot_and_the_changelog_after_it_give_the_same_processor(snapshot_after):
    harness = create_harness(**SETTINGS).process_history(*make_irregular_stream(snapshot_after), batch_size=50)
    checkpoint = harness.create_checkpoint()
    harness.process_history(*make_irregular_stream(700 - snapshot_after, snapshot_after), batch_size=50)
    harness.change_settings(**SETTINGS | {"model": ("lambda-perceptron", "lda"), "label_wait": "45s"})
    restored = harness.restore_checkpoint(checkpoint)
    for output in harness.outputs:
        output.clear()
    assert (
        restored.process_history(*make_irregular_stream(400, 700)).outputs
        == harness.process_history(*make_irregular_stream(400, 700)).outputs
    )
    assert restored.counts == harness.counts


def test_a_key_is_unaffected_by_the_others():
    features, labels = make_stream(900, delay=5, keys=3, classes=3)
    together = [
        prediction
        for prediction in create_harness().process_history(features, labels).predictions
        if prediction["key"] == "k1"
    ]
    alone = create_harness().process_history(
        *([record for record in side if record.key() == b"k1"] for side in (features, labels))
    )
    assert alone.predictions == together


def test_signals_summarise_the_labels_since_the_last():
    features, labels = make_stream(300, delay=10)
    harness = create_harness(signal_every=100).process_history(features, labels)
    truth = np.random.default_rng(0).integers(2, size=300)
    wrong = np.array([prediction["y"] for prediction in harness.predictions]) != truth
    assert [signal["n"] for signal in harness.signals] == [100, 200, 300]
    assert [signal["error"] for signal in harness.signals] == pytest.approx(wrong.reshape(3, 100).mean(axis=1))
    assert all(0.1 <= signal["lambda"] <= 0.881 and signal["memory"] > 1 for signal in harness.signals)


def test_a_model_with_several_lambdas_reports_each():
    (signal,) = create_harness(model=("lda",)).process_history(*make_stream(100)).signals
    assert len(signal["parts"]) == 3
    assert all(part.keys() == {"lambda", "gradient", "memory"} for part in signal["parts"].values())


def test_a_threshold_or_a_flag_rate_decides_y():
    inputs = make_stream(6000)
    strict = (
        create_harness(model=("logistic",), positive_class="1", threshold=0.9).process_history(*inputs).predictions[20:]
    )
    assert all(
        (prediction["y"] == 1) == (prediction["score"] >= 0.9) and prediction["score"] == prediction["proba"]["1"]
        for prediction in strict
    )
    flagged = (
        create_harness(model=("logistic",), positive_class="true", flag_rate=0.1).process_history(*inputs).predictions
    )
    assert np.mean([prediction["y"] == 1 for prediction in flagged[1000:]]) == pytest.approx(0.1, abs=0.02)


def test_a_challenger_changes_nothing_and_is_promoted_with_its_waiting_events():
    features, labels = make_stream(600, delay=30)
    both, alone = create_harness(model=("lambda-perceptron", "logistic")), create_harness(model=("logistic",))
    for harness in (both, alone):
        harness.process_history(features[:300], labels[:269])
    assert both.predictions == create_harness().process_history(features[:300], labels[:269]).predictions
    assert [signal["challengers"]["logistic"]["error"] for signal in both.signals] == [
        signal["error"] for signal in alone.signals
    ]
    both.change_settings(model=("logistic",))
    for harness in (both, alone):
        harness.process_history(features[300:], labels[269:])
    assert both.predictions[300:] == alone.predictions[300:]
    assert both.counts["learnt"] == 600
    assert "model-dropped" in both.alert_kinds


@pytest.mark.parametrize("settings", [{"model": ("logistic",)}, {"scale": False}])
def test_a_model_that_the_state_does_not_hold_is_refused(settings):
    with pytest.raises(UserError, match="Carry on with --model lambda-perceptron;"):
        create_harness().process_history(*make_stream(10)).processor.configure(make_config(**settings))


def test_a_sparse_key_is_answered_by_the_shared_model_until_it_has_enough_labels():
    harness = create_harness(own_model_after=50).process_history(*make_stream(400, keys=400))
    assert harness.processor.model_store.model_count == 2
    newcomer = harness.process_history([make_feature("new", 500 * SECOND, [2.0, 0.0, 0.0], b"never seen")]).predictions[
        -1
    ]
    assert (newcomer["n"], newcomer["y"]) == (0, 0)
    assert (
        create_harness(own_model_after=50).process_history(*make_stream(400, keys=3)).processor.model_store.model_count
        == 5
    )
