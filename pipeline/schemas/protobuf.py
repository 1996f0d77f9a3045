"""Decodes Protobuf records to maps from the registry's descriptors, with no generated classes."""

import base64
from collections.abc import Callable
from datetime import UTC, date
from functools import cache
from io import BytesIO
from typing import Any

# This import puts the types that schemas use without a reference into the default pool.
from confluent_kafka.schema_registry import protobuf  # noqa: F401
from fastavro import schemaless_reader
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto

type Converter = Callable[[Any], Any]

_WELL_KNOWN_CONVERTERS: dict[str, Converter] = {
    "google.protobuf.Timestamp": lambda time: time.ToDatetime(UTC),
    "google.protobuf.Duration": lambda duration: duration.seconds + duration.nanos / 1e9,
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.protobuf.ListValue": json_format.MessageToDict,
    "google.type.Date": lambda day: date(day.year, day.month, day.day) if day.year and day.day else None,
    "confluent.type.Decimal": lambda number: int.from_bytes(number.value, signed=True) / 10.0**number.scale,
}


def create_protobuf_decoder(schema: str, references: dict[str, str]) -> Callable[[bytes], Any]:
    pool = descriptor_pool.DescriptorPool()
    _add_file(pool, "record.proto", references | {"record.proto": schema})
    file = FileDescriptorProto.FromString(base64.b64decode(schema))

    @cache
    def get_message_parser(path: tuple[int, ...]) -> tuple[Any, Converter]:
        names, siblings = [file.package] if file.package else [], file.message_type
        for index in path:
            names.append(siblings[index].name)
            siblings = siblings[index].nested_type
        descriptor = pool.FindMessageTypeByName(".".join(names))
        return message_factory.GetMessageClass(descriptor).FromString, _create_message_converter(descriptor)

    def decode_payload(payload: bytes) -> Any:
        path, start = ((0,), 1) if payload[0] == 0 else _read_message_indexes(payload)
        parse, convert = get_message_parser(path)
        return convert(parse(payload[start:]))

    return decode_payload


def _read_message_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    """Return the path of the message type in its file, and the end of that zigzag varint array."""
    stream = BytesIO(payload)
    count: Any = schemaless_reader(stream, "int")
    path: Any = tuple(schemaless_reader(stream, "int") for _ in range(count))
    return path, stream.tell()


def _add_file(pool: Any, name: str, sources: dict[str, str]) -> None:
    try:
        pool.FindFileByName(name)
    except KeyError:
        if name in sources:
            serialized = base64.b64decode(sources[name])
        else:
            serialized = descriptor_pool.Default().FindFileByName(name).serialized_pb
        file = FileDescriptorProto.FromString(serialized)
        file.name = name
        for dependency in file.dependency:
            _add_file(pool, dependency, sources)
        pool.Add(file)


def _create_message_converter(message: Descriptor) -> Converter:
    """Unlike protobuf's own JSON mapping, this keeps zeros, and 64-bit integers as numbers."""
    if message.full_name in _WELL_KNOWN_CONVERTERS:
        return _WELL_KNOWN_CONVERTERS[message.full_name]
    if message.file.name == "google/protobuf/wrappers.proto":
        return lambda wrapper: wrapper.value

    @cache  # Deferred, because a message may contain itself.
    def get_fields() -> list[tuple[str, bool, Converter | None]]:
        return [(field.name, field.has_presence, _create_field_converter(field)) for field in message.fields]

    def convert_message(record: Any) -> dict[str, Any]:
        return {
            name: convert_field(getattr(record, name)) if convert_field else getattr(record, name)
            for name, is_optional, convert_field in get_fields()
            if not is_optional or record.HasField(name)
        }

    return convert_message


def _create_field_converter(field: FieldDescriptor) -> Converter | None:
    """Return None for a scalar that needs no conversion."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        convert_value = _create_item_converter(field.message_type.fields_by_name["value"])
        if convert_value is None:
            return dict
        return lambda entries: {key: convert_value(entries[key]) for key in entries}
    convert = _create_item_converter(field)
    if field.is_repeated:
        return (lambda items: list(map(convert, items))) if convert else list
    return convert


def _create_item_converter(field: FieldDescriptor) -> Converter | None:
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number) or str(number)
    return _create_message_converter(field.message_type) if field.message_type else None
