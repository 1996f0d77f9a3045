import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from operators import limits
from operators.columnar.raw_records import RawRecords
from operators.serde.fast_path import try_decode_standard_batch
from tests.support.records import NOW, deserialize_features, encode_json, get_feature_rows, make_message

NAMES = st.sampled_from(["a", "b", "y", "ts", "país", "a.b", "a name of over thirty-one bytes, too"])
TEXTS = st.sampled_from(["", "PT", "São Paulo", "12.50", "5411", "NaN", "2025-01-01", "long " * 60])
NUMBERS = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e300, 1e300)
FEATURE_MAPS = st.dictionaries(NAMES, NUMBERS | TEXTS | st.text(max_size=2), min_size=1)


def uses_fast_path(values):
    return try_decode_standard_batch(RawRecords.from_messages(values).values, are_labels=False) is not None


def assert_matches_general_decoder(records):
    (fast, fast_encoder), (general, encoder) = (deserialize_features(records), deserialize_features([*records, None]))
    assert not uses_fast_path([*records, make_message(None)])
    assert get_feature_rows(fast) == get_feature_rows(general)[:-1]
    assert fast_encoder.to_dict() == encoder.to_dict()


@pytest.mark.parametrize("encode", [msgpack.packb, encode_json])
@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(FEATURE_MAPS, st.sampled_from([5, 5, 5, NOW + 2 * limits.MAX_FUTURE_MS])), min_size=1))
def test_maps_with_reordered_or_missing_fields_match_general_decoder(encode, events):
    all_names = {name: None for x, _ in events for name in x}
    documents = [{"id": index, "ts": ts, "x": x} for index, (x, ts) in enumerate([(all_names, 1), *events])]
    records = [make_message(document, encode=encode) for document in documents]
    assert uses_fast_path(records)
    assert_matches_general_decoder(records)


@pytest.mark.parametrize("row_count", [1, 2, 17])
@pytest.mark.parametrize("width", [1, 15, 16, limits.MAX_COLUMNS])
@pytest.mark.parametrize("is_named", [False, True])
def test_batch_shapes_match_general_decoder(row_count, width, is_named):
    x = {f"f{column}": column / 2 for column in range(width)} if is_named else list(range(width))
    records = [make_message({"id": row, "x": x}) for row in range(row_count)]
    assert uses_fast_path(records)
    assert_matches_general_decoder(records)


@pytest.mark.parametrize("x", [[1.5, 2**40, None], {"a": 1.5, "b": "text" * 9}])
def test_last_record_truncated_at_any_byte_disables_the_fast_path(x):
    value = msgpack.packb({"id": "event", "ts": NOW, "x": x})
    assert uses_fast_path([make_message(value)] * 2)
    for length in range(len(value)):
        assert not uses_fast_path([make_message(value), make_message(value[:length])])


@pytest.mark.parametrize(
    "x",
    [
        msgpack.packb({"a": 1, "new": 2}),
        msgpack.packb({"a": [1]}),
        msgpack.packb({"a": b"1"}),
        msgpack.packb({"a": 2**64 - 1}),
        msgpack.packb({"a": "t" * limits.MAX_RECORD_BYTES}),
        msgpack.packb({}),
        msgpack.packb([1, 2]),
        b"\x81\xa1a\xa2\xff\xfe",
        b"\x82\xa1a\x01",
        b"\x81\xa1a\xdb\xff\xff\xff\xff",
    ],
    ids=range(10),
)
def test_one_nonconforming_record_disables_the_fast_path(x):
    records = [make_message({"id": 1, "x": {"a": 1, "b": 2}}), make_message(b"\x82\xa2id\x02\xa1x" + x)]
    assert not uses_fast_path(records)


@pytest.mark.parametrize("x", [b"\x82\xa1a\xa1t\xa1a\x07", b"\x82\xa1a\x07\xa1a\xa1t"])
def test_last_value_of_a_duplicate_name_is_used(x):
    records = [make_message({"id": 1, "x": {"a": 1, "b": 2}}), make_message(b"\x82\xa2id\x02\xa1x" + x)]
    assert uses_fast_path(records)
    assert_matches_general_decoder(records)
