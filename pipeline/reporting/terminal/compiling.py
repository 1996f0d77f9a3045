"""Prints a notice when numba starts compiling. Loading from the cache prints nothing."""

import sys
from contextlib import AbstractContextManager

from numba.core import event

_NOTICE = "Compiling the kernels. This happens once; later runs use the cache."


class _CompilationListener(event.Listener):
    has_printed = False

    def on_start(self, _: event.Event) -> None:
        if not self.has_printed:
            self.has_printed = True
            print(_NOTICE, file=sys.stderr, flush=True)

    def on_end(self, _: event.Event) -> None:
        """Abstract in `event.Listener`."""


def report_compilation() -> AbstractContextManager[None]:
    return event.install_listener("numba:compile", _CompilationListener())
