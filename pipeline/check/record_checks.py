"""Checks of the records, and of the settings that describe them."""

from collections import defaultdict
from typing import Any

import numpy as np

from operators import limits
from operators.compiled.arrays import FloatArray
from operators.features.fields import FlattenedFields
from operators.features.selection import compile_patterns
from operators.serde.documents import get_nested_field
from operators.serde.record_format import RecordFormat
from operators.serde.timestamps import TICKS_PER_SECOND
from pipeline.check.analysis import DecodedSample, SampleAnalysis
from pipeline.check.findings import Finding, Findings


def check_records(decoded: DecodedSample[Any]) -> Findings:
    sample, messages = decoded.sample, {row: error.message for row, error in decoded.batch.row_errors.items()}
    if not sample.partition_count:
        message = f"{sample.topic} does not exist or is not authorised: see features-topic and labels-topic."
        yield Finding("stop", "no-topic", message)
    elif not sample.records:
        yield Finding("warning", "empty-topic", f"{sample.topic} is empty, so it could not be checked.")
    rows_by_reason = defaultdict(list)
    for row, message in messages.items():
        rows_by_reason[message.partition(":")[0]].append(row)
    is_mostly_invalid = len(messages) > 0.95 * len(sample.records)
    for rows in sorted(rows_by_reason.values(), key=len, reverse=True):
        first = sample.records[rows[0]]
        yield Finding(
            "stop" if is_mostly_invalid else "warning",
            "dead-letters",
            f"{len(rows):,} of {len(sample.records):,} records of {sample.topic} would be dead-lettered, "
            f"as at partition {first.partition()}, offset {first.offset()}: {messages[rows[0]]}."
            + (_describe_fields(decoded) if is_mostly_invalid else ""),
        )


def check_field_settings(analysis: SampleAnalysis, record_format: RecordFormat) -> Findings:
    """Report misspelt field names, which would otherwise fall back to a default without an error."""
    time_field = None if record_format.time_field == "ts" else record_format.time_field
    optional_fields: list[tuple[str, str | None, DecodedSample[Any], str]] = [
        ("time-field", time_field, analysis.features, "the Kafka timestamp"),
        ("label-time-field", record_format.label_time_field, analysis.labels, "the Kafka timestamp"),
        ("model-key", record_format.resolved_key_field, analysis.features, "one model a partition"),
    ]
    for setting, field, decoded, fallback in optional_fields:
        values = get_nested_field(decoded.documents, field) if field else []
        if values and all(value is None for value in values):
            message = f"No record has the field {field!r} of {setting}, so {fallback} would be used."
            yield Finding("stop", "no-such-field", message + _describe_fields(decoded))
    fields = _flatten_documents(analysis.features)
    names = {name for name, _, _ in (*fields.numbers, *fields.texts)}
    names |= {str(name) for document in analysis.features.documents for name in document}
    prefix = f"{record_format.features_field or 'x'}."
    names |= {name.removeprefix(prefix) for name in names}
    for setting, patterns in (("include", record_format.include), ("exclude", record_format.exclude)):
        for pattern in patterns:
            if names and not any(map(compile_patterns((pattern,)), names)):
                message = f"{setting} has {pattern!r}, which matches no field."
                yield Finding("warning", "no-such-field", message)


def check_features(analysis: SampleAnalysis, record_format: RecordFormat) -> Findings:
    event_count = len(analysis.features.valid_rows)
    if event_count and not analysis.width:
        yield Finding("stop", "no-features", "No field is left as a feature: see include and features-field.")
    if analysis.encoder.has_overflowed:
        message = f"Features past {limits.MAX_COLUMNS:,} columns are ignored: set include or exclude."
        yield Finding("warning", "too-many-features", message)
    if (duplicate_count := analysis.duplicate_id_count) > 0.05 * event_count:
        message = f"{duplicate_count:,} of {event_count:,} events repeat an id and are skipped: see id-field."
        yield Finding("warning", "repeated-ids", message)
    fields, feature_names = _flatten_documents(analysis.features), analysis.encoder.field_names
    unique_names = [name for name, _, texts in fields.texts if len(set(texts)) > max(100, 0.95 * len(texts))]
    suspects = [(name, "is text with almost no repeated values") for name in unique_names]
    suspects += [(name, "looks like a time") for name, _, values in fields.numbers if _are_epochs(values)]
    for name, reason in suspects:
        if {name, name.removeprefix(f"{record_format.features_field or 'x'}.")} & feature_names:
            yield Finding("warning", "odd-feature", f"The feature {name!r} {reason}: add it to exclude.")


def _flatten_documents(decoded: DecodedSample[Any]) -> FlattenedFields:
    fields = FlattenedFields()
    fields.add_maps(decoded.documents, np.arange(len(decoded.documents)))
    return fields


def _describe_fields(decoded: DecodedSample[Any]) -> str:
    names = sorted({str(name)[:40] for document in decoded.documents for name in document})
    return f" Its fields are {', '.join(names[:30])}." if names else ""


def _are_epochs(numbers: FloatArray) -> bool:
    """Return whether all are epoch times from 2001 to 2065, in the same unit."""
    ticks = TICKS_PER_SECOND.values()
    return any(((numbers >= 1e9 * unit) & (numbers < 3e9 * unit)).all() for unit in ticks)
