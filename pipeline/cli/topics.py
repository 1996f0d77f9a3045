"""`afstream topics`: topic administration."""

import click

from operators.config import ModelConfig
from pipeline.cli.options import json_option, with_settings
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics, create_missing_topics
from pipeline.reporting.terminal.terminal import print_json
from pipeline.settings import ConnectionConfig, NewTopicConfig


@click.group()
def command() -> None:
    """Manage an app's topics."""


@command.command("create")
@with_settings(connection=ConnectionConfig, new_topics=NewTopicConfig, model_config=ModelConfig)
@json_option
def create_topics(
    connection: ConnectionConfig, new_topics: NewTopicConfig, model_config: ModelConfig, as_json: bool
) -> None:
    """Create the app's missing topics. Input retention is twice label-wait plus one week."""
    with clients.translate_kafka_errors():
        client, topics = clients.create_admin_client(connection), Topics.from_connection(connection)
        partition_counts = create_missing_topics(client, topics, new_topics, model_config.label_wait_ms)
    if as_json:
        print_json(partition_counts)
    else:
        click.echo("\n".join(f"{name}: {count} partitions" for name, count in partition_counts.items()))
