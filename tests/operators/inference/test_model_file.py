import hashlib
import lzma
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np
import pytest

from operators.errors import UserError
from operators.features.encoder import FeatureEncoder
from operators.inference.model_file import decode_model_file, encode_model_file
from operators.inference.model_file_contents import ModelFile
from operators.inference.predictor import Predictor
from operators.inference.trained_model import TrainedModel
from operators.model import Model
from operators.serde.record_format import RecordFormat
from tests.support.classifiers import ClassifierHarness, make_blobs

FORMAT_1_SAMPLE = Path(__file__).parents[2] / "stored/format_1/format-1-challengers.msgpack.xz"


@pytest.fixture(scope="module")
def file():
    spec, encoder = "logistic:eta=0.2", FeatureEncoder()
    encoder.encode_columns({"amount": [1.0], "country": ["PT"]}, 1)
    models = []
    for seed, (key, classes, shape) in enumerate(
        [(b"\xff", [True, "b", 3], (2, 3)), (None, ["only"], (1, 2)), (b"k", [0, 1, 2], (2, 3))]
    ):
        x, y = make_blobs(7, seed=seed)
        state = ClassifierHarness(spec, *shape).learn_events(x[:, : shape[0]].copy(), y).state
        models.append(TrainedModel(key, classes, 7, shape, state, encoder, partition=seed % 2))
    predictor = Predictor(Model.parse(spec), RecordFormat(id_field="ref", exclude=("note",)), "b", 0.25)
    return ModelFile(predictor, models, partition_count=2, partition_thresholds={1: 0.75})


@pytest.fixture(scope="module")
def format_1_files():
    sample = msgpack.unpackb(lzma.decompress(FORMAT_1_SAMPLE.read_bytes()))
    return {entry["model"].partition(":")[0]: entry["data"] for entry in sample["model_files"]}


def unpack_body(data):
    return msgpack.unpackb(msgpack.unpackb(data)["body"], strict_map_key=False)


def wrap_body(body, version=2):
    checksum = hashlib.sha256(body).digest()
    return msgpack.packb({"format": "afstream-model", "version": version, "sha256": checksum, "body": body})


def test_round_trip_preserves_predictor_and_models(file):
    decoded = decode_model_file(encode_model_file(file))
    assert decoded.predictor == file.predictor
    assert [decoded.get_predictor(partition).threshold for partition in (0, 1)] == [0.25, 0.75]
    assert decoded.get_feature_names(decoded.trained_models[0]) == ["amount", "country=PT"]
    for expected, actual in zip(file.trained_models, decoded.trained_models, strict=True):
        for name in ("key", "classes", "label_count", "shape", "partition"):
            assert repr(getattr(actual, name)) == repr(getattr(expected, name))
        assert np.array_equal(actual.state, expected.state)


def test_truncation_and_bit_flips_are_rejected(file):
    data = encode_model_file(file)
    for offset in range(len(data)):
        flipped = data[:offset] + bytes([data[offset] ^ 1 << offset % 8]) + data[offset + 1 :]
        for corrupt_data in (data[:offset], flipped):
            with pytest.raises(UserError):
                decode_model_file(corrupt_data)


def test_error_names_an_unsupported_version():
    with pytest.raises(UserError, match="version 3"):
        decode_model_file(msgpack.packb({"format": "afstream-model", "version": 3, "new_field": 1}))


@pytest.mark.parametrize("version", [1, 2])
def test_corruption_with_valid_checksum_is_rejected_or_gives_complete_states(file, format_1_files, version):
    body = msgpack.unpackb(format_1_files["logistic"] if version == 1 else encode_model_file(file))["body"]
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(1000):
        corrupt_body = bytearray(body)
        corrupt_body[rng.integers(len(body))] = rng.integers(256)
        try:
            decoded = decode_model_file(wrap_body(bytes(corrupt_body), version))
        except UserError:
            rejected_count += 1
        else:
            for model in decoded.trained_models:
                assert len(model.state) == decoded.model.layout.get_size(model.shape)
    assert rejected_count > (250 if version == 2 else 50)


@pytest.mark.parametrize(
    ("path", "change", "message"),
    [
        ((), {"extra": 1}, "unknown field `extra`"),
        (("predictor",), {"extra": 1}, "unknown field `extra`"),
        (("predictor", "record_format"), {"id_field": "a"}, "unknown field `id_field`"),
        (("predictor",), {"threshold": 1.5}, "threshold"),
        (("models", 0), {"extra": 1}, "unknown field `extra`"),
        (("models", 0), {"classes": [1, "1"]}, "duplicate classes"),
        (("models", 0), {"classes": [1, 2, 3, 4]}, "class_capacity=3"),
        (("models", 0), {"partition": 2}, "partition=2"),
        (("models", 0), {"feature_encoder_index": 1}, "feature_encoder_index=1"),
        (("models", 0), {"state_group_index": 2}, "state_group_index=2"),
        (("models", 1), {"state_group_index": 0}, "has shape"),
        (("state_groups", 0), {"feature_count": 2**20, "class_capacity": 2**16}, "bytes"),
        (("state_groups", 0), {"class_capacity": 1}, "class_capacity"),
        (("state_groups", 0, "blocks"), {"extra": {"dtype": "float64", "shape": [0], "data": b""}}, "extra"),
    ],
)
def test_invalid_body_is_rejected(file, path, change, message):
    target = body = unpack_body(encode_model_file(file))
    for name in path:
        target = target[name]
    target |= change
    with pytest.raises(UserError, match=message):
        decode_model_file(wrap_body(msgpack.packb(body)))


def test_format_1_blocks_are_matched_by_position(format_1_files):
    for data in format_1_files.values():
        body = unpack_body(data)
        for model in body["keys"]:
            model["blocks"] = {f"old{index}": block for index, block in enumerate(model["blocks"].values())}
        migrated = decode_model_file(wrap_body(msgpack.packb(body), version=1))
        for stored, model in zip(body["keys"], migrated.trained_models, strict=True):
            assert model.state.tobytes() == b"".join(block["data"] for block in stored["blocks"].values())
            assert (model.key, model.classes, model.label_count) == (stored["key"], stored["classes"], stored["n"])


def test_format_1_block_of_another_size_is_rejected(format_1_files):
    body = unpack_body(format_1_files["logistic"])
    first, second, *_ = body["keys"][0]["blocks"].values()
    first["data"], second["data"] = first["data"] + second["data"][:8], second["data"][8:]
    with pytest.raises(UserError, match="bytes, expected"):
        decode_model_file(wrap_body(msgpack.packb(body), version=1))


def test_unknown_key_selects_the_shared_model_if_there_is_one(file):
    assert [file.select_model(key).key for key in (b"k", b"new", None)] == [b"k", None, None]
    with pytest.raises(UserError, match="no model for the key 'new'"):
        replace(file, trained_models=file.trained_models[::2]).select_model(b"new")
