import json

import msgpack
import numpy as np
import pytest

from operators.columnar.dictionary_column import DictionaryColumn
from operators.columnar.predictions import PredictionBatch
from operators.serde.output_serializer import OutputSerializer

FORMATS = pytest.mark.parametrize(("output_format", "decode"), [("msgpack", msgpack.unpackb), ("json", json.loads)])


@FORMATS
def test_predictions_with_zero_to_three_known_classes(output_format, decode):
    nan = np.nan
    predictions = PredictionBatch(
        ids=[1, "é" * 300, 2**64 - 1],
        keys=DictionaryColumn.from_values([None, "café".encode(), b"k"]),
        ts=np.array([-5, 0, 2**41]),
        y=np.array([-1, 1, 2]),
        proba=np.array([[nan, nan, nan], [nan, nan, nan], [0.25, nan, 0.75]]),
        n=np.array([0, 1, 2**33]),
        score=None,
    )
    values = OutputSerializer(output_format).serialize_predictions(predictions, [0, "up", True])
    assert list(map(decode, values)) == [
        {"id": 1, "key": None, "ts": -5, "y": None, "p": None, "proba": None, "n": 0},
        {"id": "é" * 300, "key": "café", "ts": 0, "y": "up", "p": None, "proba": None, "n": 1},
        {
            "id": 2**64 - 1,
            "key": "k",
            "ts": 2**41,
            "y": True,
            "p": 0.75,
            "proba": {"0": 0.25, "true": 0.75},
            "n": 2**33,
        },
    ]


@FORMATS
@pytest.mark.parametrize(
    ("row_count", "class_count"), [(0, 2), (1, 100), (20, 15), (20, 16), (20, 40), (1001, 3), (70_000, 2)]
)
def test_many_rows_and_classes_with_a_score(output_format, decode, row_count, class_count):
    proba, indexes = np.random.default_rng(0).dirichlet(np.ones(class_count), row_count), np.arange(row_count)
    keys = DictionaryColumn.from_values([b"k"] * row_count)
    predictions = PredictionBatch(indexes, keys, indexes, proba.argmax(1), proba, indexes, proba[:, 1])
    values = list(OutputSerializer(output_format).serialize_predictions(predictions, list(range(class_count))))
    assert len(values) == row_count
    for row in indexes[-20:]:
        record = decode(values[row])
        assert (record["id"], record["p"], record["score"]) == (row, proba[row].max(), proba[row, 1])
        assert list(record["proba"].values()) == proba[row].tolist()


def test_bytes_stay_bytes_in_messagepack_and_are_base64_in_json():
    record = {"value": b"\xff", "n": np.int64(3), "lambda": np.float64(0.5)}
    assert msgpack.unpackb(OutputSerializer("msgpack").serialize_record(record)) == {
        "value": b"\xff",
        "n": 3,
        "lambda": 0.5,
    }
    assert json.loads(OutputSerializer("json").serialize_record(record)) == {"value": "/w==", "n": 3, "lambda": 0.5}
