from pathlib import Path
from zipfile import ZipFile

from hatchling.build import build_wheel

ROOT = Path(__file__).parents[1]


def test_the_wheel_contains_every_file_of_the_packages(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        wheel_paths = set(wheel.namelist())
    source_paths = {
        file.relative_to(ROOT).as_posix()
        for package in ("afstream", "operators", "producers", "pipeline")
        for file in (ROOT / package).rglob("[!.]*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert "pipeline/broker/jars.lock" in source_paths
    assert source_paths - wheel_paths == set()
    assert any(name.endswith("licenses/LICENSE") for name in wheel_paths)
