"""Deserializes the samples of both inputs as a worker would, and joins them."""

from collections import Counter
from dataclasses import dataclass
from itertools import batched

import numpy as np

from operators.columnar.batches import NO_TIME, FeatureBatch, LabelBatch, RowError
from operators.columnar.dictionary_column import DictionaryColumn
from operators.columnar.raw_records import RawRecords
from operators.compiled.arrays import IntArray
from operators.features.deserializer import RecordDeserializer
from operators.features.encoder import FeatureEncoder
from operators.join.forms import MAX_FORM_VOTES, describe_form, vote_on_forms
from operators.join.tables import BY_NAME, STATE_DTYPE
from operators.serde.documents import Document, FramedDecoder, decode_documents
from operators.serde.labels import get_class_name
from pipeline.check.sampling import TopicSample

_MAX_DOCUMENTS = 2000
_CHUNK_ROWS = 4000


@dataclass
class DecodedSample[Batch: (FeatureBatch, LabelBatch)]:
    sample: TopicSample
    batch: Batch
    documents: list[Document]
    """A subsample of the decodable records, before field selection."""

    @property
    def valid_rows(self) -> IntArray:
        return np.flatnonzero(self.batch.ts != NO_TIME)


class SampleAnalysis:
    def __init__(
        self,
        features: TopicSample,
        labels: TopicSample,
        deserializer: RecordDeserializer,
        decode_framed: FramedDecoder | None,
    ) -> None:
        self.encoder = FeatureEncoder()
        feature_batch = _deserialize_features(deserializer, features, self.encoder)
        label_batch = deserializer.deserialize_labels(RawRecords.from_messages(labels.records))
        self.features = DecodedSample(features, feature_batch, _sample_documents(features, decode_framed))
        self.labels = DecodedSample(labels, label_batch, _sample_documents(labels, decode_framed))
        self.width = self._reject_odd_forms()
        """The number of feature columns."""
        self.classes = Counter(get_class_name(y) for y in self.labels.batch.y if y is not None)
        self._join_labels()

    def get_class_names(self, default_label: str | None) -> set[str]:
        return set(self.classes) if default_label is None else {*self.classes, get_class_name(default_label)}

    def _reject_odd_forms(self) -> int:
        """Reject rows whose `x` differs in form from the records around them, as a worker does. Return the width."""
        batch, rows, state = self.features.batch, self.features.valid_rows, np.zeros(1, STATE_DTYPE)
        forms = np.where(batch.is_named, BY_NAME, batch.widths)[rows].astype(np.int64)
        if first_forms := forms[:MAX_FORM_VOTES].tolist():
            state["form"], state["form_votes"] = Counter(first_forms).most_common(1)[0]
        expected_forms = np.empty_like(forms)
        vote_on_forms(state, forms, expected_forms)
        for index in np.flatnonzero(forms != expected_forms).tolist():
            row, actual, expected = int(rows[index]), describe_form(forms[index]), describe_form(expected_forms[index])
            batch.ts[row] = NO_TIME
            batch.row_errors[row] = RowError(f"bad features: x is {actual}, where others are {expected}")
        return max(0, int(state["form"][0])) or len(self.encoder.names)

    def _join_labels(self) -> None:
        features, labels = self.features, self.labels
        feature_ids, label_ids = features.batch.id_hashes, labels.batch.id_hashes
        rows_by_id = {feature_ids[row].tobytes(): row for row in features.valid_rows[::-1].tolist()}
        matches = ((rows_by_id.get(label_ids[row].tobytes()), row) for row in labels.valid_rows.tolist())
        pairs = [(feature, label) for feature, label in matches if feature is not None]
        self.duplicate_id_count = len(features.valid_rows) - len(rows_by_id)
        self.delays: IntArray = np.array(
            [labels.batch.ts[label] - features.batch.ts[feature] for feature, label in pairs], np.int64
        )
        """In milliseconds, for each label whose event is in the sample."""


def _deserialize_features(
    deserializer: RecordDeserializer, sample: TopicSample, encoder: FeatureEncoder
) -> FeatureBatch:
    """Return a batch with an empty `x`, which for a whole sample could be large."""
    batch = deserializer.deserialize_features(RawRecords.from_messages([]), encoder)
    ids, keys = list(batch.ids), list(batch.keys)
    for messages in batched(sample.records, _CHUNK_ROWS, strict=False):
        chunk = deserializer.deserialize_features(RawRecords.from_messages(messages), encoder)
        ids += chunk.ids
        keys += chunk.keys
        batch.row_errors |= {len(batch.ts) + row: error for row, error in chunk.row_errors.items()}
        for column in ("id_hashes", "ts", "kafka_ts", "has_time", "widths", "is_named"):
            setattr(batch, column, np.concatenate([getattr(batch, column), getattr(chunk, column)]))
    batch.ids, batch.keys = ids, DictionaryColumn.from_values(keys)
    return batch


def _sample_documents(sample: TopicSample, decode_framed: FramedDecoder | None) -> list[Document]:
    values = [record.value() for record in sample.records[:: 1 + len(sample.records) // _MAX_DOCUMENTS]]
    return list(filter(None, decode_documents(values, decode_framed, {})))
