"""Imports models into an app's checkpoints, acting as the only member of its consumer group."""

import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import mode
from typing import NamedTuple

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message
from confluent_kafka.admin import AdminClient

from operators.columnar.batches import NO_TIME
from operators.columnar.raw_records import RawRecords
from operators.errors import UserError
from operators.features.encoder import FeatureEncoder
from operators.inference.model_file_contents import ModelFile
from operators.join.tables import BY_NAME
from operators.processor.model_export import get_feature_form, get_label_counts
from operators.processor.model_import import import_models
from pipeline.kafka import clients
from pipeline.kafka.group import describe_group
from pipeline.kafka.join_probe import sample_inputs
from pipeline.kafka.partitioners import is_murmur2_partitioned
from pipeline.kafka.topic_checks import check_state_topic
from pipeline.kafka.topics import create_missing_topics
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.copartitioning import PartitioningInfo
from pipeline.runtime.membership import GroupMembership
from pipeline.runtime.restore import NEW_APP_ADVICE
from pipeline.runtime.settings_store import SettingsStore
from pipeline.runtime.stream_task import StreamTask
from pipeline.runtime.task_initializer import TaskInitializer
from pipeline.runtime.transaction import TransactionalProducer
from pipeline.schemas.errors import RegistryUnavailableError
from pipeline.transfer.import_planner import ImportPlanner, ImportSelection, convert_to_named_features
from pipeline.transfer.key_partitioner import KeyPartitioner

_TRANSACTION_TIMEOUT_MS = 60_000
_JOIN_TIMEOUT_SECONDS = 60
_FENCED_ERROR_CODES = (KafkaError.UNKNOWN_MEMBER_ID, KafkaError.ILLEGAL_GENERATION)


class ImportSummary(NamedTuple):
    """The field names are those of `afstream model import --json`."""

    model: str
    keys: int
    shared_models: int
    for_new_keys: bool
    replaced: int


def import_app_models(
    config: WorkerConfig, file: ModelFile, selection: ImportSelection, allow_replace: bool
) -> ImportSummary:
    """Import atomically: one transaction writes a snapshot of every partition."""
    admin, topics = clients.create_admin_client(config.connection), config.topics
    _check_member_count(config, admin, max_count=0)
    partitioning = _prepare_topics(config, admin)
    partition_count = partitioning.feature_partition_count
    sample = sample_inputs(config.connection, admin, topics).features
    with _join_group_exclusively(config, admin, partition_count) as (membership, producer):
        initializer = TaskInitializer(config, admin, partitioning, membership.poll)
        committed_offsets = membership.fetch_committed_offsets(list(range(partition_count)))
        tasks = [initializer.load_task(index, committed_offsets[index][1]) for index in range(partition_count)]
        processors = [task.processor for task in tasks]
        feature_form = next(filter(None, map(get_feature_form, processors)), 0) or _infer_feature_form(config, sample)
        if feature_form == BY_NAME:
            file = convert_to_named_features(file)
        partitioner = KeyPartitioner(
            [get_label_counts(processor).keys() for processor in processors],
            uses_record_key=not config.record_format.resolved_key_field,
            uses_murmur2=is_murmur2_partitioned(sample, partition_count),
        )
        imports = ImportPlanner(file, topics.features, partitioner).plan_imports(selection)
        replaced_count = 0
        for processor, partition_import in zip(processors, imports, strict=True):
            replaced_count += import_models(processor, file.model, feature_form, partition_import, allow_replace)
        for task in tasks:
            _write_snapshot(config, admin, task, producer)
        offsets = [offset for task in tasks for offset in task.prepare_offset_commit()]
        producer.commit_transaction(offsets, membership.group_metadata)
        with closing(SettingsStore(config, admin)) as settings_store:
            settings_store.replace_models(processors[0].get_status().config.model_config.model)
    return ImportSummary(
        model=file.model.spec,
        keys=len({key for partition_import in imports for key in partition_import.keyed}),
        shared_models=sum(partition_import.shared is not None for partition_import in imports),
        for_new_keys=imports[0].template is not None,
        replaced=replaced_count,
    )


def _prepare_topics(config: WorkerConfig, admin: AdminClient) -> PartitioningInfo:
    topics = config.topics
    partition_counts = create_missing_topics(admin, topics, config.new_topics, config.model_config.label_wait_ms)
    check_state_topic(admin, topics)
    if partition_counts[topics.features] != partition_counts[topics.state]:
        raise UserError(f"{topics.features} and {topics.state} have different partition counts: {NEW_APP_ADVICE}")
    return PartitioningInfo(partition_counts[topics.features], partition_counts[topics.labels], None)


def _check_member_count(config: WorkerConfig, admin: AdminClient, max_count: int) -> None:
    _, members = describe_group(config.connection, admin)
    if len(members) > max_count:
        raise UserError(
            f"{config.connection.app} has a running worker, so nothing was imported. Stop its workers, "
            "import, and restart them: waiting events are kept. A killed worker's session lasts 8 seconds"
        )


@contextmanager
def _join_group_exclusively(
    config: WorkerConfig, admin: AdminClient, partition_count: int
) -> Iterator[tuple[GroupMembership, TransactionalProducer]]:
    """A worker that starts meanwhile either waits for this member to leave, or fences its commit."""
    app = config.connection.app
    producer = TransactionalProducer(config.connection, f"{app}-{uuid.uuid4().hex}", _TRANSACTION_TIMEOUT_MS)
    producer.fence_predecessor()
    membership = GroupMembership(config)
    deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
    try:
        while membership.partitions is None and time.monotonic() < deadline:
            membership.poll(0.05)
        _check_member_count(config, admin, max_count=1)
        if membership.partitions != list(range(partition_count)):
            raise UserError(f"the group {app} did not assign all {partition_count} partitions: try again")
        yield membership, producer
    except KafkaException as exception:
        if exception.args[0].code() not in _FENCED_ERROR_CODES:
            raise
        raise UserError(
            f"the group {app} rebalanced, so nothing was imported. Stop any worker, and try again"
        ) from None
    finally:
        producer.close_in_background().join(clients.REQUEST_TIMEOUT_SECONDS)
        membership.leave_group()


def _infer_feature_form(config: WorkerConfig, sample: list[Message]) -> int:
    """Return the most common form in `sample`: a list length, `BY_NAME`, or 0 if no record is valid."""
    if not sample:
        return 0
    try:
        features = config.create_deserializer().deserialize_features(RawRecords.from_messages(sample), FeatureEncoder())
    except RegistryUnavailableError as error:
        raise UserError(f"the schema registry is needed to check the features: {error}") from None
    forms = np.where(features.is_named, BY_NAME, features.widths)[features.ts != NO_TIME]
    return mode(forms.tolist() or [0])


def _write_snapshot(
    config: WorkerConfig, admin: AdminClient, task: StreamTask, producer: TransactionalProducer
) -> None:
    if not task.checkpoint_offsets:
        task.checkpoint_offsets = clients.fetch_start_offsets(admin, [(config.topics.features, task.partition)])
    # Incrementing the sequence invalidates any suspended copy of this task in a worker's memory.
    task.checkpoint_writer.sequence += 1
    state_partition = config.topics.state, task.partition
    task.begin_snapshot(clients.fetch_end_offsets(admin, [state_partition])[state_partition])
    while records := task.continue_snapshot():
        keys, values = zip(*records, strict=True)
        producer.send_records(*state_partition, keys, values)
