import http.server
import threading

import pytest

from operators.errors import UserError
from operators.serde.timestamps import parse_timestamp
from pipeline.cli.files import FILE_SOURCES
from producers.electricity import create_electricity_source
from tests.support.sources import collect_events

ONE_ROW_CSV = b"date,day,period,nswprice,nswdemand,vicprice,vicdemand,transfer,class\n0,2,3,4,5,6,7,8,UP\n"


def test_the_three_file_formats_produce_the_same_stream(shared_data):
    openml, moa, original = (
        collect_events(create_electricity_source(shared_data / "electricity" / name))
        for name in ("openml.csv", "moa.arff", "original.data")
    )
    assert openml == moa
    assert list(openml["x"]) == list(original["x"]) == ["day", "period", "nswdemand", "vicdemand", "transfer"]
    assert openml["ts"] == original["ts"] == [parse_timestamp("1996-05-07") + row * 1_800_000 for row in range(45_312)]
    assert openml["y"] == original["y"]
    assert [column[0] for column in original["x"].values()] == [2, 1, 7226, None, 0]


@pytest.fixture
def queued_responses(tmp_path, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body, missing_byte_count = responses.pop(0)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body) + missing_byte_count))
            self.end_headers()
            self.wfile.write(body)

    responses = []
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)
        monkeypatch.setenv("AFSTREAM_ELECTRICITY_URL", f"http://127.0.0.1:{listener.server_port}/151")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield responses
        listener.shutdown()


def test_only_a_complete_download_is_cached(queued_responses):
    (command,) = (item for item in FILE_SOURCES if item.name == "electricity")
    queued_responses += [(ONE_ROW_CSV, 100), (b"<html>Sign in to the network</html>", 0), (ONE_ROW_CSV, 0)]
    for _ in range(2):
        with pytest.raises(UserError, match="Cannot download"):
            command.main([], standalone_mode=False)
    for _ in range(2):
        events = collect_events(command.main(["--features", "all"], standalone_mode=False))
        assert [column[0] for column in events["x"].values()] == [2, 3, 4, 5, 6, 7, 8]
    assert not queued_responses
