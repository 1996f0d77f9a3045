"""Short soak tests on one broker, with real processes, and SIGKILL and SIGSTOP at seeded random times."""

from tests.faults.faults import drop_commit_response, kill_worker, suspend_worker
from tests.faults.scenario import TidyScenario, UntidyScenario
from tests.support.app import AppHarness

SHORT_TIMEOUTS = {"session.timeout.ms": "1500", "transaction.timeout.ms": "2000"}


def test_killed_and_suspended_workers_reproduce_the_baseline_output_and_state(bootstrap, app, tmp_path):
    scenario = TidyScenario(
        app=AppHarness(bootstrap, app, properties=SHORT_TIMEOUTS),
        mode="backlog",
        event_count=36_000,
        faults=[kill_worker, drop_commit_response, suspend_worker, kill_worker, kill_worker],
        seed=1,
        log_directory=tmp_path,
        fault_interval_seconds=1.0,
        worker_count=2,
    )
    assert scenario.run_and_verify() == []
    assert scenario.supervisor.started_count >= 5


def test_several_killed_workers_reproduce_the_output_of_one_on_untidy_history(bootstrap, app, tmp_path):
    scenario = UntidyScenario(
        app=AppHarness(bootstrap, app, properties=SHORT_TIMEOUTS),
        faults=[kill_worker, kill_worker],
        seed=49,
        log_directory=tmp_path,
        fault_interval_seconds=0.7,
        worker_count=2,
        partition_count=2,
    )
    assert scenario.run_and_verify() == []
    assert scenario.supervisor.started_count >= 4
    assert scenario.app.fetch_counts()["suspect_times"] >= 1000
