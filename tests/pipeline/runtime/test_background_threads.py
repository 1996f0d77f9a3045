"""Failures on background threads."""

import json
import logging
import threading
from urllib.request import urlopen

import pytest

from pipeline.broker.node import find_free_ports
from pipeline.telemetry.logs import configure_logging
from pipeline.telemetry.server import serve_metrics
from pipeline.telemetry.stats import WorkerStats


def test_failures_of_background_threads_are_logged(monkeypatch, capsys):
    logger = logging.getLogger("afstream")
    for target, name in ((threading, "excepthook"), (logger, "handlers"), (logger, "propagate")):
        monkeypatch.setattr(target, name, getattr(target, name))
    configure_logging("json")
    thread = threading.Thread(target=int, args=["hunter2"])
    thread.start()
    thread.join()
    port = find_free_ports(1)[0]
    with serve_metrics(WorkerStats(statuses={0: None}), "127.0.0.1", port):
        with pytest.raises(ConnectionError):
            urlopen(f"http://127.0.0.1:{port}/metrics")
        with urlopen(f"http://127.0.0.1:{port}/live") as response:
            assert response.status == 200
    log = capsys.readouterr().err
    assert [json.loads(line)["event"] for line in log.splitlines()] == ["thread failed", "metrics request failed"]
    assert "hunter2" not in log
