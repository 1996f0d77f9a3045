"""Backpressure, byte limits, slow processors and stall reports, on real Kafka."""

import json
import os
import resource
import time

import msgpack
import pytest
from click.testing import CliRunner

from operators.event_time.merge import FULL
from operators.processor.partition_processor import PartitionProcessor
from pipeline.cli.main import main
from pipeline.runtime import backpressure, stalls, topic_consumer
from pipeline.runtime.record_fetcher import RecordFetcher
from tests.faults.history import open_upstream_transaction
from tests.support.app import AppHarness, wait_until
from tests.support.processor import make_stream
from tests.support.records import make_message


@pytest.fixture
def harness(bootstrap, app):
    return AppHarness(bootstrap, app)


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(stalls, "STALL_TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr(topic_consumer, "UNRESPONSIVE_SECONDS", 0.5)


def pad_labels(labels, create_padding):
    values = (msgpack.unpackb(label.value()) | {"note": create_padding()} for label in labels)
    return [make_message(msgpack.packb(value), label.key()) for value, label in zip(values, labels, strict=True)]


def read_status(harness, *flags):
    return CliRunner().invoke(main, ["status", *harness.get_cli_arguments(), *flags], catch_exceptions=False).stdout


def read_stall_alerts(harness):
    return [alert for alert in harness.read_values("alerts") if "stalled" in (alert["kind"], alert.get("condition"))]


@pytest.mark.parametrize("is_compressible", [True, False])
def test_tasks_far_apart_in_shared_label_partitions_finish_in_bounded_memory(harness, monkeypatch, is_compressible):
    max_bytes, statuses, peak_bytes = 4 << 20, set(), []
    update_fetch_statuses = backpressure.PartitionFlow.update_fetch_statuses

    def update_and_record(flow, is_unresponsive):
        update_fetch_statuses(flow, is_unresponsive)
        statuses.update(cursor.buffer.fetch_status for cursor in flow.cursors)
        peak_bytes.append(max(cursor.get_buffered_bytes() for cursor in flow.cursors))

    features, labels = make_stream(12_000, keys=8)
    labels = pad_labels(labels, lambda: b"n" * 4000 if is_compressible else os.urandom(4000))
    harness.create_topics(2).send_inputs(features[:6000], labels[:6000]).run_worker()
    monkeypatch.setattr(backpressure, "MAX_BUFFERED_BYTES", max_bytes)
    monkeypatch.setattr(topic_consumer, "MAX_PENDING_BYTES", 1 << 20)
    monkeypatch.setattr(backpressure.PartitionFlow, "update_fetch_statuses", update_and_record)
    harness.send_inputs(features[6000:], labels[6000:])
    with harness.start_worker_thread(runtime={"join": "by-id"}) as (worker, _):
        worker.result(60)
    counts = harness.fetch_counts()
    assert (counts["predicted"], counts["learnt"], counts["labels"]) == (12_000, 12_000, 24_000)
    assert max(peak_bytes) < 2 * max_bytes
    assert (FULL in statuses) != is_compressible


def test_compressed_oversize_records_are_dead_lettered_in_bounded_memory(harness):
    features, labels = make_stream(30_000)
    large_records = [make_message(b"\x80" * 20_000_000)] * 60
    harness.create_topics(1).send_inputs(features[:-10], labels)
    properties = {"compression_type": "zstd", "message_max_bytes": 10**8, "queue_buffering_max_kbytes": 2**31 - 1}
    harness.send_records("features", large_records, **properties)
    with harness.send_records("features", features[-10:]).start_worker_process("--until-end") as worker:
        _, exit_status, usage = os.wait4(worker.pid, 0)
    assert (exit_status, harness.fetch_counts()["predicted"]) == (0, 30_000)
    # Linux reports at least the parent's size, which the child had before exec.
    assert usage.ru_maxrss <= max(900 << 10, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    letters = harness.read_values("dead_letters")
    assert [(letter["size"], letter["value"]) for letter in letters] == [(20_000_000, b"\x80" * (256 << 10))] * 60
    assert letters[0]["detail"].startswith("too large: 20000000 bytes")


def test_batch_slower_than_the_transaction_timeout_is_committed(harness, monkeypatch):
    process_batch, batch_sizes = PartitionProcessor.process_batch, []

    def process_slowly(processor, batch):
        batch_sizes.append(len(batch.record_flags))
        time.sleep(3.5 if len(batch_sizes) == 2 else 0)
        return process_batch(processor, batch)

    expected = harness.create_topics(2).send_inputs(*make_stream(1000, keys=8)).run_worker().read_outputs()
    replica = AppHarness(harness.bootstrap, f"{harness.name}-slow", harness, {"transaction.timeout.ms": "2000"})
    monkeypatch.setattr(PartitionProcessor, "process_batch", process_slowly)
    with replica.create_topics(2).start_worker_thread() as (worker, stats):
        worker.result(60)
    assert (stats.recovery_count, replica.read_outputs()) == (0, expected)


def test_stall_is_reported_once_and_closed_by_the_next_worker(harness, short_timeouts):
    harness.create_topics(1).send_inputs(*make_stream(100)).run_worker()
    upstream = open_upstream_transaction(harness)
    expected_text = f"{harness.topics.features}, partition 0: an upstream transaction is open (at offset 100)"
    with harness.start_worker_thread(until_end=False) as (_, stats):
        wait_until(lambda: expected_text in read_status(harness))
        assert not stats.is_ready
        stall = json.loads(read_status(harness, "--json"))["shards"][0]["stalled"]
    assert (stall["topic"], stall["partition"], stall["reason"]) == (harness.topics.features, 0, "open-transaction")
    upstream.abort_transaction(30)
    with harness.start_worker_thread(until_end=False) as (_, stats):
        wait_until(lambda: stats.alert_counts["recovered"] and stats.is_ready)
        assert "Stalled" not in read_status(harness)
        time.sleep(2)  # Idle input is not a stall.
    opened, closed = read_stall_alerts(harness)
    assert (opened, closed["closes"]) == (stall, stall["id"])


def test_unresponsive_label_partition_blocks_no_prediction(harness, short_timeouts, monkeypatch):
    """The label consumer's partition is paused in librdkafka, so it delivers nothing, as if it had no leader."""
    create_consumer, label_consumers = RecordFetcher._create_consumer, []

    def create_paused_consumer(fetcher, positions):
        consumer = create_consumer(fetcher, positions)
        if consumer.assignment()[0].topic == harness.topics.labels:
            consumer.pause(consumer.assignment())
            consumer.consume(1000, 0)
            label_consumers.append(consumer)
        return consumer

    monkeypatch.setattr(RecordFetcher, "_create_consumer", create_paused_consumer)
    with harness.create_topics(1).send_inputs(*make_stream(100)).start_worker_thread(until_end=False) as (_, stats):
        wait_until(lambda: stats.alert_counts["stalled"])
        assert (stats.outcome_counts["predicted"], stats.outcome_counts["labels"]) == (100, 0)
        label_consumers[0].resume(label_consumers[0].assignment())
        wait_until(lambda: stats.alert_counts["recovered"] and stats.outcome_counts["learnt"] == 100)
    stall = read_stall_alerts(harness)[0]
    assert (stall["topic"], stall["reason"]) == (harness.topics.labels, "no-response")
