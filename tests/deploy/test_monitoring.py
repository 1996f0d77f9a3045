"""The dashboard and the rules, against a real Prometheus where one is installed."""

import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from pipeline.broker.node import HOST, find_free_ports
from pipeline.broker.process import TiedProcess
from pipeline.telemetry.metrics import WorkerMetrics
from pipeline.telemetry.stats import WorkerStats

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY / "prometheus" / "rules.yml"
PANELS = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text(encoding="utf-8"))["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]

requires_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="Prometheus is not installed"
)


def test_the_dashboard_and_rules_reference_only_metrics_that_exist():
    stats = WorkerStats(signal_means={"error": 0.1, "lambda": 0.9})
    exported = {family.name for family in WorkerMetrics(stats).collect()}
    referenced = re.findall(r"(afstream_\w+?)(?:_total|_bucket|_sum|_count)?\b", str(QUERIES) + RULES.read_text())
    assert referenced
    assert set(referenced) - exported == set()


@requires_prometheus
@pytest.mark.parametrize("arguments", ["check config prometheus.yml", "test rules rules_test.yml"])
def test_promtool_accepts_the_configuration(arguments):
    subprocess.run(["promtool", *arguments.split()], cwd=RULES.parent, check=True)


@requires_prometheus
def test_every_dashboard_query_has_data_from_a_real_worker(bootstrap, app, tmp_path):
    worker_port, prometheus_port = find_free_ports(2)
    scrape = {"job_name": "afstream", "static_configs": [{"targets": [f"{HOST}:{worker_port}"]}]}
    config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(RULES)], "scrape_configs": [scrape]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    afstream = [sys.executable, "-m", "pipeline"]
    cluster = ["--bootstrap", bootstrap, "--app", app]
    # Labels that arrive after label-wait raise an alert, which one panel needs.
    commands = {
        "prometheus": [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={HOST}:{prometheus_port}",
        ],
        "worker": [*afstream, "run", *cluster, "--model=logistic", f"--metrics-port={worker_port}"],
        "producer": [*afstream, "produce", "gaussian", *cluster, "--rate=500", "--events=1000000"],
    }
    commands["worker"] += ["--label-wait=50s"]
    commands["producer"] += ["--delay=0..100"]
    empty_queries, deadline = QUERIES, time.monotonic() + 240
    with ExitStack() as stack:
        for name, command in commands.items():
            stack.callback(TiedProcess(command, tmp_path, tmp_path / f"{name}.log").kill)
        while empty_queries and time.monotonic() < deadline:
            time.sleep(1)
            with suppress(URLError):
                empty_queries = [query for query in empty_queries if not has_data(prometheus_port, query)]
    assert empty_queries == [], [log.read_text()[-1000:] for log in tmp_path.glob("*.log")]


def has_data(port, query):
    query = query.replace("$job", "afstream").replace("$__rate_interval", "20s")
    with urlopen(f"http://{HOST}:{port}/api/v1/query?{urlencode({'query': query})}") as response:
        return any(series["value"][1] != "NaN" for series in json.load(response)["data"]["result"])
