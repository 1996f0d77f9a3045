"""Stores an app's settings once, and refuses a worker whose own settings would lose data.

The settings are one record in partition 0 of the state topic. The group's offset for that partition points to
the record, so that a reader need not scan the checkpoint. Without that offset, which can expire, it scans.
"""

import logging
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from copy import replace
from itertools import chain

import msgspec
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient
from xxhash import xxh3_64_hexdigest

from operators.errors import UserError
from pipeline.checkpoint.format import SETTINGS_KEY
from pipeline.kafka import clients
from pipeline.kafka.group import request_committed_offsets, request_offsets
from pipeline.kafka.range_reader import read_ranges
from pipeline.kafka.topics import fetch_input_partitions, fetch_partition_counts, list_partitions
from pipeline.runtime.app_settings import AppSettings, SettingChange, list_changes
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.restore import READ_TIMEOUT_SECONDS, check_immutable_config, restore_running_task
from pipeline.runtime.transaction import TransactionalProducer

logger = logging.getLogger("afstream")

_MAX_WRITE_ATTEMPTS = 20
_MAX_BACKOFF_SECONDS = 0.5

type _Pointer = tuple[int, str]
"""An offset at or before the settings record, and the record's checksum."""
type _Update = tuple[AppSettings | None, list[SettingChange]]


class SettingsStore:
    def __init__(self, config: WorkerConfig, admin: AdminClient) -> None:
        self._config, self._admin = config, admin
        self._partition = config.topics.state, 0
        # With an instance id, the coordinator would accept this consumer's offsets only from a member.
        properties = {name: value for name, value in config.connection.kafka.items() if name != "group.instance.id"}
        self._consumer = clients.create_consumer(replace(config.connection, kafka=properties), config.connection.app)
        self._settings = AppSettings.from_config(config)
        self._pointer: _Pointer | None = None
        """As of the last read of `_settings`."""

    def register_worker(self) -> None:
        """Make the worker's settings the app's. Raise UserError if that loses data and is not confirmed."""
        self._update_settings(lambda stored: (self._settings, self._check_settings(stored)))

    def replace_models(self, specs: tuple[str, ...]) -> None:
        """Record the checkpoints' models, if an import has replaced the champion of the stored settings."""

        def build_update(stored: AppSettings | None) -> _Update:
            if stored is None or stored.model_config.model[0] == specs[0]:
                return None, []
            settings = replace(stored, model_config=replace(stored.model_config, model=specs))
            return settings, list_changes(stored, settings)

        self._update_settings(build_update)

    def fetch_changed_config(self) -> WorkerConfig | None:
        """Return the worker's config with the app's settings, if another worker has changed them."""
        if (pointer := self._fetch_pointer()) in (None, self._pointer):
            return None
        stored, self._pointer = self._read_settings(pointer)[0], pointer
        if stored is None or stored == self._settings:
            return None
        config = replace(self._config, model_config=stored.model_config, record_format=stored.record_format)
        if unadopted := [change for change in list_changes(stored, AppSettings.from_config(config)) if change.loss]:
            names = ", ".join(change.setting for change in unadopted)
            raise UserError(f"another worker has changed the app's {names}: restart this one with the same settings")
        _log_changes("setting changed by another worker", list_changes(self._settings, stored))
        self._settings = stored
        return config

    def close(self) -> None:
        self._consumer.close()

    def _update_settings(self, build_update: Callable[[AppSettings | None], _Update]) -> None:
        attempt_count = 0
        while True:
            self._pointer = self._fetch_pointer()
            stored, is_pointer_valid = self._read_settings(self._pointer)
            settings, changes = build_update(stored)
            try:
                if settings is None or (settings == stored and is_pointer_valid) or self._compare_and_set(settings):
                    _log_changes("setting changed", changes)
                    return
            except KafkaException as exception:
                attempt_count += 1
                if clients.is_access_denied(exception.args[0]) or attempt_count == _MAX_WRITE_ATTEMPTS:
                    raise
                time.sleep(random.uniform(0, _MAX_BACKOFF_SECONDS))

    def _check_settings(self, stored: AppSettings | None) -> list[SettingChange]:
        """Return the changes from `stored`, or from the checkpoints of an app that has no stored settings."""
        requested = self._settings
        if stored == requested:
            return []
        previous = [stored] if stored else []
        if (
            stored is None
            or stored.immutable_config != requested.immutable_config
            or stored.model_config.model[0] != requested.model_config.model[0]
        ):
            in_checkpoints = list(self._check_checkpoints())
            previous = previous or in_checkpoints
        unreadable_inputs = self._find_unreadable_inputs() if stored else []
        changes = list(dict.fromkeys([*list_changes(old, requested, unreadable_inputs) for old in previous]))
        if (
            losses := [change for change in changes if change.loss]
        ) and not self._config.runtime.accept_settings_change:
            raise UserError(
                f"this worker's settings would lose data that those of the app {self._config.connection.app} keep: "
                f"{'; '.join(map(str, losses))}. Use the app's settings, or confirm the change with "
                "--accept-settings-change"
            )
        return changes

    def _check_checkpoints(self) -> Iterator[AppSettings]:
        """Raise UserError if a checkpoint cannot serve the worker. Yield the settings of each that has had input."""
        requested = self._settings
        for partition in self._list_written_partitions():
            if restored := restore_running_task(self._config.connection, self._admin, partition):
                check_immutable_config(restored.immutable_config, requested.immutable_config)
                status = restored.processor.get_status()
                restored.processor.configure(replace(status.config, model_config=requested.model_config))
                if status.counts["features"] or status.counts["labels"]:
                    # Format 1 stored no record format.
                    yield replace(requested, model_config=status.config.model_config)

    def _find_unreadable_inputs(self) -> list[str]:
        """Return the inputs that have records, of which the app has committed no valid one."""
        topics, counts = self._config.topics, Counter[str]()
        committed = request_committed_offsets(self._consumer, topics.features, self._list_written_partitions())
        for partition, (_, metadata) in committed.items():
            if metadata:
                counts.update(metadata.counts)
            elif restored := restore_running_task(self._config.connection, self._admin, partition):
                counts.update(restored.processor.get_status().counts)
        end_offsets = clients.fetch_end_offsets(self._admin, fetch_input_partitions(self._admin, topics))
        nonempty_topics = {topic for (topic, _), offset in end_offsets.items() if offset}
        return [
            side
            for side, topic in zip(("features", "labels"), topics.inputs, strict=True)
            if topic in nonempty_topics and counts[side] == counts[f"malformed_{side}"]
        ]

    def _list_written_partitions(self) -> list[int]:
        """Return the state partitions that are not empty."""
        partitions = list_partitions(fetch_partition_counts(self._admin, (self._config.topics.state,)))
        return sorted(index for (_, index), end in clients.fetch_end_offsets(self._admin, partitions).items() if end)

    def _fetch_pointer(self) -> _Pointer | None:
        try:
            (result,) = request_offsets(self._consumer, [self._partition])
        except KafkaException:
            # Without the group's ACL the request only times out, and the cause arrives as an event.
            for event in self._consumer.consume(100, 0):
                if (error := event.error()) and clients.is_access_denied(error):
                    raise KafkaException(error) from None
            raise
        return (result.offset, result.metadata) if result.offset >= 0 and result.metadata else None

    def _read_settings(self, pointer: _Pointer | None) -> tuple[AppSettings | None, bool]:
        """Also return whether `pointer` led to them. It does not in a state topic restored from a copy."""
        start_offset = clients.fetch_start_offsets(self._admin, [self._partition])[self._partition]
        end_offset = clients.fetch_end_offsets(self._admin, [self._partition])[self._partition]
        if pointer:
            for value in self._scan_values(range(max(start_offset, pointer[0]), end_offset)):
                if value and xxh3_64_hexdigest(value) == pointer[1]:
                    return self._decode_settings(value), True
        *_, value = None, *self._scan_values(range(start_offset, end_offset))
        return self._decode_settings(value) if value else None, False

    def _scan_values(self, offsets: range) -> Iterator[bytes | None]:
        with closing(read_ranges(self._config.connection, {self._partition: offsets}, READ_TIMEOUT_SECONDS)) as batches:
            yield from (record.value() for record in chain.from_iterable(batches) if record.key() == SETTINGS_KEY)

    def _decode_settings(self, value: bytes) -> AppSettings | None:
        try:
            return msgspec.json.decode(value, type=AppSettings)
        except msgspec.DecodeError as error:
            if self._config.runtime.accept_settings_change:
                return None
            raise UserError(
                f"the settings in {self._config.topics.state} are damaged, or from a later release of afstream: "
                f"{error}. Upgrade, or replace them with --accept-settings-change"
            ) from None

    def _compare_and_set(self, settings: AppSettings) -> bool:
        """Return False if the pointer has moved. All writers share one transactional id, so they fence each other."""
        connection, value = self._config.connection, msgspec.json.encode(settings)
        producer = TransactionalProducer(connection, f"{connection.app}-settings")
        try:
            producer.fence_predecessor()
            if self._fetch_pointer() != self._pointer:
                return False
            pointer = (
                clients.fetch_end_offsets(self._admin, [self._partition])[self._partition],
                xxh3_64_hexdigest(value),
            )
            producer.send_records(*self._partition, [SETTINGS_KEY], [value])
            # The coordinator accepts transactional offsets from a consumer that is not a member.
            offsets = [TopicPartition(*self._partition, *pointer)]
            producer.commit_transaction(offsets, self._consumer.consumer_group_metadata())
        finally:
            producer.close_in_background()
        self._pointer = pointer
        return True


def _log_changes(event: str, changes: list[SettingChange]) -> None:
    for change in changes:
        level = logging.WARNING if change.loss else logging.INFO
        logger.log(level, event, extra={"setting": change.setting, "old": change.old, "new": change.new})
