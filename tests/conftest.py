import os
import uuid
from pathlib import Path

import pytest
lazy from testcontainers.community.kafka import KafkaContainer

from pipeline.broker.local import LocalBroker
from tests.support.brokers import FAST_FAULTS

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def bootstrap():
    """The bootstrap address of an external Kafka, a container, or else a local broker."""
    if address := os.environ.get("AFSTREAM_TEST_BOOTSTRAP"):
        yield address
    elif os.environ.get("AFSTREAM_TEST_CONTAINERS") == "1":
        with create_kafka_container() as container:
            yield container.get_bootstrap_server()
    else:
        with LocalBroker(properties=FAST_FAULTS) as broker:
            yield broker.bootstrap


def create_kafka_container():
    """Not yet tested against a Docker engine."""
    container = KafkaContainer().with_kraft()
    single_node_properties = {
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "auto.create.topics.enable": "false",
    }
    for name, value in (single_node_properties | FAST_FAULTS).items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    return container


@pytest.fixture
def app():
    """A unique app name."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real data sets, which are not part of the repository."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return SHARED_DATA_DIRECTORY
