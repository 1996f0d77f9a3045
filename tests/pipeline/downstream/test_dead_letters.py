import json
import subprocess
import sys
from contextlib import closing

import msgpack
import msgspec
import pytest
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from pipeline.kafka import clients
from pipeline.kafka.status import fetch_status

VALUES = [
    msgpack.packb({"id": 1, "x": "oops"}),
    b'{"id": 2, "x": "oops"}',
    b'{"id": 3, "x": [1,',
    b"\xff\xfe",
    msgpack.packb({"id": b"raw", "x": [float("nan"), 1e300], "by": {1: 2}}),
]


@pytest.fixture
def export_path(invoke_cli, produce_records, app, tmp_path):
    """An export of six dead letters, the last of which is truncated."""
    source_fields = {"topic": f"{app}.features", "partition": 1, "key": b"\xffk"}
    dead_letters = [
        {
            "reason": "malformed",
            "detail": f"[red]{offset}\x1b",
            "offset": offset,
            "value": value,
            "size": len(value),
            **source_fields,
        }
        for offset, value in enumerate(VALUES)
    ]
    dead_letters.append(dead_letters[2] | {"reason": "orphan-label", "size": 10**6})
    produce_records(
        "dead-letters", *map(msgspec.msgpack.encode, dead_letters[:3]), *map(msgspec.json.encode, dead_letters[3:])
    )
    assert invoke_cli("dead-letters", "--output", tmp_path / "letters.jsonl").exit_code == 0
    return tmp_path / "letters.jsonl"


def edit_lines(path, *changes):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line, change in zip(lines, changes, strict=False):
        line |= change
    path.write_text("\r\n\r\n".join(map(json.dumps, lines)), encoding="utf-8-sig")


def read_feature_values(connection):
    values = []
    with closing(clients.create_consumer(connection)) as consumer:
        consumer.assign([TopicPartition(f"{connection.app}.features", 1, OFFSET_BEGINNING)])
        while not (message := consumer.poll(20)).error():
            assert message.key() == b"\xffk"
            values.append(message.value())
    return values


def test_dead_letters_are_grouped_by_reason_and_a_file_is_never_overwritten(invoke_cli, export_path):
    summary = json.loads(invoke_cli("dead-letters", "--json").stdout)
    assert {name: reason["count"] for name, reason in summary["reasons"].items()} == {"malformed": 5, "orphan-label": 1}
    output = invoke_cli("dead-letters", "--reason", "malformed").stdout
    assert r"[red]0\x1b" in output
    assert "orphan" not in output
    assert "exists" in invoke_cli("dead-letters", "--output", export_path).stderr
    assert len(export_path.read_text().splitlines()) == 6


def test_only_corrected_records_are_sent_each_in_its_format(invoke_cli, export_path, connection):
    edit_lines(export_path, {"record": {"id": 1, "x": [1]}}, {"record": {"id": 2, "x": [2]}}, {"record": '{"id": 3}'})
    assert json.loads(invoke_cli("dead-letters", "--resend", export_path, "--json").stdout) == {"sent": 3, "left": 3}
    assert read_feature_values(connection) == [msgpack.packb({"id": 1, "x": [1]}), b'{"id":2,"x":[2]}', b'{"id": 3}']


def test_unchanged_records_keep_their_bytes_and_truncated_ones_are_skipped(invoke_cli, export_path, connection):
    invoke_cli("dead-letters", "--resend", export_path, "--unchanged")
    assert read_feature_values(connection) == VALUES


def test_one_invalid_line_sends_nothing(invoke_cli, export_path, connection, app):
    original = export_path.read_text()
    for invalid_fields in ({"topic": f"{app}.state"}, {"partition": 2}, {"record": [1]}, {"key": "not base64!"}):
        export_path.write_text(original)
        edit_lines(export_path, {"record": {"id": 1}}, {"record": {"id": 2}} | invalid_fields)
        result = invoke_cli("dead-letters", "--resend", export_path)
        assert result.exit_code == 1
        assert "line 3" in result.stderr
    assert read_feature_values(connection) == []


def test_a_workers_dead_letter_is_predicted_once_corrected(invoke_cli, produce_records, connection, tmp_path):
    def run_worker():
        connection_flags = "--bootstrap", connection.bootstrap, "--app", connection.app
        options = "--until-end", "--model", "lambda-perceptron", "--output-format", "json"
        subprocess.run([sys.executable, "-m", "pipeline", "run", *connection_flags, *options], check=True, timeout=300)
        return fetch_status(connection).counts["predicted"]

    produce_records("features", b'{"id": 1, "x": [1]}', b'{"id": 2, "x": [2}', partition=1, key=b"\xffk")
    assert run_worker() == 1
    path = tmp_path / "letters.jsonl"
    invoke_cli("dead-letters", "--output", path)
    path.write_text(path.read_text().replace("[2}", "[2]}"))
    for _ in range(2):
        invoke_cli("dead-letters", "--resend", path)
    assert run_worker() == 2
    assert read_feature_values(connection)[2:] == [b'{"id": 2, "x": [2]}'] * 2
