"""Numbers a partition's keys in order of first appearance."""

from itertools import repeat

import numpy as np

from operators.columnar.dictionary_column import DictionaryColumn
from operators.compiled.arrays import Array

NO_KEY = 0
OVER_LIMIT, _UNKNOWN = -1, -2


class KeyIndex(dict[bytes | None, int]):
    """A dict, so that looking up a known key costs no Python call."""

    def __init__(self) -> None:
        self.max_keys = 0
        self.keys_by_index: list[bytes | None] = []
        self.add_keys([None])

    def add_keys(self, keys: list[bytes | None]) -> None:
        """Raise ValueError unless all are new."""
        self.update(zip(keys, range(len(self), len(self) + len(keys)), strict=True))
        self.keys_by_index += keys
        if len(self) != len(self.keys_by_index):
            raise ValueError("keys has a duplicate")

    def encode_keys(self, keys: DictionaryColumn[bytes | None]) -> Array:
        """Return each row's key index, adding new keys. One past `max_keys` gets `OVER_LIMIT`."""
        value_indexes = np.fromiter(map(self.get, keys.values, repeat(_UNKNOWN)), np.int32, len(keys.values))
        indexes = value_indexes.take(keys.codes)
        if len(indexes) and value_indexes.min() == _UNKNOWN:
            new_rows = np.flatnonzero(indexes == _UNKNOWN)
            indexes[new_rows] = list(map(self.__getitem__, keys[new_rows]))
        return indexes

    def __missing__(self, key: bytes) -> int:
        if len(self) > self.max_keys:
            return OVER_LIMIT
        self.keys_by_index.append(key)
        return self.setdefault(key, len(self))
