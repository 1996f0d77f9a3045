"""Kafka's jars: pinned in jars.lock, downloaded once, and verified before every use."""

import hashlib
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path
lazy from jgo.maven import MavenContext

from operators.errors import UserError

LOCK_FILE = Path(__file__).with_name("jars.lock")
DOWNLOAD_ATTEMPTS = 3


class Jar(NamedTuple):
    group: str
    name: str
    version: str
    sha256: str

    @property
    def file_name(self) -> str:
        return f"{self.name}-{self.version}.jar"

    def matches_checksum(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def read_lock_file() -> list[Jar]:
    rows = (line.split() for line in LOCK_FILE.read_text().splitlines() if not line.startswith("#"))
    return [Jar._make([*coordinates.split(":"), sha256]) for coordinates, sha256 in rows]


def resolve_class_path() -> list[Path]:
    """Return the broker's jars from the user's cache, downloading any that are missing or corrupt."""
    cache_directory = user_cache_path("afstream") / "kafka"
    jars = read_lock_file()
    missing = [jar for jar in jars if not jar.matches_checksum(cache_directory / jar.file_name)]
    if missing:
        amount = f"{len(missing)} of {len(jars)} jars, 43 MB in all"
        print(f"Downloading Apache Kafka ({amount}) to {cache_directory}, once.", file=sys.stderr)
        with ThreadPoolExecutor(8) as executor:
            list(executor.map(lambda jar: install_jar(jar, cache_directory), missing))
    return [cache_directory / jar.file_name for jar in jars]


def install_jar(jar: Jar, cache_directory: Path) -> None:
    """Download to a temporary directory and rename atomically, so no process reads a partial jar."""
    for _ in range(DOWNLOAD_ATTEMPTS):
        try:
            cache_directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache_directory) as download_directory:
                path = download_jar(jar, Path(download_directory))
                if jar.matches_checksum(path):
                    path.replace(cache_directory / jar.file_name)
                    return
            cause = "its SHA-256 differs from the pinned checksum"
        except (OSError, RuntimeError) as error:
            cause = str(error)
    raise UserError(
        f"Could not download {jar.file_name} from Maven Central: {cause}. "
        "Check the network and retry, or use an existing Kafka cluster with --bootstrap."
    )


def download_jar(jar: Jar, directory: Path) -> Path:
    project = MavenContext(repo_cache=directory, timeout=30).project(jar.group, jar.name)
    return project.at_version(jar.version).artifact().resolve()
