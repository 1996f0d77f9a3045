"""The Schema Registry wire format: a zero byte, a 4-byte schema id, then the payload."""

import time
from collections.abc import Callable
from typing import Any

from operators.serde.documents import TOO_DEEP_MESSAGE, decode_json
from operators.serde.row_errors import DeserializationError
from pipeline.schemas.avro import create_avro_decoder
from pipeline.schemas.client import SchemaFetcher
from pipeline.schemas.protobuf import create_protobuf_decoder

type PayloadDecoder = Callable[[bytes], Any]

_FAILURE_TTL_SECONDS = 10
_MAX_CACHED_FAILURES = 10_000


class WireFormatDecoder:
    def __init__(self, url: str, properties: dict[str, str]) -> None:
        self._fetcher = SchemaFetcher(url, properties)
        self._decoders: dict[bytes, PayloadDecoder] = {}
        self._failures: dict[bytes, tuple[float, str]] = {}

    def decode_value(self, value: bytes) -> Any:
        header = value[:5]
        decoder = self._decoders.get(header) or self._load_decoder(header)
        try:
            return decoder(value[5:])
        except RecursionError:
            raise DeserializationError(TOO_DEEP_MESSAGE) from None
        except Exception as error:
            # On malformed input, fastavro and protobuf raise almost any exception type.
            schema_id = int.from_bytes(header)
            raise DeserializationError(
                f"malformed: it does not fit schema {schema_id} ({_format_error(error)})"
            ) from None

    def _load_decoder(self, header: bytes) -> PayloadDecoder:
        """Failures are cached, so many records with the same invalid id cost one request."""
        if len(header) < 5:
            raise DeserializationError("malformed: too short to hold a schema's id")
        expiry_time, reason = self._failures.get(header, (0.0, ""))
        if time.monotonic() < expiry_time:
            raise DeserializationError(reason)
        try:
            self._decoders[header] = self._create_decoder(int.from_bytes(header))
        except DeserializationError as error:
            if len(self._failures) >= _MAX_CACHED_FAILURES:
                self._failures.clear()
            self._failures[header] = time.monotonic() + _FAILURE_TTL_SECONDS, str(error)
            raise
        return self._decoders[header]

    def _create_decoder(self, schema_id: int) -> PayloadDecoder:
        if not 0 < schema_id < 2**31:
            raise DeserializationError(f"unknown schema: {schema_id} cannot be a schema's id")
        schema, references = self._fetcher.fetch_schema(schema_id)
        if schema.schema_type == "JSON":
            return decode_json
        create_decoder = create_protobuf_decoder if schema.schema_type == "PROTOBUF" else create_avro_decoder
        sources = {name: str(reference.schema_str) for name, reference in references.items()}
        try:
            return create_decoder(str(schema.schema_str), sources)
        except Exception as error:
            raise DeserializationError(f"unusable schema: {schema_id} ({_format_error(error)})") from None


def _format_error(error: Exception) -> str:
    return ascii(str(error)[:200] or type(error).__name__)[1:-1]
