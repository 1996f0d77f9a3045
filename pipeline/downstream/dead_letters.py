"""Reads and summarizes dead letters, exports them as editable JSON Lines, and resends the corrected records."""

import json
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import batched
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, TopicPartition
from msgspec import Meta, Struct, field

from operators.errors import UserError
from pipeline.downstream.output_reader import consume_records, fetch_topic_end_offsets
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics, fetch_partition_counts
from pipeline.settings import ConnectionConfig

_MAX_EXAMPLES = 3


class DeadLetter(Struct, kw_only=True):
    reason: str
    detail: str
    topic: str
    partition: Annotated[int, Meta(ge=0, lt=2**31)]
    offset: int
    size: int = 0
    key: bytes | None = None
    value: bytes | None = None

    @property
    def is_truncated(self) -> bool:
        return len(self.value or b"") < self.size

    def encode_json_line(self) -> bytes:
        """Put the long base64 `value` last, so that `record` is easy to find."""
        fields = msgspec.structs.asdict(self)
        value = fields.pop("value")
        return msgspec.json.encode({**fields, "record": _decode_editable(value), "value": value}) + b"\n"


class ReasonSummary(Struct):
    count: int = 0
    examples: list[DeadLetter] = field(default_factory=list)
    """The first `_MAX_EXAMPLES` dead letters with distinct `detail`."""

    def add_dead_letter(self, dead_letter: DeadLetter) -> None:
        self.count += 1
        is_full = len(self.examples) == _MAX_EXAMPLES
        if not is_full and all(example.detail != dead_letter.detail for example in self.examples):
            self.examples.append(dead_letter)


def read_dead_letters(connection: ConnectionConfig) -> Iterator[DeadLetter]:
    """Read the topic from its start to its current end, without joining a consumer group."""
    topic = Topics.from_connection(connection).dead_letters
    end_offsets = fetch_topic_end_offsets(clients.create_admin_client(connection), topic)
    with closing(clients.create_consumer(connection)) as consumer:
        consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in end_offsets])
        yield from (dead_letter for _, dead_letter in consume_records(consumer, DeadLetter, end_offsets))


class _ProducerRecord(NamedTuple):
    topic: str
    value: bytes | None
    key: bytes | None
    partition: int


class Correction(DeadLetter, kw_only=True):
    record: Any = None
    """The editable form of `value`: a map or a string."""

    @property
    def is_corrected(self) -> bool:
        # Compare serialized forms, because in Python 1 == True and NaN != NaN.
        original = json.dumps(_decode_editable(self.value), sort_keys=True)
        return self.record is not None and json.dumps(self.record, sort_keys=True) != original

    def encode_value(self) -> bytes | None:
        """Encode a corrected map as MessagePack if the original was, and otherwise as JSON."""
        if not self.is_corrected:
            return self.value
        if isinstance(self.record, str):
            return self.record.encode()
        is_messagepack = _decode_messagepack(self.value) is not None
        return msgspec.msgpack.encode(self.record) if is_messagepack else msgspec.json.encode(self.record)


def resend_corrections(
    connection: ConnectionConfig, path: Path, reason: str | None, include_unchanged: bool
) -> dict[str, int]:
    """Validate every line of `path` before sending any record."""
    input_topics = Topics.from_connection(connection).inputs
    partition_counts = fetch_partition_counts(clients.create_admin_client(connection), input_topics)
    records, skipped_count = [], 0
    for location, correction in _read_corrections(path):
        # A truncated value is not the original record, so it is never resent unchanged.
        is_sendable = correction.is_corrected or (include_unchanged and not correction.is_truncated)
        if is_sendable and reason in (None, correction.reason):
            records.append(_build_record(location, correction, partition_counts))
        else:
            skipped_count += 1
    _send_records(connection, records)
    return {"sent": len(records), "left": skipped_count}


def _read_corrections(path: Path) -> Iterator[tuple[str, Correction]]:
    with path.open("rb") as lines:
        for line_number, line in enumerate(lines, 1):
            location = f"{path}, line {line_number}"
            try:
                if text := line.decode("utf-8-sig").strip():
                    yield location, msgspec.json.decode(text, type=Correction)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                raise UserError(
                    f"{location}: {error}. Nothing was sent. Each dead letter must be one line of UTF-8 JSON."
                ) from None


def _build_record(location: str, correction: Correction, partition_counts: dict[str, int]) -> _ProducerRecord:
    if correction.partition >= partition_counts.get(correction.topic, 0):
        raise UserError(
            f"{location}: {correction.topic}, partition {correction.partition}, is not an input of this app. "
            "Nothing was sent. Check --app."
        )
    if not isinstance(correction.record, dict | str | None):
        raise UserError(f"{location}: record must be a map of fields or a string. Nothing was sent.")
    try:
        return _ProducerRecord(correction.topic, correction.encode_value(), correction.key, correction.partition)
    except OverflowError:
        raise UserError(f"{location}: a number is too large for MessagePack. Nothing was sent.") from None


def _send_records(connection: ConnectionConfig, records: list[_ProducerRecord]) -> None:
    errors: list[KafkaError] = []

    def on_delivery(error: KafkaError | None, _: Message) -> None:
        if error:
            errors.append(error)

    producer = clients.create_producer(connection, delivery_timeout_ms=30_000)
    for batch in batched(records, 1000, strict=False):
        for record in batch:
            producer.produce(*record, on_delivery=on_delivery)
        while producer.flush(0.2):
            pass
        if errors:
            raise UserError(
                f"Kafka did not accept every record: {errors[0].str()}. "
                "Resend the file: workers deduplicate records by id."
            )


def _decode_editable(value: bytes | None) -> Any:
    """Return `value` as a map, or else as a string, or else None."""
    if (record := _decode_messagepack(value)) is not None:
        return record
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(value or b"", type=dict)
    with suppress(UnicodeDecodeError):
        return (value or b"").decode()
    return None


def _decode_messagepack(value: bytes | None) -> Any:
    """Round-trip the map through JSON, so that it equals the `record` of an unedited line."""
    with suppress(msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError):
        return msgspec.json.decode(msgspec.json.encode(msgspec.msgpack.decode(value or b"", type=dict)))
    return None
