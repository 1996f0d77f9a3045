"""Selects the fields of a record that are features, and encodes them as rows."""

import re
from collections.abc import Callable
from decimal import Decimal
from fnmatch import translate
from itertools import chain, compress
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from operators import limits
from operators.columnar.batches import RowError
from operators.compiled.arrays import Array, FloatArray
from operators.features.encoder import FeatureEncoder
from operators.features.fields import FlattenedFields, convert_to_floats
from operators.serde.documents import TOO_DEEP_MESSAGE, Document, get_nested_field
from operators.serde.fast_path import StandardBatch
from operators.serde.record_format import RecordFormat
from operators.serde.row_errors import DeserializationError, RowErrors, convert_column, format_value

_NUMBER_TYPES = {float, int, bool, Decimal, type(None)}
_NumberLists = list[Annotated[list[float | int | None], Meta(min_length=1, max_length=limits.MAX_COLUMNS)]]
_NON_FINITE_TEXTS = ("NaN", "Infinity", "-Infinity")


class FieldSelector:
    def __init__(self, format: RecordFormat) -> None:
        self._field = format.resolved_features_field
        self._uses_whole_record = format.uses_whole_record
        self._matches_include = compile_patterns(format.include) if format.include else None
        self._matches_exclude = compile_patterns(format.exclude)
        # These fields are features only if `include` names them exactly.
        reserved = {format.id_field, format.time_field, format.resolved_key_field}
        reserved |= {format.resolved_label_id_field, format.resolved_label_time_field}
        reserved |= {format.label_field, format.label_field.rpartition(".")[2]}
        # The standard names are not reserved within the features field, where y may be a coordinate.
        reserved |= {f"{self._field}.{name}" for name in reserved - {"id", "ts", "y", None}}
        self._reserved = reserved - {*format.include, *(f"{self._field}.{name}" for name in format.include)}

    def encode_documents(
        self, documents: list[Document], encoder: FeatureEncoder, row_errors: RowErrors
    ) -> tuple[FloatArray, Array, Array]:
        """Return `x`, `widths` and `is_named`. A row with an error adds no column to `encoder`."""
        containers = [None] * len(documents) if self._field == "." else get_nested_field(documents, self._field)
        container_types = set(map(type, containers))
        all_named = list not in container_types if self._uses_whole_record else container_types <= {dict}
        lists = [] if all_named else self._extract_lists(containers, row_errors)
        if lists and dict not in container_types and not self._uses_whole_record:
            encoder.skip_rows(len(lists))
            return *pad_lists(lists), np.zeros(len(lists), np.bool_)
        fields = self._flatten_maps(documents, containers, row_errors)
        if fields.too_deep_rows:
            row_errors.update(dict.fromkeys(fields.too_deep_rows, RowError(TOO_DEEP_MESSAGE)))
            fields = self._flatten_maps(documents, containers, row_errors)
        x, widths = encoder.encode_fields(fields, len(documents))
        if any(lists):
            padded, lengths = pad_lists(lists, x.shape[1])
            is_named = lengths == 0
            padded[is_named, : x.shape[1]] = x[is_named]
            return padded, np.where(is_named, widths, lengths), is_named
        return x, widths, np.ones(len(x), np.bool_)

    def encode_standard_batch(
        self, batch: StandardBatch, encoder: FeatureEncoder, row_errors: RowErrors
    ) -> tuple[FloatArray, Array, Array]:
        """Like `encode_documents`, for the output of the fast path decoder."""
        x, fields = batch.x, FlattenedFields(self._is_nested_field_selected)
        if not batch.names:
            encoder.skip_rows(len(x))
            return x, np.full(len(x), x.shape[1], np.int32), np.zeros(len(x), np.bool_)
        rows = np.delete(np.arange(len(x)), list(row_errors))
        columns = zip(batch.names, x[rows].T, batch.text_indexes[rows].T, strict=True)
        for name, numbers, text_indexes in columns:
            fields.add_field(name, numbers, rows)
            if (is_text := text_indexes >= 0).any():
                fields.add_field(name, batch.scalars[text_indexes[is_text]], rows[is_text])
        return *encoder.encode_fields(fields, len(x)), np.ones(len(x), np.bool_)

    def _extract_lists(self, containers: list[Any], row_errors: RowErrors) -> list[list[Any]]:
        lists: list[list[Any]] = convert_column(self._convert_list, containers, [], row_errors, _NumberLists)
        for row in row_errors:
            lists[row] = []
        return lists

    def _convert_list(self, container: Any) -> list[Any]:
        if type(container) is list:
            if not 0 < len(container) <= limits.MAX_COLUMNS:
                raise DeserializationError(
                    f"bad features: a list of {len(container)} numbers, not 1 to {limits.MAX_COLUMNS}"
                )
            is_numeric = _NUMBER_TYPES.issuperset(map(type, container))
            return container if is_numeric else list(map(self._convert_number, container))
        if type(container) is dict or self._uses_whole_record:
            return []
        if container is None:
            raise DeserializationError(f"no features: the field {self._field!r} is missing; see features-field")
        raise DeserializationError(f"bad features: {self._field!r} is {format_value(container)}, not a list or a map")

    def _convert_number(self, item: Any) -> Any:
        if type(item) in _NUMBER_TYPES:
            return item
        if item in _NON_FINITE_TEXTS:
            return None
        raise DeserializationError(
            f"bad features: the list {self._field!r} holds {format_value(item)}, which is not a number"
        )

    def _flatten_maps(self, documents: list[Document], containers: list[Any], row_errors: RowErrors) -> FlattenedFields:
        is_map = np.array([type(container) is dict for container in containers], bool)
        is_top_level = np.zeros(len(containers), bool)
        if self._uses_whole_record:
            is_top_level = np.array([type(container) is not list for container in containers], bool) & ~is_map
        is_map[list(row_errors)] = is_top_level[list(row_errors)] = False
        fields = FlattenedFields(self._is_nested_field_selected)
        fields.add_maps(list(compress(containers, is_map.tolist())), np.flatnonzero(is_map))
        fields.is_selected = lambda name, is_leaf: self._is_field_selected(name, name, is_leaf)
        fields.add_maps(list(compress(documents, is_top_level.tolist())), np.flatnonzero(is_top_level))
        return fields

    def _is_nested_field_selected(self, name: str, is_leaf: bool) -> bool:
        return self._is_field_selected(name, f"{self._field}.{name}", is_leaf)

    def _is_field_selected(self, name: str, path: str, is_leaf: bool) -> bool:
        if path in self._reserved or self._matches_exclude(name) or self._matches_exclude(path):
            return False
        if not is_leaf or self._matches_include is None:
            return True
        return bool(self._matches_include(name) or self._matches_include(path))


def pad_lists(lists: list[list[Any]], min_width: int = 0) -> tuple[FloatArray, Array]:
    """Return `lists` as a matrix, with NaN for absent and non-finite values, and their lengths."""
    lengths = np.fromiter(map(len, lists), np.int32, len(lists))
    numbers = convert_to_floats(list(chain.from_iterable(lists)))
    numbers[np.isinf(numbers)] = np.nan
    width = max(int(lengths.max()), min_width)
    if len(numbers) == len(lists) * width:
        return numbers.reshape(len(lists), width), lengths
    x = np.full((len(lists), width), np.nan)
    x[np.arange(width) < lengths[:, None]] = numbers
    return x, lengths


def compile_patterns(patterns: tuple[str, ...]) -> Callable[[str], re.Match[str] | None]:
    """Return a function that matches these glob patterns, and any field nested under them."""
    globs = [pattern.replace("[", "[[]") + suffix for pattern in patterns for suffix in ("", ".*")]
    return re.compile("|".join(map(translate, globs)) or "(?!)").match
