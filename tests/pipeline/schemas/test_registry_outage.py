import json
import os
import subprocess
import sys

import pytest
from confluent_kafka import Producer

from pipeline.kafka import clients
from pipeline.kafka.range_reader import read_ranges
from pipeline.kafka.topics import Topics, create_missing_topics
from pipeline.settings import ConnectionConfig, NewTopicConfig
from tests.support.registry import LoopbackRegistry

EVENT = {
    "type": "record",
    "name": "Event",
    "fields": [{"name": "txn", "type": "int"}, {"name": "amount", "type": "double"}],
}


def read_committed_records(connection, topic):
    ends = clients.fetch_end_offsets(clients.create_admin_client(connection), [(topic, 0)])
    batches = read_ranges(connection, {partition: range(end) for partition, end in ends.items()})
    return [json.loads(record.value()) for batch in batches for record in batch]


def test_worker_retries_during_outage_and_dead_letters_only_the_unknown_schema(bootstrap, app):
    connection = ConnectionConfig(bootstrap=bootstrap, app=app)
    topics = Topics.from_connection(connection)
    create_missing_topics(
        clients.create_admin_client(connection), topics, NewTopicConfig(partitions=1), label_wait_ms=1
    )
    with LoopbackRegistry() as registry:
        serialize, producer = registry.create_avro_serializer(EVENT), Producer({"bootstrap.servers": bootstrap})
        for value in [b"\0\0\0\0\x63", *(serialize({"txn": txn, "amount": 1.5}) for txn in range(50))]:
            producer.produce(topics.features, value)
        assert producer.flush(20) == 0
        registry.outage, registry.credentials = 503, "ann:s3cret"
        command = [sys.executable, "-m", "pipeline", "run", "--until-end", "--model", "logistic"]
        command += ["--bootstrap", bootstrap, "--app", app, "--schema-registry", registry.url]
        command += ["--id-field", "txn", "--output-format", "json"]
        environment = os.environ | {"AFSTREAM_REGISTRY_BASIC_AUTH_USER_INFO": registry.credentials}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as worker:
            try:
                log = ""
                while log.count("waiting for the schema registry") < 2:
                    log += worker.stderr.readline() or pytest.fail(log)
                registry.outage = None
                log += worker.communicate(timeout=60)[1]
            finally:
                worker.kill()
    assert worker.returncode == 0 and "s3cret" not in log
    assert [prediction["id"] for prediction in read_committed_records(connection, topics.predictions)] == list(
        range(50)
    )
    assert [letter["offset"] for letter in read_committed_records(connection, topics.dead_letters)] == [0]
