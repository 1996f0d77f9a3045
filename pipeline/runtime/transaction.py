"""The worker's only producer. Outputs, checkpoint records and offsets share one transaction."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from itertools import repeat
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from pipeline.kafka import clients
from pipeline.settings import ConnectionConfig

logger = logging.getLogger("afstream")

CALL_TIMEOUT_SECONDS = clients.REQUEST_TIMEOUT_SECONDS + 2


class TransactionalProducer:
    def __init__(self, connection: ConnectionConfig, transactional_id: str, timeout_ms: int = 5000) -> None:
        self._producer = clients.create_producer(
            connection,
            transactional_id=transactional_id,
            transaction_timeout_ms=timeout_ms,
            linger_ms=5,
            batch_num_messages=100_000,
            # A transaction is bounded by time, so the queue needs no limit.
            queue_buffering_max_messages=0,
            queue_buffering_max_kbytes=2**31 - 1,
        )
        self.timeout_seconds = int(connection.kafka.get("transaction.timeout.ms", timeout_ms)) / 1000
        self.opened_at: float | None = None
        """The monotonic time at which the open transaction began. None if there is none."""

    def fence_predecessor(self) -> None:
        """Abort or complete any transaction that an earlier producer with this id left open."""
        call_with_timeout(self._producer.init_transactions)

    def send_records(
        self, topic: str, partition: int, keys: Iterable[bytes | None], values: Iterable[bytes | None]
    ) -> None:
        self._ensure_transaction()
        try:
            deque(map(self._producer.produce, repeat(topic), values, keys, repeat(partition)), maxlen=0)
        except KafkaException as exception:
            if exception.args[0].code() == KafkaError._STATE:
                # An earlier record has failed, and only a transactional call raises the cause.
                self._producer.begin_transaction()
            raise
        self._producer.poll(0)

    def commit_transaction(self, offsets: list[TopicPartition], group_metadata: Any) -> None:
        """`offsets` must not be empty: the coordinator checks the generation only when it gets offsets."""
        assert offsets
        self._ensure_transaction()
        # Without this flush, sending offsets races with the previous commit's markers, and backs off.
        if self._producer.flush(clients.REQUEST_TIMEOUT_SECONDS):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "flushing the transaction's records timed out"))
        call_with_timeout(self._producer.send_offsets_to_transaction, offsets, group_metadata)
        call_with_timeout(self._producer.commit_transaction)
        self.opened_at = None

    def close_in_background(self) -> threading.Thread:
        """Abort and close in the background: either can block indefinitely if the broker is down."""
        producer, is_open = self._producer, self.opened_at is not None

        def abort_transaction() -> None:
            try:
                producer.purge()
                if is_open:
                    producer.abort_transaction(clients.REQUEST_TIMEOUT_SECONDS)
            except KafkaException as exception:
                # The broker aborts it at its timeout, or when the next producer starts.
                logger.info("abort failed", extra={"code": exception.args[0].name()})

        thread = threading.Thread(target=abort_transaction, name="abort", daemon=True)
        thread.start()
        return thread

    def _ensure_transaction(self) -> None:
        if self.opened_at is None:
            self._producer.begin_transaction()
            self.opened_at = time.monotonic()


def call_with_timeout(request: Callable[..., object], *arguments: Any) -> None:
    """Enforce the timeout from outside: after a broker failure, librdkafka can block past its own."""
    future: Future[object] = Future()

    def send_request() -> None:
        try:
            future.set_result(request(*arguments, clients.REQUEST_TIMEOUT_SECONDS))
        except BaseException as exception:
            future.set_exception(exception)

    threading.Thread(target=send_request, daemon=True).start()
    try:
        future.result(CALL_TIMEOUT_SECONDS)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "a transactional request timed out")) from None
