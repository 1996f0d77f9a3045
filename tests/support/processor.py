"""Drives a processor with records written as test data."""

from dataclasses import dataclass, field

import msgpack
import numpy as np

from operators.columnar.raw_records import RawRecords
from operators.config import ModelConfig, ProcessorConfig
from operators.event_time.merge import DRAINED
from operators.features.deserializer import RecordDeserializer
from operators.processor.partition_processor import PartitionProcessor
from operators.serde.output_serializer import OutputSerializer
from operators.state.schema import LogEntry, ProcessorSnapshot
from pipeline.checkpoint import codec
from tests.support.records import make_message

SECOND, HOUR, DAY = 1000, 3_600_000, 86_400_000
START = 831_427_200_000
"""7 May 1996."""


def make_feature(id, ts, x=(0.5, -1.0, 0.0), key=b"k"):
    return make_message({"id": id, "ts": START + ts, "x": x}, key)


def make_label(id, ts, y=1, key=b"k"):
    return make_message({"id": id, "ts": START + ts, "y": y}, key)


def make_stream(count, delay=0, step=SECOND, keys=1, classes=2, seed=0):
    """Return events that a linear model can learn, and their labels, each `delay` events late."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    x = rng.normal(size=(count, 3)) + 2 * np.eye(3)[y % 3]
    names = [b"k%d" % number for number in rng.integers(keys, size=count)]
    features = [make_feature(index, index * step, x[index].tolist(), names[index]) for index in range(count)]
    return features, [
        make_label(index, (index + delay + 1) * step, int(y[index]), names[index]) for index in range(count)
    ]


def make_config(by_id=False, start=None, end=None, **settings):
    settings.setdefault("model", ("lambda-perceptron",))
    return ProcessorConfig(model_config=ModelConfig(**settings), by_id=by_id, start=start, end=end)


def encode_state(value):
    return b"".join(codec.encode(value))


@dataclass
class ProcessorTestHarness:
    processor: PartitionProcessor
    predictions: list = field(default_factory=list)
    signals: list = field(default_factory=list)
    alerts: list = field(default_factory=list)
    dead_letters: list = field(default_factory=list)
    changelog: list = field(default_factory=list)

    @property
    def counts(self):
        """Those that are not zero."""
        return {name: count for name, count in self.processor.get_status().counts.items() if count}

    @property
    def outputs(self):
        return self.predictions, self.signals, self.alerts, self.dead_letters

    @property
    def alert_kinds(self):
        return [alert["kind"] for alert in self.alerts]

    def process_history(self, features, *label_inputs, batch_size=1000, read_size=10_000):
        """As if all these records were on the broker, deserialized `read_size` at a time."""
        deserializer = RecordDeserializer(self.processor.config.record_format)
        merger = self.processor.create_input_merger(
            lambda record: {"value": record.value()}, range(max(1, len(label_inputs)))
        )
        for start in range(0, len(features), read_size):
            records = features[start : start + read_size]
            rows = deserializer.deserialize_features(RawRecords.from_messages(records), self.processor.feature_encoder)
            merger.features.append_rows(rows, records)
        for buffer, labels in zip(merger.labels, label_inputs, strict=False):
            for start in range(0, len(labels), read_size):
                records = labels[start : start + read_size]
                buffer.append_rows(deserializer.deserialize_labels(RawRecords.from_messages(records)), records)
        for buffer in merger.inputs:
            buffer.fetch_status = DRAINED
        while batch := merger.take_batch(batch_size):
            self._process_batch(batch)
        return self

    def process_live(self, *records):
        """Each record arrives alone."""
        for record in records:
            is_label = "y" in msgpack.unpackb(record.value())
            self.process_history([] if is_label else [record], [record] if is_label else [])
        return self

    def change_settings(self, **settings):
        entry, alerts = self.processor.configure(make_config(**settings))
        self.changelog.append(encode_state(entry))
        self.alerts += alerts
        return self

    def create_checkpoint(self):
        """Return a snapshot and the position of the changelog after it."""
        return encode_state(self.processor.create_snapshot()), len(self.changelog)

    def restore_checkpoint(self, checkpoint=None):
        snapshot, position = checkpoint or self.create_checkpoint()
        processor = PartitionProcessor.from_snapshot(codec.decode(snapshot, ProcessorSnapshot))
        for entry in self.changelog[position:]:
            processor.replay_entry(codec.decode(entry, LogEntry))
        return ProcessorTestHarness(processor)

    def _process_batch(self, batch):
        entry, result = self.processor.process_batch(batch)
        self.changelog.append(encode_state(entry))
        if len(result.predictions.ts):
            values = OutputSerializer("msgpack").serialize_predictions(result.predictions, result.classes)
            self.predictions += map(msgpack.unpackb, values)
        self.signals += result.signals
        self.alerts += result.alerts
        self.dead_letters += result.dead_letters


def create_harness(**settings):
    return ProcessorTestHarness(PartitionProcessor(make_config(**settings)))
