"""Three Kafka brokers on loopback, with replication 3, that a test can kill and restart."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from confluent_kafka.admin import AdminClient

from pipeline.broker.node import HOST, KafkaNode, build_node_properties, find_free_ports
from tests.support.brokers import FAST_FAULTS

# A dead broker leads its partitions until the controller misses its heartbeats: 9 s by default.
FAST_FAILOVER = {"broker.heartbeat.interval.ms": 500, "broker.session.timeout.ms": 3000}


class Cluster:
    """`with Cluster() as cluster: cluster.kill(0); cluster.restart(0)`. Brokers have indexes 0 to 2.

    Topics created with the default replication factor (-1) get 3 replicas, of which 2 must be in sync.
    Each broker is also a controller, so the cluster works while any two are up.
    """

    SIZE = 3

    def __init__(self, properties=FAST_FAULTS | FAST_FAILOVER):
        ports = find_free_ports(2 * self.SIZE)
        self._ports, self._controller_ports = ports[: self.SIZE], ports[self.SIZE :]
        self._properties = properties
        self.bootstrap = ",".join(f"{HOST}:{port}" for port in self._ports)
        self.nodes = []

    def __enter__(self):
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="afstream-cluster-")))
            for index, port in enumerate(self._ports):
                properties = {**build_node_properties(index, port, self._controller_ports), **self._properties}
                self.nodes.append(KafkaNode(directory / str(index), properties, fast_start=True))
                self.nodes[index].format_storage()
                stack.callback(self.kill, index)
            self.restart(*range(self.SIZE))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exit_stack.close()

    def kill(self, *indexes):
        """Send SIGKILL to the brokers at `indexes`."""
        for index in indexes:
            self.nodes[index].process.kill()

    def restart(self, *indexes):
        """Start the stopped brokers at `indexes` with their previous ports and data, and wait until ready."""
        for index in indexes:
            self.nodes[index].start_process()
        for index in indexes:
            self.nodes[index].wait_until_ready()

    def wait_until_in_sync(self, timeout=90):
        """Wait until every replica is in sync, after which the cluster tolerates the loss of one broker."""
        admin = AdminClient({"bootstrap.servers": self.bootstrap})
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            topics = admin.list_topics(timeout=timeout).topics.values()
            partitions = (*topic.partitions.values() for topic in topics)
            if all(len(partition.isrs) == len(partition.replicas) for partition in partitions):
                return
            time.sleep(0.2)
        raise TimeoutError(f"Some replicas were still out of sync after {timeout} s")
