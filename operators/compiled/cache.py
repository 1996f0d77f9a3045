"""The on-disk cache of compiled kernels: one content-addressed file per kernel and signature.

numba's own cache checks only a function's source file, so it runs stale code after a callee changes. It also
updates an index before it writes the data, which is unsafe under kills and races. This cache has no index,
and each file appears by an atomic rename.
"""

import pickle
import re
import sys
import time
import uuid
import warnings
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from numba.core import config
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

from operators.compiled.linking import SelfContainedLibrary
from operators.compiled.stamp import Stamper, StampError

ORPHAN_AGE_SECONDS = 3600
"""A temporary file older than this belongs to a killed process."""

_CODEGEN_SETTINGS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT", "FULL_TRACEBACKS")
_FILE_NAME = re.compile(
    r"(?P<module>.+)-(?P<function>[\w.]+)-(?P<mode>\w+)-(?P<stamp>[0-9a-f]{24})-[0-9a-f]{24}\.nbc"
    r"(?P<temporary>\.[0-9a-f]{32}\.tmp)?"
)
_LEGACY_DATA_NAME = re.compile(r"(?P<index>.+\.nbi)\.[0-9a-f]{32}\.nbc(\.tmp\.\w+)?")

_stamper = Stamper()
_active_stamps: set[str] = set()
"""Stamps that this process uses. Closures of one function share a name, and must not evict each other."""


class KernelCache(NullCache):
    """Replaces the `_cache` of a numba dispatcher. It does nothing until the kernel is first needed."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher
        self._source_path = Path(dispatcher.py_func.__code__.co_filename)
        self._function_name = re.sub(r"[^\w.]", "", dispatcher.py_func.__qualname__)

    @cached_property
    def _serializer(self) -> Any:
        return CompileResultCacheImpl(self._dispatcher.py_func)

    @property
    def cache_path(self) -> str:
        """The directory that numba selects: `NUMBA_CACHE_DIR`, `__pycache__` or the user's cache."""
        return str(self._serializer.locator.get_cache_path())

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached compile result for `signature`, or None."""
        target_context.refresh()
        try:
            path = self._get_path(signature, _stamper)
        except StampError as error:
            warnings.warn(f"Kernel {self._function_name} is not cached: {error}", stacklevel=1)
            return None
        try:
            payload = pickle.loads(path.read_bytes())
        except Exception:
            # The file is absent or truncated, or it pickles a type that no longer exists.
            return None
        return self._serializer.rebuild(target_context, payload)

    def save_overload(self, signature: Any, result: Any) -> None:
        """Store a compile result. An unwritable directory only costs a later compilation."""
        with suppress(StampError, OSError):
            path = self._get_path(signature, _stamper)
            # If a global was rebound after it was hashed, `result` may contain either value.
            if path != self._get_path(signature, Stamper()) or not self._serializer.check_cachable(result):
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
            try:
                temporary_path.write_bytes(dumps(self._serializer.reduce(result)))
                temporary_path.replace(path)
            finally:
                temporary_path.unlink(missing_ok=True)
            self._delete_superseded_files()

    def _get_path(self, signature: Any, stamper: Stamper) -> Path:
        stamp = stamper.compute_stamp(self._dispatcher)
        _active_stamps.add(stamp)
        target = self._dispatcher.targetctx.codegen().magic_tuple()
        settings = [repr(getattr(config, name)) for name in _CODEGEN_SETTINGS], SelfContainedLibrary
        # Argument types are hashed too: numba considers a NamedTuple unchanged when its fields are reordered.
        key = stamper.compute_stamp((str(signature), _get_argument_types(signature), target, settings))
        name = f"{self._source_path.stem}-{self._function_name}-{_get_mode()}-{stamp}-{key}.nbc"
        return Path(self.cache_path, name)

    def _delete_superseded_files(self) -> None:
        """A concurrent reader is safe: it either has the file open already, or compiles."""
        own_legacy_prefix = f"{self._source_path.stem}.{self._function_name}-"
        for path in Path(self.cache_path).glob("*.nb[ic]*"):
            with suppress(OSError):
                if match := _FILE_NAME.fullmatch(path.name):
                    if self._is_superseded(path, match):
                        path.unlink()
                elif match := _LEGACY_DATA_NAME.fullmatch(path.name):
                    path.with_name(match["index"]).unlink(missing_ok=True)
                    path.unlink()
                elif path.name.startswith(own_legacy_prefix):
                    path.unlink()

    def _is_superseded(self, path: Path, match: re.Match[str]) -> bool:
        if match["temporary"]:
            return time.time() - path.stat().st_mtime > ORPHAN_AGE_SECONDS
        if match["stamp"] in _active_stamps:
            return False
        if (match["module"], match["function"]) == (self._source_path.stem, self._function_name):
            return match["mode"] == _get_mode()
        # A cache directory serves one source directory. Check for a deleted module or a renamed function.
        source_path = self._source_path.with_name(f"{match['module']}.py")
        if not source_path.exists():
            return self._source_path.exists()
        name = match["function"].rpartition(".")[2]
        return name != "lambda" and f"def {name}".encode() not in source_path.read_bytes()


def _get_argument_types(signature: Any) -> tuple[Any, ...] | None:
    return None if isinstance(signature, str) else tuple(getattr(signature, "args", signature))


def _get_mode() -> str:
    """Files of different modes coexist."""
    return f"py{sys.version_info.major}{sys.version_info.minor}{'_checked' if config.BOUNDSCHECK else ''}"
