"""Fetches schemas, and classifies each failure as an outage, a configuration error or an unknown schema."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient, SchemaRegistryError

from operators.errors import UserError
from operators.serde.row_errors import DeserializationError
from pipeline.redaction import redact_secrets
from pipeline.schemas.errors import RegistryUnavailableError

_NOT_FOUND_ERROR_CODES = {40401, 40402, 40403}
"""The registry's codes for a subject, a version and a schema."""
_RETRIABLE_STATUSES = {408, 429}
# The worker retries between its polls, so the client must not.
_DEFAULT_PROPERTIES = {"timeout": 3, "max.retries": 0}
_NUMERIC_PROPERTY = re.compile(r"timeout|max\.retries|.*\.(ms|sec|capacity)")

# The HTTP client logs each URL, with any password in it.
for _logger_name in ("httpx", "httpx2"):
    logging.getLogger(_logger_name).setLevel(logging.WARNING)


class SchemaFetcher:
    def __init__(self, url: str, properties: dict[str, str]) -> None:
        self._name = "the Schema Registry at " + re.sub(r"(^|//)[^,]*@", r"\1", url)
        if not all(part.strip().startswith(("http://", "https://")) for part in url.split(",")):
            raise UserError("schema-registry must begin with http:// or https://")
        typed_properties = {name: _convert_property(name, value) for name, value in properties.items()}
        try:
            self._client = SchemaRegistryClient(_DEFAULT_PROPERTIES | typed_properties | {"url": url})
        except (ValueError, TypeError, OSError) as error:
            cause = str(error)
            for secret in filter(None, (url, *properties.values())):
                cause = cause.replace(secret, "[value]").replace(repr(secret)[1:-1], "[value]")
            raise UserError(f"bad Schema Registry setting: {redact_secrets(cause, properties)}") from None

    def fetch_schema(self, schema_id: int) -> tuple[Schema, dict[str, Schema]]:
        """Return a schema and its transitive references by name, in dependency order."""
        with self._translate_errors(schema_id):
            schema = self._client.get_schema(schema_id)
            schema_format = "serialized" if schema.schema_type == "PROTOBUF" else None
            if schema_format:
                # The client's cache is keyed by id alone, and would return the text format again.
                self._client.clear_caches()
                schema = self._client.get_schema(schema_id, fmt=schema_format)
            references: dict[str, Schema] = {}
            if schema.schema_type != "JSON":
                self._fetch_references(schema, schema_format, references)
            return schema, references

    def _fetch_references(self, schema: Schema, schema_format: str | None, references: dict[str, Schema]) -> None:
        for reference in schema.references or ():
            name, subject, version = str(reference.name), str(reference.subject), reference.version or -1
            if name not in references:
                dependency = self._client.get_version(subject, version, deleted=True, fmt=schema_format)
                self._fetch_references(dependency.schema, schema_format, references)
                references[name] = dependency.schema

    @contextmanager
    def _translate_errors(self, schema_id: int) -> Iterator[None]:
        """Messages omit the server's response text, which may echo the credentials."""
        try:
            yield
        except SchemaRegistryError as error:
            status = error.http_status_code
            if error.error_code in _NOT_FOUND_ERROR_CODES:
                raise DeserializationError(f"unknown schema: the registry has no schema {schema_id}") from None
            if status in (401, 403):
                raise UserError(
                    f"{self._name} refused the credentials (HTTP {status}); "
                    "set AFSTREAM_REGISTRY_BASIC_AUTH_USER_INFO to user:password"
                ) from None
            if status < 500 and status not in _RETRIABLE_STATUSES:
                raise UserError(f"{self._name} answered HTTP {status}; check schema-registry") from None
            raise RegistryUnavailableError(f"{self._name} answered HTTP {status}") from None
        except Exception as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise UserError(
                    f"{self._name} has a certificate that is not trusted; set registry ssl.ca.location"
                ) from None
            # A transport error is not the record's fault, so it must not cause a dead letter.
            raise RegistryUnavailableError(f"{self._name} did not answer ({type(error).__name__})") from None


def _convert_property(name: str, value: str) -> Any:
    """The error omits `value`, to which a missing separator may have appended a secret."""
    try:
        return float(value) if _NUMERIC_PROPERTY.fullmatch(name) else value
    except ValueError:
        raise UserError(f"bad Schema Registry setting: {name} must be a number") from None
