"""The records of the state topic, and the metadata of the group's offsets.

The key `settings`, in partition 0, holds the app's settings and is not part of a checkpoint. The key `manifest`
lists the chunks of the one complete snapshot. Every other key is a number from one pool, and holds a chunk of a
snapshot or of one commit's changelog entries. A number is reused only once the manifest no longer needs it, so
compaction never removes what a restore reads, and the topic's size levels off.
"""

import struct
from typing import NamedTuple, Self

import msgspec
from xxhash import xxh3_64, xxh3_64_intdigest

from operators.errors import UserError
from pipeline.checkpoint.codec import CorruptStateError
lazy from operators.state.migrations import migrate_commit_metadata, migrate_manifest

VERSION = 2
MANIFEST_KEY = b"manifest"
SETTINGS_KEY = b"settings"
CHUNK_BYTES = 512 << 10
SNAPSHOT, CHANGELOG = b"S", b"C"

_CHUNK_HEADER = struct.Struct("<cQII")
_CHECKSUM = struct.Struct("<Q")


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A part of a snapshot that can be decoded alone, such as one state store."""

    keys: list[int]
    checksum: int


class Manifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    sequence: int
    """The first commit that the snapshot does not include."""
    sections: dict[str, Section]

    @property
    def keys(self) -> list[int]:
        return [*section.keys for section in self.sections.values()]

    @classmethod
    def from_bytes(cls, value: bytes) -> Self:
        try:
            fields = msgspec.msgpack.decode(value, type=dict)
            _check_version(fields["version"], "the state topic")
            return msgspec.convert(migrate_manifest(fields) if fields["version"] == 1 else fields, cls)
        except UserError:
            raise
        except ValueError, TypeError, KeyError, RecursionError:
            raise CorruptStateError("its manifest cannot be decoded") from None


class Chunk(NamedTuple):
    kind: bytes
    sequence: int
    number: int
    total: int
    data: bytes | memoryview

    def to_bytes(self) -> bytes:
        header = _CHUNK_HEADER.pack(*self[:4])
        checksum = xxh3_64(header)
        checksum.update(self.data)
        return b"".join([_CHECKSUM.pack(checksum.intdigest()), header, self.data])

    @classmethod
    def from_bytes(cls, value: bytes) -> Self:
        body = memoryview(value)[_CHECKSUM.size :]
        if len(body) < _CHUNK_HEADER.size or _CHECKSUM.unpack_from(value)[0] != xxh3_64_intdigest(body):
            raise CorruptStateError("a chunk fails its checksum")
        return cls(*_CHUNK_HEADER.unpack_from(body), body[_CHUNK_HEADER.size :])  # type: ignore[call-arg]


class CommitMetadata(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The metadata of a task's committed feature offset."""

    sequence: int
    """How many commits the checkpoint holds."""
    state_from: int
    """No record of the state topic before this offset is needed."""
    labels_read: int
    """The sum of the task's offsets in the label partitions that it reads."""
    counts: dict[str, int]
    by_id: bool
    models: list[str]
    version: int = VERSION
    stall: dict[str, str | int | None] | msgspec.UnsetType = msgspec.UNSET
    """The task's open `stalled` alert."""
    unmatched_alert_id: str | msgspec.UnsetType = msgspec.UNSET
    """In partition 0, the id of the app's open `unmatched-labels` alert."""

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, metadata: str | None) -> Self | None:
        """Return None if the offset was never committed, has expired, or was set by another tool."""
        try:
            fields = msgspec.json.decode(metadata or "", type=dict)
        except msgspec.DecodeError:
            return None
        if "state_from" not in fields:
            return None
        try:
            fields = fields if "version" in fields else migrate_commit_metadata(fields)
            _check_version(fields["version"], "the group's offset metadata")
            return msgspec.convert(fields, cls)
        except (msgspec.ValidationError, TypeError) as error:
            raise UserError(
                f"the group's offset metadata is damaged: {error}. "
                "Reset the group's offsets, which the checkpoint also holds"
            ) from None


def _check_version(version: int, subject: str) -> None:
    if version > VERSION:
        raise UserError(f"{subject} has format {version}, from a later release of afstream: upgrade")
