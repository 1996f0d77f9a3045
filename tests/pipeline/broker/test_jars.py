import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from operators.errors import UserError
from pipeline.broker import jars

CONTENT = b"the whole jar"
JAR = jars.Jar("org.example", "library", "1.0", hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def cached_path(tmp_path, monkeypatch):
    monkeypatch.setattr(jars, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(jars, "read_lock_file", lambda: [JAR])
    return tmp_path / "kafka" / JAR.file_name


def mock_downloads(monkeypatch, *responses, before_return=lambda: None):
    remaining = list(responses)

    def download_jar(jar, directory):
        (directory / jar.file_name).write_bytes(remaining.pop(0))
        before_return()
        return directory / jar.file_name

    monkeypatch.setattr(jars, "download_jar", download_jar)


def test_a_jar_is_announced_and_downloaded_once(cached_path, monkeypatch, capsys):
    mock_downloads(monkeypatch, CONTENT)
    assert jars.resolve_class_path() == jars.resolve_class_path() == [cached_path]
    assert capsys.readouterr().err.count("Downloading Apache Kafka") == 1


def test_a_corrupt_jar_is_downloaded_until_its_checksum_matches(cached_path, monkeypatch):
    cached_path.parent.mkdir()
    cached_path.write_bytes(CONTENT[:3])
    mock_downloads(monkeypatch, CONTENT[:5], CONTENT)
    jars.resolve_class_path()
    assert cached_path.read_bytes() == CONTENT


def test_a_jar_with_the_wrong_checksum_is_never_cached(cached_path, monkeypatch):
    mock_downloads(monkeypatch, *[b"another jar"] * jars.DOWNLOAD_ATTEMPTS)
    with pytest.raises(UserError, match=r"library-1\.0\.jar .* SHA-256"):
        jars.resolve_class_path()
    assert list(cached_path.parent.iterdir()) == []


def test_concurrent_downloads_leave_one_complete_jar(cached_path, monkeypatch):
    mock_downloads(monkeypatch, CONTENT, CONTENT, before_return=threading.Barrier(2, timeout=30).wait)
    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(lambda _: jars.resolve_class_path(), range(2))) == [[cached_path], [cached_path]]
    assert [file.read_bytes() for file in cached_path.parent.iterdir()] == [CONTENT]
