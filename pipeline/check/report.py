"""Samples both input topics, and builds the report of statistics and findings."""

from dataclasses import asdict
from typing import Any

import numpy as np

from operators.compiled.arrays import IntArray
from operators.config import ModelConfig
from operators.features.deserializer import RecordDeserializer
from operators.serde.documents import FramedDecoder
from operators.serde.record_format import RecordFormat
from pipeline.check import join_checks, record_checks
from pipeline.check.analysis import DecodedSample, SampleAnalysis
from pipeline.check.sampling import TopicSample, sample_topic
from pipeline.check.waiting import estimate_waiting
from pipeline.kafka import clients
from pipeline.kafka.join_probe import find_join_by_id_reason, sample_inputs
from pipeline.kafka.topics import Topics, fetch_partition_counts
from pipeline.settings import ConnectionConfig

_FEATURE_RANGE_COUNT = 16
_QUANTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99, "longest": 1.0}


def check_topics(
    connection: ConnectionConfig,
    record_format: RecordFormat,
    decode_framed: FramedDecoder | None,
    model_config: ModelConfig,
    join: str,
    sample_size: int,
) -> dict[str, Any]:
    """Join the newest labels to features from the whole history, so that long delays are measured too."""
    client, topics = clients.create_admin_client(connection), Topics.from_connection(connection)
    deserializer = RecordDeserializer(record_format, decode_framed)
    partition_counts = fetch_partition_counts(client, topics.inputs)
    features, labels = (
        sample_topic(connection, client, topic, partition_counts[topic], sample_size, range_count)
        if topic in partition_counts
        else TopicSample(topic)
        for topic, range_count in ((topics.features, _FEATURE_RANGE_COUNT), (topics.labels, 1))
    )
    by_id_reason = "join is set to by-id" if join == "by-id" else None
    if len(partition_counts) == 2 and not by_id_reason:
        probe_sample = sample_inputs(connection, client, topics)
        by_id_reason = find_join_by_id_reason(probe_sample, deserializer, require_evidence=join == "by-partition")
    analysis = SampleAnalysis(features, labels, deserializer, decode_framed)
    return _build_report(analysis, record_format, model_config, join, by_id_reason)


def _build_report(
    analysis: SampleAnalysis,
    record_format: RecordFormat,
    model_config: ModelConfig,
    join: str,
    by_id_reason: str | None,
) -> dict[str, Any]:
    features, labels, delays = analysis.features, analysis.labels, analysis.delays
    waiting = estimate_waiting(analysis, model_config)
    findings = [
        *record_checks.check_records(features),
        *record_checks.check_records(labels),
        *record_checks.check_field_settings(analysis, record_format),
        *record_checks.check_features(analysis, record_format),
        *join_checks.check_join(analysis, join, by_id_reason),
        *join_checks.check_label_delays(analysis, model_config),
        *join_checks.check_classes(analysis, model_config),
        *join_checks.check_waiting_limits(waiting),
    ]
    keys = {features.batch.keys[row] for row in features.valid_rows.tolist()} - {None}
    return {
        "ok": all(finding.level != "stop" for finding in findings),
        "features": _summarize_topic(features)
        | {"keys": len(keys), "width": analysis.width, "columns": analysis.encoder.names},
        "labels": _summarize_topic(labels) | {"classes": dict(analysis.classes.most_common(20))},
        "join": {"mode": "by-id" if by_id_reason else "by-partition", "because": by_id_reason, "joined": len(delays)},
        "delay_ms": _summarize_delays(delays) if len(delays) else None,
        "waiting": asdict(waiting) if waiting else None,
        "findings": [asdict(finding) for finding in sorted(findings, key=lambda finding: finding.level)],
    }


def _summarize_delays(delays: IntArray) -> dict[str, int]:
    return {name: round(np.quantile(delays, quantile)) for name, quantile in _QUANTILES.items()}


def _summarize_topic(decoded: DecodedSample[Any]) -> dict[str, Any]:
    sample = decoded.sample
    return {
        "topic": sample.topic,
        "partitions": sample.partition_count,
        "records": sample.offset_count,
        "sampled": len(sample.records),
        "dead_letters": len(decoded.batch.row_errors),
    }
