"""A loopback server that follows the Schema Registry's REST API. It is not Confluent's own server."""

import base64
import json
import re
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format


class LoopbackRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects = [], {}
        self.credentials = None
        self.outage = None
        """An HTTP status to return for every GET, or "disconnect"."""
        self.request_count = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, subject, body):
        if body not in self.schemas:
            self.schemas.append(body)
        schema_id = self.schemas.index(body) + 1
        versions = self.subjects.setdefault(subject, [])
        if schema_id not in versions:
            versions.append(schema_id)
        return {"subject": subject, "id": schema_id, "version": versions.index(schema_id) + 1, **body}

    def create_avro_serializer(self, schema, topic="avro"):
        """Use confluent-kafka's serialiser, so that the wire format is independent of the code under test."""
        return _bind_topic(AvroSerializer(SchemaRegistryClient({"url": self.url}), json.dumps(schema)), topic)

    def create_protobuf_serializer(self, message_class, topic="protobuf"):
        return _bind_topic(ProtobufSerializer(message_class, SchemaRegistryClient({"url": self.url})), topic)


def _bind_topic(serializer, topic):
    return lambda record: serializer(record, SerializationContext(topic, MessageField.VALUE))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        schema = {name: body[name] for name in ("schema", "schemaType", "references") if body.get(name)}
        self._send_json(200, self.server.register(unquote(urlsplit(self.path).path.split("/")[2]), schema))

    def do_GET(self):
        registry = self.server
        registry.request_count += 1
        expected = registry.credentials and "Basic " + base64.b64encode(registry.credentials.encode()).decode()
        if registry.outage == "disconnect":
            self.close_connection = True
        elif registry.outage:
            self._send_json(registry.outage, {"error_code": 50001, "message": "Error in the backend data store"})
        elif expected and self.headers["Authorization"] != expected:
            self._send_json(401, {"error_code": 401, "message": "Unauthorized"})
        else:
            self._send_json(*self._route_request(urlsplit(self.path)))

    def _route_request(self, url):
        registry = self.server
        if match := re.fullmatch(r"/schemas/ids/(\d+)", url.path):
            if int(match[1]) > len(registry.schemas):
                return 404, {"error_code": 40403, "message": "Schema not found"}
            body = registry.schemas[int(match[1]) - 1]
        elif match := re.fullmatch(r"/subjects/(.+)/versions/(\d+)", url.path):
            subject = unquote(match[1])
            body = registry.register(subject, registry.schemas[registry.subjects[subject][int(match[2]) - 1] - 1])
        else:
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}
        if body.get("schemaType") == "PROTOBUF" and parse_qs(url.query).get("format") != ["serialized"]:
            body = body | {"schema": 'syntax = "proto3"; // The text, as a registry gives it by default.'}
        return 200, body

    def _send_json(self, status, body):
        payload = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


AVRO_PAYMENT = {
    "type": "record",
    "name": "Payment",
    "fields": [
        {"name": "txn", "type": {"type": "string", "logicalType": "uuid"}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
        {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"name": "channel", "type": {"type": "enum", "name": "Channel", "symbols": ["SHOP", "WEB"]}},
        {"name": "age", "type": ["null", "int"]},
        {"name": "tags", "type": {"type": "array", "items": "string"}},
        {"name": "counts", "type": {"type": "map", "values": "long"}},
    ],
}

_CARD = """
name: "card.proto" package: "bank" syntax: "proto3"
message_type { name: "Card" field { name: "country" number: 1 type: TYPE_STRING } }
"""
_PAYMENT = """
name: "payment.proto" package: "bank" syntax: "proto3"
dependency: ["card.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto", "%s"]
enum_type { name: "Channel" value { name: "SHOP" number: 0 } value { name: "WEB" number: 1 } }
message_type { name: "Other" field { name: "txn" number: 1 type: TYPE_STRING } }
message_type {
  name: "Payment"
  field { name: "txn" number: 1 type: TYPE_INT64 }
  field { name: "at" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "amount" number: 3 type: TYPE_MESSAGE type_name: ".confluent.type.Decimal" }
  field { name: "channel" number: 4 type: TYPE_ENUM type_name: ".bank.Channel" }
  field { name: "tries" number: 5 type: TYPE_INT64 }
  field { name: "age" number: 6 type: TYPE_MESSAGE type_name: ".google.protobuf.Int32Value" }
  field { name: "card" number: 7 type: TYPE_MESSAGE type_name: ".bank.Card" }
  field { name: "tags" number: 8 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "counts" number: 9 type: TYPE_MESSAGE label: LABEL_REPEATED type_name: "CountsEntry" }
  field { name: "refunds" number: 10 type: TYPE_MESSAGE type_name: ".bank.Payment" }
  nested_type {
    name: "CountsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_INT64 }
  }
}
"""


@cache
def _get_descriptor_pool():
    pool = descriptor_pool.Default()
    decimal = pool.FindMessageTypeByName("confluent.type.Decimal").file.name
    for text in (_CARD, _PAYMENT % decimal):
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return pool


def get_protobuf_class(name):
    return message_factory.GetMessageClass(_get_descriptor_pool().FindMessageTypeByName(f"bank.{name}"))
