"""Temporary directories that are deleted however the process ends."""

import atexit
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_WATCHDOG_SCRIPT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


def create_temporary_directory() -> Path:
    return Path(tempfile.mkdtemp(dir=_create_root_directory(os.getpid())))


@cache
def _create_root_directory(owner_pid: int) -> str:
    root = tempfile.mkdtemp(prefix="afstream-")
    # SIGKILL and crashes run no handler, but they close the watchdog's stdin.
    watchdog = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHDOG_SCRIPT, root],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    def delete_root() -> None:
        if os.getpid() == owner_pid:  # A forked child inherits the handlers.
            shutil.rmtree(root, ignore_errors=True)
            watchdog.kill()
            watchdog.communicate()

    def handle_signal(signal_number: int, _frame: object) -> None:
        delete_root()
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    atexit.register(delete_root)
    for signal_number in _TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) == signal.SIG_DFL and threading.current_thread() is threading.main_thread():
            signal.signal(signal_number, handle_signal)
    return root
