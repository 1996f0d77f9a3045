"""Buffers a processor's inputs, and merges them into batches."""

from collections.abc import Callable, Sequence
from copy import replace
from typing import Any

import numpy as np

from operators.columnar.batches import NO_TIME, FeatureBatch, LabelBatch, MergedBatch, RowErrorKind
from operators.columnar.dictionary_column import DictionaryColumn
from operators.compiled.arrays import Array, IntArray
from operators.compiled.growth import grow_columns
from operators.event_time.input_buffer import InputBuffer, concatenate_slices, find_record
from operators.event_time.lookahead import LOOKAHEAD, InputColumns
from operators.event_time.merge import HAS_MORE, IS_LABEL, IS_TOMBSTONE, merge_inputs
from operators.event_time.watermarks import INITIAL_INPUT_STATE

_FEATURE_PARTITION = -1
_FORM_SAMPLE_SIZE = 9
_NO_HASHES, _NO_TIMES, _NO_FLAGS = np.empty((0, 2), np.uint64), np.empty(0, np.int64), np.empty(0, np.bool_)
_NO_VALUES: DictionaryColumn[Any] = DictionaryColumn([], np.empty(0, np.int32))
_NO_FEATURES = FeatureBatch(
    [], _NO_HASHES, _NO_TIMES, _NO_TIMES, _NO_FLAGS, _NO_VALUES, np.empty((0, 0)), np.empty(0, np.int32), _NO_FLAGS
)
_NO_LABELS = LabelBatch(_NO_HASHES, _NO_TIMES, _NO_TIMES, _NO_FLAGS, _NO_VALUES)


class InputMerger:
    def __init__(
        self,
        get_source: Callable[[Any], dict[str, Any]],
        label_partitions: Sequence[int],
        label_wait_ms: int,
        input_states: Array,
    ) -> None:
        """`input_states` are those of the last batch that was processed, which may have had other inputs."""
        self.features: InputBuffer[FeatureBatch] = InputBuffer()
        self.labels: list[InputBuffer[LabelBatch]] = [InputBuffer() for _ in label_partitions]
        self.inputs: list[InputBuffer[Any]] = [self.features, *self.labels]
        self._get_source, self._label_wait_ms = get_source, label_wait_ms
        self._states = INITIAL_INPUT_STATE.repeat(len(self.inputs))
        self._states["partition"] = _FEATURE_PARTITION, *label_partitions
        for state in input_states:
            self._states[self._states["partition"] == state["partition"]] = state

    def take_batch(self, max_count: int) -> MergedBatch | None:
        """Return None if the merge needs more input."""
        lengths = [min(buffer.row_count, max_count + LOOKAHEAD) for buffer in self.inputs]
        statuses = [buffer.fetch_status for buffer in self.inputs]
        is_starved = any(buffer.fetch_status == HAS_MORE and buffer.row_count <= LOOKAHEAD for buffer in self.inputs)
        if is_starved or not any(lengths):
            return None
        ts, kafka_ts, has_time = (
            np.concatenate([*buffer.peek_column(name, max_count + LOOKAHEAD) for buffer in self.inputs])
            for name in ("ts", "kafka_ts", "has_time")
        )
        columns = InputColumns(ts, kafka_ts, has_time, np.empty_like(ts))
        order = merge_inputs(self._states, columns, lengths, statuses, self._label_wait_ms, max_count)
        if not len(order.inputs):
            return None
        first_forms = self._peek_forms() if self._states["record_count"][0] <= len(order.inputs) + 1 else []
        counts = np.bincount(order.inputs, minlength=len(self.inputs)).tolist()
        starts = np.cumsum([0, *lengths[:-1]]).tolist()
        feature_ts, *label_ts = (ts[start : start + count] for start, count in zip(starts, counts, strict=True))
        feature_slices = self.features.pop_rows(counts[0])
        label_slices = [*buffer.pop_rows(count) for buffer, count in zip(self.labels, counts[1:], strict=True)]
        width = max((rows.x.shape[1] for rows, *_ in feature_slices), default=0)
        for rows, *_ in feature_slices:
            rows.x = grow_columns(rows.x, width, np.nan)
        features = replace(concatenate_slices(feature_slices, _NO_FEATURES), ts=feature_ts)
        labels = replace(concatenate_slices(label_slices, _NO_LABELS), ts=np.concatenate(label_ts))
        label_rows: Any = range(len(labels.ts))
        if len(self.labels) > 1:
            labels, label_rows = _interleave_labels(labels, order.inputs[order.inputs > 0])
        for errors, side in ((features.row_errors, 0), (labels.row_errors, IS_LABEL)):
            if tombstones := [row for row, error in errors.items() if error.kind is RowErrorKind.TOMBSTONE]:
                order.record_flags[np.flatnonzero(order.record_flags & IS_LABEL == side)[tombstones]] |= IS_TOMBSTONE
        return MergedBatch(
            features,
            labels,
            order.record_flags,
            order.feature_times,
            order.expiry_times,
            order.lagging_partitions,
            self._states.copy(),
            lambda row: self._get_source(find_record(feature_slices, row)),
            lambda row: self._get_source(find_record(label_slices, int(label_rows[row]))),
            first_forms,
        )

    def _peek_forms(self) -> list[int]:
        if not self.features.row_count:
            return []
        widths, is_named, ts = (
            np.concatenate(self.features.peek_column(name, _FORM_SAMPLE_SIZE)) for name in ("widths", "is_named", "ts")
        )
        return np.where(is_named, -1, widths)[ts != NO_TIME].tolist()


def _interleave_labels(labels: LabelBatch, inputs: IntArray) -> tuple[LabelBatch, IntArray]:
    """Put labels that are grouped by input into merge order. Also return the row that each came from."""
    targets = np.argsort(inputs, kind="stable")
    sources = np.empty_like(targets)
    sources[targets] = np.arange(len(targets))
    row_errors = {int(targets[row]): error for row, error in labels.row_errors.items()}
    times = labels.ts[sources], labels.kafka_ts[sources], labels.has_time[sources]
    return LabelBatch(labels.id_hashes.take(sources, axis=0), *times, labels.y[sources], row_errors), sources
