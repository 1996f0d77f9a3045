"""Pipeline settings. `pipeline.cli.options` derives a flag, a variable and a TOML key from each field."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class ConnectionConfig(Struct, frozen=True, kw_only=True, rename="kebab"):
    bootstrap: Annotated[str, Meta(description="Kafka brokers, as host:port.")] = "127.0.0.1:9092"
    app: Annotated[
        str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}\Z", description="The consumer group id and topic prefix.")
    ] = "afstream"
    features_topic: Annotated[str | None, Meta(description="Use instead of APP.features.")] = None
    labels_topic: Annotated[str | None, Meta(description="Use instead of APP.labels.")] = None
    predictions_topic: Annotated[str | None, Meta(description="Use instead of APP.predictions.")] = None
    alerts_topic: Annotated[str | None, Meta(description="Use instead of APP.alerts.")] = None
    kafka: Annotated[
        dict[str, str], Meta(description="A librdkafka property, as name=value or like AFSTREAM_KAFKA_SASL_PASSWORD.")
    ] = {}

    def __repr__(self) -> str:
        """Omit the client properties, which contain secrets."""
        return f"ConnectionConfig({self.bootstrap!r}, {self.app!r})"


class NewTopicConfig(Struct, frozen=True, kw_only=True, rename="kebab"):
    partitions: Annotated[
        int, Meta(ge=1, le=10_000, description="Partition count of a new app, and so its maximum workers.")
    ] = 4
    replication: Annotated[
        int, Meta(ge=0, description="Replication factor of new topics. 0 means min(3, broker count).")
    ] = 0


class RuntimeConfig(Struct, frozen=True, kw_only=True, rename="kebab"):
    output_format: Annotated[Literal["msgpack", "json"], Meta(description="The format of every output.")] = "msgpack"
    batch_size: Annotated[
        int, Meta(ge=1, le=1_000_000, description="Maximum records per batch. Results do not depend on it.")
    ] = 60_000
    skip_lost_input: Annotated[
        bool, Meta(description="Resume from the earliest offset if unread input has been deleted.")
    ] = False
    accept_settings_change: Annotated[
        bool, Meta(description="Confirm settings that expire, default or drop what the app's stored settings keep.")
    ] = False
    join: Annotated[
        Literal["auto", "by-partition", "by-id"],
        Meta(description="Whether a label is in its feature's partition, or in any. auto samples the inputs."),
    ] = "auto"


class TelemetryConfig(Struct, frozen=True, kw_only=True, rename="kebab"):
    metrics_port: Annotated[
        Annotated[int, Meta(ge=1, le=65535)] | None, Meta(description="Serve /metrics, /live and /ready on this port.")
    ] = None
    metrics_host: Annotated[str, Meta(description="The metrics server's bind address.")] = "127.0.0.1"
    log_format: Annotated[Literal["text", "json"], Meta(description="name=value pairs, or JSON lines.")] = "text"
