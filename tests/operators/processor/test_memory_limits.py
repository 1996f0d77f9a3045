"""`model-memory` and `waiting-memory` bound the arrays that the stores really hold."""

import numpy as np
import pytest

from tests.support.processor import SECOND, create_harness, make_feature, make_label, make_stream

MEGABYTE = 1 << 20


def measure_models(harness):
    store = harness.processor.model_store
    return sum(matrix.rows[: store.model_count].nbytes for matrix in store.state_matrices)


def measure_pending_events(harness):
    store = harness.processor.pending_store
    arrays = [store.slots, store.routes, store.features]
    arrays += [*(stored.table, stored.proba, stored.contexts) for stored in store.predictions.values()]
    return sum(array[: store.slot_count].nbytes for array in arrays)


def make_keyed_stream(growth):
    """1,000 keys, of which `busy` has the most labels. Then every model grows, by features or by classes."""
    rng, features, labels = np.random.default_rng(0), [], []
    for index in range(3000):
        key = b"busy" if index % 5 == 0 else b"k%d" % (index % 1000)
        x, y = {"amount": index % 2 + rng.normal()}, index % 2
        if index >= 2500 and growth == "features":
            x |= {f"extra{column}": rng.normal() for column in range(100)}
        elif index >= 2500:
            key, y = b"busy", index % 20
        features.append(make_feature(index, index * SECOND, x, key))
        labels.append(make_label(index, (index + 200) * SECOND, y, key))
    return features, labels


@pytest.mark.parametrize("growth", ["features", "classes"])
def test_models_are_evicted_to_stay_within_model_memory(growth):
    inputs, settings = make_keyed_stream(growth), {"model": ("logistic",), "model_memory": 2}
    harness = create_harness(**settings).process_history(*inputs)
    assert MEGABYTE < measure_models(harness) == harness.processor.get_status().model_bytes <= 2 * MEGABYTE
    assert harness.alert_kinds.count("limit-models") == 1
    assert harness.counts["learnt"] == 3000
    store = harness.processor.model_store
    assert store.model_table["label_count"][store.key_table["model"][store.keys[b"busy"]]] >= 600
    small_batches = create_harness(**settings)
    checkpoint = small_batches.create_checkpoint()
    assert small_batches.process_history(*inputs, batch_size=77).outputs == harness.outputs
    assert small_batches.restore_checkpoint(checkpoint).create_checkpoint()[0] == harness.create_checkpoint()[0]


@pytest.mark.parametrize("model", [("auto",), ("logistic", "qda")])
@pytest.mark.parametrize("by_id", [False, True])
def test_pending_events_stay_within_waiting_memory_as_classes_appear(model, by_id):
    features, labels = make_stream(9000, delay=5000, classes=100)
    labels[:0] = [make_label(f"unmatched{index}", 0, 0) for index in range(3000 * by_id)]
    settings = {"model": model, "waiting_memory": 1, "by_id": by_id}
    harness = create_harness(**settings).process_history(features[:8000], labels[:-8000], batch_size=20_000)
    assert len(harness.processor.model_store.label_encoder.labels) >= 30  # Only sampled labels take a class.
    assert harness.processor.get_status().pending_bytes <= MEGABYTE
    assert MEGABYTE / 8 < measure_pending_events(harness) <= MEGABYTE
    small_batches = create_harness(**settings).process_history(features[:8000], labels[:-8000], batch_size=300)
    assert small_batches.outputs == harness.outputs
    assert harness.counts["predicted"] == 8000


def test_pending_events_stay_within_waiting_memory_as_features_appear():
    features = [
        make_feature(index, index, {f"f{column}": 1.0 for column in range(1 if index < 5000 else 200)})
        for index in range(5500)
    ]
    harness = create_harness(waiting_memory=1).process_history(features, batch_size=10_000)
    assert MEGABYTE / 2 < measure_pending_events(harness) <= MEGABYTE
    labels = [make_label(index, 6000, index % 2) for index in range(5500)]
    waiting_count = harness.counts["waiting"]
    assert harness.process_history([], labels).counts["learnt"] == waiting_count
