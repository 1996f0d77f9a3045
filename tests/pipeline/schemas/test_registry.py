import json
import logging
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from operators.errors import UserError
from pipeline.schemas.errors import RegistryUnavailableError
from pipeline.schemas.registry import RegistryConfig, create_framed_decoder
from tests.support.records import NOW, deserialize_features, deserialize_labels, get_named_features, make_message
from tests.support.registry import AVRO_PAYMENT, LoopbackRegistry, get_protobuf_class

CUSTOM_FIELDS = {"id_field": "txn", "time_field": "at"}
EVENT_TIME = datetime.fromtimestamp(NOW / 1000 - 60, UTC)
PAYMENT = {
    "txn": UUID(int=7),
    "at": EVENT_TIME,
    "amount": Decimal("12.50"),
    "channel": "WEB",
    "age": None,
    "tags": ["gift"],
    "counts": {"day": 3},
}


@pytest.fixture
def registry():
    with LoopbackRegistry() as server:
        yield server


def create_decoder(url, **properties):
    named = {name.replace("_", "."): value for name, value in properties.items()}
    return create_framed_decoder(RegistryConfig(schema_registry=url, registry=named))


def frame_payload(registry, subject, schema, payload, **schema_fields):
    return registry.register(subject, {"schema": json.dumps(schema), **schema_fields})["id"].to_bytes(5) + payload


def test_avro_with_logical_types(registry):
    batch, encoder = deserialize_features(
        [registry.create_avro_serializer(AVRO_PAYMENT)(PAYMENT)], create_decoder(registry.url), **CUSTOM_FIELDS
    )
    assert (list(batch.ids), batch.ts[0]) == ([str(UUID(int=7))], NOW - 60_000)
    assert get_named_features(batch, encoder) == {"amount": 12.5, "channel=WEB": 1, "counts.day": 3, "tags=gift": 1}


def test_avro_schemas_that_refer_to_others(registry):
    card = {"type": "record", "name": "bank.Card", "fields": [{"name": "limit", "type": "int"}]}
    frame_payload(registry, "card", card, b"")
    fields = [{"name": "txn", "type": "int"}, {"name": "card", "type": "bank.Card"}]
    references = [{"name": "bank.Card", "subject": "card", "version": 1}]
    value = frame_payload(
        registry, "p", {"type": "record", "name": "P", "fields": fields}, b"\2\4", references=references
    )
    assert get_named_features(*deserialize_features([value], create_decoder(registry.url), **CUSTOM_FIELDS)) == {
        "card.limit": 2
    }


def test_protobuf_keeps_zeros_and_needs_no_classes(registry):
    payment_class = get_protobuf_class("Payment")
    payment = payment_class(
        txn=2**60, at=EVENT_TIME, amount={"value": (1250).to_bytes(2), "scale": 2}, age={"value": 4}
    )
    payment.MergeFrom(payment_class(card={"country": "PT"}, tags=["gift"], counts={"day": 3}))
    other = get_protobuf_class("Other")
    values = [
        registry.create_protobuf_serializer(payment_class)(payment),
        registry.create_protobuf_serializer(other)(other(txn="first")),
    ]
    batch, encoder = deserialize_features(values, create_decoder(registry.url), **CUSTOM_FIELDS)
    assert (list(batch.ids), batch.ts.tolist()) == ([2**60, "first"], [NOW - 60_000, NOW])
    assert get_named_features(batch, encoder) == {
        "age": 4,
        "amount": 12.5,
        "card.country=PT": 1,
        "channel=SHOP": 1,
        "counts.day": 3,
        "tags=gift": 1,
        "tries": 0,
    }


def test_json_schema_and_plain_records_in_one_batch(registry):
    value = frame_payload(registry, "j", {"type": "object"}, b'{"id": 1, "y": "a"}', schemaType="JSON")
    assert list(deserialize_labels([{"id": 2, "y": "b"}, value], create_decoder(registry.url)).y) == ["b", "a"]


def test_framed_key_equal_to_the_id_is_not_a_model_key(registry):
    key = registry.create_avro_serializer("string")
    records = [make_message({"id": "t1", "x": [1]}, key(text)) for text in ("t1", "shop")]
    assert list(deserialize_features(records, create_decoder(registry.url))[0].keys) == [None, key("shop")]


def test_unknown_schemas_and_mismatches_are_row_errors_with_one_request_per_id(registry):
    valid = registry.create_avro_serializer(AVRO_PAYMENT)(PAYMENT)
    registry.request_count = 0
    values = [valid, valid[:-3], valid + b"tail", b"\0\0", *[b"\0\0\0\0\x63..."] * 50]
    batch, _ = deserialize_features(values, create_decoder(registry.url), **CUSTOM_FIELDS)
    assert list(batch.row_errors) == list(range(1, 54))
    assert "does not fit schema 1" in batch.row_errors[1].message
    assert "no schema 99" in batch.row_errors[53].message
    assert registry.request_count == 2


def test_avro_array_of_empty_items_is_rejected(registry):
    nulls = {"type": "record", "name": "R", "fields": [{"name": "a", "type": {"type": "array", "items": "null"}}]}
    batch, _ = deserialize_features([frame_payload(registry, "n", nulls, b"\2\0")], create_decoder(registry.url))
    assert "always empty" in batch.row_errors[0].message


def test_recursive_avro_is_decoded_unless_too_deep(registry):
    fields = [{"name": "txn", "type": "int"}, {"name": "next", "type": ["null", "Chain"]}]
    chain = {"type": "record", "name": "Chain", "fields": fields}
    values = [frame_payload(registry, "c", chain, b"\2\2" * links + b"\2\0") for links in (2, 1000, 400_000)]
    batch, encoder = deserialize_features(values, create_decoder(registry.url), **CUSTOM_FIELDS)
    assert get_named_features(batch, encoder) == {"next.txn": 1, "next.next.txn": 1}
    assert sorted(batch.row_errors) == [1, 2]


@pytest.mark.parametrize("outage", [500, 503, 429, "disconnect"])
def test_outage_fails_the_batch_unless_the_schema_is_cached(registry, outage):
    values, decode = [registry.create_avro_serializer(AVRO_PAYMENT)(PAYMENT)], create_decoder(registry.url)
    registry.outage = outage
    with pytest.raises(RegistryUnavailableError):
        deserialize_features(values, decode, **CUSTOM_FIELDS)
    registry.outage = None
    assert not deserialize_features(values, decode, **CUSTOM_FIELDS)[0].row_errors
    registry.outage = outage
    assert not deserialize_features(values, decode, **CUSTOM_FIELDS)[0].row_errors


def test_wrong_url_path_is_a_user_error(registry):
    with pytest.raises(UserError, match="404"):
        deserialize_features([b"\0\0\0\0\1."], create_decoder(registry.url + "/wrong"))


def test_credentials_are_used_and_never_shown(registry, caplog):
    caplog.set_level(logging.INFO)
    values = [registry.create_avro_serializer(AVRO_PAYMENT)(PAYMENT)]
    registry.credentials = "ann:s3cret"
    with_password = registry.url.replace("//", "//ann:s3cret-old@")
    batch, _ = deserialize_features(
        values, create_decoder(registry.url, basic_auth_user_info="ann:s3cret"), **CUSTOM_FIELDS
    )
    assert not batch.row_errors
    with pytest.raises(UserError, match="refused the credentials") as refused:
        deserialize_features(values, create_decoder(with_password), **CUSTOM_FIELDS)
    with pytest.raises(UserError, match="bad Schema Registry setting") as misspelt:
        create_decoder(registry.url, timeout="s3cret")
    registry.outage = 503
    with pytest.raises(RegistryUnavailableError) as outage:
        deserialize_features(values, create_decoder(with_password), **CUSTOM_FIELDS)
    settings = RegistryConfig(schema_registry=with_password)
    assert "s3cret" not in f"{refused.value} {misspelt.value} {outage.value} {settings} {caplog.text}"


def test_row_error_names_the_setting_when_no_registry_is_configured():
    assert create_framed_decoder(RegistryConfig()) is None
    assert "set schema-registry" in deserialize_features([b"\0\0\0\0\1."])[0].row_errors[0].message
