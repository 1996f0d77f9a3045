"""Graceful termination of commands that run until interrupted."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def suppress_interrupts() -> Iterator[None]:
    """Leave the block without an error on SIGINT or SIGTERM."""
    numbers = signal.SIGINT, signal.SIGTERM
    previous_handlers = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
