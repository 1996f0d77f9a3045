"""Returns freed memory to the operating system. glibc would retain the peak of a restore or a backlog."""

import ctypes
import time

_TRIM_INTERVAL_SECONDS = 5.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")


class HeapTrimmer:
    def __init__(self) -> None:
        self._trimmed_at = time.monotonic()
        if _IS_GLIBC:
            # By default, blocks of up to 32 MB come from the heap, where unused array capacity is resident.
            _LIBC.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
            _LIBC.mallopt(_M_TRIM_THRESHOLD, 32 << 20)

    def trim_if_due(self) -> None:
        if _IS_GLIBC and time.monotonic() - self._trimmed_at > _TRIM_INTERVAL_SECONDS:
            _LIBC.malloc_trim(ctypes.c_size_t(0))
            self._trimmed_at = time.monotonic()
