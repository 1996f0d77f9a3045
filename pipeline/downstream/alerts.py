"""Consumes the alert topic at least once: each offset is committed after its alert has been handled."""

from collections.abc import Callable
from contextlib import closing
from typing import Annotated

from confluent_kafka import Consumer, KafkaException, Message
from msgspec import Meta, Struct

from operators.errors import UserError
from operators.processor.alerting import Alert
from pipeline.downstream.output_reader import consume_records, fetch_topic_end_offsets
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics
from pipeline.settings import ConnectionConfig

# One day, because a webhook delivery may be retried for a long time between two polls.
_MAX_POLL_INTERVAL_MS = 86_400_000


class AlertConsumerConfig(Struct, frozen=True, kw_only=True, rename="kebab"):
    group: Annotated[
        str | None,
        Meta(description="The consumer group that stores the offsets. By default, each webhook has its own."),
    ] = None
    webhook: Annotated[
        str | None, Meta(description="POST each alert here as JSON. AFSTREAM_WEBHOOK keeps it off the command line.")
    ] = None

    def __repr__(self) -> str:
        """Omit the webhook URL, which contains secrets."""
        return f"AlertConsumerConfig({self.group!r})"


def consume_alerts(
    connection: ConnectionConfig, group: str, until_end: bool, handle_alert: Callable[[Alert], None]
) -> None:
    if group == connection.app:
        raise UserError(f"{group} is the workers' group: set --group to another name")
    topic = Topics.from_connection(connection).alerts
    end_offsets = fetch_topic_end_offsets(clients.create_admin_client(connection), topic)
    consumer = clients.create_consumer(
        connection, group, session_timeout_ms=10_000, max_poll_interval_ms=_MAX_POLL_INTERVAL_MS
    )
    with closing(consumer):
        consumer.subscribe([topic])
        for message, alert in consume_records(consumer, Alert, end_offsets if until_end else None):
            handle_alert(alert)
            _commit_offset(consumer, message)


def _commit_offset(consumer: Consumer, message: Message) -> None:
    try:
        consumer.commit(message=message, asynchronous=False)
    except KafkaException as exception:
        # After a rebalance or an outage, the next commit covers this offset or the alert is redelivered.
        if clients.is_access_denied(exception.args[0]):
            raise
