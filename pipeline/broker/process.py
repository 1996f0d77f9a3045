"""A child process that cannot outlive its parent."""

import subprocess
from contextlib import suppress
from pathlib import Path

# The shell execs the command after forking a watchdog that reads a pipe held only by the parent. When the
# parent exits for any reason, the watchdog gets EOF and kills its process group. macOS has no PDEATHSIG.
_WATCHDOG_SCRIPT = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'


class TiedProcess:
    """Runs `command` with its output in `log_path`, until it is stopped or the parent exits."""

    def __init__(self, command: list[str], working_directory: Path, log_path: Path) -> None:
        with log_path.open("wb") as log_file:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "sh", *command],
                cwd=working_directory,
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> int:
        return self._process.wait()

    def stop(self, timeout_seconds: float) -> None:
        """Send SIGTERM, then SIGKILL after `timeout_seconds`."""
        self._process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout_seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()
