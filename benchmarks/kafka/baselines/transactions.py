"""The exactly-once loop that the hand-written baselines share."""

import signal
import sys
import threading
import time
from collections.abc import Callable

from confluent_kafka import Consumer, Message, Producer, TopicPartition

BATCH_SIZE = 1000
COMMIT_SECONDS = 0.5

Handler = Callable[[list[Message], list[Message], Producer, str], None]


def run_transaction_loop(process_batch: Handler) -> None:
    """Call `process_batch(features, labels, producer, output_topic)` on each batch until SIGTERM."""
    bootstrap, source, app = sys.argv[1:]
    stop_requested = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    # One consumer per topic keeps them aligned. A shared consumer would fetch the smaller labels first.
    features, labels = (create_consumer(bootstrap, app, f"{source}.{kind}") for kind in ("features", "labels"))
    producer = Producer(
        {
            "bootstrap.servers": bootstrap,
            "transactional.id": app,
            "partitioner": "murmur2_random",
            "linger.ms": 20,
            "retry.backoff.ms": 10,
            "queue.buffering.max.messages": 2_000_000,
        }
    )
    producer.init_transactions()
    while not stop_requested.is_set():
        producer.begin_transaction()
        commit_time = time.monotonic() + COMMIT_SECONDS
        while time.monotonic() < commit_time:
            process_batch(
                features.consume(BATCH_SIZE, 0.05), labels.consume(BATCH_SIZE, 0.05), producer, f"{app}.predictions"
            )
            producer.poll(0)
        producer.flush()
        positions = features.position(features.assignment()) + labels.position(labels.assignment())
        producer.send_offsets_to_transaction(positions, features.consumer_group_metadata())
        producer.commit_transaction()


def create_consumer(bootstrap: str, group: str, topic: str) -> Consumer:
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "earliest",
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 10,
        }
    )
    partitions = consumer.list_topics(topic).topics[topic].partitions
    consumer.assign([TopicPartition(topic, number) for number in partitions])
    return consumer
