import os
import signal
import subprocess
import sys
import time

import pytest

SCRIPT = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
from producers.table.database import Database
database = Database()
database.allocate_path().write_text("rows")
print(flush=True)
database.execute_sql("SELECT sum(hash(range)) FROM range(1000000000000)")
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGKILL"])
def test_a_signal_during_a_query_leaves_no_temporary_files(tmp_path, name):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            process.stdout.readline()
            assert any(path.is_file() for path in tmp_path.rglob("*"))
            os.killpg(process.pid, signal.Signals[name])
            exit_code = process.wait(20)
        finally:
            process.kill()
    assert exit_code == -signal.Signals[name] or name == "SIGINT"
    # After SIGKILL, the watchdog deletes the files asynchronously.
    deadline = time.monotonic() + (20 if name == "SIGKILL" else 0)
    while any(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not any(tmp_path.iterdir())
