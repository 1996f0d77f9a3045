"""Crashes at each step of a commit and a snapshot, indeterminate commits, and zombie workers."""

import threading
from collections import Counter

import pytest
from confluent_kafka import KafkaError, KafkaException

from pipeline.checkpoint.format import CHANGELOG, MANIFEST_KEY, SETTINGS_KEY, Chunk
from pipeline.runtime import restore, transaction
from pipeline.runtime.membership import GroupMembership
from tests.faults.compaction import compact_after_aborted_transaction, enable_eager_compaction
from tests.faults.history import LABEL_WAIT
from tests.faults.patches import create_timeout_error, delay_restores, intercept_producers, shrink_checkpoints
from tests.faults.verifier import find_violations
from tests.support.app import WORKER_THREAD_PREFIX, AppHarness, wait_until

CRASH_POINTS = [
    ("output", "abort"),
    ("changelog", "abort"),
    ("chunk", "abort"),
    ("manifest", "abort"),
    ("tombstone", "abort"),
    ("offsets", "abort"),
    ("offsets", "commit"),
    ("commit with a manifest", None),
    ("commit in a snapshot", None),
]
"""The last step before the crash, and the outcome of the transaction that the crash leaves open."""


class InjectedCrash(BaseException):
    pass


class CrashInjector:
    """Crashes a worker after a step. Its transaction stays open until after the next worker has started."""

    def __init__(self, patch):
        self._crash_point = self._end_open_transaction = None
        self._sent_kinds, self._commit_count = set(), 0
        intercept_producers(patch, self._before_call, self._after_call)

    def run_until_crash(self, app, crash_point, outcome):
        self._crash_point, self._outcome, self._commit_count = crash_point, outcome, 0
        with pytest.raises(InjectedCrash):
            app.run_worker(**build_settings())

    def _before_call(self, method_name, *_):
        if method_name == "purge":
            raise KafkaException(KafkaError(KafkaError._DESTROY, "a crashed worker cannot abort"))

    def _after_call(self, method_name, arguments, producer):
        if method_name == "init_transactions" and self._end_open_transaction:
            threading.Timer(0.3, self._end_open_transaction, [30]).start()
            self._end_open_transaction = None
        if not self._crash_point:
            return
        if self._track_step(method_name, arguments) == self._crash_point and self._commit_count >= 3:
            producer.flush(30)
            self._crash_point = None
            self._end_open_transaction = self._outcome and getattr(producer, f"{self._outcome}_transaction")
            raise InjectedCrash

    def _track_step(self, method_name, arguments):
        if method_name == "begin_transaction":
            self._sent_kinds = set()
        elif method_name == "produce":
            self._sent_kinds.add(kind := classify_record(*arguments))
            return kind
        elif method_name == "send_offsets_to_transaction":
            return "offsets"
        elif method_name == "commit_transaction":
            self._commit_count += 1
            if "chunk" in self._sent_kinds:
                return "commit with a manifest" if "manifest" in self._sent_kinds else "commit in a snapshot"
        return None


def classify_record(topic, value, key, *_):
    if not topic.endswith(".state"):
        return "output"
    if key == SETTINGS_KEY:
        return "settings"
    if value is None or key == MANIFEST_KEY:
        return "tombstone" if value is None else "manifest"
    return "changelog" if Chunk.from_bytes(value).kind == CHANGELOG else "chunk"


def build_settings(batch_size=25):
    return {"label_wait": LABEL_WAIT, "runtime": {"batch_size": batch_size}}


def is_background_worker():
    return threading.current_thread().name.startswith(WORKER_THREAD_PREFIX)


def copy_with_short_timeouts(app):
    """Return a harness for the same app, whose worker is evicted from the group after a 2 second stall."""
    timeouts = {"session.timeout.ms": "2000", "max.poll.interval.ms": "2000"}
    return AppHarness(app.bootstrap, app.name, app.input_app, app.properties | timeouts)


def test_crash_at_each_step_followed_by_compaction_loses_nothing(baseline, replica, monkeypatch):
    enable_eager_compaction(replica)
    injector = CrashInjector(monkeypatch.setattr)
    for crash_point, outcome in CRASH_POINTS:
        injector.run_until_crash(replica, crash_point, outcome)
    compact_after_aborted_transaction(replica)
    assert find_violations(replica.run_worker(**build_settings()), baseline) == []


def test_commit_that_times_out_but_succeeds_is_not_repeated(baseline, replica, monkeypatch):
    call_counts = Counter()

    def after_call(method_name, *_):
        call_counts[method_name] += 1
        if method_name == "commit_transaction" and 3 <= call_counts[method_name] <= 6:
            raise create_timeout_error()

    intercept_producers(monkeypatch.setattr, after_call=after_call)
    assert find_violations(replica.run_worker(**build_settings(batch_size=200)), baseline) == []
    assert call_counts["commit_transaction"] > 6


def test_transactional_call_that_hangs_times_out(baseline, replica, monkeypatch):
    monkeypatch.setattr(transaction, "CALL_TIMEOUT_SECONDS", 2)
    call_counts = Counter()

    def before_call(method_name, *_):
        call_counts[method_name] += 1
        if method_name == "send_offsets_to_transaction" and call_counts[method_name] == 2:
            threading.Event().wait()

    intercept_producers(monkeypatch.setattr, before_call)
    assert find_violations(replica.run_worker(**build_settings()), baseline) == []
    assert call_counts["init_transactions"] >= 2


def test_worker_progresses_when_full_size_commits_time_out(baseline, replica, monkeypatch):
    shrink_checkpoints(monkeypatch.setattr, 4 << 10, 48)
    sent_kinds, counts = [], Counter()

    def before_call(method_name, arguments, _):
        if method_name == "begin_transaction":
            sent_kinds.clear()
        elif method_name == "produce":
            sent_kinds.append(classify_record(*arguments))
        elif method_name == "commit_transaction":
            counts["commits"] += 1
        elif method_name == "flush" and sent_kinds.count("chunk") > 12 and counts["commits"]:
            counts["timeouts"] += 1
            assert counts["timeouts"] < 15, "the worker retries the same commit without reducing its size"
            raise create_timeout_error()

    intercept_producers(monkeypatch.setattr, before_call)
    assert find_violations(replica.run_worker(**build_settings(batch_size=400)), baseline) == []


def test_zombie_is_fenced(baseline, replica, monkeypatch):
    call_counts, resume_event = Counter(), threading.Event()

    def before_call(method_name, *_):
        if method_name == "begin_transaction" and is_background_worker():
            call_counts[method_name] += 1
            if call_counts[method_name] == 5:
                resume_event.wait(120)

    intercept_producers(monkeypatch.setattr, before_call)
    with copy_with_short_timeouts(replica).start_worker_thread(**build_settings()) as (zombie, stats):
        wait_until(lambda: call_counts["begin_transaction"] == 5)
        replica.run_worker(label_wait=LABEL_WAIT)
        commit_count, recovery_count = stats.commit_count, stats.recovery_count
        resume_event.set()
        zombie.result(120)
    assert stats.commit_count == commit_count
    assert stats.recovery_count > recovery_count
    assert find_violations(replica, baseline) == []


def test_rebalance_cancels_a_long_restore(baseline, replica, monkeypatch):
    CrashInjector(monkeypatch.setattr).run_until_crash(replica, "commit in a snapshot", None)
    elapsed_times = []

    def should_resume(elapsed_seconds):
        """The first restore never resumes, so the group can proceed only if that restore is cancelled."""
        elapsed_times.append(elapsed_seconds)
        return not is_background_worker() or elapsed_times != sorted(elapsed_times)

    delay_restores(monkeypatch.setattr, should_resume)
    with replica.start_worker_thread(label_wait=LABEL_WAIT) as (first_worker, _):
        wait_until(lambda: len(elapsed_times) > 3)
        replica.run_worker(label_wait=LABEL_WAIT)
        first_worker.result(120)
    assert find_violations(replica, baseline) == []


def test_checkpoint_that_advances_during_a_stale_restore_is_not_reported_corrupt(baseline, replica, monkeypatch):
    enable_eager_compaction(replica)
    CrashInjector(monkeypatch.setattr).run_until_crash(replica, "commit with a manifest", None)
    read_ranges, poll = restore.read_ranges, GroupMembership.poll
    stale_event, resume_event = threading.Event(), threading.Event()

    def read_after_stall(*arguments):
        if is_background_worker() and not resume_event.is_set():
            stale_event.set()
            resume_event.wait(240)
        yield from read_ranges(*arguments)
        if is_background_worker():
            stale_event.clear()

    def poll_unless_stale(*arguments):
        """Simulate the time after SIGCONT, before the client detects that its session has expired."""
        if not (is_background_worker() and stale_event.is_set()):
            poll(*arguments)

    monkeypatch.setattr(GroupMembership, "poll", poll_unless_stale)
    monkeypatch.setattr(restore, "read_ranges", read_after_stall)
    with copy_with_short_timeouts(replica).start_worker_thread(**build_settings()) as (stale_worker, _):
        wait_until(stale_event.is_set)
        compact_after_aborted_transaction(replica.run_worker(**build_settings(batch_size=200)))
        resume_event.set()
        stale_worker.result(120)
    assert find_violations(replica, baseline) == []
