"""An app's stored settings: which changes lose data, and what workers on real Kafka do about them."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import replace

import pytest

from operators.config import ModelConfig
from operators.errors import UserError
from operators.serde.record_format import RecordFormat
from pipeline.checkpoint.format import SETTINGS_KEY
from pipeline.kafka import clients
from pipeline.runtime.app_settings import AppSettings, list_changes
from pipeline.runtime.config import WorkerConfig
from pipeline.runtime.settings_store import SettingsStore
from pipeline.schemas.registry import RegistryConfig
from pipeline.settings import ConnectionConfig
from tests.support.app import AppHarness, wait_until
from tests.support.processor import make_stream

FEATURES, LABELS = make_stream(1000, delay=10, keys=8)
ACCEPT = {"accept_settings_change": True}


@pytest.fixture
def harness(bootstrap, app):
    return AppHarness(bootstrap, app).create_topics(2)


@pytest.fixture
def get_logged_changes(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("afstream"), "propagate", True)
    caplog.set_level(logging.INFO, "afstream")
    return lambda event: [(record.setting, record.old, record.new) for record in caplog.records if record.msg == event]


def build_settings(schema_registry=None, **settings):
    record_format = {name: settings.pop(name) for name in RecordFormat.__struct_fields__ if name in settings}
    registry = RegistryConfig(schema_registry=schema_registry)
    config = WorkerConfig(ConnectionConfig(), ModelConfig(**settings), RecordFormat(**record_format), registry)
    return AppSettings.from_config(config)


def list_lossy_settings(old, new):
    return [change.setting for change in list_changes(build_settings(**old), build_settings(**new)) if change.loss]


def register_worker(harness, **settings):
    with closing(SettingsStore(harness.build_config(**settings), harness.admin)) as store:
        store.register_worker()


@pytest.mark.parametrize(
    ("setting", "old", "new"),
    [
        ("label-wait", {"label_wait": "90d"}, {}),
        ("max-waiting", {}, {"max_waiting": 1000}),
        ("waiting-memory", {}, {"waiting_memory": 1}),
        ("model-memory", {}, {"model_memory": 1}),
        ("max-keys", {}, {"max_keys": 1}),
        ("model", {"model": ("lda", "qda")}, {"model": ("lda",)}),
        ("schema-registry", {"schema_registry": "http://registry"}, {}),
        ("exclude", {"exclude": ("a",)}, {"exclude": ("a", "b")}),
        ("include", {"include": ("a", "b")}, {"include": ("a",)}),
        ("include", {"features_field": "."}, {"features_field": ".", "include": ("a",)}),
    ],
)
def test_change_is_lossy_in_one_direction(setting, old, new):
    assert (list_lossy_settings(old, new), list_lossy_settings(new, old)) == ([setting], [])


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("default_label", "0"),
        ("label_value", "1"),
        ("label_field", "outcome"),
        ("label_id_field", "payment"),
        ("label_time_field", "reported"),
        ("time_field", "created"),
        ("time_unit", "s"),
        ("features_field", "."),
        ("exclude", ("note",)),
    ],
)
def test_change_is_lossy_in_both_directions(attribute, value):
    old, new = {"label_wait": "1d"}, {"label_wait": "1d", attribute: value}
    assert list_lossy_settings(old, new) == list_lossy_settings(new, old) == [attribute.replace("_", "-")]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"label_wait": "168h", "label_id_field": "id", "label_time_field": "ts", "time_unit": "ms"}),
        ({}, {"positive_class": "1", "threshold": 0.3, "signal_every": 10, "alert_budget": "30d"}),
        ({"model": ("lda", "qda")}, {"model": ("qda", "lda")}),
        ({"model": ("lda",), "scale": False}, {"model": ("lda:scale=false",)}),
    ],
)
def test_change_is_harmless_in_both_directions(old, new):
    assert list_lossy_settings(old, new) == list_lossy_settings(new, old) == []


def test_stray_worker_is_refused_without_a_rebalance(harness):
    with harness.start_worker_thread(until_end=False, label_wait="90d", default_label="0") as (_, stats):
        wait_until(harness.fetch_counts)
        stats.clear_assignment = lambda: rebalances.append(True)
        rebalances = []
        with pytest.raises(UserError, match=r"label-wait '90d' -> '7d'.*default-label '0' -> unset.*--accept-settings"):
            harness.run_worker()
        assert not rebalances


def test_running_worker_adopts_a_change_and_does_not_revert_it(harness, get_logged_changes):
    with harness.start_worker_thread(until_end=False, label_wait="90d", runtime=ACCEPT):
        wait_until(harness.fetch_counts)
        harness.run_worker(label_wait="100s", runtime=ACCEPT).send_inputs(FEATURES, LABELS[100:])
        wait_until(lambda: harness.fetch_counts()["expired"] == 100)
    expected = [("label-wait", "90d", "100s")]
    assert get_logged_changes("setting changed") == get_logged_changes("setting changed by another worker") == expected


def test_settings_survive_the_deletion_of_the_group(harness, get_logged_changes):
    for label_wait in ("10d", "20d"):
        register_worker(harness, label_wait=label_wait)
    harness.delete_group()
    with pytest.raises(UserError, match="label-wait '20d' -> '10d'"):
        register_worker(harness, label_wait="10d")
    assert get_logged_changes("setting changed") == [("label-wait", "10d", "20d")]


def test_app_without_stored_settings_is_judged_by_its_checkpoints(harness):
    settings = {"label_wait": "90d", "record_format": {"label_value": "1"}}
    harness.send_inputs(FEATURES, LABELS[:500]).run_worker(**settings)
    producer = clients.create_producer(harness.connection)
    producer.produce(harness.topics.state, None, SETTINGS_KEY, 0)
    assert producer.flush(30) == 0
    harness.delete_group()
    with pytest.raises(UserError, match=r"keep: label-wait '90d' -> '7d' \([^;]*$"):
        register_worker(harness)
    register_worker(harness, **settings)


def test_confirmed_change_that_the_state_cannot_serve_is_not_stored(harness):
    harness.send_inputs(FEATURES, LABELS).run_worker()
    with pytest.raises(UserError, match="Carry on with --model lambda-perceptron"):
        register_worker(harness, model=("lda",), runtime=ACCEPT)
    register_worker(harness)


def test_record_format_that_has_read_nothing_is_corrected_without_confirmation(harness):
    harness.send_inputs(FEATURES[:100], LABELS[:100]).run_worker(record_format={"label_id_field": "payment"})
    register_worker(harness)
    with pytest.raises(UserError, match="time-unit 'auto' -> 's'"):
        register_worker(harness, record_format={"time_unit": "s"})


def test_concurrent_workers_of_a_new_app_agree_on_its_settings(harness):
    def try_register_worker(default_label):
        try:
            register_worker(harness, label_wait="1d", default_label=default_label)
        except UserError:
            return False
        return True

    with ThreadPoolExecutor(3) as executor:
        assert sum(executor.map(try_register_worker, "012")) == 1


def test_settings_record_holds_no_secret(harness):
    connection = replace(harness.connection, kafka={"sasl.password": "hunter2", "group.instance.id": "worker-1"})
    registry = RegistryConfig(schema_registry="http://ann:hunter2@127.0.0.1")
    with closing(SettingsStore(WorkerConfig(connection, registry=registry), harness.admin)) as store:
        store.register_worker()
    (record,) = harness.read_records("state")
    assert b"hunter2" not in record.value()
