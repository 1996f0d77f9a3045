"""Converts events to feature rows for a model from an app, with that app's field selection."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from operators.compiled.arrays import FloatArray
from operators.estimators.event_encoder import EventEncoder, count_rows
from operators.features.encoder import FeatureEncoder
from operators.inference.predictor import Predictor
from operators.serde.documents import Document, get_nested_field
from operators.serde.record_format import RecordFormat


class RecordEncoder(EventEncoder):
    """Accepts whole records, as on the features topic, and also the bare contents of their features field."""

    def __init__(self, predictor: Predictor, feature_encoder: FeatureEncoder | None, feature_count: int) -> None:
        super().__init__(feature_encoder, feature_count)
        self._predictor, record_format = predictor, predictor.record_format
        self._features_field = record_format.resolved_features_field
        self._has_field_settings = record_format != RecordFormat()
        self._uses_whole_record = record_format.uses_whole_record

    def encode_event(self, x: Any, is_training: bool) -> FloatArray:
        if type(x) is dict and self._needs_selection(x):
            return self._encode_named([x], is_training)[0]
        return super().encode_event(x, is_training)

    def _encode_named(self, events: Any, is_training: bool) -> FloatArray:
        is_columnar = isinstance(events, Mapping)
        if not any(map(self._needs_selection, [events] if is_columnar else events)):
            return super()._encode_named(events, is_training)
        if is_columnar:
            count_rows(events)
            events = [zip(events, values, strict=True) for values in zip(*events.values(), strict=True)]
        records = [self._to_record(dict(event)) for event in events]
        if self.feature_encoder is None:
            return self._predictor.encode_records(records, None, self.feature_count or 0)
        return self._apply_encoder(partial(self._predictor.select_features, records), is_training)

    def _needs_selection(self, fields: Mapping[Any, Any]) -> bool:
        """With the default settings, selection keeps all bare features, so they can take the fast paths."""
        return self._has_field_settings or self._features_field in fields

    def _to_record(self, event: Document) -> Document:
        return event if self._uses_whole_record or self._is_record(event) else {self._features_field: event}

    def _is_record(self, event: Document) -> bool:
        if not isinstance(get_nested_field([event], self._features_field)[0], dict | list):
            return False
        if get_nested_field([event], self._predictor.record_format.id_field)[0] is not None:
            return True
        # Without an id, `event` is bare if the model has a nested feature named like the features field.
        prefixes = f"{self._features_field}.", f"{self._features_field}["
        column_names = self.feature_encoder.names if self.feature_encoder else ()
        return not any(name.startswith(prefixes) for name in column_names)
