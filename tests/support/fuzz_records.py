"""Mutates records of every format, under a cap on memory and CPU: python -m tests.support.fuzz_records ROUNDS

A batch must produce the same rows as its records do one at a time. This also compares the fast path decoder
with the general decoder.
"""

import random
import resource
import sys
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import msgpack
import psutil

from operators.columnar.raw_records import RawRecords
from operators.features.deserializer import RecordDeserializer
from operators.features.encoder import FeatureEncoder
from operators.serde.record_format import RecordFormat
from operators.serde.row_errors import DeserializationError
from pipeline.schemas.registry import RegistryConfig, create_framed_decoder
from tests.support.records import NOW, encode_json, get_feature_rows, get_label_rows, make_message
from tests.support.registry import AVRO_PAYMENT, LoopbackRegistry, get_protobuf_class

EXTRA_MEMORY_BYTES = 512 << 20
TOKENS = [bytes([tag]) for tag in range(0xC0, 0xE0)] + [b"\xff" * 9, b"NaN", b"1e999", b"9" * 400, b"\\ud800"]
RESOURCE_EXHAUSTION_RECORDS = [
    b"\x81\xa1x" + b"\xdd\xff\xff\xff\xff" * 100,
    b"\x81\xa1x" + b"\xdd\x00\x08\x00\x00" * 900 + b"\0" * 600_000,
    b"\x81\xa1x" + b"\xdf\xff\xff\xff\xff",
    b"\x81\xa1x" * 300_000,
    b'{"id":1,"x":' + b"[" * 900_000,
    b'{"id":NaN,"x":' + b"[" * 900_000,
    b'{"id":' + b"9" * 900_000 + b"}",
    b'{"id":1,"x":{"a":"' + b"1" * 900_000 + b'"}}',
    b'{"id":1,"x":{"a":[' + b"{}," * 300_000 + b"1]}}",
]


def create_seed_records(registry):
    standard = [
        {"id": 300, "ts": NOW, "x": [1.5, -2, None, 70_000]},
        {"x": [0.25] * 17, "id": "event-1"},
        {"id": 4, "x": {"amount": 1.5, "país": "Perú", "new": True, "age": None, "fee": "0.25"}},
        {"id": -70_000, "ts": -5, "y": "up"},
        {"y": 1, "id": "a" * 40},
    ]
    named = {"id": "t", "ts": "2025-01-01T00:00:00Z", "y": 1.0, "x": {"a": "1.5", "b": {"c": ["u", 2]}, "d": True}}
    time = datetime.fromtimestamp(NOW // 1000, UTC)
    avro = {"txn": UUID(int=1), "at": time, "amount": Decimal("1.5"), "channel": "WEB", "age": 3}
    payment_class = get_protobuf_class("Payment")
    payment = payment_class(
        txn=1, at=time, amount={"value": b"\1", "scale": 2}, counts={"a": 1}, refunds={"tags": ["t"]}
    )
    return [
        *(encode(document) for document in (*standard, named) for encode in (msgpack.packb, encode_json)),
        msgpack.packb(standard[0], use_single_float=True),
        registry.create_avro_serializer(AVRO_PAYMENT)(avro | {"tags": ["t"], "counts": {"a": 1}}),
        registry.create_protobuf_serializer(payment_class)(payment),
    ]


def mutate_record(value, rng):
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        offset = rng.randrange(5 if value[:1] == b"\0" and len(value) > 5 else 0, len(value) + 1)
        replacement = rng.choice([b"", rng.randbytes(1), rng.randbytes(1), rng.choice(TOKENS), value[offset:][:9]])
        value = value[:offset] + replacement + value[offset + rng.choice([0, 1, 1, len(replacement)]) :]
    return value


def check_batch_independence(deserializer, values):
    """Return the number of values that are a valid feature or label."""
    records = [make_message(value) for value in values]
    # The tombstone forces the general decoder.
    batch = RawRecords.from_messages([*records, make_message(None)])
    features = get_feature_rows(deserializer.deserialize_features(batch, FeatureEncoder()))[:-1]
    labels = get_label_rows(deserializer.deserialize_labels(batch))[:-1]
    encoder = FeatureEncoder()
    for record, feature, label in zip(records, features, labels, strict=True):
        single, preview = RawRecords.from_messages([record]), record.value()[:200]
        assert get_feature_rows(deserializer.deserialize_features(single, encoder)) == [feature], preview
        assert get_label_rows(deserializer.deserialize_labels(single)) == [label], preview
    msgpack.packb([encoder.to_dict(), features, labels])
    return sum(not isinstance(row, str) for row in features + labels)


def main(round_count):
    rng = random.Random(0)
    with LoopbackRegistry() as registry:
        seeds = create_seed_records(registry)
        decode = create_framed_decoder(RegistryConfig(schema_registry=registry.url))
        registered_headers = {seed[:5] for seed in seeds}

        def decode_registered(value):
            if value[:5] not in registered_headers:
                raise DeserializationError("unknown schema")
            return decode(value)

        deserializers = [
            RecordDeserializer(RecordFormat(), decode_registered),
            RecordDeserializer(RecordFormat(id_field="txn", time_field="at"), decode_registered),
        ]
        check_batch_independence(deserializers[0], seeds)
    memory = psutil.Process().memory_info().vms + EXTRA_MEMORY_BYTES
    seconds = int(sum(psutil.Process().cpu_times()[:2])) + 15 + round_count // 5
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    huge_decimal = seeds[-2][:42] + b"\0\x80\x89\x7a" + b"\x7f" * 1_000_000
    check_batch_independence(deserializers[0], [*RESOURCE_EXHAUSTION_RECORDS, huge_decimal])
    valid_count = 0
    for _ in range(round_count):
        values = [mutate_record(rng.choice(seeds), rng) for _ in range(100)]
        valid_count += check_batch_independence(deserializers[0], values)
        valid_count += check_batch_independence(deserializers[1], [value for value in values if value[:1] == b"\0"])
    print(valid_count)


if __name__ == "__main__":
    main(int(sys.argv[1]))
