"""Patches that add fault injection points to a worker. `patch` is `setattr` or `monkeypatch.setattr`."""

import multiprocessing
import os
import signal
import threading
import time

from confluent_kafka import KafkaError, KafkaException

from pipeline.checkpoint import writer
from pipeline.cli.main import main
from pipeline.kafka import clients
from pipeline.runtime import restore
from pipeline.runtime.stream_task import StreamTask
from pipeline.runtime.task_runner import TaskRunner


def shrink_checkpoints(patch, chunk_bytes, max_chunks_per_commit):
    """Make snapshots frequent, and make each one span several commits."""

    def is_snapshot_due(self):
        return not self.is_writing_snapshot and self.changelog_bytes >= self.snapshot_bytes // 2

    patch(writer, "CHUNK_BYTES", chunk_bytes)
    patch(writer, "MAX_CHUNKS_PER_COMMIT", max_chunks_per_commit)
    patch(writer.CheckpointWriter, "is_snapshot_due", property(is_snapshot_due))


def intercept_producers(patch, before_call=lambda *_: None, after_call=lambda *_: None):
    """Call each hook with (method_name, arguments, producer) around every call to a new producer."""
    create_producer = clients.create_producer

    class InterceptedProducer:
        def __init__(self, *arguments, **properties):
            self._producer = create_producer(*arguments, **properties)

        def __getattr__(self, method_name):
            def call_method(*arguments):
                before_call(method_name, arguments, self._producer)
                result = getattr(self._producer, method_name)(*arguments)
                after_call(method_name, arguments, self._producer)
                return result

            return call_method

    patch(clients, "create_producer", InterceptedProducer)


def create_timeout_error():
    return KafkaException(KafkaError(KafkaError._TIMED_OUT, "injected timeout", retriable=True))


def delay_restores(patch, should_resume):
    """Stall each restore once it has its offset range, until `should_resume(elapsed_seconds)`."""
    read_ranges = restore.read_ranges

    def read_after_delay(*arguments):
        started_at = time.monotonic()
        while not should_resume(time.monotonic() - started_at):
            time.sleep(0.02)
            yield []
        yield from read_ranges(*arguments)

    patch(restore, "read_ranges", read_after_delay)


def run_patched_cli(arguments, log_path, max_records_per_second, restore_delay_seconds):
    """A supervised worker's entry point. `max_records_per_second` is per task, and 0 is unlimited."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with log_path.open("a") as log_file:
        os.dup2(log_file.fileno(), 2)
    _drop_commit_response_on_signal()
    shrink_checkpoints(setattr, 32 << 10, 16)
    delay_restores(setattr, lambda elapsed_seconds: elapsed_seconds >= restore_delay_seconds)
    if max_records_per_second:
        _throttle_tasks(max_records_per_second)
    main(arguments)


def _exit_with_parent():
    multiprocessing.parent_process().join()
    os.kill(os.getpid(), signal.SIGKILL)


def _drop_commit_response_on_signal():
    """After SIGUSR1, the next commit times out in the client while the broker completes it."""
    pending_signals = []
    signal.signal(signal.SIGUSR1, lambda signal_number, _: pending_signals.append(signal_number))

    def before_call(method_name, _, producer):
        if method_name == "commit_transaction" and pending_signals:
            pending_signals.clear()
            producer.commit_transaction(0.001)
            raise create_timeout_error()

    intercept_producers(setattr, before_call)


def _throttle_tasks(max_records_per_second):
    process_batch, run_once, batch_sizes = StreamTask.process_batch, TaskRunner.run_once, []

    def process_and_count(self, batch):
        batch_sizes.append(len(batch.record_flags))
        return process_batch(self, batch)

    def run_and_sleep(self):
        started_at = time.monotonic()
        run_once(self)
        min_seconds = max(batch_sizes, default=0) / max_records_per_second
        time.sleep(max(0, started_at + min_seconds - time.monotonic()))
        batch_sizes.clear()

    StreamTask.process_batch, TaskRunner.run_once = process_and_count, run_and_sleep
