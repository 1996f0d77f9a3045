"""Restores a task's checkpoint from the state topic."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from operators.errors import UserError
from pipeline.checkpoint.codec import CorruptStateError
from pipeline.checkpoint.format import CommitMetadata
from pipeline.checkpoint.task_state import RestoredTask, restore_checkpoint
from pipeline.kafka import clients
from pipeline.kafka.group import fetch_committed_offsets
from pipeline.kafka.range_reader import read_ranges
from pipeline.kafka.topics import Topics
from pipeline.settings import ConnectionConfig

NEW_APP_ADVICE = "start a new app on the same inputs, with another --app and with --features-topic and --labels-topic"

READ_TIMEOUT_SECONDS = 30.0
"""Longer than a dead worker's transaction can stay open."""
_MAX_RESTORE_ATTEMPTS = 5


def restore_task(
    connection: ConnectionConfig,
    admin: AdminClient,
    partition: int,
    metadata: CommitMetadata | None,
    heartbeat_callback: Callable[[], None] = lambda: None,
    score_labels: bool = False,
) -> RestoredTask | None:
    """Return None if `partition` has never committed. Raise UserError if its checkpoint is lost or corrupt.

    `metadata` is that of the group's committed offset, if there is one. `heartbeat_callback` is called
    frequently, and may raise to cancel the restore.
    """
    topic = Topics.from_connection(connection).state
    start_offset = metadata.state_from if metadata else 0
    try:
        restored = restore_checkpoint(
            _read_latest_records(connection, admin, (topic, partition), start_offset, heartbeat_callback),
            heartbeat_callback,
            score_labels,
        )
        commit_count = restored.writer.sequence if restored else 0
        if metadata and (restored is None or commit_count < metadata.sequence):
            raise CorruptStateError(f"it contains {commit_count} of the group's {metadata.sequence} commits")
    except CorruptStateError as error:
        if metadata and start_offset:
            # If the topic was restored from a copy, its records have different offsets.
            metadata = replace(metadata, state_from=0)
            return restore_task(connection, admin, partition, metadata, heartbeat_callback, score_labels)
        raise UserError(
            f"the checkpoint in {topic}, partition {partition}, is lost or damaged: {error}. "
            f"Restore that topic from a copy, or {NEW_APP_ADVICE}"
        ) from None
    if restored:
        restored.writer.state_from = start_offset
    return restored


def restore_running_task(connection: ConnectionConfig, admin: AdminClient, partition: int) -> RestoredTask | None:
    """A read that ends inside a running worker's transaction appears corrupt, so retry before failing."""

    def restore_once() -> RestoredTask | None:
        _, metadata = fetch_committed_offsets(connection, partition + 1)[partition]
        return restore_task(connection, admin, partition, metadata)

    for _ in range(_MAX_RESTORE_ATTEMPTS - 1):
        with suppress(UserError):
            return restore_once()
    return restore_once()


def check_immutable_config(stored: dict[str, Any], requested: dict[str, Any]) -> None:
    for name, requested_value in requested.items():
        if stored[name] != requested_value:
            old, new = ("unset" if value is None else repr(value) for value in (stored[name], requested_value))
            raise UserError(
                f"this app's state was built with {name} {old}, and cannot serve {new}. "
                f"Revert the setting, or {NEW_APP_ADVICE}"
            )


def _read_latest_records(
    connection: ConnectionConfig,
    admin: AdminClient,
    partition: clients.Partition,
    start_offset: int,
    heartbeat_callback: Callable[[], None],
) -> dict[bytes, bytes]:
    """Return each key's last committed value, omitting tombstones."""
    start_offset = max(start_offset, clients.fetch_start_offsets(admin, [partition])[partition])
    end_offset = clients.fetch_end_offsets(admin, [partition])[partition]
    latest_records = {}
    for records in read_ranges(connection, {partition: range(start_offset, end_offset)}, READ_TIMEOUT_SECONDS):
        heartbeat_callback()
        latest_records.update({record.key(): record.value() for record in records})
    return {key: value for key, value in latest_records.items() if key is not None and value is not None}
