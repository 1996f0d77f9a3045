import json
import uuid

import msgpack
import pytest
from click.testing import CliRunner

from operators.estimators import load
from operators.inference import model_file
from pipeline.cli.main import main
from pipeline.kafka.group import describe_group
from pipeline.runtime.membership import GroupMembership
from pipeline.transfer import importing
from pipeline.transfer.key_partitioner import compute_murmur2_partition
from tests.support.app import AppHarness, wait_until
from tests.support.processor import SECOND, make_feature
from tests.support.transfer import make_keyed_events

FREQUENT_KEYS, RARE_KEYS = ([b"shop-%d" % index for index in range(4)], [b"stall-%d" % index for index in range(4)])
KEYS = FREQUENT_KEYS * 8 + RARE_KEYS


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def invoke_model_command(action, app, *arguments):
    return invoke_cli("model", action, *app.get_cli_arguments(), *arguments)


def predict_events(app, probes, **settings):
    event_ids = [msgpack.unpackb(probe.value())["id"] for probe in probes]
    predictions = {
        prediction["id"]: prediction
        for prediction in app.send_records("features", probes).run_worker(**settings).read_values("predictions")
    }
    return [predictions[event_id] for event_id in event_ids]


def approximate_predictions(predictions):
    return [
        prediction | {name: pytest.approx(prediction[name], abs=1e-5) for name in ("p", "proba")}
        for prediction in predictions
    ]


@pytest.fixture(scope="module")
def source(bootstrap, tmp_path_factory):
    """An app with a challenger, and its exported champion."""
    directory = tmp_path_factory.mktemp("models")
    app = AppHarness(bootstrap, f"test-{uuid.uuid4().hex[:12]}").create_topics(2)
    app.send_inputs(*make_keyed_events(600, KEYS)).run_worker(model=("lambda-perceptron", "logistic"))
    assert "8 keys" in invoke_model_command("export", app, directory / "all").output
    return app, directory / "all"


@pytest.mark.parametrize(
    ("spec", "named", "partitions"),
    [("auto", True, 2), ("auto", False, 2), ("logistic", True, 3), ("logistic", False, 1)],
)
def test_loaded_and_imported_models_predict_like_the_source_app(bootstrap, app, tmp_path, spec, named, partitions):
    path, probes = tmp_path / "file", make_keyed_events(200, KEYS, named, first=5000, seed=1)[0]
    source_app = (
        AppHarness(bootstrap, app)
        .create_topics(2)
        .send_inputs(*make_keyed_events(1500, KEYS, named))
        .run_worker(model=(spec,))
    )
    invoke_model_command("export", source_app, path)
    expected, file = predict_events(source_app, probes, model=(spec,)), model_file.read_model_file(path)
    assert {trained.key for trained in file.trained_models} == ({None, *FREQUENT_KEYS} if spec == "auto" else {*KEYS})
    assert len({tuple(file.get_feature_names(trained)) for trained in file.trained_models}) == 1 + named
    loaded = {key: load(path, key) for key in set(KEYS)}
    for probe, prediction in zip(probes, expected, strict=True):
        proba = loaded[probe.key()].predict_proba_one(msgpack.unpackb(probe.value())["x"])
        assert proba == pytest.approx(prediction["proba"], abs=1e-9)
    target = AppHarness(bootstrap, f"{app}-new")
    assert f"--model {spec}" in invoke_model_command("import", target, path, "--partitions", partitions).output
    assert predict_events(target, probes, model=(spec,)) == approximate_predictions(expected)


def test_export_selects_keys_and_challengers_and_show_prints_them(source, tmp_path):
    app, path = source[0], tmp_path / "file"
    invoke_model_command("export", app, path, "--key", "shop-1", "--challenger", "logistic")
    output = json.loads(invoke_cli("model", "show", path, "--json").stdout)
    (summary,) = output["models"]
    assert (output["model"], summary["key"], summary["lambda"]) == (
        "logistic",
        "shop-1",
        load(path).signals()["lambda"],
    )
    ((label, weights),) = summary["weights"].items()
    assert (weights["amount"] > 0) == (weights["country=US"] > 0) == (label == "bad")
    assert "lambda-perceptron and logistic" in invoke_model_command("export", app, path, "--challenger", "qda").output
    assert "no trained model for the key 'typo'" in invoke_model_command("export", app, path, "--key", "typo").output
    assert "no checkpoint" in invoke_model_command("export", app.create_replica("absent"), path).output


def test_export_does_not_disturb_a_running_worker(bootstrap, app, tmp_path):
    live, (features, labels) = (AppHarness(bootstrap, app).create_topics(1), make_keyed_events(200, FREQUENT_KEYS))
    with live.send_inputs(features, labels).start_worker_thread(until_end=False) as (worker, _):
        wait_until(lambda: live.fetch_counts().get("learnt") == 200)
        before = describe_group(live.connection, live.admin)
        invoke_model_command("export", live, tmp_path / "file")
        assert describe_group(live.connection, live.admin) == before
        assert "has a running worker" in invoke_model_command("import", live, tmp_path / "file", "--replace").output
    worker.result()
    assert sum(trained.label_count for trained in model_file.read_model_file(tmp_path / "file").trained_models) == 200


def test_import_keeps_pending_events_and_requires_replace_to_overwrite(bootstrap, app, source):
    features, labels = make_keyed_events(100, FREQUENT_KEYS, seed=5)
    target = AppHarness(bootstrap, app).create_topics(2).send_inputs(features, labels[:60]).run_worker()
    state_record_count = len(target.read_records("state"))
    assert "Pass --replace" in invoke_model_command("import", target, source[1]).output
    assert len(target.read_records("state")) == state_record_count
    assert json.loads(invoke_model_command("import", target, source[1], "--replace", "--json").stdout)["replaced"] == 4
    (prediction,) = predict_events(target, [make_feature(900, 300 * SECOND, {"amount": 1.0}, b"shop-0")])
    assert prediction["proba"] == pytest.approx(load(source[1], "shop-0").predict_proba_one({"amount": 1.0}))
    counts = target.send_records("labels", labels[60:]).run_worker().fetch_counts()
    assert (counts["predicted"], counts["learnt"], counts["waiting"]) == (101, 100, 1)


@pytest.mark.parametrize("flags", [["--new-keys"], ["--key", "other", "--model-key", "x.shop"]])
def test_one_model_is_imported_for_a_key_in_every_partition(bootstrap, app, source, flags):
    target, x = AppHarness(bootstrap, app).create_topics(2), {"amount": 1.0, "shop": "other"}
    assert invoke_model_command("import", target, source[1], "--from-key", "shop-2", *flags).exit_code == 0
    assert {compute_murmur2_partition(key, 2) for key in FREQUENT_KEYS} == {0, 1}
    is_field = "--model-key" in flags
    probes = [
        make_feature(index, index, x if is_field else {"amount": 1.0}, key) for index, key in enumerate(FREQUENT_KEYS)
    ]
    predictions = predict_events(
        target, probes, record_format={"model_key": "x.shop", "exclude": ("shop",)} if is_field else {}
    )
    expected = load(source[1], "shop-2").predict_proba_one({"amount": 1.0})
    assert [prediction["proba"] for prediction in predictions] == [pytest.approx(expected)] * len(FREQUENT_KEYS)


def test_import_rejects_a_different_model_or_feature_form(bootstrap, app, source):
    target = AppHarness(bootstrap, app).create_topics(1).send_inputs(*make_keyed_events(20, FREQUENT_KEYS, named=False))
    assert "this app's are lists of 3" in invoke_model_command("import", target, source[1]).output
    assert (
        "this app's model is logistic"
        in invoke_model_command("import", target.run_worker(model=("logistic",)), source[1]).output
    )


def test_fenced_import_writes_nothing(bootstrap, app, source, monkeypatch):
    target = AppHarness(bootstrap, app).create_topics(1)

    def create_expiring_membership(*arguments):
        membership, write_snapshot = GroupMembership(*arguments), importing._write_snapshot
        leave_group, membership.leave_group = membership.leave_group, lambda: None
        monkeypatch.setattr(importing, "_write_snapshot", lambda *args: (write_snapshot(*args), leave_group()))
        return membership

    monkeypatch.setattr(importing, "GroupMembership", create_expiring_membership)
    assert "nothing was imported" in invoke_model_command("import", target, source[1]).output
    assert target.read_records("state") == []


def test_model_evaluated_on_a_table_imports_into_an_app_with_named_features(bootstrap, app, tmp_path):
    table, path, markup_name = tmp_path / "loans.csv", tmp_path / "file", "[bold]b\x1b[31m"
    rows = [f"{index % 7 / 2},{index % 5 / 2},{int(index % 7 > index % 5)}" for index in range(300)]
    table.write_text("\n".join([f"z,{markup_name},y", *rows]))
    assert invoke_cli("evaluate", "table", table, "--model", "logistic", "--save-model", path).exit_code == 0
    output = invoke_cli("model", "show", path).output
    assert "[bold]b" in output
    assert "\x1b" not in output
    names = model_file.read_model_file(path).list_feature_names
    target = (
        AppHarness(bootstrap, app)
        .create_topics(2)
        .send_records("features", [make_feature(0, 0, dict(zip(names, [2.0, 0.5], strict=True)))])
    )
    invoke_model_command("import", target, path)
    (prediction,) = target.run_worker(model=("logistic",)).read_values("predictions")
    assert prediction["proba"]["1"] == pytest.approx(load(path).predict_proba_one([2.0, 0.5])[1])
