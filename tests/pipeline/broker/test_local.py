import socket
import subprocess
import sys
import time

import psutil
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from operators.errors import UserError
from pipeline.broker.local import LocalBroker, lock_directory
from pipeline.broker.node import HOST


def test_a_broker_listens_on_loopback_and_persists_its_data(tmp_path):
    directory = tmp_path / "données with spaces"
    with LocalBroker(data_dir=directory) as broker:
        admin = AdminClient({"bootstrap.servers": broker.bootstrap, "log_level": 0})
        admin.create_topics([NewTopic("kept", 3)])["kept"].result(30)
        java = psutil.Process(broker.node.process.pid)
        listen_addresses = {entry.laddr.ip for entry in java.net_connections() if entry.status == psutil.CONN_LISTEN}
        assert {address.removeprefix("::ffff:") for address in listen_addresses} == {HOST}
    assert not java.is_running()

    with LocalBroker(data_dir=directory) as broker:
        topics = AdminClient({"bootstrap.servers": broker.bootstrap}).list_topics(timeout=30).topics
        assert len(topics["kept"].partitions) == 3


def test_a_port_in_use_is_reported():
    with socket.create_server((HOST, 0)) as server:
        port = server.getsockname()[1]
        with pytest.raises(UserError, match=f"Port {port} .* in use"), LocalBroker(port):
            pass


def test_a_locked_directory_is_rejected(tmp_path):
    with lock_directory(tmp_path), pytest.raises(UserError, match="Another broker"), LocalBroker(data_dir=tmp_path):
        pass


def test_a_directory_with_other_files_is_not_modified(tmp_path):
    (tmp_path / "server.properties").write_text("mine")
    with pytest.raises(UserError, match="contains other files"), LocalBroker(data_dir=tmp_path):
        pass
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


PARENT_SCRIPT = """
import time
from pathlib import Path
from pipeline.broker.process import TiedProcess
child = TiedProcess(["sleep", "600"], Path(), Path("log"))
print(child.pid, flush=True)
time.sleep(600)
"""


def test_a_tied_process_exits_when_its_parent_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT_SCRIPT], cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        assert is_alive(child)
        parent.kill()
    deadline = time.monotonic() + 30
    while is_alive(child) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not is_alive(child)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
