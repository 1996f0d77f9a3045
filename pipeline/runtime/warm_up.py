"""Compiles every kernel that a task calls, before the worker joins the group and timeouts apply."""

from typing import Any

import msgspec
import numpy as np

from operators.columnar.messagepack_column import MessagePackColumn
from operators.columnar.raw_records import RawRecords
from operators.config import ModelConfig, ProcessorConfig
from operators.event_time.merge import DRAINED
from operators.features.deserializer import RecordDeserializer
from operators.processor.partition_processor import PartitionProcessor
from operators.serde.output_serializer import OutputSerializer
from operators.serde.record_format import RecordFormat
from pipeline.reporting.terminal.compiling import report_compilation


def compile_kernels(model_config: ModelConfig) -> None:
    with report_compilation():
        _process_sample_events(model_config)


def _process_sample_events(model_config: ModelConfig) -> None:
    processor = PartitionProcessor(ProcessorConfig(model_config=model_config), score_labels=True)
    deserializer, serializer = RecordDeserializer(RecordFormat()), OutputSerializer("msgpack")
    merger = processor.create_input_merger(lambda _: {})
    timestamps = range(1, 5)
    features = _encode_records([{"id": ts, "ts": ts, "x": [0.5, ts / 2]} for ts in timestamps])
    labels = _encode_records([{"id": ts, "ts": ts + 1, "y": ts % 2} for ts in timestamps])
    merger.features.append_rows(deserializer.deserialize_features(features, processor.feature_encoder), timestamps)
    merger.labels[0].append_rows(deserializer.deserialize_labels(labels), timestamps)
    for buffer in merger.inputs:
        buffer.fetch_status = DRAINED
    while batch := merger.take_batch(2 * len(timestamps)):
        _, result = processor.process_batch(batch)
        list(serializer.serialize_predictions(result.predictions, result.classes))


def _encode_records(values: list[dict[str, Any]]) -> RawRecords:
    encoded: MessagePackColumn[bytes | None] = MessagePackColumn.from_values(map(msgspec.msgpack.encode, values))
    return RawRecords(encoded, MessagePackColumn.from_values([b"key"] * len(values)), np.zeros(len(values), np.int64))
