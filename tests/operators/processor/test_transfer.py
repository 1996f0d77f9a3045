import numpy as np
import pytest

from operators.classifiers import registry
from operators.errors import UserError
from operators.inference.model_file import decode_model_file, encode_model_file
from operators.inference.model_file_contents import ModelFile
from operators.processor.alignment import align_states, create_encoder, merge_encoders
from operators.processor.model_export import export_models
from operators.processor.model_import import PartitionImport, import_models
from tests.support.classifiers import ClassifierHarness, make_blobs
from tests.support.processor import SECOND, create_harness, make_feature, make_label, make_stream
from tests.support.transfer import make_keyed_events


def export_by_key(harness):
    file = decode_model_file(encode_model_file(ModelFile(*export_models(harness.processor))))
    return {trained.key: trained for trained in file.trained_models}


def import_partition(processor, imported, may_replace):
    return import_models(processor, processor.model_store.classifiers[0].model, 0, imported, may_replace)


def predict_probes(harness, probes):
    return [prediction["proba"] for prediction in harness.process_history(probes).predictions[-len(probes) :]]


@pytest.mark.parametrize("name", registry.list_names())
def test_a_model_with_its_features_reordered_predicts_and_learns_as_before(name):
    (x, y), order = make_blobs(400, feature_count=5, class_count=3, separation=1.5), np.array([3, 0, 4, 2, 1])
    plain, moved = ClassifierHarness(name, 5, 3).learn_events(x[:200], y[:200]), ClassifierHarness(name, 5, 3)
    moved.state = align_states(plain.model, plain.state[None], (5, 3), (5, 3), order)[0]
    assert moved.predict_proba(x[:, order]) == pytest.approx(plain.predict_proba(x), abs=1e-5)
    plain.learn_events(x[200:], y[200:])
    assert moved.learn_events(x[200:, order], y[200:]).predict_proba(x[:, order]) == pytest.approx(
        plain.predict_proba(x), abs=1e-3
    )


def test_a_wide_auto_is_reordered_only_while_its_first_columns_stay_first():
    x, y = make_blobs(200, feature_count=40)
    plain, moved, order = (
        ClassifierHarness("auto", 40).learn_events(x, y),
        ClassifierHarness("auto", 40),
        np.r_[1, 0, 2:38, 39, 38],
    )
    moved.state = align_states(plain.model, plain.state[None], (40, 2), (40, 2), order)[0]
    assert moved.predict_proba(x[:, order]) == pytest.approx(plain.predict_proba(x), abs=1e-5)
    with pytest.raises(UserError, match="reads only the first"):
        align_states(plain.model, plain.state[None], (40, 2), (40, 2), order[::-1])


def test_models_whose_columns_differ_in_order_share_a_processor():
    sources = {
        key: create_harness().process_history(*make_keyed_events(200, [key], seed=key[0])) for key in (b"a", b"b", b"c")
    }
    assert len({tuple(harness.processor.feature_encoder.names) for harness in sources.values()}) == 3
    target = create_harness().process_history(*make_keyed_events(50, [b"own"], seed=9))
    import_partition(
        target.processor, PartitionImport({key: export_by_key(harness)[key] for key, harness in sources.items()}), False
    )
    target = target.restore_checkpoint()
    for key, source in sources.items():
        probes = make_keyed_events(20, [key], first=1000 * key[0])[0]
        assert predict_probes(target, probes) == [pytest.approx(proba) for proba in predict_probes(source, probes)]


def test_waiting_events_are_scored_as_published_and_learnt_by_the_new_model():
    def train_harness(*classes):
        pairs = [
            (
                make_feature(index, 2 * index, [index % 2, 0.0, 1.0]),
                make_label(index, 2 * index + 1, classes[index % len(classes)]),
            )
            for index in range(60)
        ]
        return create_harness(signal_every=10, model=("lambda-perceptron", "logistic")).process_history(
            *zip(*pairs, strict=True)
        )

    target, waiting = train_harness("no", "yes"), range(100, 110)
    target.process_history([make_feature(index, SECOND + index, [index % 2, 0.0, 1.0]) for index in waiting])
    predicted = [prediction["y"] for prediction in target.predictions[-10:]]
    assert (
        import_partition(
            target.processor, PartitionImport({b"k": export_by_key(train_harness("yes", "maybe", "no"))[b"k"]}), True
        )
        == 1
    )
    target.process_history(
        [], [make_label(index, 2 * SECOND + index, y) for index, y in zip(waiting, predicted, strict=True)]
    )
    assert (target.counts["learnt"], target.signals[-1]["error"], set(predicted)) == (70, 0, {"no", "yes"})
    assert set(predict_probes(target, [make_feature(200, 3 * SECOND)])[0]) == {"yes", "maybe", "no"}


def test_new_keys_start_from_the_template_and_other_forms_are_malformed():
    source, target = create_harness().process_history(*make_stream(200)), create_harness()
    import_partition(target.processor, PartitionImport(template=export_by_key(source)[b"k0"]), False)
    odd = [make_feature(index, 0, [1.0]) for index in range(1, 10)]
    assert predict_probes(target.process_history(odd), [make_feature(0, 0, key=b"new")]) == predict_probes(
        source, [make_feature(-1, 0, key=b"k0")]
    )
    assert target.counts["malformed_features"] == len(odd)


@pytest.mark.parametrize(
    ("settings", "named", "key", "cause"),
    [
        ({}, False, b"k0", "already has a trained model for the key 'k0'. Pass --replace"),
        ({}, True, b"new", "features are named, and this app's are lists of 3"),
        ({"max_keys": 1}, False, b"new", "max-keys"),
    ],
)
def test_what_the_state_cannot_serve_is_refused(settings, named, key, cause):
    learnt = export_by_key(create_harness().process_history(*make_keyed_events(20, [b"a"], named)))[b"a"]
    with pytest.raises(UserError, match=cause):
        import_partition(
            create_harness(**settings).process_history(*make_stream(20)).processor,
            PartitionImport({key: learnt}),
            False,
        )


def test_encoders_that_gave_their_columns_to_other_categories_are_refused():
    one, other = (create_encoder(("shop", str(shop)) for shop in range(first, first + 32)) for first in (0, 1))
    with pytest.raises(UserError, match="categories of 'shop'"):
        merge_encoders(one, [other])
