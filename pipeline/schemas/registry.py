"""The Schema Registry settings, and the `FramedDecoder` that they configure."""

from typing import Annotated

from msgspec import Meta, Struct

from operators.serde.documents import FramedDecoder
lazy from pipeline.schemas.wire_format import WireFormatDecoder


class RegistryConfig(Struct, frozen=True, kw_only=True, rename="kebab"):
    schema_registry: Annotated[
        str | None, Meta(description="The URL of a Schema Registry, for Avro, Protobuf and JSON Schema.")
    ] = None
    registry: Annotated[
        dict[str, str],
        Meta(
            description="A Schema Registry client property, as name=value. "
            "AFSTREAM_REGISTRY_BASIC_AUTH_USER_INFO=user:password sets basic.auth.user.info."
        ),
    ] = {}

    def __repr__(self) -> str:
        """Omit the fields, since even the URL may hold a password."""
        return "RegistryConfig(...)"


def create_framed_decoder(config: RegistryConfig) -> FramedDecoder | None:
    """Return None if no registry is configured, without importing its client."""
    if not config.schema_registry:
        return None
    return WireFormatDecoder(config.schema_registry, config.registry).decode_value
