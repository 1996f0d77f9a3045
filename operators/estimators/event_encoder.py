"""Converts the events that callers pass to feature rows: by position, or by name as on Kafka."""

import struct
from collections.abc import Callable, Hashable, Mapping, Sized
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from operators.compiled.arrays import FloatArray
from operators.errors import UserError
from operators.features.columns import WINDOW_ROWS
from operators.features.encoder import FeatureEncoder
from operators.features.fields import FlattenedFields


class EventEncoder:
    """The first training events decide between positional and named features. Only training adds columns."""

    def __init__(self, feature_encoder: FeatureEncoder | None = None, feature_count: int | None = None) -> None:
        self.feature_encoder = feature_encoder
        self.feature_count = len(feature_encoder.names) if feature_encoder else feature_count
        self.kept_columns: list[list[int]] = []
        """For each drop that the caller has yet to apply to its state, the indexes of the columns that remain."""
        self._column_indexes: dict[tuple[str, Any], int] = {}
        """By field name and category, which is None for a numeric field. Omits fields of mixed type."""
        self._encoder_version: tuple[int, int] | None = None
        self._get_values: Callable[[Any], tuple[Any, ...]] | None = None
        """Returns an event's values in column order. Set only if every column is numeric."""
        self._row_format = ""

    def encode_event(self, x: Any, is_training: bool) -> FloatArray:
        """Equivalent to `encode_events` on one event, with fast paths for fields that have columns."""
        if type(x) is not dict or not self.feature_encoder:
            return self.encode_events([x], is_training)[0]
        table = self.feature_encoder.table
        if is_training and not table.row_count % WINDOW_ROWS:
            # The first event of a window may drop columns.
            return self._encode_named([x], is_training)[0]
        if self._get_values and len(x) == self.feature_count:
            row = np.empty(len(x))
            try:
                struct.pack_into(self._row_format, row, 0, *self._get_values(x))  # type: ignore[arg-type]
                if is_training:
                    table.row_count += 1
                    if len(table.used_columns) < len(x):
                        table.used_columns.update(range(len(x)))
                return row
            except KeyError, struct.error:
                pass
        self._update_fast_paths(self.feature_encoder, x)
        column_values, other_fields = self._look_up_columns(x)
        if other_fields:
            row = self._encode_named([other_fields], is_training)[0]
        else:
            row = table.fill_values.copy()
            table.row_count += is_training
        for column, value in column_values.items():
            row[column] = value
        if is_training:
            table.used_columns.update(column_values)
        return row

    def encode_events(self, events: Any, is_training: bool) -> FloatArray:
        if hasattr(events, "columns"):
            events = {name: np.asarray(events[name]) for name in events.columns}
        elif hasattr(events, "toarray"):
            events = events.toarray()
        if isinstance(events, Mapping) or (
            isinstance(events, list | tuple) and events and all(isinstance(x, Mapping) for x in events)
        ):
            return self._encode_named(events, is_training)
        return self._encode_positional(events, is_training)

    def _encode_positional(self, events: Any, is_training: bool) -> FloatArray:
        try:
            rows = np.require(events, np.float64, ["C", "W", "A", "E"])
        except (TypeError, ValueError, OverflowError) as error:
            raise UserError(
                f"Features by position must be rows of numbers of equal length ({error}). "
                "Pass categories by name, in dicts or a data frame."
            ) from None
        if rows.shape == (0,):
            return np.empty((0, self.feature_count or 0))
        if rows.ndim != 2:
            raise UserError(f"Features must have one row per event, but their shape is {rows.shape}.")
        if self.feature_encoder:
            raise UserError("This model learnt features by name. Pass dicts or a data frame.")
        if self.feature_count is not None and rows.shape[1] != self.feature_count:
            raise UserError(f"This model learnt {self.feature_count} features, and these events have {rows.shape[1]}.")
        if is_training:
            self.feature_count = rows.shape[1]
        return rows

    def _encode_named(self, events: Any, is_training: bool) -> FloatArray:
        if self.feature_encoder is None and self.feature_count is not None:
            raise UserError("This model learnt features by position. Pass lists or an array.")
        return self._apply_encoder(partial(_encode_fields, events), is_training)

    def _apply_encoder(self, encode: Callable[[FeatureEncoder], FloatArray], is_training: bool) -> FloatArray:
        encoder = self.feature_encoder or FeatureEncoder()
        if not is_training:
            return encode(encoder.create_frozen_view())
        encoder.drops = []
        try:
            return _align_rows(encode(encoder), encoder)
        finally:
            # A batch that is rejected may also have changed the columns.
            self.kept_columns += (drop.kept for drop in encoder.drops)
            self.feature_encoder, self.feature_count = encoder, len(encoder.names)
            if self._encoder_version != (version := (encoder.table.version, len(encoder.type_scores))):
                self._encoder_version, self._column_indexes, self._get_values = version, {}, None

    def _look_up_columns(self, x: dict[Hashable, Any]) -> tuple[dict[int, Any], dict[Hashable, Any]]:
        """Return the values by column, and the remaining fields, which need the feature encoder."""
        column_values, other_fields = {}, {}
        for name, value in x.items():
            is_text = isinstance(value, str)
            column = self._column_indexes.get((str(name), value if is_text else None))
            if column is not None and (is_text or isinstance(value, float) or _is_float_sized_integer(value)):
                column_values[column] = 1.0 if is_text else value
            elif value is not None:
                other_fields[name] = value
        return column_values, other_fields

    def _update_fast_paths(self, encoder: FeatureEncoder, x: Mapping[Hashable, Any]) -> None:
        if not self._column_indexes:
            indexes = encoder.table.indexes
            mixed_names = {name for name in encoder.type_scores if (name, None) in indexes}
            self._column_indexes = {column: index for column, index in indexes.items() if column[0] not in mixed_names}
        if self._get_values is None and len(x) == self.feature_count and len(x) > 1:
            names = {self._column_indexes.get((str(name), None)): name for name in x}
            if names.keys() == set(range(len(x))):
                self._row_format = f"{len(x)}d"
                self._get_values = itemgetter(*(names[column] for column in range(len(x))))


def count_rows(columns: Mapping[Any, Any]) -> int:
    lengths = {
        len(values) if isinstance(values, Sized) and not isinstance(values, str) else -1 for values in columns.values()
    }
    if len(lengths) != 1 or -1 in lengths:
        raise UserError("Columns by name must have equal length. For one event, use the methods ending in _one.")
    return lengths.pop()


def _encode_fields(events: Any, encoder: FeatureEncoder) -> FloatArray:
    if isinstance(events, Mapping):
        return encoder.encode_columns(events, count_rows(events))[0]
    fields = FlattenedFields()
    fields.add_maps([dict(x) for x in events], np.arange(len(events)))
    return encoder.encode_fields(fields, len(events))[0]


def _align_rows(rows: FloatArray, encoder: FeatureEncoder) -> FloatArray:
    """Give all rows the encoder's final columns, if it dropped any within the batch."""
    if not encoder.drops:
        return rows
    columns, aligned = np.arange(len(encoder.names)), np.tile(encoder.fill_values, (len(rows), 1))
    end = len(rows)
    for start, kept in [*((drop.row, drop.kept) for drop in reversed(encoder.drops)), (0, [])]:
        aligned[start:end, : len(columns)] = rows[start:end, columns]
        columns, end = np.array(kept, np.int64)[columns[columns < len(kept)]], start
    # A row is padded with NaN for the columns that were added after it.
    return np.where(np.isnan(aligned), encoder.fill_values, aligned)


def _is_float_sized_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and abs(int(value)) < 1e308
