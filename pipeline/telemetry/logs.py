"""Structured logging to standard error: one line per event, as name=value pairs or JSON."""

import json
import logging
import threading
from datetime import UTC, datetime

_BUILTIN_RECORD_ATTRIBUTES = vars(logging.makeLogRecord({})).keys() | {"message"}


class _StructuredFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _BUILTIN_RECORD_ATTRIBUTES},
        }
        if self._as_json:
            return json.dumps(fields)
        return " ".join(f"{name}={json.dumps(value)}" for name, value in fields.items())


def configure_logging(log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_StructuredFormatter(log_format == "json"))
    logger = logging.getLogger("afstream")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    threading.excepthook = _log_thread_failure


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    """Omit the exception's text, which may quote a secret."""
    fields = {"thread_name": failure.thread and failure.thread.name, "error": failure.exc_type.__name__}
    logging.getLogger("afstream").error("thread failed", extra=fields)
