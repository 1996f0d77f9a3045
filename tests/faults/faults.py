"""Fault injectors. Each is a generator that yields a delay in seconds, or a condition to wait for.

The scenario interleaves them, so faults overlap while input is sent and workers are supervised.
"""

import contextlib
import signal

from confluent_kafka import KafkaException

from pipeline.kafka import clients
from tests.faults.history import open_upstream_transaction


def _select_worker(scenario):
    """Wait for an active worker. Once a backlog is finished none stays active, so accept any."""
    supervisor = scenario.supervisor
    while True:
        is_finished = scenario.predicted_count >= scenario.event_count
        if candidates := supervisor.active_workers or (is_finished and supervisor.running_workers):
            return scenario.rng.choice(candidates)
        yield 0.02


def kill_worker(scenario):
    (yield from _select_worker(scenario)).terminate(signal.SIGKILL)


def stop_worker(scenario):
    (yield from _select_worker(scenario)).terminate(signal.SIGTERM)


def suspend_worker(scenario):
    """Suspend it past the session timeout, and in about half the cases past the transaction timeout."""
    worker = yield from _select_worker(scenario)
    worker.suspend()
    yield scenario.session_timeout_seconds * scenario.rng.uniform(1.2, 2.5)
    worker.resume()


def drop_commit_response(scenario):
    (yield from _select_worker(scenario)).send_signal(signal.SIGUSR1)


def scale_workers(scenario):
    supervisor, original_count = scenario.supervisor, scenario.supervisor.target_count
    for supervisor.target_count in (1, 4, 2):
        yield lambda: len(supervisor.active_workers) == len(supervisor.workers) == supervisor.target_count
        yield 1
    supervisor.target_count = original_count


def rebalance_during_restore(scenario):
    supervisor, rng = scenario.supervisor, scenario.rng
    supervisor.target_count += 1
    slow_worker = supervisor.start_worker(restore_delay_seconds=5)
    yield lambda: slow_worker.has_logged("started") or slow_worker not in supervisor.workers
    yield rng.uniform(1, 3)
    yield from rng.choice([kill_worker, stop_worker])(scenario)
    yield scenario.session_timeout_seconds + 2
    supervisor.target_count -= 1
    slow_worker.terminate(rng.choice([signal.SIGKILL, signal.SIGTERM]))


def expire_offsets(scenario):
    """Delete the group, which has the same effect on its offsets as a week without members."""

    def try_delete_group():
        with contextlib.suppress(KafkaException):
            scenario.app.delete_group()
            return True

    supervisor = scenario.supervisor
    original_count, supervisor.target_count = supervisor.target_count, 0
    yield lambda: not supervisor.workers
    yield try_delete_group
    supervisor.target_count = original_count


def kill_broker(scenario):
    broker_id = scenario.rng.randrange(scenario.cluster.SIZE)
    yield from _inject_outage(scenario, [broker_id], scenario.rng.uniform(1, 6))


def kill_all_brokers(scenario):
    yield from _inject_outage(scenario, range(scenario.cluster.SIZE), scenario.outage_seconds)


def _inject_outage(scenario, broker_ids, duration_seconds):
    cluster = scenario.cluster
    cluster.kill(*broker_ids)
    yield duration_seconds
    yield scenario.run_in_background(lambda: (cluster.restart(*broker_ids), cluster.wait_until_in_sync(180)))
    # An admin client that has lost a group's coordinator can abort the process on its next group request.
    scenario.app.admin = clients.create_admin_client(scenario.app.connection)


def hold_upstream_transaction(scenario):
    """Open a transaction for up to 3 seconds. Its producer aborts it, or after an outage the broker."""
    producers = []

    def open_transaction():
        with contextlib.suppress(KafkaException):
            producers.append(open_upstream_transaction(scenario.app))

    def abort_transaction():
        with contextlib.suppress(KafkaException):
            for producer in producers:
                producer.abort_transaction(30)

    yield scenario.run_in_background(open_transaction)
    yield scenario.rng.uniform(0, 3)
    yield scenario.run_in_background(abort_transaction)


def stall_labels(scenario):
    """Withhold labels for longer than label-wait while features continue, and then backfill them."""
    history, interval = scenario.history, scenario.events_per_fault
    resume_index = min(history.event_count + 8 * interval, scenario.event_count - 2 * interval)
    scenario.withheld_labels = []
    yield lambda: history.event_count >= resume_index
    scenario.producer.send_records(labels=scenario.withheld_labels)
    scenario.withheld_labels = None


EXCLUSIVE_RESOURCES = {
    scale_workers: {"workers"},
    rebalance_during_restore: {"workers"},
    expire_offsets: {"workers", "brokers"},
    kill_broker: {"brokers"},
    kill_all_brokers: {"brokers"},
    hold_upstream_transaction: {"upstream"},
    stall_labels: {"labels"},
}
"""Faults that share a resource never overlap."""
