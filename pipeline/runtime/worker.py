"""The worker's lifecycle: join the group, initialize the tasks, run them, and recover from errors."""

import logging
import time
import uuid
from contextlib import ExitStack, closing
from functools import partial

from confluent_kafka import KafkaException

from operators.errors import UserError
from operators.processor.partition_processor import PartitionProcessor
from pipeline.kafka import clients
from pipeline.kafka.group import is_committed_to
from pipeline.kafka.topic_checks import check_acls, check_not_deleted, check_state_topic
from pipeline.kafka.topics import create_missing_topics
from pipeline.runtime.committer import ResultListener
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.copartitioning import CopartitioningMonitor, PartitioningInfo
from pipeline.runtime.heap import HeapTrimmer
from pipeline.runtime.input_reader import InputReader
from pipeline.runtime.join_mode_guard import GuardedCommitter, JoinModeChangedError, JoinModeGuard
from pipeline.runtime.membership import GroupMembership
from pipeline.runtime.output_writer import OutputWriter
from pipeline.runtime.restore import NEW_APP_ADVICE
from pipeline.runtime.retry_policy import RetryPolicy
from pipeline.runtime.settings_store import SettingsStore
from pipeline.runtime.stream_task import StreamTask
from pipeline.runtime.task_initializer import StartResult, TaskInitializer
from pipeline.runtime.task_runner import TaskRunner
from pipeline.runtime.transaction import TransactionalProducer
from pipeline.runtime.warm_up import compile_kernels
from pipeline.schemas.errors import RegistryUnavailableError
from pipeline.telemetry.stats import WorkerStats

logger = logging.getLogger("afstream")

_UNASSIGNED_POLL_TIMEOUT_SECONDS = 0.05
_GROUP_COMPLETION_POLL_SECONDS = 0.1
_KAFKA_BACKOFF_SECONDS = 0.2
_REGISTRY_BACKOFF_SECONDS = 1.0
_SHUTDOWN_ABORT_TIMEOUT_SECONDS = 2.0


class _RestoreCancelledError(Exception):
    """The assignment changed, or the worker is stopping."""


class Worker:
    """Has one recovery path: discard the producer and all task state, and restore from the checkpoint."""

    def __init__(
        self, config: WorkerConfig, stats: WorkerStats | None = None, listener: ResultListener | None = None
    ) -> None:
        """`listener` receives each result, including its scored labels, after the result is committed."""
        self._config = config
        self._stats = stats or WorkerStats()
        self._listener = listener
        self._transactional_id = f"{config.connection.app}-{uuid.uuid4().hex}"
        self._retry_policy = RetryPolicy()
        self._join_mode_guard = JoinModeGuard(config.until_end)
        self._heap_trimmer = HeapTrimmer()
        self._is_stopping = False
        self._tasks: dict[int, StreamTask[PartitionProcessor]] = {}
        self._producer: TransactionalProducer | None = None
        self._runner: TaskRunner | None = None
        self._partitioning: PartitioningInfo | None = None

    def request_stop(self) -> None:
        """Make `run` commit, leave the group and return. Safe in a signal handler or another thread."""
        self._is_stopping = True

    def run(self) -> None:
        config = self._config
        with clients.translate_kafka_errors(), ExitStack() as cleanup:
            self._admin = clients.create_admin_client(config.connection)
            self._deserializer = config.create_deserializer()
            config.check_models()
            self._prepare_topics()
            self._settings_store = cleanup.enter_context(closing(SettingsStore(config, self._admin)))
            # Before the group is joined: a refusal causes no rebalance, and a change reaches the others with one.
            self._settings_store.register_worker()
            self._monitor = CopartitioningMonitor(config, self._admin)
            cleanup.callback(lambda: self._monitor.close())
            compile_kernels(config.model_config)
            self._membership = GroupMembership(
                config, on_partitions_revoked=self._suspend_tasks, on_partitions_lost=self._discard_tasks
            )
            cleanup.callback(self._membership.leave_group)
            cleanup.callback(self._discard_tasks, _SHUTDOWN_ABORT_TIMEOUT_SECONDS)
            logger.info("started", extra={"app": config.connection.app, "model": ",".join(config.model_config.model)})
            while not self._is_stopping:
                try:
                    self._run_once()
                except KafkaException as exception:
                    self._recover_from_error(exception)
                except JoinModeChangedError:
                    self._discard_tasks()
                except RegistryUnavailableError as error:
                    logger.warning("waiting for the schema registry", extra={"cause": str(error)})
                    self._commit_or_recover()
                    time.sleep(_REGISTRY_BACKOFF_SECONDS)
                except _RestoreCancelledError:
                    continue
            self._suspend_tasks()
            logger.info("stopped")

    def _prepare_topics(self) -> None:
        config, topics = self._config, self._config.topics
        self._partition_counts = create_missing_topics(
            self._admin, topics, config.new_topics, config.model_config.label_wait_ms
        )
        check_acls(self._admin, topics)
        check_state_topic(self._admin, topics)
        self._initial_end_offsets = clients.fetch_end_offsets(
            self._admin, [(topic, index) for topic in topics.inputs for index in range(self._partition_counts[topic])]
        )

    def _run_once(self) -> None:
        self._stats.record_heartbeat()
        self._heap_trimmer.trim_if_due()
        self._membership.poll(0 if self._runner else _UNASSIGNED_POLL_TIMEOUT_SECONDS)
        partitioning = self._monitor.get_partitioning()
        if partitioning != self._partitioning:
            self._suspend_tasks()
            self._partitioning = partitioning
        if partitioning is None or (partitions := self._membership.partitions) is None:
            return
        if partitions and self._runner is None:
            if changed_config := self._settings_store.fetch_changed_config():
                self._adopt_config(changed_config)
                return
            self._start_assignment(partitions, partitioning)
        if self._runner:
            self._runner.run_once()
        self._stats.phase = "working" if self._runner else "standing-by"
        if self._config.until_end and (not self._runner or self._runner.is_finished):
            self._stop_if_group_finished(partitioning)

    def _adopt_config(self, config: WorkerConfig) -> None:
        self._config, self._deserializer = config, config.create_deserializer()
        self._monitor.close()
        self._monitor = CopartitioningMonitor(config, self._admin)
        compile_kernels(config.model_config)

    def _start_assignment(self, partitions: list[int], partitioning: PartitioningInfo) -> None:
        started_at = time.monotonic()
        self._stats.phase = "restoring"
        self._check_topics(partitions, partitioning)
        if self._producer is None:
            self._producer = TransactionalProducer(self._config.connection, self._transactional_id)
            self._producer.fence_predecessor()
        producer = self._producer
        self._start_runner(producer, self._initialize_tasks(partitions, partitioning))
        elapsed_seconds = time.monotonic() - started_at
        statuses = {partition: task.processor.get_status() for partition, task in self._tasks.items()}
        self._stats.record_restore(statuses, elapsed_seconds)
        log_fields: dict[str, object] = {"partitions": partitions, "seconds": round(elapsed_seconds, 2)}
        if partitioning.join_by_id_reason:
            log_fields["by_id"] = partitioning.join_by_id_reason
        logger.info("restored", extra=log_fields)

    def _check_topics(self, partitions: list[int], partitioning: PartitioningInfo) -> None:
        topics = self._config.topics
        task_count = self._partition_counts[topics.state]
        if task_count != partitioning.feature_partition_count or max(partitions) >= task_count:
            raise UserError(
                f"{topics.features} no longer has the {task_count} partitions of {topics.state}, so keys "
                f"no longer map to their models' partitions. Export the models, and {NEW_APP_ADVICE}"
            )
        if self._stats.recovery_count:
            check_not_deleted(self._admin, topics)

    def _initialize_tasks(self, partitions: list[int], partitioning: PartitioningInfo) -> StartResult:
        """Reuse each suspended task that no other worker has committed since, and load the rest."""
        initializer = TaskInitializer(
            self._config,
            self._admin,
            partitioning,
            heartbeat_callback=partial(self._poll_during_restore, partitions),
            score_labels=self._listener is not None,
        )
        self._tasks = {partition: task for partition, task in self._tasks.items() if partition in partitions}
        committed_offsets = self._membership.fetch_committed_offsets(partitions)
        try:
            for partition, (_, metadata) in committed_offsets.items():
                task = self._tasks.get(partition)
                if not (task and metadata and task.checkpoint_writer.sequence == metadata.sequence):
                    self._tasks[partition] = initializer.load_task(partition, metadata)
            return initializer.start_tasks(self._tasks.values())
        except UserError:
            # A worker that was paused and replaced has read across the new owner's commits,
            # so a valid checkpoint can appear corrupt.
            if self._membership.fetch_committed_offsets(partitions) != committed_offsets:
                self._discard_tasks()
                raise _RestoreCancelledError from None
            raise

    def _poll_during_restore(self, partitions: list[int]) -> None:
        self._stats.record_heartbeat()
        self._membership.poll()
        # Compared by identity, because a new generation may assign the same partitions.
        if self._is_stopping or self._membership.partitions is not partitions:
            raise _RestoreCancelledError

    def _start_runner(self, producer: TransactionalProducer, start_result: StartResult) -> None:
        config, tasks = self._config, list(self._tasks.values())
        fetch_end_offsets = partial(clients.fetch_end_offsets, self._admin)
        self._monitor.processors = {task.partition: task.processor for task in tasks}
        self._join_mode_guard.watch_tasks(self._monitor, tasks)
        committer = GuardedCommitter(
            self._join_mode_guard,
            tasks,
            producer=producer,
            output_writer=OutputWriter(config, self._partition_counts, producer),
            state_topic=config.topics.state,
            group_metadata=self._membership.group_metadata,
            fetch_end_offsets=fetch_end_offsets,
            stats=self._stats,
            listener=self._listener,
        )
        end_offsets = self._initial_end_offsets if config.until_end else start_result.end_offsets
        reader = InputReader(config, self._deserializer, self._tasks, end_offsets)
        self._runner = TaskRunner(config, tasks, reader, committer, self._stats)
        for partition, alerts in start_result.alerts.items():
            committer.send_alerts(partition, alerts)

    def _commit_or_recover(self) -> None:
        try:
            if self._runner:
                self._runner.commit()
        except KafkaException as exception:
            self._recover_from_error(exception)
        except JoinModeChangedError:
            self._discard_tasks()

    def _suspend_tasks(self) -> None:
        """Commit and stop consuming. The tasks stay in memory, in case they are reassigned to this worker."""
        self._commit_or_recover()
        self._close_runner()

    def _discard_tasks(self, abort_timeout_seconds: float = 0.0) -> None:
        """Discard the transactional producer and all task state, without committing."""
        producer, self._producer, self._tasks = self._producer, None, {}
        if producer:
            producer.close_in_background().join(abort_timeout_seconds)
        self._close_runner()

    def _close_runner(self) -> None:
        runner, self._runner = self._runner, None
        self._stats.clear_assignment()
        self._monitor.processors = {}
        self._join_mode_guard.watch_tasks(self._monitor, [])
        if runner:
            runner.close()

    def _recover_from_error(self, exception: KafkaException) -> None:
        self._discard_tasks()
        self._stats.recovery_count += 1
        self._retry_policy.raise_if_fatal(exception, self._stats.commit_count)
        error = exception.args[0]
        logger.warning("recovering", extra={"code": error.name(), "cause": clients.describe_error(error)})
        time.sleep(_KAFKA_BACKOFF_SECONDS)

    def _stop_if_group_finished(self, partitioning: PartitioningInfo) -> None:
        """Stay in the group until every partition is finished, to take over from a worker that fails."""
        partitions = list(range(partitioning.feature_partition_count))
        committed = self._membership.fetch_committed_offsets(partitions)
        join_modes = {metadata.by_id for _, metadata in committed.values() if metadata}
        is_changing_join = len(join_modes) > 1 and self._config.runtime.join != "by-partition"
        if not is_changing_join and all(
            is_committed_to(self._initial_end_offsets, self._config.topics, partition, offset, metadata)
            for partition, (offset, metadata) in committed.items()
        ):
            self.request_stop()
        else:
            time.sleep(_GROUP_COMPLETION_POLL_SECONDS)
