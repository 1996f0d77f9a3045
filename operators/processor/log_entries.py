"""Encodes a batch as a changelog entry, and checks a stored entry before it is replayed."""

import numpy as np

from operators import limits
from operators.columnar.batches import NO_TIME, MergedBatch
from operators.compiled.layout import require_range
from operators.event_time.merge import IS_LABEL, IS_PUNCTUATION
from operators.event_time.watermarks import INPUT_STATE_DTYPE
from operators.features.label_encoder import NO_CLASS, LabelEncoder
from operators.state.key_index import OVER_LIMIT
from operators.state.model_store import ModelStore
from operators.state.schema import LogEntry
from operators.state.validation import require_array


class LogEntryEncoder:
    """Adds a batch's new keys, labels and column evidence to the stores, and records them in the entry."""

    def __init__(self, store: ModelStore) -> None:
        self._store = store

    def encode_batch(self, batch: MergedBatch, dictionary: LabelEncoder) -> LogEntry:
        features, labels, keys = batch.features, batch.labels, self._store.keys
        key_count, code_count = len(keys), len(dictionary.labels)
        entry = LogEntry(
            record_flags=batch.record_flags,
            feature_times=batch.feature_times,
            expiry_times=batch.expiry_times,
            lagging_partitions=batch.lagging_partitions,
            input_states=batch.input_states,
            feature_id_hashes=features.id_hashes.view(np.int64),
            feature_ts=features.ts,
            widths=features.widths,
            is_named=features.is_named,
            key_indexes=keys.encode_keys(features.keys),
            x=features.x,
            label_id_hashes=labels.id_hashes.view(np.int64),
            label_ts=labels.ts,
            label_codes=dictionary.encode_labels(labels.y),
            first_forms=batch.first_forms,
        )
        entry.new_keys, entry.new_labels = keys.keys_by_index[key_count:], dictionary.labels[code_count:]
        if journal := self._store.get_read_ahead_encoder().journal:
            end = self._store.feature_encoder.table.row_count + len(features.ts)
            entry.column_requests, entry.score_updates = journal.pop_rows(end)
        return entry

    def load_entry(self, entry: LogEntry, dictionary: LabelEncoder) -> None:
        """Raise ValueError unless the kernels can safely process `entry`."""
        store = self._store
        store.keys.add_keys(entry.new_keys)
        for label in entry.new_labels:
            dictionary.add_label(label)
        store.read_ahead_encoder = None
        if entry.columns is not None:
            store.set_columns(entry.columns)
        require_array("record_flags", entry.record_flags, np.uint8, None)
        kinds = entry.record_flags & (IS_LABEL | IS_PUNCTUATION)
        feature_count, label_count = (int(np.count_nonzero(kinds == kind)) for kind in (0, IS_LABEL))
        if entry.input_states is not None:
            require_array("input_states", entry.input_states, INPUT_STATE_DTYPE, None)
        for name, dtype, *shape in (
            ("feature_times", np.int64, len(kinds)),
            ("expiry_times", np.int64, len(kinds)),
            ("lagging_partitions", np.int16, len(kinds)),
            ("feature_id_hashes", np.int64, feature_count, 2),
            ("feature_ts", np.int64, feature_count),
            ("widths", np.int32, feature_count),
            ("is_named", np.bool_, feature_count),
            ("key_indexes", np.int32, feature_count),
            ("x", np.float64, feature_count, None),
            ("label_id_hashes", np.int64, label_count, 2),
            ("label_ts", np.int64, label_count),
            ("label_codes", np.int32, label_count),
        ):
            require_array(name, getattr(entry, name), dtype, *shape)
        require_range(
            "widths", entry.widths[entry.feature_ts != NO_TIME], 0, min(entry.x.shape[1], limits.MAX_COLUMNS) + 1
        )
        require_range("key_indexes", entry.key_indexes, OVER_LIMIT, len(store.keys))
        require_range("label_codes", entry.label_codes, NO_CLASS, len(dictionary.labels))
