"""Reads trained models out of a processor."""

from collections.abc import Collection, Iterator
from copy import replace

import numpy as np

from operators.errors import UserError
from operators.inference.predictor import Predictor
from operators.inference.trained_model import TrainedModel
from operators.join.tables import BY_NAME
from operators.model import Model
from operators.processor.alignment import create_encoder, list_columns
from operators.processor.partition_processor import PartitionProcessor
from operators.state.model_store import NO_OWN_MODEL, SHARED


def export_models(
    processor: PartitionProcessor, model: Model | None = None, partition: int = 0
) -> tuple[Predictor, list[TrainedModel]]:
    """Return the predictor of `model`, by default the champion, and its models that have learnt a label."""
    store = processor.model_store
    classifier = next((stored for stored in store.classifiers if model in (None, stored.model)), None)
    if classifier is None:
        specs = " and ".join(stored.spec for stored in store.classifiers)
        raise UserError(f"this app has no model {model and model.spec}. It has {specs}")
    encoder = None
    if processor.join.feature_form == BY_NAME:
        # The encoder may have columns that only rejected records have set, and so no model has.
        encoder = create_encoder(list_columns(store.feature_encoder)[: store.feature_count], store.feature_encoder)
    keys, key_table = store.keys.keys_by_index, store.key_table[: len(store.keys)]
    members = np.flatnonzero(key_table["model"] == NO_OWN_MODEL)
    member_label_counts = dict(
        zip(map(keys.__getitem__, members.tolist()), key_table["label_count"][members].tolist(), strict=True)
    )
    trained_models = []
    for index in range(SHARED, store.model_count):
        if classes := [store.label_encoder.labels[class_index] for class_index in store.get_classes(index)]:
            shape, record = (store.feature_count, max(2, len(classes))), store.model_table[index]
            state = classifier.states.rows[index, : classifier.states.sizes[shape[1]]]
            trained = TrainedModel(
                keys[record["key"]], classes, int(record["label_count"]), shape, state, encoder, partition
            )
            trained_models.append(
                replace(trained, member_label_counts=member_label_counts) if index == SHARED else trained
            )
    return processor.model_operator.classifiers[classifier.model].get_predictor(), trained_models


def select_models_for_keys(keys: Collection[bytes], trained_models: list[TrainedModel]) -> Iterator[TrainedModel]:
    """A key that has no model of its own gets a copy of the shared one."""
    for trained in trained_models:
        if trained.key in keys:
            yield trained
        for key in keys if trained.member_label_counts else ():
            if key in trained.member_label_counts:
                yield replace(trained, key=key, label_count=trained.member_label_counts[key], member_label_counts={})


def get_label_counts(processor: PartitionProcessor) -> dict[bytes | None, int]:
    """Return how many labels each known key has had."""
    store = processor.model_store
    return dict(zip(store.keys.keys_by_index, store.key_table["label_count"].tolist(), strict=False))


def get_feature_form(processor: PartitionProcessor) -> int:
    """Return the length of its feature lists, `BY_NAME`, or 0 before any feature."""
    return processor.join.feature_form
