"""The type of an injected clock."""

from collections.abc import Callable

type Clock = Callable[[], float]
"""Returns monotonic seconds, as `time.monotonic` does."""
