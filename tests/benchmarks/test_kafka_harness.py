"""The harness must reject invalid output, and measure only the steady state of a run."""

import msgspec
import numpy as np
import pytest

from benchmarks.kafka.output import check_complete, compute_checked_error
from benchmarks.kafka.processes import BenchmarkError
from benchmarks.kafka.report import compute_medians
from benchmarks.kafka.throughput import Rate, Sample, compute_steady_rate
from benchmarks.kafka.workload import Workload

WORKLOAD = Workload(1000, keys=5)
ALL_IDS = np.arange(1000)


def test_a_label_has_the_timestamp_of_the_event_after_its_delay():
    records = list(WORKLOAD.generate_records())
    (feature, key), _ = records[0]
    _, (label, label_key) = records[100]
    assert records[99][1] is None
    assert label_key == key
    assert msgspec.msgpack.decode(label) == {
        "id": 0,
        "ts": msgspec.msgpack.decode(feature)["ts"] + 101,
        "y": WORKLOAD.class_indexes[0],
    }


@pytest.mark.parametrize("is_complete_run", [True, False])
@pytest.mark.parametrize(
    ("ids", "cause"), [(np.delete(ALL_IDS, 7), "1 missing and 0"), (np.append(ALL_IDS, 7), "0 missing and 1")]
)
def test_a_missing_or_duplicate_prediction_is_rejected(ids, cause, is_complete_run):
    with pytest.raises(BenchmarkError, match=cause):
        check_complete(ids, WORKLOAD, is_complete_run)


def test_only_a_partial_run_may_omit_the_last_events():
    check_complete(ALL_IDS[:500], WORKLOAD, is_complete_run=False)
    with pytest.raises(BenchmarkError, match="500 missing"):
        check_complete(ALL_IDS[:500], WORKLOAD, is_complete_run=True)


def test_a_system_that_does_not_learn_is_rejected():
    assert compute_checked_error(ALL_IDS, WORKLOAD.class_indexes, WORKLOAD) == 0
    with pytest.raises(BenchmarkError, match="did not learn"):
        compute_checked_error(ALL_IDS, np.full(1000, -1), WORKLOAD)


def test_warm_up_and_the_last_commit_are_not_timed():
    samples = [Sample(0, 0, 0), Sample(100, 50, 40), Sample(400, 60, 50), Sample(900, 65, 52), Sample(1000, 99, 53)]
    assert compute_steady_rate(samples, delay=0, target_count=1000)[:3] == (100, 250, 5)


def test_rounds_report_the_median_of_each_metric():
    assert compute_medians([Rate(9, 1, 5), Rate(1, 2, 5), Rate(2, 9, 5)]) == Rate(2, 2, 5, None)
