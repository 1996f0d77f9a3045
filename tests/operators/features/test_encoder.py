import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from operators import limits
from operators.features.columns import HASHED_COLUMNS, MAX_ONE_HOT_COLUMNS
from operators.features.encoder import FeatureEncoder
from tests.support.records import deserialize_features, get_named_features

NAMES = st.sampled_from(["a", "b", "c", "a.b"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-9, 9) | st.sampled_from(["u", "v", "", "1.5", "7"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=5,
)


def encode_rows(encoder, rows):
    """Return each row up to the last column that it sets."""
    present = {name for row in rows for name in row}
    x, widths = encoder.encode_columns({name: [row.get(name) for row in rows] for name in present}, len(rows))
    assert x.shape == (len(rows), len(encoder.names))
    for row, width in zip(x, widths, strict=True):
        np.testing.assert_array_equal(row[width:], encoder.fill_values[width:])
    return [repr(row[:width].tolist()) for row, width in zip(x, widths, strict=True)]


def test_encoding_of_each_value_type():
    x = {
        "amount": "12.50",
        "mcc": "5411",
        "online": True,
        "card": {"limit": 9},
        "tags": ["b", "a"],
        "last": [3, 4.5],
        "seen": "2025-01-02T03:04:05Z",
        "nothing": [None, float("nan"), float("inf"), "", "NaN", b"binary"],
    }
    batch, encoder = deserialize_features([{"id": 1, "x": x}])
    expected = {"amount": 12.5, "card.limit": 9, "last.0": 3, "last.1": 4.5, "mcc=5411": 1, "online": 1}
    assert get_named_features(batch, encoder) == expected | {"tags=a": 1, "tags=b": 1}
    assert encoder.names == [*expected, "tags=a", "tags=b"]


def test_late_fields_and_changed_types_add_columns():
    encoder = FeatureEncoder()
    assert encode_rows(encoder, [{"b": 1}, {"a": 2, "b": "high"}, {}]) == ["[1.0]", "[nan, 2.0, 1.0]", "[]"]
    assert encoder.names == ["b", "a", "b=high"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.dictionaries(NAMES, VALUES), min_size=1, max_size=8), st.integers(0, 8))
def test_encoding_is_independent_of_batching_field_order_and_restore(rows, split_index):
    single_batch, multi_batch = FeatureEncoder(), FeatureEncoder()
    expected = encode_rows(single_batch, rows)
    assert encode_rows(multi_batch, rows[:split_index]) + encode_rows(multi_batch, rows[split_index:]) == expected
    restored = FeatureEncoder.from_dict(msgpack.unpackb(msgpack.packb(single_batch.to_dict())))
    assert encode_rows(restored.create_frozen_view(), rows) == encode_rows(single_batch.create_frozen_view(), rows)
    batch, from_kafka = deserialize_features([{"id": 1, "x": dict(reversed(row.items()))} for row in rows])
    assert [repr(x[:width].tolist()) for x, width in zip(batch.x, batch.widths, strict=True)] == expected
    assert single_batch.names == multi_batch.names == restored.names == from_kafka.names


def test_arrays_and_lists_encode_identically():
    arrays = {"n": np.array([np.nan, 2.0]), "c": np.array([None, "u"], object), "i": np.array([1, 2])}
    lists = {"n": [None, 2], "c": [None, "u"], "i": [1, 2]}
    np.testing.assert_equal(FeatureEncoder().encode_columns(arrays, 2), FeatureEncoder().encode_columns(lists, 2))


def test_many_categories_share_a_bounded_number_of_columns():
    encoder = FeatureEncoder()
    x, _ = encoder.encode_columns({"merchant": ["m" * 999, *(f"m{row % 3000}" for row in range(6000))]}, 6001)
    assert len(encoder.names) == MAX_ONE_HOT_COLUMNS + HASHED_COLUMNS and not encoder.has_overflowed
    assert (x.sum(axis=1) == 1).all()
    np.testing.assert_array_equal(x[1:3001], x[3001:])


def test_columns_past_the_limit_are_ignored_for_any_batching():
    rows = [{f"f{row // 3}-{index}": "u" for index in range(4)} | {"aged": row} for row in range(900)]
    single_batch, multi_batch = FeatureEncoder(), FeatureEncoder()
    expected = encode_rows(single_batch, rows)
    assert [
        row for start in range(0, len(rows), 97) for row in encode_rows(multi_batch, rows[start : start + 97])
    ] == expected
    assert single_batch.has_overflowed and len(single_batch.names) == limits.MAX_COLUMNS
    assert expected[-1] == f"[{len(rows) - 1}.0]"
    assert FeatureEncoder.from_dict(single_batch.to_dict()).names == single_batch.names


def test_a_thousand_real_fields_get_columns_at_once_or_on_their_third_record():
    row = {f"f{index}": 1.0 for index in range(1000)}
    assert FeatureEncoder().encode_columns({name: [1.0] for name in row}, 1)[1].tolist() == [1000]
    assert [len(text.split()) for text in encode_rows(FeatureEncoder(), [{"a": 1}, row, row, row])] == [1, 1, 1, 1001]


def test_unused_categories_are_dropped_only_when_columns_are_scarce():
    encoder = FeatureEncoder()
    encoder.encode_columns(
        {f"f{index}": [*map("v{}".format, range(32)), *["v0"] * 12_000] for index in range(32)}, 12_032
    )
    assert len(encoder.names) == limits.MAX_COLUMNS
    encoder.encode_columns({f"f{index}": ["v0"] * 1000 for index in range(32)} | {"new": np.ones(1000)}, 1000)
    assert encoder.names[32:] == ["new"]


@pytest.mark.parametrize(
    ("values", "is_number"),
    [
        (["12", "12.5"] * 5, True),
        (["12"] * 2000 + [12, *["12"] * 9] * 4, True),
        (["12.5", *["12"] * 20], False),
        (["12"] * 500 + ["12.5", "12"], False),
        (["12", *["12.5"] * 30, *["12"] * 1000], False),
    ],
)
def test_an_integer_text_is_a_number_if_its_field_has_had_recent_numbers(values, is_number):
    encoder = FeatureEncoder()
    x, _ = encoder.encode_columns({"v": [*values, "12"]}, len(values) + 1)
    assert (x[-1, encoder.names.index("v")] == 12) == is_number
    assert x[-1, encoder.names.index("v=12")] == (not is_number)
