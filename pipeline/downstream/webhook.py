"""Delivers alerts over HTTP. Every part of the URL except the host may be a secret, and is never printed."""

import base64
import hashlib
import http.client
import itertools
import string
import time
import urllib.error
import urllib.request
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlsplit

import click
import msgspec

from operators.errors import UserError
from operators.processor.alerting import Alert

_TIMEOUT_SECONDS = 10.0
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 30.0
_MAX_RETRY_AFTER_SECONDS = 300
_RETRIABLE_CLIENT_STATUSES = (408, 409, 425, 429)


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    """A followed redirect would become a GET without the alert, and its 2xx would count as a delivery."""

    def redirect_request(self, *_: Any) -> None:
        return None


class Webhook:
    def __init__(self, url: str, max_attempts: int | None) -> None:
        """If `max_attempts` is None, retriable failures are retried indefinitely."""
        try:
            parts = urlsplit(url.strip())
            self.fingerprint = hashlib.sha256(url.encode()).hexdigest()[:8]
            encoded_host = (parts.hostname or "").encode("idna")
            is_valid = parts.scheme in ("http", "https") and parts.port != 0 and encoded_host
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UserError("webhook must be a URL such as https://example.com/alerts")
        self.host = parts.hostname
        user_info, _, address = parts.netloc.rpartition("@")
        path, query = (quote(part, string.punctuation) for part in (parts.path, parts.query))
        self._url = parts._replace(netloc=address, path=path, query=query).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "afstream"}
        if user_info:
            credentials = unquote_to_bytes(user_info if ":" in user_info else f"{user_info}:")
            self._headers["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
        self._max_attempts = max_attempts
        self._opener = urllib.request.build_opener(_NoRedirectHandler)

    def deliver_alert(self, alert: Alert) -> None:
        """POST `alert` with exponential backoff, and return only after a 2xx response."""
        alert_id = quote(str(alert.get("id")))
        headers = self._headers | {"Idempotency-Key": alert_id}
        request = urllib.request.Request(self._url, msgspec.json.encode(alert), headers)
        backoff_seconds = _INITIAL_BACKOFF_SECONDS
        for attempt in itertools.count(1):
            try:
                self._opener.open(request, timeout=_TIMEOUT_SECONDS).close()
            except (OSError, http.client.HTTPException) as error:
                cause, retry_after_seconds = _classify_error(error)
            else:
                return
            message = f"The webhook at {self.host} did not accept alert {alert_id} ({cause})."
            if retry_after_seconds is None or attempt == self._max_attempts:
                raise UserError(f"{message} Check the URL and the receiver: the next run resumes at this alert.")
            backoff_seconds = max(backoff_seconds, retry_after_seconds)
            click.echo(f"{message} Retrying in {backoff_seconds:g} s.", err=True)
            time.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)


def _classify_error(error: Exception) -> tuple[str, int | None]:
    """Return a cause that cannot contain the URL, and the minimum retry delay (None if not retriable)."""
    if not isinstance(error, urllib.error.HTTPError):
        reason = error.reason if isinstance(error, urllib.error.URLError) else error
        return getattr(reason, "strerror", None) or type(reason).__name__, 0
    with error:
        retry_after = error.headers.get("Retry-After", "")
    delay_seconds = min(int(retry_after[:9]), _MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else 0
    is_retriable = error.code >= 500 or error.code in _RETRIABLE_CLIENT_STATUSES
    return f"HTTP {error.code}", delay_seconds if is_retriable else None
