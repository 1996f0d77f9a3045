"""Restores or creates the tasks of an assignment, configures them and validates their input offsets."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from confluent_kafka.admin import AdminClient

from operators.config import ProcessorConfig
from operators.errors import UserError
from operators.processor.partition_processor import PartitionProcessor
from pipeline.checkpoint.format import CommitMetadata
from pipeline.checkpoint.writer import CheckpointWriter
from pipeline.kafka import clients
from pipeline.kafka.clients import Offsets, Partition
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.copartitioning import PartitioningInfo
from pipeline.runtime.restore import NEW_APP_ADVICE, check_immutable_config, restore_task
from pipeline.runtime.stream_task import StreamTask

logger = logging.getLogger("afstream")


class StartResult(NamedTuple):
    end_offsets: Offsets
    """Of every input partition."""
    alerts: dict[int, list[dict[str, Any]]]
    """Raised by configuration changes, by task partition."""


@dataclass
class TaskInitializer:
    config: WorkerConfig
    admin: AdminClient
    partitioning: PartitioningInfo
    heartbeat_callback: Callable[[], None]
    """Called frequently during a restore. It may raise to cancel the restore."""
    score_labels: bool = False

    def load_task(self, partition: int, metadata: CommitMetadata | None) -> StreamTask[PartitionProcessor]:
        """Restore the task of `partition`, or create it if it has no checkpoint."""
        immutable_config = self.config.immutable_config
        restored = restore_task(
            self.config.connection, self.admin, partition, metadata, self.heartbeat_callback, self.score_labels
        )
        if restored is None:
            processor_config = self._build_processor_config(partition, was_by_id=False)
            processor = PartitionProcessor(processor_config, score_labels=self.score_labels)
            task = StreamTask(partition, processor, CheckpointWriter(), immutable_config, {}, {})
        else:
            check_immutable_config(restored.immutable_config, immutable_config)
            task = StreamTask(
                partition,
                restored.processor,
                restored.writer,
                restored.immutable_config,
                restored.offsets,
                restored.topic_ids,
            )
        task.needs_offset_commit = metadata is None
        return task

    def start_tasks(self, tasks: Iterable[StreamTask]) -> StartResult:
        """Apply the current settings to `tasks`, and seek their inputs to the checkpointed offsets."""
        topics = self.config.topics
        features = [(topics.features, index) for index in range(self.partitioning.feature_partition_count)]
        labels = [(topics.labels, index) for index in range(self.partitioning.label_partition_count)]
        start_offsets = clients.fetch_start_offsets(self.admin, features + labels)
        end_offsets = clients.fetch_end_offsets(self.admin, features + labels)
        topic_ids = clients.fetch_topic_ids(self.admin, topics.inputs)
        alerts = {}
        for task in tasks:
            config = self._build_processor_config(task.partition, task.processor.get_status().config.by_id)
            alerts[task.partition] = task.configure(config)
            recreated_topics = {topic for topic, old_id in task.topic_ids.items() if old_id != topic_ids[topic]}
            inputs = [features[task.partition], *(labels if config.by_id else [labels[task.partition]])]
            offsets = {
                partition: self._resolve_offset(
                    partition,
                    task.checkpoint_offsets.get(partition, start_offsets[partition]),
                    start_offsets[partition],
                    end_offsets[partition],
                    is_recreated=partition[0] in recreated_topics,
                )
                for partition in inputs
            }
            task.seek_inputs(offsets, topic_ids)
        return StartResult(end_offsets, alerts)

    def _build_processor_config(self, partition: int, was_by_id: bool) -> ProcessorConfig:
        return ProcessorConfig(
            model_config=self.config.model_config,
            record_format=self.config.record_format,
            name=f"{self.config.connection.app}-{partition}",
            partitions=self.partitioning.feature_partition_count,
            # A join by id is permanent: reverting would lose the labels still to come in other partitions.
            by_id=was_by_id or self.partitioning.join_by_id_reason is not None,
            start=self.config.start,
            end=self.config.end,
        )

    def _resolve_offset(
        self, partition: Partition, offset: int, start_offset: int, end_offset: int, is_recreated: bool
    ) -> int:
        """Return `offset` if it is valid. Otherwise raise, unless skip-lost-input allows `start_offset`."""
        if offset == start_offset or (start_offset < offset <= end_offset and not is_recreated):
            return offset
        if is_recreated:
            cause = f"it was read to offset {offset}, and has since been deleted and made anew"
        elif offset > end_offset:
            cause = f"it was read to offset {offset} but ends at {end_offset}, so it was truncated or made anew"
        else:
            cause = f"offsets {offset} to {start_offset - 1} were deleted before they were read"
        message = f"{partition[0]}, partition {partition[1]}: {cause}"
        if not self.config.runtime.skip_lost_input:
            raise UserError(
                f"{message}. Pass --skip-lost-input to continue from its oldest record, or {NEW_APP_ADVICE}"
            )
        logger.warning("skipped lost input", extra={"cause": message})
        return start_offset
