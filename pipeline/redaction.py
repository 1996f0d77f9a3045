"""Removes secrets from the error messages of client libraries, which may quote any part of a value."""

import re
from collections.abc import Mapping

_SECRET_PROPERTY = re.compile(
    "passw|passphrase|secret|key|token|jaas|config|assertion|extensions|credential", re.IGNORECASE
)
_TOKEN = re.compile(r"""[^\s=,;:"']+""")
_MIN_FRAGMENT_LENGTH = 6


def redact_secrets(text: str, properties: Mapping[str, str]) -> str:
    """Replace every fragment of a secret value in `properties` with `[secret]`.

    A fragment is a substring of `_MIN_FRAGMENT_LENGTH` or more characters, a whole value, or a whole token
    of a value. Property names are kept, so that the message still identifies the setting.

    >>> redact_secrets("bad jaas.config at: pin=42 pass=hunter", {"jaas.config": "pin=42 pass=hunter2"})
    'bad jaas.config at: [secret]'
    """
    # A value is matched too, because a missing separator can append a password to any property.
    secrets = [value for name, value in properties.items() if _SECRET_PROPERTY.search(f"{name}={value}")]
    mask = bytearray(len(text))
    for secret in secrets:
        for start, end in _find_fragments(text, secret):
            mask[start:end] = b"\1" * (end - start)
    for name in properties:
        if not any(name in secret for secret in secrets):
            for match in re.finditer(re.escape(name), text):
                mask[match.start() : match.end()] = bytes(len(name))
    for span in reversed(list(re.finditer(b"\1+", bytes(mask)))):
        text = f"{text[: span.start()]}[secret]{text[span.end() :]}"
    return text


def _find_fragments(text: str, secret: str) -> list[tuple[int, int]]:
    length = min(_MIN_FRAGMENT_LENGTH, len(secret))
    windows = ((start, start + length) for start in range(len(text) - length + 1))
    spans = [(start, end) for start, end in windows if text[start:end] in secret]
    for token in set(_TOKEN.findall(secret)):
        spans += (match.span() for match in re.finditer(rf"(?<!\w){re.escape(token)}(?!\w)", text))
    return spans
