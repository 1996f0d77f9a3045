"""Generates and sends a seeded input in which every join outcome occurs."""

import random
from collections import defaultdict

import numpy as np
from msgspec.msgpack import encode

from pipeline.kafka import clients
from tests.support.processor import SECOND, START

KEYS = [b"key-%d" % index for index in range(40)]
EARLY_LABEL_KEYS = KEYS[:4]
"""Their labels precede their features by 1 ms, which exposes any label leakage."""
LABEL_WAIT_SECONDS = 400
LABEL_WAIT = f"{LABEL_WAIT_SECONDS}s"


class HistoryGenerator:
    """Generates one event a second. A label arrives well within `wait_seconds`, long after it, or never."""

    def __init__(self, seed, wait_seconds):
        self.event_count = 0
        self._wait_seconds = wait_seconds
        self._rng, self._numpy_rng = random.Random(seed), np.random.default_rng(seed)
        self._scheduled_labels = defaultdict(list)

    def generate_records(self, count):
        """Return the next `count` events' features and the labels due by then, as (value, key) pairs."""
        features, labels = [], []
        event_ids = range(self.event_count, self.event_count + count)
        x = self._numpy_rng.normal(size=(count, 8)).round(3)
        drift = np.cos(np.array(event_ids) / 20_000)
        y = (x[:, 0] * drift + x[:, 1] + self._numpy_rng.normal(size=count) > 0).astype(int)
        for event_id, row, label in zip(event_ids, x.tolist(), y.tolist(), strict=True):
            key, ts, draw = self._rng.choice(KEYS), START + event_id * SECOND, self._rng.random()
            features.append((encode({"id": event_id, "ts": ts, "x": row}), key))
            if key in EARLY_LABEL_KEYS:
                labels.append((encode({"id": event_id, "ts": ts - 1, "y": label}), key))
            else:
                self._schedule_labels(event_id, label, key, draw)
            if draw > 0.998:
                features.append(features[-1])
            elif draw > 0.996:
                (features if draw > 0.997 else labels).append((b"\xc1malformed", key))
            for due_id, due_label, due_key in self._scheduled_labels.pop(event_id, ()):
                labels.append((encode({"id": due_id, "ts": ts, "y": due_label}), due_key))
        self.event_count += count
        return features, labels

    def _schedule_labels(self, event_id, label, key, draw):
        """5% of labels are missing and 1% late. 0.1% each are followed by a duplicate, conflict or orphan."""
        if draw < 0.05:
            return
        wait_seconds = self._wait_seconds
        delay = 2 * wait_seconds if draw < 0.06 else 1 + self._rng.randrange(min(2000, wait_seconds // 2))
        self._scheduled_labels[event_id + delay].append((event_id, label, key))
        if 0.1 < draw < 0.103:
            extra_id = event_id if draw < 0.102 else f"orphan-{event_id}"
            extra_label = 1 - label if 0.101 <= draw < 0.102 else label
            self._scheduled_labels[event_id + delay + 1].append((extra_id, extra_label, key))


class InputProducer:
    """An idempotent producer that retries through any outage."""

    def __init__(self, app):
        self._topics = app.topics.inputs
        self._producer = clients.create_producer(app.connection, message_timeout_ms=0, queue_buffering_max_messages=0)

    def send_records(self, features=(), labels=()):
        for topic, records in zip(self._topics, (features, labels), strict=True):
            for value, key in records:
                self._producer.produce(topic, value, key)
        self._producer.poll(0)

    def flush(self):
        assert self._producer.flush(180) == 0


def open_upstream_transaction(app):
    """Return a producer whose open transaction contains a feature and a label for every key."""
    producer = clients.create_producer(app.connection, transactional_id=f"{app.name}-upstream")
    producer.init_transactions(60)
    producer.begin_transaction()
    for key in KEYS:
        fields = {"id": f"transactional-{key.decode()}", "ts": START}
        producer.produce(app.topics.features, encode(fields | {"x": [1.0] * 8}), key)
        producer.produce(app.topics.labels, encode(fields | {"y": 1}), key)
    producer.flush(30)
    return producer


def write_history(app, event_count, wait_seconds, seed=0, segment_count=4):
    """Write a complete history, with an aborted transaction after each segment."""
    history, producer = HistoryGenerator(seed, wait_seconds), InputProducer(app)
    for segment in range(1, segment_count + 1):
        producer.send_records(*history.generate_records(event_count * segment // segment_count - history.event_count))
        producer.flush()
        open_upstream_transaction(app).abort_transaction(60)
