"""One partition's processor, with its input buffers, its offsets and its uncommitted changelog entries."""

import time
from typing import Any, Final

from confluent_kafka import TopicPartition
from msgspec import UNSET

from operators.columnar.batches import MergedBatch
from operators.config import ProcessorConfig
from operators.event_time.merge import DRAINED
from operators.processor.results import ProcessorResult, ProcessorStatus
from operators.state.schema import LogEntry
from pipeline.checkpoint.format import CommitMetadata
from pipeline.checkpoint.task_state import build_commit, build_snapshot
from pipeline.checkpoint.writer import CheckpointWriter, StateRecord
from pipeline.kafka.clients import Offsets
from pipeline.runtime.clock import Clock
from pipeline.runtime.input_cursor import InputCursor
from pipeline.runtime.processor import Processor
from pipeline.runtime.record_batch import RecordReference

# Kafka limits offset metadata to 4,096 bytes.
_MAX_METADATA_MODEL_COUNT = 10
_MAX_METADATA_SPEC_LENGTH = 100


class StreamTask[ProcessorType: Processor = Processor]:
    """Performs no I/O. The caller must send the returned state records and offsets in one transaction.

    From `take_batch` until `complete_batch`, the task reports and checkpoints its state as of before the batch.
    So it can be committed while `process_batch` runs on another thread.
    """

    def __init__(
        self,
        partition: int,
        processor: ProcessorType,
        checkpoint_writer: CheckpointWriter,
        immutable_config: dict[str, Any],
        checkpoint_offsets: Offsets,
        topic_ids: dict[str, str],
        clock: Clock = time.monotonic,
    ) -> None:
        self.partition = partition
        self.processor: Final = processor
        self.checkpoint_writer = checkpoint_writer
        self.immutable_config = immutable_config
        self.checkpoint_offsets = checkpoint_offsets
        """The input offsets as of the last changelog record, the feature partition's first."""
        self.topic_ids = topic_ids
        """The ids of the input topics. A topic that is deleted and recreated gets a new id."""
        self.needs_offset_commit = False
        """Whether the group's commit metadata is absent, or older than the state records sent."""
        self.stall: dict[str, Any] | None = None
        """The open `stalled` alert."""
        self.unmatched_alert_id: str | None = None
        """In partition 0, the id of the app's open `unmatched-labels` alert."""
        self.unflushed_bytes = 0
        self._state_before_batch: tuple[Offsets, ProcessorStatus] | None = None
        self._batch_entry: tuple[LogEntry, float] | None = None
        """The log entry and the processing time of a batch that is processed, but not yet completed."""
        self._unflushed_entries: list[LogEntry] = []
        self._unflushed_seconds = 0.0
        """The processing time of the unflushed entries, which estimates the time to replay them."""
        self._checkpoint_topic_ids = topic_ids
        self._merger = processor.create_input_merger(RecordReference.get_source_metadata, [])
        self._cursors: list[InputCursor] = []
        self._clock = clock

    @property
    def feature_cursor(self) -> InputCursor:
        return self._cursors[0]

    @property
    def label_cursors(self) -> list[InputCursor]:
        return self._cursors[1:]

    @property
    def processed_offsets(self) -> Offsets:
        if self._state_before_batch:
            return self._state_before_batch[0]
        return {cursor.partition: cursor.processed_offset for cursor in self._cursors}

    @property
    def is_drained(self) -> bool:
        """Whether every input has been processed up to its last known end offset."""
        return all(cursor.buffer.fetch_status == DRAINED and not cursor.buffer.row_count for cursor in self._cursors)

    @property
    def needs_commit(self) -> bool:
        return self._has_unflushed_changes or self.needs_offset_commit or self.checkpoint_writer.is_writing_snapshot

    @property
    def _has_unflushed_changes(self) -> bool:
        return (
            bool(self._unflushed_entries)
            or self.processed_offsets != self.checkpoint_offsets
            or self.topic_ids != self._checkpoint_topic_ids
        )

    def configure(self, config: ProcessorConfig) -> list[dict[str, Any]]:
        """Apply `config` to the processor, and return the alerts that the change raised."""
        entry, alerts = self.processor.configure(config)
        if entry is not None:
            self._append_entry(entry)
        return alerts

    def seek_inputs(self, offsets: Offsets, topic_ids: dict[str, str]) -> None:
        """Discard buffered input and continue from `offsets`, which lists the feature partition first."""
        self.topic_ids = topic_ids
        label_partitions = [partition for _, partition in offsets][1:]
        self._merger = self.processor.create_input_merger(RecordReference.get_source_metadata, label_partitions)
        self._cursors = [
            InputCursor(partition, buffer, offset)
            for (partition, offset), buffer in zip(offsets.items(), self._merger.inputs, strict=True)
        ]

    def get_status(self) -> ProcessorStatus:
        return self._state_before_batch[1] if self._state_before_batch else self.processor.get_status()

    def take_batch(self, max_count: int) -> MergedBatch | None:
        """Return None if the merge needs more input."""
        offsets = self.processed_offsets
        if batch := self._merger.take_batch(max_count):
            self._state_before_batch = offsets, self.processor.get_status()
        return batch

    def process_batch(self, batch: MergedBatch) -> ProcessorResult:
        started_at = self._clock()
        entry, result = self.processor.process_batch(batch)
        self._batch_entry = entry, self._clock() - started_at
        return result

    def complete_batch(self) -> None:
        """Include the processed batch in the next flush. Its outputs must be sent in the same transaction."""
        assert self._batch_entry
        (entry, elapsed_seconds), self._batch_entry, self._state_before_batch = self._batch_entry, None, None
        self._append_entry(entry)
        self._unflushed_seconds += elapsed_seconds

    def flush_changelog(self) -> list[StateRecord]:
        """Return the changelog records for all changes since the last flush."""
        if not self._has_unflushed_changes:
            return []
        self.checkpoint_offsets, self._checkpoint_topic_ids = self.processed_offsets, self.topic_ids
        commit = build_commit(self._unflushed_entries, self.checkpoint_offsets, self.topic_ids)
        records = self.checkpoint_writer.append_changelog(commit, self._unflushed_seconds)
        self._unflushed_entries, self.unflushed_bytes, self._unflushed_seconds = [], 0, 0.0
        self.needs_offset_commit = True
        return records

    def begin_snapshot(self, state_end_offset: int) -> None:
        """The changelog must have been flushed, or a restore would apply its entries twice."""
        snapshot = build_snapshot(
            self.processor.create_snapshot(), self.checkpoint_offsets, self.topic_ids, self.immutable_config
        )
        self.checkpoint_writer.begin_snapshot(snapshot, state_end_offset)

    def continue_snapshot(self, commit_fraction: float = 1.0) -> list[StateRecord]:
        """Return the next records of the snapshot in progress, or an empty list if there is none."""
        records = self.checkpoint_writer.continue_snapshot(commit_fraction)
        self.needs_offset_commit |= bool(records)
        return records

    def prepare_offset_commit(self) -> list[TopicPartition]:
        """Return the group offsets to commit, and clear `needs_offset_commit`.

        In a join by id the tasks share the label partitions, so those offsets are only in the checkpoint.
        """
        (feature_partition, feature_offset), *label_offsets = self.checkpoint_offsets.items()
        status = self.get_status()
        metadata = CommitMetadata(
            sequence=self.checkpoint_writer.sequence,
            state_from=self.checkpoint_writer.state_from,
            labels_read=sum(offset for _, offset in label_offsets),
            counts=status.counts,
            by_id=status.config.by_id,
            models=[spec[:_MAX_METADATA_SPEC_LENGTH] for spec in status.model_specs[:_MAX_METADATA_MODEL_COUNT]],
            stall=self.stall or UNSET,
            unmatched_alert_id=self.unmatched_alert_id or UNSET,
        )
        offsets = [TopicPartition(*feature_partition, feature_offset, metadata.to_json())]
        if not status.config.by_id:
            offsets += [TopicPartition(*partition, offset) for partition, offset in label_offsets]
        self.needs_offset_commit = False
        return offsets

    def _append_entry(self, entry: LogEntry) -> None:
        self._unflushed_entries.append(entry)
        self.unflushed_bytes += entry.nbytes
