"""Finds the snapshot and the changelog among the latest records of a state partition."""

from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from pipeline.checkpoint.codec import CorruptStateError
from pipeline.checkpoint.format import MANIFEST_KEY, SETTINGS_KEY, SNAPSHOT, VERSION, Chunk, Manifest
from pipeline.checkpoint.writer import CheckpointWriter


class StoredCheckpoint(NamedTuple):
    writer: CheckpointWriter
    """Positioned after the last commit."""
    version: int
    """Of the snapshot."""
    sections: dict[str, bytes]
    commits: list[list[Chunk]]


def read_checkpoint(latest_records: dict[bytes, bytes]) -> StoredCheckpoint | None:
    """Empties `latest_records`, each key's last value, to free memory. Return None without a checkpoint."""
    latest_records.pop(SETTINGS_KEY, None)
    if not latest_records:
        return None
    manifest = read_manifest(latest_records)
    sections = {name: pop_section(latest_records, manifest, name) for name in manifest.sections}
    chunks = {
        int(key): Chunk.from_bytes(value) for key, value in latest_records.items() if key.isdigit() and len(key) < 20
    }
    latest_records.clear()
    changelog = {
        key: chunk for key, chunk in chunks.items() if chunk.kind != SNAPSHOT and chunk.sequence >= manifest.sequence
    }
    commits = _group_commits(list(changelog.values()), manifest.sequence)
    writer = CheckpointWriter(
        sequence=manifest.sequence + len(commits),
        snapshot_keys=manifest.keys,
        snapshot_bytes=sum(map(len, sections.values())),
        changelog_keys=list(changelog),
        changelog_bytes=sum(len(chunk.data) for chunk in changelog.values()),
        is_snapshot_outdated=manifest.version < VERSION,
    )
    return StoredCheckpoint(writer, manifest.version, sections, commits)


def read_manifest(latest_records: dict[bytes, bytes]) -> Manifest:
    if MANIFEST_KEY not in latest_records:
        raise CorruptStateError("its manifest is missing")
    return Manifest.from_bytes(latest_records[MANIFEST_KEY])


def pop_section(latest_records: dict[bytes, bytes], manifest: Manifest, name: str) -> bytes:
    """It needs only that section's records, so a reader can load the models alone."""
    section = manifest.sections[name]
    try:
        chunks = [Chunk.from_bytes(latest_records.pop(b"%d" % key)) for key in section.keys]
    except KeyError:
        raise CorruptStateError("a chunk of its snapshot is missing") from None
    if any(chunk.sequence != manifest.sequence for chunk in chunks):
        raise CorruptStateError("its manifest belongs to another snapshot")
    data = b"".join(chunk.data for chunk in chunks)
    if xxh3_64_intdigest(data) != section.checksum:
        raise CorruptStateError("its snapshot fails its checksum")
    return data


def _group_commits(chunks: list[Chunk], first_sequence: int) -> list[list[Chunk]]:
    by_sequence = defaultdict(list)
    for chunk in sorted(chunks, key=attrgetter("number")):
        by_sequence[chunk.sequence].append(chunk)
    commits = [by_sequence.get(sequence, []) for sequence in range(first_sequence, first_sequence + len(by_sequence))]
    for sequence, commit in enumerate(commits, first_sequence):
        if not commit or len(commit) != commit[0].total:
            raise CorruptStateError(f"commit {sequence} is missing from its changelog")
    return commits
