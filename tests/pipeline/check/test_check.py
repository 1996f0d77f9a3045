import json
import uuid

import pytest
from click.testing import CliRunner
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from operators.model import Model
from operators.state.pending_events import get_event_bytes
from pipeline.cli.main import main

START, MINUTE, HOUR = 1_700_000_000_000, 60_000, 3_600_000
EVENT_COUNT = 3000
CUSTOM_FIELDS = ("--id-field", "txn", "--time-field", "at", "--label-time-field", "known")


@pytest.fixture(scope="module")
def app_arguments(bootstrap):
    """One event a minute, three of them malformed, and a label for every tenth two hours later."""
    app = f"check-{uuid.uuid4().hex[:12]}"
    admin = AdminClient({"bootstrap.servers": bootstrap})
    producer = Producer({"bootstrap.servers": bootstrap})
    topics = [NewTopic(f"{app}.features", 2), NewTopic(f"{app}.labels", 3)]
    for future in admin.create_topics(topics).values():
        future.result()
    for index in range(EVENT_COUNT):
        time = START + index * MINUTE
        event = {"txn": index, "at": time, "amount": index % 7, "sent": time, "trace": f"r{index}", "\x1b[2J": 1}
        value = "malformed" if index % 1000 == 501 else json.dumps(event)
        producer.produce(f"{app}.features", value, f"shop{index % 5}", index % 2)
        if index % 10 == 0:
            label = {"txn": index, "at": time, "known": time + 2 * HOUR, "y": index % 20 == 0, "case": f"c{index}"}
            producer.produce(f"{app}.labels", json.dumps(label), partition=index % 3)
    assert producer.flush(20) == 0
    return "--bootstrap", bootstrap, "--app", app


def run_check(*arguments):
    result = CliRunner().invoke(main, ["check", "--json", *arguments], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["ok"] else 1)
    return report


def get_findings(report, level):
    return {finding["kind"]: finding["message"] for finding in report["findings"] if finding["level"] == level}


def test_check_reports_join_delay_and_waiting_without_writing(app_arguments, bootstrap):
    report = run_check(*app_arguments, *CUSTOM_FIELDS, "--exclude", "sent", "--exclude", "trace", "--label-wait", "1d")
    assert report["ok"] and list(get_findings(report, "warning")) == ["dead-letters"]
    assert "3 of 3,000" in report["findings"][0]["message"]
    assert (report["join"]["mode"], report["join"]["joined"]) == ("by-id", 300)
    assert report["delay_ms"]["median"] == 2 * HOUR
    assert (report["features"]["keys"], report["labels"]["classes"]) == (5, {"0": 150, "1": 150})
    assert report["waiting"]["events"] == pytest.approx(0.1 * 120 + 0.9 * 1440, rel=0.02)
    topics = AdminClient({"bootstrap.servers": bootstrap}).list_topics(timeout=10).topics
    assert sum(name.startswith(app_arguments[-1]) for name in topics) == 2


def test_partial_sample_gives_similar_estimates(app_arguments):
    report = run_check(*app_arguments, *CUSTOM_FIELDS, "--sample", "960", "--label-wait", "1d", "--default-label", "0")
    assert report["features"]["sampled"] == 960 and 50 < report["join"]["joined"] < 150
    assert report["waiting"]["events"] == pytest.approx(1440, rel=0.1)
    assert "orphan-labels" not in get_findings(report, "warning")


@pytest.mark.parametrize("specs", [["logistic"], ["auto", "qda"]])
def test_waiting_memory_accounts_for_every_model(app_arguments, specs):
    model_arguments = [f"--model={spec}" for spec in specs]
    report = run_check(*app_arguments, *CUSTOM_FIELDS, *model_arguments, "--waiting-memory", "1")
    event_bytes = get_event_bytes(list(map(Model.parse, specs)), (report["features"]["width"], 2))
    waiting = report["waiting"]
    assert waiting["bytes"] == pytest.approx(waiting["events"] * event_bytes, abs=event_bytes)
    assert waiting["budget_of_a_partition"] == 2**20 // event_bytes


@pytest.mark.parametrize(
    ("arguments", "kind", "expected_text"),
    [
        (("--id-field", "tx"), "dead-letters", "Its fields are"),
        (("--label-id-field", "case"), "no-join", "label-id-field"),
        (("--label-time-field", "at"), "label-times", "label-time-field"),
        (("--time-field", "created"), "no-such-field", "'created'"),
        (("--label-wait", "1h"), "late-labels", "within 2h"),
        (("--label-field", "none", "--label-value", "1"), "one-class-labels", "default-label"),
        (("--join", "by-partition"), "partitioned-apart", "by-id"),
        (("--include", "amuont"), "no-features", "include"),
        (("--labels-topic", "no-such-topic"), "no-topic", "no-such-topic"),
    ],
)
def test_stop_finding_names_the_cause(app_arguments, arguments, kind, expected_text):
    assert expected_text in get_findings(run_check(*app_arguments, *CUSTOM_FIELDS, *arguments), "stop")[kind]


def test_text_report_lists_warnings_and_escapes_control_characters(app_arguments):
    arguments = ["check", *app_arguments, *CUSTOM_FIELDS, "--max-waiting", "100", "--exclude", "tracer"]
    text = CliRunner().invoke(main, arguments, color=True).stdout
    for expected_text in ("'sent' looks like a time", "'trace' is text", "limit is 100", "'tracer'", "ready to run"):
        assert expected_text in text
    assert "\x1b" not in text and "\\x1b[2J" in text
