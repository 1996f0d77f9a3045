import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics, fetch_partition_counts
from pipeline.settings import ConnectionConfig

DEMO_COMMAND = [sys.executable, "-m", "pipeline", "demo", "--model", "lambda-perceptron", "--json"]


def invoke_cli(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture
def start_demo(tmp_path):
    """Yields a function that starts a demo, waits for its first frame, and returns it with its children."""
    processes = []

    def start_process(*arguments):
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        demo = subprocess.Popen(
            [*DEMO_COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
        )
        processes.append(demo)
        assert any("predicted" in line for line in demo.stderr)
        return demo, psutil.Process(demo.pid).children()

    yield start_process
    for demo in processes:
        demo.kill()
        demo.communicate()


def test_the_demo_finishes_and_watch_reports_the_same_results(bootstrap, app, monkeypatch):
    monkeypatch.setenv("AFSTREAM_PREDICTIONS_TOPIC", f"{app}.of-a-real-app")
    connection_flags = "--bootstrap", bootstrap, "--app", app
    result = invoke_cli(*DEMO_COMMAND[3:], *connection_flags, "--events", "10000", "--seconds", "1")
    assert result.exit_code == 0, result.stderr
    summary = json.loads(result.stdout)
    assert [summary[name] for name in ("events", "predictions", "learnt", "workers")] == [10_000] * 3 + [2]
    assert 0 < summary["error"] < 0.4
    assert "jump" in [alert["kind"] for alert in summary["alerts"]]

    frame = json.loads(invoke_cli("watch", *connection_flags, "--json").stdout)
    assert frame["status"]["counts"]["predicted"] == 10_000
    assert [(row["key"], row["n"]) for row in frame["keys"]] == [(f"gaussian-{n}", 2500) for n in range(4)]
    assert sorted(alert["id"] for alert in frame["alerts"]) == sorted(alert["id"] for alert in summary["alerts"])
    assert "10,000 predicted" in invoke_cli("watch", *connection_flags, "--once").stdout
    assert "has topics already" in invoke_cli(*DEMO_COMMAND[3:], *connection_flags).stderr


def test_ctrl_c_leaves_no_broker_worker_or_file(start_demo, tmp_path):
    demo, children = start_demo("--workers", "1")
    assert len(children) == 2
    demo.send_signal(signal.SIGINT)
    assert json.loads(demo.communicate(timeout=60)[0])["finished"] is False
    assert demo.returncode == 130
    assert [child for child in children if child.is_running()] == []
    assert list(tmp_path.iterdir()) == []


def test_a_killed_worker_fails_the_demo_and_its_topics_are_deleted(start_demo, bootstrap):
    demo, (worker,) = start_demo("--workers", "1", "--bootstrap", bootstrap)
    command = worker.cmdline()
    connection = ConnectionConfig(bootstrap=bootstrap, app=command[command.index("--app") + 1])
    worker.kill()
    assert "a worker exited" in demo.communicate(timeout=60)[1]
    assert demo.returncode == 1
    assert fetch_partition_counts(clients.create_admin_client(connection), Topics.from_connection(connection).all) == {}


def test_an_unknown_model_is_rejected_before_anything_starts():
    result = invoke_cli("demo", "--model", "nonesuch")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "nonesuch" in result.stderr
