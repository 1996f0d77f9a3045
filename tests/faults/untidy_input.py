"""Writes a seeded untidy stream to an app's input topics, one delivery at a time."""

from collections import defaultdict, deque

import msgpack
from confluent_kafka.admin import NewTopic

from pipeline.kafka import clients
from tests.support.untidy_streams import CHECKED_COUNT, LABEL_WAIT, make_untidy_stream

_KEY_COUNT = 200
_ARRIVALS_PER_DELIVERY = 5
"""A live stream has 120 arrivals, and each delivery costs a round trip through the workers."""


class UntidyInput:
    """Each record also has the fields `true_ts` and `delivery`, which only the verifier reads."""

    def __init__(self, app, seed, partition_count):
        self.stream = stream = make_untidy_stream(seed)
        self.settings = {"label_wait": f"{LABEL_WAIT}ms", "signal_every": 10}
        if stream.has_default_label:
            self.settings["default_label"] = "0"
        self.is_by_id = stream.label_partition_count > 1
        self.feature_count = self.label_count = 0
        self._app, self._partition_count = app, partition_count
        self._faulty_ids = {record.id for record in stream.features + stream.labels if record.is_faulty}
        is_live = max(record.arrival for record in stream.features) > 1
        deliveries = defaultdict(lambda: ([], []))
        for is_label, records in enumerate((stream.features, stream.labels)):
            for record in records:
                deliveries[record.arrival // (_ARRIVALS_PER_DELIVERY if is_live else 1)][is_label].append(record)
        self.pending_deliveries = deque(sorted(deliveries.items()))
        # A partition's share of a delivery must be one batch. Otherwise a worker could drain it halfway.
        self._producer = clients.create_producer(app.connection, message_timeout_ms=0, linger_ms=60_000)

    def create_topics(self):
        app = self._app.create_topics(self._partition_count, self._app.topics.features)
        if self.is_by_id:
            label_topic = NewTopic(app.topics.labels, self.stream.label_partition_count, -1)
            app.admin.create_topics([label_topic])[label_topic.topic].result()
        app.create_topics(self._partition_count)
        for topic in app.topics.inputs:
            self._producer.list_topics(topic, 30)
        return self

    def send_delivery(self):
        delivery, (features, labels) = self.pending_deliveries.popleft()
        for is_label, records in enumerate((features, labels)):
            for record in records:
                fields = record.to_fields(is_label) | {"true_ts": record.true_ts, "delivery": delivery}
                partition = record.partition if is_label and self.is_by_id else -1
                self._producer.produce(
                    self._app.topics.inputs[is_label], msgpack.packb(fields), self._get_key(record), partition
                )
        assert self._producer.flush(300) == 0
        self.feature_count += len(features)
        self.label_count += len(labels)

    def _get_key(self, record):
        """Events whose outcome is uncertain get separate keys, so that the other keys' counts are exact."""
        group = b"faulty" if record.id in self._faulty_ids else b"checked" if record.id < CHECKED_COUNT else b"recent"
        return b"%s-%d" % (group, record.id % _KEY_COUNT)
