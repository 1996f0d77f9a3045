"""Flattens nested values into named numeric and text fields."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, compress, pairwise, repeat
from numbers import Real
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from operators import limits
from operators.compiled.arrays import Array, FloatArray, IntArray

_BUILTIN_NUMBER_TYPES = {float, int, bool, type(None)}
_DECIMAL_PATTERN = r"[-+]?[0-9]*\.[0-9]+(?:[eE][-+]?[0-9]+)?"
_MISSING_PATTERN = r"|NaN|-?Infinity|[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:.*)?"
_match_non_category = re.compile(f"({_DECIMAL_PATTERN})|{_MISSING_PATTERN}").fullmatch


class NumericField(NamedTuple):
    name: str
    rows: IntArray
    values: FloatArray
    """All finite."""


class TextField(NamedTuple):
    name: str
    rows: IntArray
    """Ascending. A row repeats once per text in its list."""
    values: Sequence[str]


def _select_all(name: str, is_leaf: bool) -> bool:
    return True


@dataclass
class FlattenedFields:
    """A batch's values by dotted field name. Nulls, times and binary values are omitted.

    `is_selected(name, is_leaf)` chooses the fields to keep, and the maps and lists to descend into.
    """

    is_selected: Callable[[str, bool], bool] = _select_all
    numbers: list[NumericField] = field(default_factory=list)
    texts: list[TextField] = field(default_factory=list)
    too_deep_rows: set[int] = field(default_factory=set)

    def add_maps(self, maps: Sequence[dict[Any, Any]], rows: IntArray, prefix: str = "", depth: int = 0) -> None:
        for key, key_rows, values in _transpose_maps(maps, rows):
            self.add_field(f"{prefix}{key}", values, key_rows, depth + 1)

    def add_field(self, name: str, values: Sequence[Any] | Array, rows: IntArray, depth: int = 1) -> None:
        if not self.is_selected(name, False):
            return
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "fiub":
            self._add_numbers(name, values, rows)
            return
        values = list(values)
        value_types = set(map(type, values))
        if value_types <= _BUILTIN_NUMBER_TYPES:
            self._add_numbers(name, values, rows)
        elif len(value_types) == 1:
            self._add_values_of_type(value_types.pop(), name, values, rows, depth)
        else:
            for value_type in value_types:
                mask = [type(value) is value_type for value in values]
                self._add_values_of_type(value_type, name, list(compress(values, mask)), rows[mask], depth)

    def split_rows(self, bounds: Sequence[int]) -> list[FlattenedFields]:
        """Return the fields of the rows before, between and after the ascending `bounds`. Rows keep their numbers."""
        if not bounds:
            return [self]
        parts, edges = [FlattenedFields() for _ in range(len(bounds) + 1)], np.array(bounds)
        for values in chain[NumericField | TextField](self.numbers, self.texts):
            ends = pairwise([0, *values.rows.searchsorted(edges).tolist(), len(values.rows)])
            for part, (start, end) in zip(parts, ends, strict=True):
                if start < end and isinstance(values, NumericField):
                    part.numbers.append(NumericField(values.name, values.rows[start:end], values.values[start:end]))
                elif start < end and isinstance(values, TextField):
                    part.texts.append(TextField(values.name, values.rows[start:end], values.values[start:end]))
        return parts

    def _add_values_of_type(self, value_type: type, name: str, values: list[Any], rows: IntArray, depth: int) -> None:
        if issubclass(value_type, str):
            self._add_texts(name, values, rows)
        elif value_type is UUID:
            self._add_texts(name, list(map(str, values)), rows)
        elif issubclass(value_type, Real | Decimal | np.bool_):
            self._add_numbers(name, values, rows)
        elif issubclass(value_type, Mapping | list | tuple | np.ndarray):
            if depth >= limits.MAX_DEPTH:
                self.too_deep_rows.update(rows.tolist())
            elif issubclass(value_type, Mapping):
                maps = values if value_type is dict else list(map(dict, values))
                self.add_maps(maps, rows, f"{name}.", depth)
            else:
                self._add_lists(name, values, rows, depth)

    def _add_numbers(self, name: str, values: Sequence[Any] | Array, rows: IntArray) -> None:
        if self.is_selected(name, True):
            numbers = convert_to_floats(values)
            is_finite = np.isfinite(numbers)
            if not is_finite.all():
                rows, numbers = rows[is_finite], numbers[is_finite]
            if len(rows):
                self.numbers.append(NumericField(name, rows, numbers))

    def _add_texts(self, name: str, texts: list[str], rows: IntArray) -> None:
        """Decimal text ("12.50") is a number, as amounts often are. The encoder decides on digits alone ("5411")."""
        if not self.is_selected(name, True):
            return
        matches = filter(None, map(_match_non_category, set(texts)))
        non_categories = {match.string: float(match[1] or "nan") for match in matches}
        if non_categories:
            self._add_numbers(name, list(map(non_categories.get, texts)), rows)
            mask = [text not in non_categories for text in texts]
            texts, rows = list(compress(texts, mask)), rows[mask]
        if texts:
            self.texts.append(TextField(name, rows, texts))

    def _add_lists(self, name: str, lists: list[Any], rows: IntArray, depth: int) -> None:
        """Texts in a list are unordered tags. Other items are named by index."""
        is_rectangular = len(set(map(len, lists))) == 1
        if is_rectangular and _BUILTIN_NUMBER_TYPES.issuperset(map(type, chain.from_iterable(lists))):
            for index, column in enumerate(zip(*lists, strict=True)):
                self.add_field(f"{name}.{index}", column, rows, depth + 1)
            return
        tags = [[item for item in items if _is_tag(item)] for items in lists]
        self._add_texts(name, [*row_tags for row_tags in tags], np.repeat(rows, list(map(len, tags))))
        indexed_items = [{index: item for index, item in enumerate(items) if not _is_tag(item)} for items in lists]
        self.add_maps(indexed_items, rows, f"{name}.", depth)


def convert_to_floats(values: Sequence[Any] | Array) -> FloatArray:
    """None, and an integer too large for a float, become NaN."""
    try:
        if isinstance(values, np.ndarray):
            return np.asarray(values, np.float64)
        return np.fromiter(values, np.float64, len(values))
    except OverflowError:
        bounded = [value if value is None or abs(value) < 1e308 else None for value in values]
        return np.array(bounded, np.float64)


def _is_tag(item: Any) -> bool:
    return isinstance(item, str) and not _match_non_category(item)


def _transpose_maps(maps: Sequence[dict[Any, Any]], rows: IntArray) -> Iterator[tuple[Any, IntArray, list[Any]]]:
    """Yield each key with its rows and values, in time linear in the number of values present."""
    keys = sorted(set().union(*maps), key=repr)
    if len(keys) * len(maps) <= 4 * sum(map(len, maps)):
        for key in keys:
            yield key, rows, list(map(dict.get, maps, repeat(key)))
        return
    indexes_by_key = defaultdict(list)
    for index, entries in enumerate(maps):
        for key in entries:
            indexes_by_key[key].append(index)
    for key in keys:
        yield key, rows[indexes_by_key[key]], [maps[index][key] for index in indexes_by_key[key]]
