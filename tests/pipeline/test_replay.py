import json
import re

import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.kafka import clients
from pipeline.settings import ConnectionConfig
from tests.support.app import AppHarness
from tests.support.processor import SECOND, START, make_stream
from tests.support.registry import LoopbackRegistry


@pytest.fixture
def live(bootstrap, app, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return AppHarness(bootstrap, app).create_topics(1).send_inputs(*make_stream(1000, delay=50, classes=3))


def invoke_replay(live, *flags):
    arguments = ["replay", *live.get_cli_arguments(), "--into", f"{live.name}-replayed", "--model", "lambda-perceptron"]
    return CliRunner().invoke(main, [*arguments, *map(str, flags), "--json"], catch_exceptions=False)


def test_replay_matches_the_live_app_and_does_not_modify_it(live):
    live_outputs = live.run_worker().read_outputs()
    report = json.loads(invoke_replay(live, "--model", "logistic").stdout)
    assert live.create_replica("replayed").read_values("predictions") == live_outputs["predictions"]
    assert live.read_outputs() == live_outputs
    assert report["events"] == 1000
    assert len(report["models"]) == 2


def test_range_is_selected_by_event_time_and_includes_all_its_labels(live):
    report = json.loads(invoke_replay(live, "--from", START + 200 * SECOND, "--to", "1996-05-07T00:05:00").stdout)
    assert [prediction["id"] for prediction in live.create_replica("replayed").read_values("predictions")] == list(
        range(200, 300)
    )
    assert report["labels"] == 100
    assert "cannot serve" in invoke_replay(live, "--from", START).output


def test_range_with_deleted_labels_is_rejected_with_a_valid_start_time(live):
    live.delete_records("labels", 0, before_offset=500)
    error_output = invoke_replay(live).output
    assert "retention has deleted labels" in error_output
    report = json.loads(invoke_replay(live, "--from", re.search(r"--from (\S+)", error_output)[1]).stdout)
    assert report["labels"] == report["events"] > 400


def test_registry_outage_at_startup_is_reported_in_one_line(bootstrap, app):
    live, producer = (
        AppHarness(bootstrap, app).create_topics(1),
        clients.create_producer(ConnectionConfig(bootstrap=bootstrap)),
    )
    for _ in range(2):
        producer.produce(f"{app}.labels", b"\0\0\0\0\1")
    assert producer.flush(20) == 0
    live.delete_records("labels", 0, before_offset=1)
    with LoopbackRegistry() as registry:
        registry.outage = 503
        assert "answered HTTP 503" in invoke_replay(live, "--schema-registry", registry.url).stderr
