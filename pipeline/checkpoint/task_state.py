"""What a task stores in its checkpoint, and the restore from it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from operators.processor.partition_processor import PartitionProcessor
from operators.state import migrations
from operators.state.schema import (
    LogEntry,
    ModelStoreSnapshot,
    OperatorSnapshot,
    PendingEventsSnapshot,
    ProcessorSnapshot,
    StoredStruct,
)
from pipeline.checkpoint import codec
from pipeline.checkpoint.codec import CorruptStateError
from pipeline.checkpoint.format import CHANGELOG, VERSION, Chunk
from pipeline.checkpoint.reader import StoredCheckpoint, read_checkpoint
from pipeline.checkpoint.writer import CheckpointWriter

type Offsets = dict[tuple[str, int], int]


class InputPosition(StoredStruct):
    offsets: list[tuple[str, int, int]]
    """Topic, partition and offset, with the feature partition first."""
    topic_ids: dict[str, str]


class Commit(StoredStruct):
    entries: list[LogEntry]
    position: InputPosition


class TaskSnapshot(StoredStruct):
    immutable_config: dict[str, str | int | None]
    position: InputPosition


SECTION_TYPES = frozendict(
    task=TaskSnapshot, models=ModelStoreSnapshot, pending_events=PendingEventsSnapshot, operators=OperatorSnapshot
)


@dataclass
class RestoredTask:
    processor: PartitionProcessor
    writer: CheckpointWriter
    offsets: Offsets
    topic_ids: dict[str, str]
    immutable_config: dict[str, Any]


def build_commit(entries: list[LogEntry], offsets: Offsets, topic_ids: dict[str, str]) -> Commit:
    return Commit(entries, _build_position(offsets, topic_ids))


def build_snapshot(
    snapshot: ProcessorSnapshot, offsets: Offsets, topic_ids: dict[str, str], immutable_config: dict[str, Any]
) -> dict[str, StoredStruct]:
    """Return the sections for `CheckpointWriter.begin_snapshot`."""
    return {
        "task": TaskSnapshot(immutable_config, _build_position(offsets, topic_ids)),
        **msgspec.structs.asdict(snapshot),
    }


def restore_checkpoint(
    latest_records: dict[bytes, bytes],
    heartbeat_callback: Callable[[], None] = lambda: None,
    score_labels: bool = False,
) -> RestoredTask | None:
    """Return None for an empty state partition. Raise CorruptStateError for a damaged one."""
    if (stored := read_checkpoint(latest_records)) is None:
        return None
    try:
        sections, migrator = _decode_sections(stored)
        task = sections.pop("task")
        processor, position = (
            PartitionProcessor.from_snapshot(ProcessorSnapshot(**sections), score_labels),
            task.position,
        )
        start_time = time.monotonic()
        for chunks in stored.commits:
            heartbeat_callback()
            commit = _decode_commit(chunks, migrator)
            for entry in commit.entries:
                processor.replay_entry(entry)
            position = commit.position
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise CorruptStateError(f"its contents are invalid ({str(error)[:200]})") from None
    stored.writer.changelog_seconds = time.monotonic() - start_time
    offsets = {(topic, partition): offset for topic, partition, offset in position.offsets}
    return RestoredTask(processor, stored.writer, offsets, position.topic_ids, task.immutable_config)


def _build_position(offsets: Offsets, topic_ids: dict[str, str]) -> InputPosition:
    return InputPosition([(*partition, offset) for partition, offset in offsets.items()], topic_ids)


def _decode_sections(stored: StoredCheckpoint) -> tuple[dict[str, Any], migrations.ChangelogMigrator | None]:
    if stored.version < VERSION:
        snapshot = codec.decode(stored.sections.popitem()[1])
        migrated = migrations.migrate_snapshot(snapshot)
        sections = {name: _convert_migrated(migrated[name], type_) for name, type_ in SECTION_TYPES.items()}
        return sections, migrations.ChangelogMigrator(snapshot)
    if unknown_names := stored.sections.keys() - SECTION_TYPES.keys():
        raise ValueError(f"the sections {sorted(unknown_names)} are unknown")
    return {name: codec.decode(stored.sections.pop(name), type_) for name, type_ in SECTION_TYPES.items()}, None


def _decode_commit(chunks: list[Chunk], migrator: migrations.ChangelogMigrator | None) -> Commit:
    """A format 1 snapshot may be followed by commits of either format."""
    data = b"".join(chunk.data for chunk in chunks)
    if chunks[0].kind == CHANGELOG or migrator is None:
        return codec.decode(data, Commit)
    return _convert_migrated(migrator.migrate_commit(codec.decode(data)), Commit)


def _convert_migrated(data: Any, value_type: type) -> Any:
    return msgspec.convert(data, value_type, builtin_types=(bytes,))
