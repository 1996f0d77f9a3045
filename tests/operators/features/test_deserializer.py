from datetime import UTC, datetime

import msgpack
import numpy as np
import pytest

from operators import limits
from operators.columnar.batches import NO_TIME, RowErrorKind
from operators.serde.hashing import hash_ids
from operators.serde.labels import get_class_name
from tests.support.records import (
    NOW,
    deserialize_features,
    deserialize_labels,
    encode_json,
    get_feature_rows,
    get_named_features,
    make_message,
)

VALID = {"id": 1, "ts": 5, "x": [1.5, 2]}
CUSTOM_FIELDS = {"id_field": "txn.id", "time_field": "at", "label_field": "outcome.fraud"}
ERROR_KINDS = {"tombstone": RowErrorKind.TOMBSTONE, "too large": RowErrorKind.OVERSIZE}


def make_nested_map(depth):
    return 1 if depth == 0 else {"a": make_nested_map(depth - 1)}


def test_messagepack_and_json_produce_the_same_rows():
    documents = [VALID, {"x": [None, float("nan"), float("-inf"), True], "id": "é"}, {"id": -3, "x": {"a": 1}}]
    messagepack_only, _ = deserialize_features(documents)
    mixed, _ = deserialize_features(
        [encode_json(documents[0]), b"\xef\xbb\xbf " + encode_json(documents[1]), documents[2]]
    )
    assert get_feature_rows(messagepack_only) == get_feature_rows(mixed)
    assert (list(messagepack_only.ids), messagepack_only.ts.tolist()) == ([1, "é", -3], [5, NOW, NOW])
    assert (messagepack_only.widths.tolist(), messagepack_only.is_named.tolist()) == ([2, 4, 1], [False, False, True])
    np.testing.assert_array_equal(messagepack_only.x[:2], [[1.5, 2, np.nan, np.nan], [np.nan, np.nan, np.nan, 1]])


@pytest.mark.parametrize("id", [0, 7, -7, 10, 99, 10**18, -(2**63), 2**63 - 1, 2**64 - 1])
def test_an_integer_and_its_text_are_one_id(id):
    for hashes in (
        deserialize_features([VALID | {"id": id}])[0].id_hashes,
        deserialize_labels([{"id": id, "y": 1}]).id_hashes,
    ):
        assert hashes.tolist() == hash_ids([str(id)]).tolist() != hash_ids([id + 1]).tolist()


def test_equivalent_labels_share_a_class_name():
    assert {get_class_name(label) for label in (0, "0", 0.0, "0.0", False, "false", np.False_)} == {"0"}
    assert {get_class_name(label) for label in (1, "1", 1.0, True, "True", np.int8(1))} == {"1"}
    assert [get_class_name(label) for label in ("007", "Up", 2**63 + 1)] == ["007", "Up", str(2**63 + 1)]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "tombstone"),
        (b"", "tombstone"),
        (b"\xff\xfe", "malformed"),
        (b"[1, 2]", "malformed"),
        (msgpack.packb(VALID)[:-1], "malformed"),
        (msgpack.packb(VALID) * 2, "malformed"),
        (b'{"id": "\\ud800", "x": [NaN]}', "malformed"),
        ({"x": [1]}, "no id"),
        (VALID | {"id": ""}, "bad id"),
        (VALID | {"id": True}, "bad id"),
        (VALID | {"id": 1.5}, "bad id"),
        (VALID | {"ts": "yesterday"}, "bad time"),
        (VALID | {"ts": float("nan")}, "bad time"),
        (VALID | {"ts": -(2**63)}, "bad time"),
        (VALID | {"ts": NOW + limits.MAX_FUTURE_MS + 1}, "time in the future"),
        ({"id": 1, "ts": NOW * 2, "x": {"unused": 1}}, "time in the future"),
        (make_message({"id": 1, "x": [1]}, timestamp=-1), "no time"),
        (make_message(VALID, key=b"k" * 2000), "bad key"),
        ({"id": 1, "y": 1}, "no features"),
        (VALID | {"x": "1,2"}, "bad features"),
        (VALID | {"x": []}, "bad features"),
        (VALID | {"x": [1, "two"]}, "bad features"),
        (VALID | {"x": [0] * (limits.MAX_COLUMNS + 1)}, "bad features"),
        (VALID | {"x": {"unused": 1, "deep": make_nested_map(limits.MAX_DEPTH)}}, "too deep"),
        pytest.param(b'{"x":' * 100_000, "too deep", id="unbounded-nesting"),
        (VALID | {"note": "a" * limits.MAX_RECORD_BYTES}, "too large"),
        (VALID | {"x": {"unused": [0] * limits.MAX_RECORD_VALUES}}, "too large"),
    ],
)
def test_invalid_record_keeps_its_index_and_affects_no_other_row(value, reason):
    batch, encoder = deserialize_features([VALID, value, VALID])
    assert list(batch.row_errors) == [1] and reason in batch.row_errors[1].message
    assert batch.row_errors[1].kind is ERROR_KINDS.get(reason, RowErrorKind.MALFORMED)
    assert batch.ts.tolist() == [5, NO_TIME, 5]
    assert get_feature_rows(batch)[::2] == get_feature_rows(deserialize_features([VALID, VALID])[0])
    assert encoder.names == []


def test_invalid_labels_become_row_errors():
    batch = deserialize_labels([{"id": 1, "y": y} for y in (0, "up", True, 1.0, 0.5, None, [1], "")])
    assert repr(list(batch.y)) == repr([0, "up", True, 1, None, None, None, None])
    assert batch.ts.tolist() == [NOW] * 4 + [NO_TIME] * 4
    assert "label-value" in batch.row_errors[5].message


def test_label_value_is_for_records_without_a_label():
    assert list(deserialize_labels([{"id": 1}, {"id": 1, "y": 0}], label_value="1").y) == [1, 0]


@pytest.mark.parametrize(
    "time",
    [
        1_700_000_000.5,
        1_700_000_000_500,
        1_700_000_000_500_999,
        1_700_000_000_500_000_000,
        "1700000000500",
        "1700000000.5",
        "2023-11-14T22:13:20.500Z",
        "2023-11-14 22:13:20.5",
        "2023-11-14 22:13:20.5 UTC",
        "2023-11-14T23:13:20.500000000+01:00[Europe/Paris]",
        msgpack.Timestamp.from_datetime(datetime.fromtimestamp(1_700_000_000.5, UTC)),
    ],
)
def test_equivalent_time_formats(time):
    assert deserialize_features([{"txn": {"id": 1}, "at": time}], **CUSTOM_FIELDS)[0].ts[0] == 1_700_000_000_500


def test_explicit_time_unit_is_applied():
    assert deserialize_features([VALID], time_unit="s")[0].ts[0] == 5000


def test_label_time_does_not_default_to_time_field():
    label = {"txn": {"id": 1}, "at": NOW - 9, "ts": NOW - 9, "known": NOW - 1, "outcome": {"fraud": True}}
    assert deserialize_labels([label], **CUSTOM_FIELDS).ts[0] == NOW
    assert deserialize_labels([label], label_time_field="known", **CUSTOM_FIELDS).ts[0] == NOW - 1


def test_model_key_resolution():
    keys = [b"shop", None, b"", b"77", b'"77"', (77).to_bytes(8), (78).to_bytes(8)]
    records = [make_message(VALID | {"id": 77, "shop": {"id": 3}}, key) for key in keys]
    assert list(deserialize_features(records)[0].keys) == [b"shop", *[None] * 5, keys[-1]]
    assert list(deserialize_features(records, model_key="none")[0].keys) == [None] * 7
    assert list(deserialize_features(records, model_key="shop.id")[0].keys) == [b"3"] * 7


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, ["amount", "card.limit", "card.number", "txn.try"]),
        ({"include": ("card", "amount"), "exclude": ("*.number",)}, ["amount", "card.limit"]),
        ({"include": ("*",), "exclude": ("card",)}, ["amount", "txn.try"]),
        ({"include": ("shop",)}, ["shop"]),
        ({"features_field": "card"}, ["limit", "number"]),
        ({"features_field": "card", "exclude": ("card.number",)}, ["limit"]),
    ],
)
def test_id_time_key_and_label_fields_are_not_features_by_default(settings, names):
    record = {"txn": {"id": 1, "try": 2}, "at": NOW, "shop": 4, "outcome": {"fraud": 1}, "fraud": 1}
    record |= {"amount": 9.5, "card": {"limit": 100, "number": 5}}
    assert (
        list(get_named_features(*deserialize_features([record], model_key="shop", **CUSTOM_FIELDS, **settings)))
        == names
    )


def test_custom_label_field_is_excluded_inside_x():
    record = {"id": 1, "x": {"x": 1, "y": 2, "fraud": 1}}
    assert get_named_features(*deserialize_features([record], label_field="fraud")) == {"x": 1, "y": 2}


def test_an_empty_batch():
    assert len(deserialize_features([])[0].x) == len(deserialize_labels([]).y) == 0
