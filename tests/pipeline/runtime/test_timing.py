"""Time-dependent behaviour, with a fake clock and without a broker."""

from unittest.mock import Mock

import pytest

from pipeline.telemetry.metrics import WorkerMetrics
from pipeline.telemetry.stats import LIVENESS_TIMEOUT_SECONDS, READINESS_TIMEOUT_SECONDS, WorkerStats

OFFSETS = {("features", 0): 10, ("labels", 0): 5}


@pytest.fixture
def clock():
    return Mock(return_value=0.0)


def test_probes_fail_after_their_timeouts(clock):
    stats = WorkerStats(phase="working", clock=clock)
    clock.return_value = READINESS_TIMEOUT_SECONDS
    assert stats.is_ready
    stats.lag = {("features", 0): 1}
    assert (stats.is_live, stats.is_ready) == (True, False)
    clock.return_value = LIVENESS_TIMEOUT_SECONDS
    assert not stats.is_live
    stats.record_heartbeat()
    assert stats.is_live


def test_restore_time_is_exported_in_cumulative_buckets():
    stats = WorkerStats()
    stats.record_restore({}, elapsed_seconds=0.25)
    (family,) = (family for family in WorkerMetrics(stats).collect() if family.name == "afstream_restore_seconds")
    buckets = {sample.labels["le"]: sample.value for sample in family.samples if sample.labels}
    assert [buckets[bound] for bound in ("0.1", "0.25", "60.0", "+Inf")] == [0, 1, 1, 1]
    assert {sample.name.removeprefix(family.name) for sample in family.samples} == {"_bucket", "_count", "_sum"}
