"""Serialises events and labels as record values. All per-event work runs in C functions under `map`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import add
from typing import Any, Literal

import msgspec
import numpy as np

from operators.columnar.batches import EventId, Label
from operators.compiled.arrays import Array, FloatArray, IntArray
from producers.source import EventBatch
from producers.timing import DelayedLabels

type RecordFormat = Literal["msgpack", "json"]

_ENCODER_BY_FORMAT = {"msgpack": msgspec.msgpack.Encoder().encode, "json": msgspec.json.Encoder().encode}


class _FeatureRecord(msgspec.Struct, gc=False):
    id: EventId
    ts: int
    x: Any


class _LabelRecord(msgspec.Struct, gc=False):
    id: EventId
    ts: int
    y: Label


def serialize_features(events: EventBatch, record_format: RecordFormat) -> Iterator[bytes]:
    if record_format == "msgpack" and isinstance(events.x, np.ndarray):
        return _pack_dense_features(events.ids, events.ts, events.x)
    records = map(_FeatureRecord, events.ids, events.ts.tolist(), _iterate_rows(events.x), strict=True)
    return map(_ENCODER_BY_FORMAT[record_format], records)


def serialize_labels(labels: DelayedLabels, record_format: RecordFormat) -> Iterator[bytes]:
    records = map(_LabelRecord, labels.ids, labels.ts.tolist(), labels.y, strict=True)
    return map(_ENCODER_BY_FORMAT[record_format], records)


def _pack_dense_features(ids: Sequence[EventId], ts: IntArray, x: FloatArray) -> Iterator[bytes]:
    """Fill a template for all rows at once: each number has a fixed 9-byte encoding, and the id is last."""
    encode = _ENCODER_BY_FORMAT["msgpack"]
    template = encode({"ts": -(1 << 62), "x": [0.0] * x.shape[1], "id": None})[:-1]
    rows = np.tile(np.frombuffer(template, np.uint8), (len(ts), 1))
    ts_start, x_end = template.index(b"ts") + 3, len(template) - len(encode("id"))
    rows[:, ts_start : ts_start + 8].view(">i8")[:, 0] = ts
    rows[:, x_end - 9 * x.shape[1] : x_end].view([("tag", "u1"), ("value", ">f8")])["value"] = x
    return map(add, rows.view(f"V{len(template)}").ravel().tolist(), map(encode, ids), strict=True)


def _iterate_rows(x: FloatArray | Mapping[str, Array]) -> Iterable[Any]:
    if isinstance(x, Mapping):
        return map(_define_feature_struct(tuple(x)), *(column.tolist() for column in x.values()), strict=True)
    # One list per row would trigger garbage collection, whereas zip reuses its tuple.
    return zip(*x.T.tolist(), strict=True)


@cache
def _define_feature_struct(names: tuple[str, ...]) -> type[msgspec.Struct]:
    fields = {f"field{index}": name for index, name in enumerate(names)}
    return msgspec.defstruct("Named", list(fields), rename=fields, gc=False)
