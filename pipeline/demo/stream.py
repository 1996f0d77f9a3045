"""Produces the demo's events at a fixed rate, and scores the resulting predictions."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from operators.columnar.batches import EventId, Label
from operators.errors import UserError
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics
from pipeline.settings import ConnectionConfig
from producers.kafka_writer import PRODUCER_PROPERTIES, KafkaWriter, RateLimit
from producers.source import EventBatch
from producers.synthetic.gaussian import Gaussian
from producers.synthetic.source import create_synthetic_source
from producers.timing import DelayedLabels, LabelDelay, LabelTiming, schedule_labels

KEY_COUNT, LABEL_DELAY = 4, 40
POPULATION = Gaussian(dimensions=4, drift="jumps", first_jump=2000, jump_every=3000)


class _Prediction(msgspec.Struct):
    id: str
    y: int | None


class DemoStream:
    """Produces in a background thread, from `start_sending` until `close`."""

    def __init__(self, connection: ConnectionConfig, partition_count: int, event_count: int, rate: float) -> None:
        self.event_count, self.prediction_count, self.error_count = event_count, 0, 0
        self._labels_by_id: dict[EventId, Label | None] = {}
        self._stopping = threading.Event()
        self._executor = ThreadPoolExecutor(1)
        self._send_future: Future[None] | None = None
        topics = Topics.from_connection(connection)
        self._producer = clients.create_producer(connection, **PRODUCER_PROPERTIES)
        self._writer = KafkaWriter(self._producer, *topics.inputs, rate_limit=RateLimit(rate))
        self._consumer = clients.create_consumer(connection, enable_partition_eof=False)
        partitions = [TopicPartition(topics.predictions, index, OFFSET_BEGINNING) for index in range(partition_count)]
        self._consumer.assign(partitions)

    def start_sending(self) -> None:
        if self._send_future is None:
            batches = self._generate_batches()
            self._send_future = self._executor.submit(self._writer.write_batches, batches, self._raise_if_stopping)

    def close(self) -> None:
        self._stopping.set()
        self._producer.purge()
        self._executor.shutdown()
        self._consumer.close()

    @property
    def sent_count(self) -> int:
        return self._writer.event_count

    def score_predictions(self) -> None:
        """Score the available predictions, and re-raise any exception from the producer thread."""
        if self._send_future and self._send_future.done():
            self._send_future.result()
        for message in self._consumer.consume(100_000, 0):
            if error := message.error():
                raise UserError(f"cannot read the predictions: {error.str()}")
            prediction = msgspec.msgpack.decode(message.value() or b"", type=_Prediction)
            if prediction.id not in self._labels_by_id:
                raise UserError(f"event {prediction.id} was predicted twice, or was never sent")
            self.prediction_count += 1
            self.error_count += prediction.y != self._labels_by_id.pop(prediction.id)

    def _generate_batches(self) -> Iterator[tuple[EventBatch, DelayedLabels]]:
        source = create_synthetic_source(POPULATION, self.event_count, KEY_COUNT)
        for events, labels in schedule_labels(source, LabelTiming(LabelDelay(LABEL_DELAY, LABEL_DELAY))):
            self._labels_by_id.update(zip(events.ids, events.y, strict=True))
            yield events, labels

    def _raise_if_stopping(self, _: int) -> None:
        if self._stopping.is_set():
            raise CancelledError
