"""Serializes outputs as MessagePack or JSON record values."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, Literal

import msgspec
import numpy as np

from operators.columnar.batches import Label
from operators.columnar.dictionary_column import DictionaryColumn
from operators.columnar.predictions import PredictionBatch
from operators.serde.keys import format_key
from operators.serde.prediction_encoder import encode_predictions

_decode_messagepack = msgspec.msgpack.Decoder().decode


class OutputSerializer:
    def __init__(self, output_format: Literal["msgpack", "json"]) -> None:
        self._is_json = output_format == "json"
        codec = msgspec.json if self._is_json else msgspec.msgpack
        self._encode = codec.Encoder(enc_hook=_convert_numpy_value).encode

    def serialize_record(self, fields: dict[str, Any]) -> bytes:
        """Serialize a signal, an alert or a dead letter. JSON encodes bytes as base64, and NaN as null."""
        return self._encode(fields)

    def serialize_predictions(self, predictions: PredictionBatch, classes: Sequence[Label]) -> Iterator[bytes]:
        keys = DictionaryColumn(list(map(format_key, predictions.keys.values)), predictions.keys.codes)
        class_names = [str(label).lower() if isinstance(label, bool) else str(label) for label in classes]
        records = chain.from_iterable(encode_predictions(predictions, keys, classes, class_names))
        # Decoding MessagePack is faster than building each record's map in Python.
        return map(self._encode, map(_decode_messagepack, records)) if self._is_json else records


def _convert_numpy_value(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise NotImplementedError(f"cannot encode {type(value).__name__}")
