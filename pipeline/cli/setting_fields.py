"""Introspection of the config classes, whose fields are the settings."""

import msgspec
from msgspec import inspect

from pipeline.settings import ConnectionConfig, NewTopicConfig, RuntimeConfig, TelemetryConfig
lazy from operators.config import ModelConfig
lazy from operators.serde.record_format import RecordFormat
lazy from pipeline.downstream.alerts import AlertConsumerConfig
lazy from pipeline.schemas.registry import RegistryConfig


def get_fields(config_class: type[msgspec.Struct]) -> tuple[inspect.Field, ...]:
    type_info = inspect.type_info(config_class)
    assert isinstance(type_info, inspect.StructType)
    return type_info.fields


def get_all_fields() -> list[inspect.Field]:
    """Return the settings of every command, which imports all the config classes."""
    pipeline_classes = ConnectionConfig, NewTopicConfig, RuntimeConfig, TelemetryConfig
    config_classes = *pipeline_classes, ModelConfig, RecordFormat, AlertConsumerConfig, RegistryConfig
    return [*get_fields(config_class) for config_class in config_classes]


def get_variable_name(field: inspect.Field) -> str:
    return f"AFSTREAM_{field.name.upper()}"


def unwrap_type(field_type: inspect.Type) -> inspect.Type:
    """Strip `Annotated` and `| None`."""
    if isinstance(field_type, inspect.Metadata):
        return unwrap_type(field_type.type)
    if isinstance(field_type, inspect.UnionType):
        return unwrap_type(next(part for part in field_type.types if not isinstance(part, inspect.NoneType)))
    return field_type
