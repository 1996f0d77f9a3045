"""CPU time of reading a feature and its label and writing the prediction: python -m benchmarks.records"""

import gc
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
from confluent_kafka import Message

from operators.columnar.predictions import PredictionBatch
from operators.columnar.raw_records import RawRecords
from operators.features.deserializer import RecordDeserializer
from operators.features.encoder import FeatureEncoder
from operators.serde.output_serializer import OutputSerializer
from operators.serde.record_format import RecordFormat

ROW_COUNT = 4000
NOW = 1_750_000_000_000
MESSAGEPACK, JSON = msgspec.msgpack.encode, msgspec.json.encode
STANDARD_FORMAT = RecordFormat()
CUSTOM_FORMAT = RecordFormat(id_field="txn", time_field="at", label_value="1")

rng = np.random.default_rng(0)


def make_list_event(row: int, width: int = 8) -> dict[str, Any]:
    return {"id": 10**6 + row, "ts": NOW + row, "x": rng.normal(size=width).tolist()}


def make_named_event(row: int) -> dict[str, Any]:
    return make_list_event(row) | {"x": dict(zip("abcdefgh", rng.normal(size=8).tolist(), strict=True))}


def make_transaction(row: int) -> dict[str, Any]:
    return {
        "txn": f"t-{row:012}",
        "at": datetime.fromtimestamp(NOW / 1000 + row / 10, UTC).isoformat(),
        "amount": rng.exponential(50),
        "age": int(rng.integers(900)),
        "velocity": rng.normal(),
        "online": bool(rng.integers(2)),
        "mcc": str(5400 + rng.integers(20)),
        "merchant": f"m{rng.integers(10_000)}",
        "card": {"country": f"c{rng.integers(10)}", "limit": rng.exponential(3000)},
    }


def make_label(row: int) -> dict[str, Any]:
    return {"id": 10**6 + row, "ts": NOW + row, "y": row % 2}


def make_chargeback(row: int) -> dict[str, Any]:
    return {"txn": f"t-{row:012}"}


def measure_ns_per_row(step: Callable[[], Any]) -> float:
    """Take the fastest of 15 runs."""
    times = []
    for _ in range(15):
        start = time.process_time_ns()
        step()
        times.append(time.process_time_ns() - start)
    return min(times) / ROW_COUNT


def print_costs(
    name: str, deserializer: RecordDeserializer, features: list[bytes], labels: list[bytes], output_format: Any
) -> None:
    records = [
        [
            Message(value=value, key=b"key-%d" % (row % 100), timestamp=(1, NOW + row))
            for row, value in enumerate(values)
        ]
        for values in (features, labels)
    ]
    encoder, serializer = FeatureEncoder(), OutputSerializer(output_format)
    batch = deserializer.deserialize_features(RawRecords.from_messages(records[0]), encoder)
    assert (
        len(batch.row_errors) <= 1
        and not deserializer.deserialize_labels(RawRecords.from_messages(records[1])).row_errors
    )
    proba, rows = rng.dirichlet([1, 1], ROW_COUNT), np.arange(ROW_COUNT)
    predictions = PredictionBatch(batch.ids, batch.keys, batch.ts, proba.argmax(1), proba, rows, None)
    costs = [
        measure_ns_per_row(lambda: deserializer.deserialize_features(RawRecords.from_messages(records[0]), encoder)),
        measure_ns_per_row(lambda: deserializer.deserialize_labels(RawRecords.from_messages(records[1]))),
        measure_ns_per_row(lambda: list(serializer.serialize_predictions(predictions, [0, 1]))),
    ]
    print(f"{name:<36}", *(f"{cost:>10.0f}" for cost in (*costs, sum(costs))))


def encode_records(encode: Callable[[Any], bytes], make_record: Callable[[int], Any]) -> list[bytes]:
    return [encode(make_record(row)) for row in range(ROW_COUNT)]


def main() -> None:
    gc.disable()  # Its cost depends on the rest of the process.
    print(f"{'ns of CPU an event':<36}", *(f"{name:>10}" for name in ("feature", "label", "prediction", "total")))
    standard, custom = RecordDeserializer(STANDARD_FORMAT), RecordDeserializer(CUSTOM_FORMAT)
    labels = encode_records(MESSAGEPACK, make_label)
    for name, features in {
        "MessagePack, 8 numbers": encode_records(MESSAGEPACK, make_list_event),
        "  200 numbers": encode_records(MESSAGEPACK, lambda row: make_list_event(row, 200)),
        "  one invalid record per batch": [*encode_records(MESSAGEPACK, make_list_event)[1:], b"invalid"],
        "  8 numbers by name": encode_records(MESSAGEPACK, make_named_event),
    }.items():
        print_costs(name, standard, features, labels, "msgpack")
    for name, deserializer, feature_factory, label_factory in (
        ("JSON, 8 numbers", standard, make_list_event, make_label),
        ("  8 numbers by name", standard, make_named_event, make_label),
        ("  nested, categories, ISO times", custom, make_transaction, make_chargeback),
    ):
        features, labels = encode_records(JSON, feature_factory), encode_records(JSON, label_factory)
        print_costs(name, deserializer, features, labels, "json")


if __name__ == "__main__":
    main()
