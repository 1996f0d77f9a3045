"""The soak test: python -m tests.faults.soak. It is too long for CI."""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import click

from tests.faults import faults
from tests.faults.scenario import TidyScenario, UntidyScenario
from tests.support.app import AppHarness
from tests.support.brokers import FAST_FAULTS
from tests.support.cluster import FAST_FAILOVER, Cluster

ROOT = Path(__file__).parents[2]
MODES = ("backlog", "live", "live-with-defaults", "untidy")
FAULT_WEIGHTS = {
    faults.kill_worker: 16,
    faults.suspend_worker: 14,
    faults.drop_commit_response: 14,
    faults.stop_worker: 4,
    faults.hold_upstream_transaction: 6,
    faults.kill_broker: 3,
    faults.rebalance_during_restore: 2,
    faults.scale_workers: 0,
    faults.expire_offsets: 0,
}
"""Each fault occurs once in each tidy mode. All other faults are sampled with these weights."""
FINAL_TESTS = [f"tests/faults/test_{name}.py" for name in ("fatal_errors", "delayed_inputs", "crashes")]
"""Faults that stop an app, or need their own input."""


def plan_faults(mode, fault_count, rng):
    planned = list(FAULT_WEIGHTS)
    planned += [] if mode == "live-with-defaults" else [faults.kill_all_brokers]
    planned += [] if mode == "backlog" else [faults.stall_labels] * 2
    sample_size = max(0, fault_count - len(planned))
    planned += rng.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()), k=sample_size)
    rng.shuffle(planned)
    return planned[:fault_count]


def plan_scenarios(bootstrap, modes, fault_count, event_count, round_count, seed):
    """Yield each scenario's constructor, with the arguments that are specific to it."""

    def create_app(name):
        return AppHarness(bootstrap, name, properties={"session.timeout.ms": "3000"})

    tidy_modes = [mode for mode in modes if mode != "untidy"]
    for index, mode in enumerate(tidy_modes):
        yield partial(
            TidyScenario,
            app=create_app(mode),
            mode=mode,
            event_count=(event_count + index) // len(tidy_modes),
            faults=plan_faults(mode, (fault_count + index) // len(tidy_modes), random.Random(f"{seed} {mode}")),
            seed=seed + index,
        )
    for round_seed in range(seed, seed + round_count) if "untidy" in modes else ():
        rng = random.Random(f"{round_seed} untidy")
        sampled = rng.choices(list(FAULT_WEIGHTS), list(FAULT_WEIGHTS.values()), k=3)
        yield partial(
            UntidyScenario,
            app=create_app(f"untidy-{round_seed}"),
            faults=[faults.kill_worker, *sampled, rng.choice([faults.kill_broker, faults.kill_worker])],
            seed=round_seed,
            partition_count=rng.randint(1, 4),
        )


def log_message(message):
    print(time.strftime("%H:%M:%S"), message, flush=True)


@click.command()
@click.option("--faults", "fault_count", default=200, show_default=True)
@click.option("--events", "event_count", default=5_000_000, show_default=True)
@click.option("--rounds", "round_count", default=14, show_default=True, help="Untidy streams. 7 cover each outage.")
@click.option("--seed", default=0, show_default=True)
@click.option("--mode", "modes", type=click.Choice(MODES), multiple=True, default=MODES)
@click.option("--model", default="lambda-perceptron", show_default=True)
@click.option("--gap", default=2.0, show_default=True, help="Seconds of processing between faults.")
@click.option("--outage", default=60.0, show_default=True, help="Seconds for which all brokers are down.")
@click.option("--endings/--no-endings", default=True, help="Also run the tests of faults that stop an app.")
def run_soak(fault_count, event_count, round_count, seed, modes, model, gap, outage, endings):
    """Inject faults into three brokers and three workers. --faults and --events are divided among the tidy modes."""
    log_directory, all_violations = Path(tempfile.mkdtemp(prefix="afstream-soak-")), []
    totals = Counter()
    log_message(f"the workers' logs are in {log_directory}")
    with Cluster(FAST_FAULTS | FAST_FAILOVER | {"log.cleaner.backoff.ms": 2000}) as cluster:
        for create_scenario in plan_scenarios(cluster.bootstrap, modes, fault_count, event_count, round_count, seed):
            scenario = create_scenario(
                log_directory=log_directory,
                fault_interval_seconds=gap,
                model=model,
                cluster=cluster,
                outage_seconds=outage,
                log_message=log_message,
            )
            all_violations += (violations := scenario.run_and_verify())
            name, counts = scenario.app.name, +Counter(scenario.app.fetch_counts())
            totals.update(faults=len(scenario.faults), events=scenario.event_count)
            log_message(f"{name}: {dict(Counter(fault.__name__ for fault in scenario.faults))}")
            log_message(f"{name}: {dict(counts)}")
            log_message(f"{name}: {scenario.supervisor.started_count} workers started, {len(violations)} violations")
            for violation in violations:
                log_message(violation)
        environment = os.environ | {"AFSTREAM_TEST_BOOTSTRAP": cluster.bootstrap}
        command = [sys.executable, "-m", "pytest", "-q", "-n0", *FINAL_TESTS]
        if endings and subprocess.call(command, cwd=ROOT, env=environment):
            all_violations.append("the final tests failed")
    log_message(f"{totals['faults']} faults over {totals['events']:,} events: {len(all_violations)} violations")
    sys.exit(bool(all_violations))


if __name__ == "__main__":
    run_soak()
