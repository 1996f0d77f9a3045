"""Runs one partition processor on a source, with the results that a worker would produce on Kafka."""

import copy
from collections.abc import Iterator

import numpy as np

from operators.columnar.batches import FeatureBatch, LabelBatch
from operators.columnar.dictionary_column import DictionaryColumn
from operators.compiled.arrays import Array, IntArray
from operators.config import ModelConfig, ProcessorConfig
from operators.event_time.merge import DRAINED
from operators.features.encoder import FeatureEncoder
from operators.processor.partition_processor import PartitionProcessor
from operators.processor.results import ProcessorResult
from operators.serde.hashing import hash_ids
from producers.source import EventBatch, Source, read_ahead
from producers.timing import LabelTiming, get_max_delay, schedule_labels

_MAX_BATCH_SIZE = 20_000


def create_processor(source: Source, timing: LabelTiming, model_config: ModelConfig) -> PartitionProcessor:
    """By default, `label-wait` covers twice the maximum delay, and an untimed source has a label budget."""
    if model_config.label_wait is None:
        label_wait_ms = max(model_config.label_wait_ms, 2 * get_max_delay(source, timing))
        model_config = copy.replace(model_config, label_wait=f"{label_wait_ms}ms")
    if model_config.alert_budget is None and not source.has_timestamps:
        model_config = copy.replace(model_config, alert_budget=str(model_config.false_alert_budget[0]))
    config = ProcessorConfig(model_config=model_config, name=source.name)
    return PartitionProcessor(config, score_labels=True, list_feature_names=source.feature_names or ())


def process_source(processor: PartitionProcessor, source: Source, timing: LabelTiming) -> Iterator[ProcessorResult]:
    merger = processor.create_input_merger(lambda event_id: {"id": str(event_id)})

    def process_ready_batches() -> Iterator[ProcessorResult]:
        while batch := merger.take_batch(_MAX_BATCH_SIZE):
            yield processor.process_batch(batch)[1]

    for events, labels in read_ahead(schedule_labels(source, timing)):
        if len(events.ts):
            merger.features.append_rows(_create_feature_batch(processor.feature_encoder, events), events.ids)
        merger.labels[0].append_rows(
            LabelBatch(hash_ids(labels.ids), *_create_time_columns(labels.ts), DictionaryColumn.from_values(labels.y)),
            labels.ids,
        )
        yield from process_ready_batches()
    for input_buffer in merger.inputs:
        input_buffer.fetch_status = DRAINED
    yield from process_ready_batches()


def _create_feature_batch(encoder: FeatureEncoder, events: EventBatch) -> FeatureBatch:
    if isinstance(events.x, np.ndarray):
        x = np.ascontiguousarray(events.x, np.float64)
        widths = np.full(len(x), x.shape[1], np.int32)
    else:
        x, widths = encoder.encode_columns(events.x, len(events.ts))
    return FeatureBatch(
        events.ids,
        hash_ids(events.ids),
        *_create_time_columns(events.ts),
        DictionaryColumn.from_values(events.keys),
        x,
        widths,
        np.full(len(x), not isinstance(events.x, np.ndarray)),
    )


def _create_time_columns(ts: IntArray) -> tuple[IntArray, IntArray, Array]:
    """Every record of a source has its own time, and no Kafka timestamp."""
    return ts, np.full(len(ts), -1), np.ones(len(ts), np.bool_)
