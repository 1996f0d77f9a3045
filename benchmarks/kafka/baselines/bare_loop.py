"""The upper bound: read every record's value, compute nothing, and send one fixed prediction per feature."""

from collections import deque
from itertools import repeat

import msgspec
from confluent_kafka import Message, Producer
from transactions import run_transaction_loop

PREDICTION = msgspec.msgpack.encode(
    {"id": 10**6, "key": "key-10", "ts": 2 * 10**12, "y": 1, "p": 0.7, "proba": {"0": 0.3, "1": 0.7}, "n": 10**4}
)


def process_batch(features: list[Message], labels: list[Message], producer: Producer, topic: str) -> None:
    deque(map(Message.value, features + labels), maxlen=0)
    deque(map(producer.produce, repeat(topic), repeat(PREDICTION), map(Message.key, features)), maxlen=0)


run_transaction_loop(process_batch)
