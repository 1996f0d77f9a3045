"""In-memory Kafka messages, and batches as comparable rows."""

import json

import msgpack
import numpy as np
from confluent_kafka import Message

from operators.columnar.raw_records import RawRecords
from operators.features.deserializer import RecordDeserializer
from operators.features.encoder import FeatureEncoder
from operators.serde.record_format import RecordFormat

NOW = 1_750_000_000_000


def encode_json(document):
    return json.dumps(document).encode()


def make_message(value, key=None, timestamp=NOW, encode=msgpack.packb):
    """A `value` that is bytes or None is not encoded."""
    is_raw = value is None or isinstance(value, bytes)
    return Message(value=value if is_raw else encode(value), key=key, timestamp=(1, timestamp))


def deserialize_features(values, decode_framed=None, **settings):
    encoder = FeatureEncoder()
    records = [value if isinstance(value, Message) else make_message(value) for value in values]
    deserializer = RecordDeserializer(RecordFormat(**settings), decode_framed)
    return deserializer.deserialize_features(RawRecords.from_messages(records), encoder), encoder


def deserialize_labels(values, decode_framed=None, **settings):
    deserializer = RecordDeserializer(RecordFormat(**settings), decode_framed)
    return deserializer.deserialize_labels(RawRecords.from_messages(list(map(make_message, values))))


def get_named_features(batch, encoder, row=0):
    """Return the columns that a row sets."""
    values = zip(encoder.names, batch.x[row].tolist(), encoder.fill_values.tolist(), strict=False)
    return {name: value for name, value, fill_value in values if not np.isnan(value) and value != fill_value}


def get_feature_rows(batch):
    return [
        (row in batch.row_errors and batch.row_errors[row].message)
        or (
            batch.ids[row],
            batch.id_hashes[row].tobytes(),
            int(batch.ts[row]),
            batch.keys[row],
            (int(width), bool(batch.is_named[row])),
            repr(batch.x[row, :width].tolist()),
        )
        for row, width in enumerate(batch.widths)
    ]


def get_label_rows(batch):
    return [
        (row in batch.row_errors and batch.row_errors[row].message)
        or (batch.id_hashes[row].tobytes(), int(batch.ts[row]), repr(y))
        for row, y in enumerate(batch.y)
    ]
