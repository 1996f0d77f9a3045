"""`afstream run`: one worker process."""

from typing import Any

import click

from operators.config import ModelConfig
from operators.serde.record_format import RecordFormat
from pipeline.cli.options import with_settings
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.process import run_worker_process
from pipeline.schemas.registry import RegistryConfig
from pipeline.settings import ConnectionConfig, NewTopicConfig, RuntimeConfig, TelemetryConfig

with_worker_settings = with_settings(
    connection=ConnectionConfig,
    model_config=ModelConfig,
    record_format=RecordFormat,
    registry=RegistryConfig,
    runtime=RuntimeConfig,
    new_topics=NewTopicConfig,
    telemetry=TelemetryConfig,
)


@click.command()
@click.option("--until-end", is_flag=True, help="Stop at the end offsets seen at start-up. Pending events are kept.")
@with_worker_settings
def command(until_end: bool, telemetry: TelemetryConfig, **settings: Any) -> None:
    """Run one member of the consumer group. Start several to share the partitions."""
    run_worker_process(WorkerConfig(**settings, until_end=until_end), telemetry)
