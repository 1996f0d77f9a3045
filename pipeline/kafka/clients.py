"""Kafka client factories, offset queries and error translation."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from operators.errors import UserError
from pipeline.redaction import redact_secrets
from pipeline.settings import ConnectionConfig

type Partition = tuple[str, int]
type Offsets = dict[Partition, int]
type Record = Any
"""A consumed `Message`. The stubs type its offset and partition as optional, but both are always set."""

REQUEST_TIMEOUT_SECONDS = 10.0
ACL_HINT = " (docs/operations.md lists the required ACLs)"

_RESERVED_PROPERTIES = {
    "acks",
    "request.required.acks",
    "auto.offset.reset",
    "auto.commit.enable",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.protocol",
    "isolation.level",
    "partition.assignment.strategy",
    "partitioner",
    "transactional.id",
}
# librdkafka logs straight to standard error, where it cannot be redacted, and `debug` overrides `log_level`.
_IGNORED_PROPERTIES = {"debug", "log_level"}
_ACCESS_DENIED_CODES = {
    KafkaError._AUTHENTICATION,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}


_client_properties: dict[str, str] = {}
"""The user's properties of this process's clients, whose secrets any later Kafka error may quote."""


def create_admin_client(connection: ConnectionConfig) -> AdminClient:
    """Return a connected client, or raise a one-line `UserError` with the last connection error."""
    errors: list[KafkaError] = []
    client = _create_client(AdminClient, connection, {"error_cb": errors.append})
    deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
    while time.monotonic() < deadline and not any(map(is_access_denied, errors)):
        try:
            client.list_topics(timeout=2)
        except KafkaException:
            client.poll(0)
        else:
            return client
    causes = [describe_error(error) for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
    cause = causes[-1] if causes else "no response"
    raise UserError(f"cannot reach Kafka at {connection.bootstrap}: {' '.join(cause.split())}")


def create_consumer(connection: ConnectionConfig, group: str | None = None, **properties: Any) -> Consumer:
    """Create a `read_committed` consumer without auto-commit. In `properties`, `a_b` stands for `a.b`."""
    defaults = {
        "group.id": group or f"{connection.app}.reader",
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 50,
        "fetch.queue.backoff.ms": 10,
    }
    return _create_client(Consumer, connection, defaults | _convert_keywords(properties))


def create_producer(connection: ConnectionConfig, **properties: Any) -> Producer:
    """Create an idempotent producer with Java's partitioner. In `properties`, `a_b` stands for `a.b`."""
    defaults = {"enable.idempotence": True, "partitioner": "murmur2_random", "retry.backoff.ms": 10}
    return _create_client(Producer, connection, defaults | _convert_keywords(properties))


def fetch_start_offsets(client: AdminClient, partitions: Iterable[Partition]) -> Offsets:
    return _fetch_offsets(client, partitions, OffsetSpec.earliest())


def fetch_end_offsets(client: AdminClient, partitions: Iterable[Partition]) -> Offsets:
    """Return the high watermarks. A `read_committed` consumer reports the last stable offset instead."""
    return _fetch_offsets(client, partitions, OffsetSpec.latest())


def fetch_topic_ids(client: AdminClient, topics: Iterable[str]) -> dict[str, str]:
    request = TopicCollection(list(topics))
    results = await_admin_results(lambda: client.describe_topics(request, request_timeout=REQUEST_TIMEOUT_SECONDS))
    return {topic: str(description.topic_id) for topic, description in results.items()}


def await_admin_results(send_request: Callable[[], dict[Any, Any]]) -> dict[Any, Any]:
    """Resolve the futures that `send_request` returns, with retries."""
    return call_with_retries(lambda: {key: future.result() for key, future in send_request().items()})


def call_with_retries[Result](send_request: Callable[[], Result]) -> Result:
    """Retry for `REQUEST_TIMEOUT` seconds: requests fail briefly after a leader or coordinator election."""
    deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
    while True:
        try:
            return send_request()
        except KafkaException as exception:
            error = exception.args[0]
            is_permanent = is_access_denied(error) or error.code() == KafkaError.GROUP_ID_NOT_FOUND
            if is_permanent or time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def is_access_denied(error: KafkaError) -> bool:
    """Return whether `error` is an authentication or authorization failure, which is not retriable."""
    return error.code() in _ACCESS_DENIED_CODES


def describe_error(error: KafkaError) -> str:
    """Return the error's message with secrets redacted."""
    return redact_secrets(error.str(), _client_properties.copy())


@contextmanager
def translate_kafka_errors() -> Iterator[None]:
    """Re-raise a `KafkaException` as a one-line `UserError`."""
    try:
        yield
    except KafkaException as exception:
        raise to_user_error(exception) from None


def to_user_error(exception: KafkaException) -> UserError:
    error = exception.args[0]
    return UserError(f"Kafka: {describe_error(error)}{ACL_HINT if is_access_denied(error) else ''}")


def _fetch_offsets(client: AdminClient, partitions: Iterable[Partition], offset_spec: OffsetSpec) -> Offsets:
    request = {TopicPartition(*partition): offset_spec for partition in partitions}

    def send_request() -> Offsets:
        futures = client.list_offsets(
            request, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=REQUEST_TIMEOUT_SECONDS
        )
        try:
            return {(key.topic, key.partition): future.result().offset for key, future in futures.items()}
        except KafkaException:
            # Refresh the metadata, or the admin client keeps sending to stale partition leaders.
            client.list_topics(timeout=REQUEST_TIMEOUT_SECONDS)
            raise

    return call_with_retries(send_request) if request else {}


def _convert_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "."): value for name, value in keywords.items()}


def _create_client[Client](
    client_class: Callable[[dict[str, Any]], Client], connection: ConnectionConfig, defaults: dict[str, Any]
) -> Client:
    for name in connection.kafka:
        if name.removeprefix("topic.") in _RESERVED_PROPERTIES:
            raise UserError(f"the Kafka property {name} cannot be set: exactly-once depends on afstream's own value")
    _client_properties.update(connection.kafka)
    common_properties = {
        "bootstrap.servers": connection.bootstrap,
        "reconnect.backoff.max.ms": 1000,
        # A no-op logger is no alternative: a log callback during a fatal error turns it into a SystemError.
        "log_level": 0,
    }
    overrides = {name: value for name, value in connection.kafka.items() if name not in _IGNORED_PROPERTIES}
    try:
        return client_class(common_properties | defaults | overrides)
    except UnicodeEncodeError:
        raise UserError("invalid Kafka property: a value is not UTF-8") from None
    except (KafkaException, TypeError, ValueError) as exception:
        cause = exception.args[0].str() if isinstance(exception, KafkaException) else str(exception)
        raise UserError(f"invalid Kafka property: {redact_secrets(cause, connection.kafka)}") from None
