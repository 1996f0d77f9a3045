import base64
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import msgpack
import pytest

from operators.errors import UserError
from operators.processor.alerting import LIMIT_MESSAGES
from pipeline.downstream.webhook import Webhook
from pipeline.kafka import clients

ROOT = Path(__file__).parents[3]
ALERTS_PAGE = (ROOT / "docs" / "alerts.md").read_text(encoding="utf-8")


def make_alert(number, message="It moved."):
    return {"id": f"a-{number}", "key": "k", "ts": number, "n": 9, "kind": "jump", "message": message}


def pack_alerts(*numbers):
    return [msgpack.packb(make_alert(number)) for number in numbers]


def parse_alert_ids(result):
    return sorted(json.loads(line)["id"] for line in result.stdout.splitlines())


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, json.loads(body or "null")))
        if status := self.server.statuses.pop(0) if self.server.statuses else 200:
            self.send_response(status, self.path)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    """Responds with limit of `statuses`, then with 200. None closes the connection without a response."""
    with HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.requests, server.statuses = [], []
        server.url = f"http://me:secret%21@127.0.0.1:{server.server_port}/hook/secret?token=secret"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_group_resumes_and_reads_both_formats(invoke_cli, produce_records):
    produce_records("alerts", *pack_alerts(1), b"junk", None)
    produce_records("alerts", json.dumps(make_alert(2)).encode(), partition=1)
    first = invoke_cli("alerts", "--until-end", "--json")
    assert parse_alert_ids(first) == ["a-1", "a-2"]
    assert first.stderr.count("Skipped") == 2
    produce_records("alerts", msgpack.packb(make_alert(3, "\x1b[2J")))
    assert invoke_cli("alerts", "--until-end").stdout == "1970-01-01 00:00:00  a-3  k  jump  \\x1b[2J\n"
    assert len(parse_alert_ids(invoke_cli("alerts", "--until-end", "--json", "--group", "another"))) == 3


def test_an_aborted_alert_is_never_shown(invoke_cli, produce_records, connection):
    producer = clients.create_producer(connection, transactional_id=connection.app)
    producer.init_transactions(20)
    producer.begin_transaction()
    producer.produce(f"{connection.app}.alerts", *pack_alerts(1), partition=1)
    producer.flush(20)
    producer.abort_transaction(20)
    produce_records("alerts", *pack_alerts(2))
    assert parse_alert_ids(invoke_cli("alerts", "--until-end", "--json")) == ["a-2"]


def test_a_webhook_receives_every_alert_despite_failures(invoke_cli, produce_records, receiver):
    produce_records("alerts", *pack_alerts(1, 2, 3))
    invoke_cli("alerts", "--until-end")
    receiver.statuses = [503, None, 200, 403]
    failed_result = invoke_cli("alerts", "--until-end", "--json", "--webhook", receiver.url)
    assert (failed_result.exit_code, parse_alert_ids(failed_result)) == (1, ["a-1"])
    assert "HTTP 403" in failed_result.stderr
    assert "secret" not in failed_result.output
    assert invoke_cli("alerts", "--until-end", "--webhook", receiver.url).exit_code == 0
    assert [body for *_, body in receiver.requests] == list(map(make_alert, [1, 1, 1, 2, 2, 3]))
    path, headers, _ = receiver.requests[-1]
    assert (path, headers["Idempotency-Key"]) == ("/hook/secret?token=secret", "a-3")
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")) == b"me:secret!"


@pytest.mark.parametrize(("statuses", "request_count"), [([302], 1), ([500, 500], 2)])
def test_a_redirect_or_a_persistent_failure_is_not_a_delivery(receiver, statuses, request_count):
    receiver.statuses = statuses
    with pytest.raises(UserError, match="did not accept alert a-1"):
        Webhook(receiver.url, max_attempts=2).deliver_alert(make_alert(1))
    assert len(receiver.requests) == request_count


@pytest.mark.parametrize(
    "url",
    [
        "secret",
        "ftp://host/secret",
        "http://host:secret/",
        "http://[secret",
        "http:///secret",
        "http://127.0.0.1/secret\udcff",
    ],
)
def test_an_invalid_url_is_rejected_without_being_printed(url):
    with pytest.raises(UserError) as error:
        Webhook(url, max_attempts=1)
    assert "secret" not in str(error.value)


def test_the_worker_group_and_a_missing_topic_are_rejected(invoke_cli, app):
    assert "workers' group" in invoke_cli("alerts", "--group", app).stderr
    assert "no topic" in invoke_cli("alerts", "--alerts-topic", f"{app}.absent").stderr


def test_the_documented_consumer_runs(produce_records, bootstrap, app):
    produce_records("alerts", *pack_alerts(1, 2))
    (program,) = re.findall(r"```py\n(.*?)```", ALERTS_PAGE, re.DOTALL)
    with subprocess.Popen(
        [sys.executable, "-c", program, bootstrap, app], stdout=subprocess.PIPE, text=True
    ) as consumer:
        watchdog = threading.Timer(60, consumer.kill)
        watchdog.start()
        lines = [consumer.stdout.readline() for _ in range(2)]
        watchdog.cancel()
        consumer.kill()
    assert lines == ["a-1 jump It moved.\n", "a-2 jump It moved.\n"]


def test_the_docs_list_every_operational_alert_kind():
    health = (ROOT / "operators" / "join" / "health.py").read_text(encoding="utf-8")
    kinds = re.findall(r'self\.(?:_update|open)_condition\(\s*"([\w-]+)"', health)
    assert kinds
    assert [
        kind for kind in (*kinds, *(f"limit-{limit}" for limit in LIMIT_MESSAGES)) if f"`{kind}`" not in ALERTS_PAGE
    ] == []
