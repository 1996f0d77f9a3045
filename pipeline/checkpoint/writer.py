"""Decides what each commit writes to one partition of the state topic."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from xxhash import xxh3_64

from pipeline.checkpoint import codec
from pipeline.checkpoint.format import CHANGELOG, CHUNK_BYTES, MANIFEST_KEY, SNAPSHOT, VERSION, Chunk, Manifest, Section

type StateRecord = tuple[bytes, bytes | None]

MIN_CHANGELOG_BYTES = 4 << 20
MAX_CHUNKS_PER_COMMIT = 48
_MAX_REPLAY_SECONDS = 10.0


@dataclass
class _PartialSnapshot:
    """It is written over as many commits as it takes."""

    sequence: int
    state_from: int
    byte_count: int
    chunk_count: int
    unwritten_chunks: Iterator[tuple[str, bytes]]
    """Each with the name of its section."""
    keys: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    checksums: dict[str, xxh3_64] = field(default_factory=lambda: defaultdict(xxh3_64))
    written_count: int = 0


@dataclass
class CheckpointWriter:
    """It runs ahead of the topic until the transaction commits, and must be discarded if that fails."""

    sequence: int = 0
    state_from: int = 0
    snapshot_keys: list[int] = field(default_factory=list)
    snapshot_bytes: int = 0
    changelog_keys: list[int] = field(default_factory=list)
    changelog_bytes: int = 0
    changelog_seconds: float = 0.0
    """How long the changelog's entries took to process."""
    is_snapshot_outdated: bool = False
    """Whether it has an earlier format."""
    _partial: _PartialSnapshot | None = None

    def __post_init__(self) -> None:
        self._reset_free_keys()

    @property
    def is_writing_snapshot(self) -> bool:
        return self._partial is not None

    @property
    def is_snapshot_due(self) -> bool:
        """A small snapshot waits for a changelog of eight times its size, and a large one for about its own."""
        max_bytes = max(MIN_CHANGELOG_BYTES, min(8 * self.snapshot_bytes, self.snapshot_bytes + (64 << 20)))
        is_changelog_long = self.changelog_bytes > max_bytes or self.changelog_seconds > _MAX_REPLAY_SECONDS
        return not self.is_writing_snapshot and (
            is_changelog_long or self.is_snapshot_outdated or not self.snapshot_keys
        )

    def append_changelog(self, commit: Any, processing_seconds: float) -> list[StateRecord]:
        parts = list(codec.split_chunks(codec.encode(commit, drop_zeros=True), CHUNK_BYTES))
        records: list[StateRecord] = []
        for number, part in enumerate(parts):
            self.changelog_keys.append(key := next(self._free_keys))
            self.changelog_bytes += len(part)
            records.append((b"%d" % key, Chunk(CHANGELOG, self.sequence, number, len(parts), part).to_bytes()))
        self.sequence += 1
        self.changelog_seconds += processing_seconds
        return records

    def begin_snapshot(self, sections: dict[str, Any], end_offset: int) -> None:
        """`sections` is a copy of the state after every commit appended so far."""
        encoded = {name: codec.encode(value) for name, value in sections.items()}
        sizes = [sum(map(len, buffers)) for buffers in encoded.values()]
        chunks = (
            (name, part) for name, buffers in encoded.items() for part in codec.split_chunks(buffers, CHUNK_BYTES)
        )
        chunk_count = sum(math.ceil(size / CHUNK_BYTES) for size in sizes)
        self._partial = _PartialSnapshot(self.sequence, end_offset, sum(sizes), chunk_count, chunks)
        self.changelog_keys, self.changelog_bytes, self.changelog_seconds = [], 0, 0.0

    def continue_snapshot(self, fraction: float = 1.0) -> list[StateRecord]:
        """Return the next `fraction` of `MAX_CHUNKS_PER_COMMIT` chunks, and after the last, the manifest."""
        if (snapshot := self._partial) is None:
            return []
        # The first snapshot is written whole, since a changelog is useless without one.
        max_count = math.ceil(fraction * MAX_CHUNKS_PER_COMMIT) if self.snapshot_keys else None
        records: list[StateRecord] = []
        for name, part in itertools.islice(snapshot.unwritten_chunks, max_count):
            chunk = Chunk(SNAPSHOT, snapshot.sequence, snapshot.written_count, snapshot.chunk_count, part)
            snapshot.keys[name].append(key := next(self._free_keys))
            snapshot.checksums[name].update(part)
            snapshot.written_count += 1
            records.append((b"%d" % key, chunk.to_bytes()))
        if snapshot.written_count == snapshot.chunk_count:
            records += self._finish_snapshot(snapshot)
        return records

    def _finish_snapshot(self, snapshot: _PartialSnapshot) -> list[StateRecord]:
        sections = {name: Section(keys, snapshot.checksums[name].intdigest()) for name, keys in snapshot.keys.items()}
        manifest = Manifest(VERSION, snapshot.sequence, sections)
        # The old changelog's keys are soon overwritten, so only the old snapshot gets tombstones.
        tombstones = [(b"%d" % key, None) for key in self.snapshot_keys]
        self.snapshot_keys, self.snapshot_bytes, self.state_from = (
            manifest.keys,
            snapshot.byte_count,
            snapshot.state_from,
        )
        self._partial, self.is_snapshot_outdated = None, False
        self._reset_free_keys()
        return [(MANIFEST_KEY, msgspec.msgpack.encode(manifest)), *tombstones]

    def _reset_free_keys(self) -> None:
        self._free_keys = itertools.filterfalse(
            {*self.snapshot_keys, *self.changelog_keys}.__contains__, itertools.count()
        )
