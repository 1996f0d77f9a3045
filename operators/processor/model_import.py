"""Writes trained models into a processor. After a UserError, the processor must be discarded."""

from collections import defaultdict
from copy import replace
from dataclasses import dataclass, field

import numpy as np

from operators import limits
from operators.columnar.batches import NO_TIME
from operators.columnar.dictionary_column import DictionaryColumn
from operators.compiled.arrays import FloatArray
from operators.config import ModelConfig
from operators.errors import UserError
from operators.features.label_encoder import NO_CLASS
from operators.inference.trained_model import TrainedModel
from operators.join.tables import BY_NAME
from operators.model import Model
from operators.processor.alignment import align_states, compute_feature_order, merge_encoders
from operators.processor.partition_processor import PartitionProcessor
from operators.serde.keys import format_key
from operators.serde.labels import get_class_name
from operators.state.key_index import NO_KEY, OVER_LIMIT
from operators.state.model_store import NO_OWN_MODEL, SHARED, TEMPLATE, ModelStore


@dataclass
class PartitionImport:
    """The models for one partition."""

    keyed: dict[bytes, TrainedModel] = field(default_factory=dict)
    shared: TrainedModel | None = None
    template: TrainedModel | None = None
    label_counts: dict[bytes | None, int] = field(default_factory=dict)
    """By key. These decide when a key leaves the shared model."""


def import_models(
    processor: PartitionProcessor, model: Model, form: int, imported: PartitionImport, may_replace: bool
) -> int:
    """Return how many trained models were replaced. `form` is the app's feature form, or 0 if unknown."""
    _set_champion(processor, model)
    if form and not processor.join.feature_form:
        processor.join.require_form(form)
    store, growth = processor.model_store, processor.model_operator.growth
    replaced = _describe_replaced_models(store, imported)
    if replaced and not may_replace:
        raise UserError(
            f"this app already has a trained model for {replaced[0]}. "
            "Pass --replace to overwrite trained models, after exporting any that you may want back"
        )
    targets = {
        index: trained for index, trained in ((SHARED, imported.shared), (TEMPLATE, imported.template)) if trained
    }
    if not (trained_models := [*targets.values(), *imported.keyed.values()]):
        return 0
    old_bytes = store.nbytes
    _add_columns(processor, trained_models)
    key_indexes = store.keys.encode_keys(DictionaryColumn.from_values([*imported.keyed, *imported.label_counts]))
    store.ensure_capacity(store.model_count)
    own_keys, counted_keys = np.split(key_indexes, [len(imported.keyed)])
    counts, is_known = (
        np.fromiter(imported.label_counts.values(), np.int64, len(counted_keys)),
        counted_keys != OVER_LIMIT,
    )
    np.maximum.at(store.key_table["label_count"], counted_keys[is_known], counts[is_known])
    with growth.replace_models(targets):
        targets.update(zip(_assign_own_models(store, own_keys.tolist()), imported.keyed.values(), strict=True))
        shape = (store.feature_count, max(store.max_shape[1], *(len(trained.classes) for trained in trained_models)))
        if store.model_count > max(SHARED + 1, growth.get_max_models(shape), old_bytes // store.get_model_bytes(shape)):
            raise UserError("a partition's models would not fit in model-memory: raise it, or import fewer")
        _write_models(store, targets)
    processor.join.expect_shape(store.max_shape)
    return len(replaced)


def _set_champion(processor: PartitionProcessor, model: Model) -> None:
    """A processor that has had no event takes the file's model, unless its settings name another."""
    champion, settings = processor.model_store.classifiers[0], processor.config.model_config
    if champion.model == model:
        return
    if processor.model_store.feature_count or champion.model != Model.parse(ModelConfig().model[0], settings.scale):
        raise UserError(
            f"the file holds {model.spec}, and this app's model is {champion.spec}. Import into a new app "
            f"with --model {model.spec}, or first run this one with that as a challenger and promote it"
        )
    processor.configure(replace(processor.config, model_config=replace(settings, model=(model.full_spec,))))


def _describe_replaced_models(store: ModelStore, imported: PartitionImport) -> list[str]:
    class_counts = store.model_table["class_count"]
    own_models = {key: store.key_table["model"][store.keys[key]] for key in imported.keyed if key in store.keys}
    names = [
        f"the key {format_key(key)!r}"
        for key, model in own_models.items()
        if model != NO_OWN_MODEL and class_counts[model]
    ]
    if imported.shared and class_counts[SHARED]:
        names.append("a partition's shared events")
    elif imported.template and class_counts[TEMPLATE]:
        names.append("new keys")
    return names


def _add_columns(processor: PartitionProcessor, trained_models: list[TrainedModel]) -> None:
    join, store = processor.join, processor.model_store
    for form in dict.fromkeys(BY_NAME if trained.feature_encoder else trained.shape[0] for trained in trained_models):
        if not join.feature_form:
            join.require_form(form)
        if form != join.feature_form:
            raise UserError(
                f"the file's features are {_describe_form(form)}, and this app's are "
                f"{_describe_form(join.feature_form)}. Import a model trained on its own features, as by a replay"
            )
    if encoders := dict.fromkeys(trained.feature_encoder for trained in trained_models if trained.feature_encoder):
        store.feature_encoder, store.read_ahead_encoder = merge_encoders(store.feature_encoder, encoders), None
    fill_values = store.feature_encoder.fill_values
    if not (encoders and len(fill_values)):
        fill_values = np.full(max(1, form), np.nan)
    if len(fill_values) > store.feature_count:
        processor.model_operator.growth.add_features(fill_values)


def _describe_form(form: int) -> str:
    return "named" if form == BY_NAME else f"lists of {form}"


def _assign_own_models(store: ModelStore, keys: list[int]) -> list[int]:
    """Return each key's model, adding one for a key that has none."""
    if OVER_LIMIT in keys:
        raise UserError("a partition would have more keys than max-keys: raise it, or import fewer")
    new_keys = [key for key in keys if store.key_table["model"][key] == NO_OWN_MODEL]
    start, store.model_count = store.model_count, store.model_count + len(new_keys)
    store.ensure_capacity(store.model_count)
    store.key_table["model"][new_keys] = range(start, store.model_count)
    store.model_table["key"][start : store.model_count] = new_keys
    return store.key_table["model"][keys].tolist()


def _write_models(store: ModelStore, targets: dict[int, TrainedModel]) -> None:
    groups = defaultdict(list)
    for index, trained in targets.items():
        groups[trained.feature_encoder, trained.shape, max(2, len(trained.classes))].append(index)
    for (encoder, shape, capacity), indexes in groups.items():
        order = np.arange(store.feature_count)
        if encoder:
            order = compute_feature_order(encoder, store.feature_encoder, store.feature_count)
        states = np.array([targets[index].state for index in indexes])
        states = align_states(store.classifiers[0].model, states, shape, (store.feature_count, capacity), order)
        for index, state in zip(indexes, states, strict=True):
            _write_model(store, index, targets[index], state)


def _write_model(store: ModelStore, index: int, trained: TrainedModel, state: FloatArray) -> None:
    """The champion gets `state`. The challengers and the drift detector start afresh."""
    labels = [get_class_name(label) if isinstance(label, float) else label for label in trained.classes]
    classes, capacity = list(map(store.label_encoder.add_label, labels)), max(2, len(labels))
    if NO_CLASS in classes:
        raise UserError(f"a partition would have more than {limits.MAX_CLASSES} classes: import into a new app")
    store.set_class_capacity(index, capacity)
    store.class_indexes[index, : len(classes)], store.class_counts[index] = classes, 0
    record = store.model_table[index]
    record["class_count"], record["last_ts"] = len(classes), NO_TIME
    record["majority_index"], record["last_class"] = 0, NO_CLASS
    record["label_count"] = (
        trained.label_count if record["key"] == NO_KEY else store.key_table["label_count"][record["key"]]
    )
    for matrix in store.state_matrices:
        matrix.reset_states([index], (store.feature_count, capacity))
    store.classifiers[0].states.rows[index, : len(state)] = state
