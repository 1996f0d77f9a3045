"""Classifies Kafka errors as retriable or fatal."""

from collections import Counter

from confluent_kafka import KafkaError, KafkaException

from operators.errors import UserError
from pipeline.kafka import clients

MAX_ATTEMPTS_PER_ERROR_CODE = 3
RETRIABLE_ERROR_CODES = {
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._MSG_TIMED_OUT,
    KafkaError._TRANSPORT,
    KafkaError._RESOLVE,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._WAIT_COORD,
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.UNKNOWN_MEMBER_ID,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.UNSTABLE_OFFSET_COMMIT,
    KafkaError.CONCURRENT_TRANSACTIONS,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
}
"""Outages and rebalances, which are retried without limit."""
_TRANSACTION_TIMEOUT_CODES = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH}
"""The transactional id is unique to the process, so fencing means that the transaction timed out."""


class RetryPolicy:
    """Limits how often a non-retriable error code may occur between two successful commits."""

    def __init__(self) -> None:
        self._failure_counts: Counter[int] = Counter()
        self._last_commit_count = 0

    def raise_if_fatal(self, exception: KafkaException, commit_count: int) -> None:
        """Raise UserError if a retry cannot succeed. `commit_count` is the worker's total of commits."""
        error = exception.args[0]
        if clients.is_access_denied(error):
            raise clients.to_user_error(exception)
        if commit_count != self._last_commit_count:
            self._failure_counts.clear()
            self._last_commit_count = commit_count
        if error.retriable() or error.code() in RETRIABLE_ERROR_CODES:
            return
        self._failure_counts[error.code()] += 1
        if self._failure_counts[error.code()] < MAX_ATTEMPTS_PER_ERROR_CODE:
            return
        cause, remedy = clients.describe_error(error), "fix the cause"
        if error.code() in _TRANSACTION_TIMEOUT_CODES:
            cause = "it exceeded transaction.timeout.ms"
            remedy = "lower batch-size or pass --kafka transaction.timeout.ms=30000"
        raise UserError(
            f"the same commit has failed {MAX_ATTEMPTS_PER_ERROR_CODE} times: {cause}. "
            f"No data is lost: {remedy}, and restart the worker"
        )
