"""The complete configuration of a worker."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from operators.config import ModelConfig
from operators.features.deserializer import RecordDeserializer
from operators.model import Model
from operators.serde.record_format import RecordFormat
from pipeline.kafka.topics import Topics
from pipeline.schemas.registry import RegistryConfig, create_framed_decoder
from pipeline.settings import ConnectionConfig, NewTopicConfig, RuntimeConfig


@dataclass(frozen=True)
class WorkerConfig:
    connection: ConnectionConfig
    model_config: ModelConfig = field(default_factory=ModelConfig)
    record_format: RecordFormat = field(default_factory=RecordFormat)
    registry: RegistryConfig = field(default_factory=RegistryConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    new_topics: NewTopicConfig = field(default_factory=NewTopicConfig)
    until_end: bool = False
    start: int | None = None
    end: int | None = None
    """Only features with an event time in [start, end) are predicted."""

    @cached_property
    def topics(self) -> Topics:
        return Topics.from_connection(self.connection)

    def create_deserializer(self) -> RecordDeserializer:
        return RecordDeserializer(self.record_format, create_framed_decoder(self.registry))

    def check_models(self) -> None:
        """Raise UserError if a model spec is invalid."""
        for spec in self.model_config.model:
            Model.parse(spec)

    @property
    def immutable_config(self) -> dict[str, Any]:
        """The settings that must not change once the app has stored state."""
        return {
            "features-topic": self.topics.features,
            "labels-topic": self.topics.labels,
            "id-field": self.record_format.id_field,
            "model-key": self.record_format.model_key,
            "from": self.start,
            "to": self.end,
        }
