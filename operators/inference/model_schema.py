"""The format 2 schema of a model file's body, and conversion to and from it.

Field names here are stored: changing one requires a new format and a migration.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Literal, cast

import numpy as np
from msgspec import Meta, Struct, structs

from operators.compiled.arrays import Array, FloatArray
from operators.compiled.layout import Shape, StateLayout
from operators.features.encoder import FeatureEncoder
from operators.inference.model_file_contents import ModelFile
from operators.inference.predictor import Predictor
from operators.inference.trained_model import TrainedModel
from operators.model import Model
from operators.serde.labels import get_class_name
from operators.serde.record_format import RecordFormat

_Count = Annotated[int, Meta(ge=0, lt=2**62)]
# The upper bound is the float after 1.0: `flag-rate` exports it when its score quantile is 1.
_Threshold = Annotated[float, Meta(ge=0, le=1 + 2**-52)]
_DtypeName = Literal["float64", "float32", "int64", "int32"]


class _StrictStruct(Struct, forbid_unknown_fields=True):
    """An unknown field is a decoding error, because ignoring it could change predictions."""


class _StoredRecordFormat(RecordFormat, frozen=True, forbid_unknown_fields=True):
    """Fields have the names of the user's settings."""


class _StoredPredictor(_StrictStruct):
    model: str
    """The spec with every option, so that a changed default does not affect it."""
    record_format: _StoredRecordFormat
    positive_class: str | None
    threshold: _Threshold | None


class _StoredFeatureEncoder(_StrictStruct):
    columns: list[tuple[str, str | int | None]]
    overflowed: bool
    type_scores: dict[str, _Count] = {}


class _StoredModel(_StrictStruct):
    key: bytes | None
    partition: _Count
    classes: list[bool | int | float | str]
    label_count: _Count
    member_label_counts: dict[bytes | None, _Count]
    feature_encoder_index: _Count | None
    state_group_index: _Count


class _StoredBlock(_StrictStruct):
    dtype: _DtypeName
    shape: tuple[_Count, ...]
    data: bytes
    """Little-endian, in row-major order."""


class _StoredStateGroup(_StrictStruct):
    """All states of one shape. Row i of each block belongs to the i-th model that refers to the group."""

    feature_count: Annotated[int, Meta(ge=0, le=2**20)]
    class_capacity: Annotated[int, Meta(ge=2, le=2**16)]
    blocks: dict[str, _StoredBlock]

    @property
    def state_shape(self) -> Shape:
        return self.feature_count, self.class_capacity


class StoredModelFile(_StrictStruct):
    predictor: _StoredPredictor
    accepts_records: bool
    partition_thresholds: dict[_Count, _Threshold]
    feature_encoders: list[_StoredFeatureEncoder]
    list_feature_names: list[str] | None
    topic: str | None
    partition_count: _Count
    models: list[_StoredModel]
    state_groups: list[_StoredStateGroup]


def to_stored(file: ModelFile) -> StoredModelFile:
    encoder_indexes: dict[FeatureEncoder, int] = {}
    group_indexes: dict[Shape, int] = {}
    states_by_shape = defaultdict[Shape, list[FloatArray]](list)
    models = []
    for model in file.trained_models:
        encoder, shape = model.feature_encoder, (int(model.shape[0]), int(model.shape[1]))
        encoder_index = encoder_indexes.setdefault(encoder, len(encoder_indexes)) if encoder else None
        states_by_shape[shape].append(model.state)
        models.append(
            _StoredModel(
                key=model.key,
                partition=model.partition,
                classes=list(model.classes),
                label_count=int(model.label_count),
                member_label_counts=dict(model.member_label_counts),
                feature_encoder_index=encoder_index,
                state_group_index=group_indexes.setdefault(shape, len(group_indexes)),
            )
        )
    predictor = file.predictor
    record_format = _StoredRecordFormat(**structs.asdict(predictor.record_format))
    return StoredModelFile(
        predictor=_StoredPredictor(file.model.full_spec, record_format, predictor.positive_class, predictor.threshold),
        accepts_records=file.accepts_records,
        partition_thresholds=dict(file.partition_thresholds),
        feature_encoders=[_StoredFeatureEncoder(**encoder.to_dict()) for encoder in encoder_indexes],
        list_feature_names=None if file.list_feature_names is None else list(file.list_feature_names),
        topic=file.topic,
        partition_count=file.partition_count,
        models=models,
        state_groups=[_encode_states(file.model.layout, *group) for group in states_by_shape.items()],
    )


def from_stored(stored: StoredModelFile) -> ModelFile:
    """Raise ValueError if `stored` is inconsistent, or if a kernel could not safely run on a state."""
    predictor = Predictor(
        Model.parse(stored.predictor.model),
        RecordFormat(**structs.asdict(stored.predictor.record_format)),
        stored.predictor.positive_class,
        stored.predictor.threshold,
    )
    encoders = list(map(_decode_feature_encoder, stored.feature_encoders))
    row_counts = [0] * len(stored.state_groups)
    for model in stored.models:
        _validate_model(model, stored)
        row_counts[model.state_group_index] += 1
    group_states = [
        iter(_decode_states(predictor.model.layout, group, row_count))
        for group, row_count in zip(stored.state_groups, row_counts, strict=True)
    ]
    trained_models = [
        TrainedModel(
            model.key,
            model.classes,
            model.label_count,
            stored.state_groups[model.state_group_index].state_shape,
            next(group_states[model.state_group_index]),
            None if model.feature_encoder_index is None else encoders[model.feature_encoder_index],
            model.partition,
            model.member_label_counts,
        )
        for model in stored.models
    ]
    return ModelFile(
        predictor,
        trained_models,
        stored.list_feature_names,
        stored.topic,
        stored.partition_count,
        stored.partition_thresholds,
        stored.accepts_records,
    )


def _validate_model(model: _StoredModel, file: StoredModelFile) -> None:
    for name, index, count in (
        ("partition", model.partition, file.partition_count),
        ("feature_encoder_index", model.feature_encoder_index, len(file.feature_encoders)),
        ("state_group_index", model.state_group_index, len(file.state_groups)),
    ):
        if index is not None and index >= count:
            raise ValueError(f"{name}={index} is outside [0, {count})")
    class_capacity = file.state_groups[model.state_group_index].class_capacity
    if not len(model.classes) == len(set(map(get_class_name, model.classes))) <= class_capacity:
        raise ValueError(f"a model has duplicate classes, or more than class_capacity={class_capacity}")


def _decode_feature_encoder(stored: _StoredFeatureEncoder) -> FeatureEncoder:
    encoder = FeatureEncoder.from_dict(structs.asdict(stored))
    if len(encoder.names) != len(stored.columns):
        raise ValueError("a feature encoder has duplicate columns, or exceeds the column limits")
    return encoder


def _encode_states(layout: StateLayout, shape: Shape, states: Sequence[FloatArray]) -> _StoredStateGroup:
    blocks = layout.split_states(np.array(states), shape)
    return _StoredStateGroup(*shape, {name: _encode_block(block) for name, block in blocks.items()})


def _decode_states(layout: StateLayout, group: _StoredStateGroup, row_count: int) -> FloatArray:
    # With no rows, the blocks' size would not bound the memory that `state_shape` allocates.
    if not row_count:
        raise ValueError(f"no model refers to the state group of shape {group.state_shape}")
    blocks = {name: _decode_block(block) for name, block in group.blocks.items()}
    return layout.join_blocks(blocks, group.state_shape, row_count)


def _encode_block(block: Array) -> _StoredBlock:
    data = block.astype(block.dtype.newbyteorder("<"), copy=False).tobytes()
    return _StoredBlock(cast(_DtypeName, block.dtype.name), block.shape, data)


def _decode_block(block: _StoredBlock) -> Array:
    values = np.frombuffer(block.data, np.dtype(block.dtype).newbyteorder("<"))
    return values.astype(block.dtype, copy=False).reshape(block.shape)
