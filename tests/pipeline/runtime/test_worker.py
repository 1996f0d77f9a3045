"""The worker on real Kafka, without faults."""

import json
import signal
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from operators.errors import UserError
from pipeline.broker.node import find_free_ports
from pipeline.cli.main import main
from tests.support.app import AppHarness, wait_until
from tests.support.processor import SECOND, create_harness, make_feature, make_label, make_stream
from tests.support.records import make_message


@pytest.fixture
def harness(bootstrap, app):
    return AppHarness(bootstrap, app)


def invoke_cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def index_by_id(predictions):
    return {prediction["id"]: prediction for prediction in predictions}


def test_electricity_error_matches_the_paper_and_evaluate(harness, shared_data):
    source = "electricity", shared_data / "electricity" / "openml.csv"
    invoke_cli("produce", *source, *harness.get_cli_arguments())
    predictions = harness.run_worker(scale=False).read_values("predictions")
    true_labels = {label["id"]: label["y"] for label in harness.read_values("labels")}
    error = sum(prediction["y"] != true_labels[prediction["id"]] for prediction in predictions) / len(predictions)
    offline = json.loads(invoke_cli("evaluate", *source, "--model", "lambda-perceptron", "--no-scale", "--json"))
    assert len(predictions) == offline["events"] == 45_312
    assert error == offline["error"] == pytest.approx(0.299, abs=0.003)


def test_each_fx_pair_is_a_key(harness, shared_data):
    invoke_cli("produce", "fx", *sorted(shared_data.glob("fx/*_M15_2025.csv")), *harness.get_cli_arguments())
    signals = harness.run_worker().read_values("signals")
    assert {record["key"] for record in signals} == {"EURGBP", "EURJPY", "EURUSD"}
    assert harness.fetch_counts()["learnt"] == len(harness.read_records("labels")) > 70_000


def test_outputs_are_independent_of_worker_count_batch_size_and_write_order(harness, bootstrap):
    features, labels = make_stream(6000, delay=30, keys=12)
    expected = harness.create_topics(3).send_inputs(features, labels).run_worker().read_outputs()
    assert index_by_id(expected["predictions"]) == index_by_id(
        create_harness().process_history(features, labels).predictions
    )
    labels_first = (
        AppHarness(bootstrap, f"{harness.name}-labels_first")
        .create_topics(3)
        .send_records("labels", labels)
        .send_records("features", features)
    )
    assert labels_first.run_worker(runtime={"batch_size": 17}).read_outputs() == expected
    for worker_count in (2, 3):
        group = harness.create_replica(worker_count).create_topics(3)
        with ThreadPoolExecutor(worker_count) as executor:
            list(
                executor.map(
                    lambda size, group=group: group.run_worker(runtime={"batch_size": size}),
                    range(50, 50 + worker_count),
                )
            )
        assert group.read_outputs() == expected


def test_pending_events_survive_a_restart_and_group_deletion(harness):
    features, labels = make_stream(600, delay=100)
    harness.create_topics(2).send_inputs(features[:300], labels[:199]).run_worker()
    assert harness.fetch_counts()["waiting"] == 101
    harness.delete_group()
    harness.send_inputs(features[300:], labels[199:]).run_worker()
    assert harness.read_values("predictions") == create_harness().process_history(features, labels).predictions


def test_every_model_resumes_from_its_checkpoint(harness):
    models = ("auto", "logistic", "lda", "qda", "mlp", "pa1", "rbp")
    features, labels = make_stream(600, delay=20, classes=3)
    harness.create_topics(1).send_inputs(features[:300], labels[:279]).run_worker(model=models)
    harness.send_inputs(features[300:], labels[279:]).run_worker(model=models)
    expected = create_harness(model=models).process_history(features, labels)
    assert (harness.read_values("predictions"), harness.read_values("signals")) == (
        expected.predictions,
        expected.signals,
    )


def test_malformed_records_are_dead_lettered_with_their_source(harness):
    features, labels = make_stream(100)
    large_record = make_message(b"\xc1" * 900_000, b"k0")
    harness.create_topics(1).send_inputs(
        [*features[:40], large_record, *features[40:]], [make_message(b"not a record"), *labels]
    ).run_worker()
    assert len(harness.read_values("predictions")) == harness.fetch_counts()["learnt"] == 100
    bad_label, bad_feature = harness.read_values("dead_letters")
    assert (bad_label["topic"], bad_label["value"]) == (harness.topics.labels, b"not a record")
    assert (bad_feature["offset"], len(bad_feature["value"]), bad_feature["size"]) == (40, 256 << 10, 900_000)


def test_json_output_format(harness):
    harness.create_topics(1).send_inputs(*make_stream(100)).run_worker(runtime={"output_format": "json"})
    assert json.loads(harness.read_records("predictions")[-1].value())["n"] == 99
    assert json.loads(harness.read_records("signals")[0].value())["n"] == 100


def test_live_worker_serves_probes_expires_events_by_label_time_and_stops_on_sigterm(harness):
    port = find_free_ports(1)[0]
    features, labels = make_stream(2000, delay=2, step=10)

    def fetch_path(path):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}") as response:
            return response.read().decode()

    flags = "--label-wait", "2s", "--metrics-port", str(port), "--log-format", "json"
    with harness.create_topics(2).start_worker_process(*flags, stderr=subprocess.PIPE) as worker:
        harness.send_inputs(features, labels[:150])
        wait_until(lambda: harness.fetch_counts().get("waiting") == 1850)
        harness.send_records("labels", labels[200:])
        wait_until(lambda: (counts := harness.fetch_counts())["expired"] == 50 and not counts["waiting"])
        assert fetch_path("/live") == fetch_path("/ready") == "working\n"
        assert 'afstream_outcomes_total{outcome="learnt"} 1950.0' in fetch_path("/metrics")
        assert json.loads(invoke_cli("status", *harness.get_cli_arguments(), "--json"))["workers"] == 1
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(20) == 0
        assert json.loads(worker.stderr.readlines()[-1])["event"] == "stopped"
    assert "with 0 workers" in invoke_cli("status", *harness.get_cli_arguments())


def test_pausing_a_historical_stream_expires_no_events(harness):
    features, labels = make_stream(200, delay=48, step=1800 * SECOND)
    with harness.create_topics(1).send_inputs(features[:100], labels[:51]).start_worker_process():
        wait_until(lambda: harness.fetch_counts().get("predicted") == 100)
        time.sleep(2)
        harness.send_inputs(features[100:], labels[51:])
        wait_until(lambda: harness.fetch_counts().get("labels") == 200)
    assert harness.fetch_counts()["learnt"] == 200


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": ("logistic",)}, "Carry on with --model lambda-perceptron"),
        ({"record_format": {"model_key": "none"}}, "built with model-key unset"),
    ],
)
def test_incompatible_settings_are_rejected_without_data_loss(harness, settings, message):
    features, labels = make_stream(100, delay=10)
    harness.create_topics(1).send_inputs(features, labels[:50]).run_worker()
    with pytest.raises(UserError, match=message):
        harness.run_worker(**settings)
    assert harness.send_records("labels", labels[50:]).run_worker().fetch_counts()["learnt"] == 100


def test_label_time_field_that_repeats_feature_times_is_rejected(harness):
    features = [make_feature(index, index * SECOND) for index in range(100)]
    harness.create_topics(1).send_inputs(features, [make_label(index, index * SECOND) for index in range(100)])
    with pytest.raises(UserError, match="label-time-field 'ts' only repeats"):
        harness.run_worker(record_format={"label_time_field": "ts"})
    assert harness.read_values("predictions") == []


def test_unreachable_broker_is_reported_in_one_line():
    result = CliRunner().invoke(main, ["run", "--bootstrap", f"127.0.0.1:{find_free_ports(1)[0]}"])
    assert result.exit_code == 1
    assert result.output.startswith("Error: cannot reach Kafka at 127.0.0.1")
    assert result.output.count("\n") == 1
