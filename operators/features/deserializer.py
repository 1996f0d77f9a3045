"""Deserializes Kafka records into feature and label batches."""

from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from operators import limits
from operators.columnar.batches import NO_TIME, EventId, FeatureBatch, KeyColumn, Label, LabelBatch
from operators.columnar.dictionary_column import DictionaryColumn
from operators.columnar.messagepack_column import MessagePackColumn
from operators.columnar.raw_records import RawRecords
from operators.compiled.arrays import Array, IntArray
from operators.features.encoder import FeatureEncoder
from operators.features.selection import FieldSelector
from operators.serde.documents import Document, FramedDecoder, decode_documents, get_nested_field
from operators.serde.event_times import parse_time_field, resolve_event_times
from operators.serde.fast_path import try_decode_standard_batch
from operators.serde.hashing import hash_texts
from operators.serde.ids import convert_id
from operators.serde.keys import parse_key_field, resolve_model_keys
from operators.serde.labels import convert_label, parse_label
from operators.serde.record_format import RecordFormat
from operators.serde.row_errors import RowErrors, convert_column

_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_CanonicalIds = list[_Int64 | Annotated[str, Meta(min_length=1, max_length=limits.MAX_ID_LENGTH)]]
_CanonicalLabels = list[_Int64 | bool | Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_LENGTH)]]


class RecordDeserializer:
    """Returns one row per record, in order. An invalid record gets `NO_TIME` and a `RowError`."""

    def __init__(self, format: RecordFormat, decode_framed: FramedDecoder | None = None) -> None:
        self._format = format
        self._decode_framed = decode_framed
        self._selector = FieldSelector(format)
        is_standard = not format.has_custom_fields and format.resolved_time_unit == "ms"
        selects_fields = format.features_field or format.resolved_key_field or format.has_feature_filters
        self._has_standard_features = is_standard and not selects_fields
        self._has_standard_labels = is_standard and format.resolved_label_time_field == "ts"

    def deserialize_features(self, records: RawRecords, encoder: FeatureEncoder) -> FeatureBatch:
        row_errors: RowErrors = {}
        batch = self._has_standard_features and try_decode_standard_batch(records.values, are_labels=False)
        if batch:
            ids, hashes, times = batch.ids, hash_texts(batch.ids), batch.ts
            ts = resolve_event_times(times, records.timestamps, row_errors)
            keys = self._extract_keys(records, [], hashes, row_errors)
            x, widths, is_named = self._selector.encode_standard_batch(batch, encoder, row_errors)
        else:
            documents = decode_documents(records.values.tolist(), self._decode_framed, row_errors)
            ids = _extract_ids(documents, self._format.id_field, row_errors)
            hashes = hash_texts(ids)
            times = self._extract_times(documents, self._format.time_field, row_errors)
            ts = resolve_event_times(times, records.timestamps, row_errors)
            keys = self._extract_keys(records, documents, hashes, row_errors)
            x, widths, is_named = self._selector.encode_documents(documents, encoder, row_errors)
        if row_errors:
            ts[list(row_errors)] = NO_TIME
        return FeatureBatch(
            ids, hashes, ts, records.timestamps, times != NO_TIME, keys, x, widths, is_named, row_errors
        )

    def deserialize_labels(self, records: RawRecords) -> LabelBatch:
        row_errors: RowErrors = {}
        batch = self._has_standard_labels and try_decode_standard_batch(records.values, are_labels=True)
        if batch:
            hashes, times, y = hash_texts(batch.ids), batch.ts, batch.scalars
        else:
            documents = decode_documents(records.values.tolist(), self._decode_framed, row_errors)
            hashes = hash_texts(_extract_ids(documents, self._format.resolved_label_id_field, row_errors))
            times = self._extract_times(documents, self._format.resolved_label_time_field, row_errors)
            y = DictionaryColumn.from_values(self._extract_labels(documents, row_errors))
        ts = resolve_event_times(times, records.timestamps, row_errors)
        if row_errors:
            ts[list(row_errors)], y = NO_TIME, y.replace_with_none(list(row_errors))
        return LabelBatch(hashes, ts, records.timestamps, times != NO_TIME, y, row_errors)

    def _extract_times(self, documents: list[Document], field: str | None, row_errors: RowErrors) -> IntArray:
        if field is None:
            return np.full(len(documents), NO_TIME)
        values = get_nested_field(documents, field)
        return parse_time_field(values, field, self._format.resolved_time_unit, row_errors)

    def _extract_keys(
        self, records: RawRecords, documents: list[Document], hashes: Array, row_errors: RowErrors
    ) -> KeyColumn:
        if self._format.model_key == "none":
            return DictionaryColumn([None], np.zeros(len(hashes), np.int32))
        field = self._format.resolved_key_field
        keys = (
            parse_key_field(get_nested_field(documents, field), field, row_errors)
            if field
            else DictionaryColumn.from_values(records.keys)
        )
        return resolve_model_keys(keys, hashes, self._decode_framed, row_errors)

    def _extract_labels(self, documents: list[Document], row_errors: RowErrors) -> list[Label | None]:
        field, label_value = self._format.label_field, self._format.label_value
        values = get_nested_field(documents, field)
        if label_value is not None:
            label = parse_label(label_value)
            values = [label if value is None else value for value in values]
        return convert_column(partial(convert_label, field=field), values, None, row_errors, _CanonicalLabels)


def _extract_ids(documents: list[Document], field: str, row_errors: RowErrors) -> MessagePackColumn[EventId]:
    values = get_nested_field(documents, field)
    return MessagePackColumn.from_values(
        convert_column(partial(convert_id, field=field), values, "", row_errors, _CanonicalIds)
    )
