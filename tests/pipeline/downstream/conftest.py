import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics, create_missing_topics
from pipeline.settings import ConnectionConfig, NewTopicConfig


@pytest.fixture
def connection(bootstrap, app):
    connection = ConnectionConfig(bootstrap=bootstrap, app=app)
    create_missing_topics(
        clients.create_admin_client(connection), Topics.from_connection(connection), NewTopicConfig(partitions=2), 1000
    )
    return connection


@pytest.fixture
def invoke_cli(connection):
    def invoke_command(*arguments):
        command = [*map(str, arguments), "--bootstrap", connection.bootstrap, "--app", connection.app]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    return invoke_command


@pytest.fixture
def produce_records(connection):
    def produce_values(topic, *values, partition=0, key=None):
        producer = clients.create_producer(connection)
        for value in values:
            producer.produce(f"{connection.app}.{topic}", value, key, partition)
        assert producer.flush(20) == 0

    return produce_values
