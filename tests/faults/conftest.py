import uuid

import pytest

from pipeline.runtime import sizing
from tests.faults.history import LABEL_WAIT, LABEL_WAIT_SECONDS, write_history
from tests.faults.patches import shrink_checkpoints
from tests.support.app import AppHarness

LONG_TRANSACTION_TIMEOUT = {"transaction.timeout.ms": "60000"}
"""These tests end transactions explicitly, so none may time out on a slow machine."""


@pytest.fixture
def harness(bootstrap, app):
    return AppHarness(bootstrap, app, properties=dict(LONG_TRANSACTION_TIMEOUT))


@pytest.fixture(scope="session")
def baseline(bootstrap):
    """An app that has processed a complete history without faults."""
    app = AppHarness(bootstrap, f"test-{uuid.uuid4().hex[:12]}", properties=LONG_TRANSACTION_TIMEOUT)
    write_history(app.create_topics(1), 4000, LABEL_WAIT_SECONDS, segment_count=2)
    return app.run_worker(label_wait=LABEL_WAIT)


@pytest.fixture
def replica(baseline, app, monkeypatch):
    """An app on the inputs of `baseline`. It commits after each batch, and snapshots almost continuously."""
    monkeypatch.setattr(sizing, "MAX_COMMIT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(sizing, "FAST_COMMIT_SECONDS", 60)
    shrink_checkpoints(monkeypatch.setattr, 8 << 10, 4)
    return AppHarness(baseline.bootstrap, app, baseline, baseline.properties).create_topics(1)
