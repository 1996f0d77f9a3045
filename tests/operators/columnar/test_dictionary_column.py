import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from operators.columnar.dictionary_column import DictionaryColumn

SCALARS = st.none() | st.booleans() | st.integers(-3, 300) | st.text("a1", max_size=40) | st.binary(max_size=2)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(SCALARS), st.lists(SCALARS), st.slices(30))
def test_column_matches_list_and_stores_each_value_once(rows, other_rows, row_slice):
    column = DictionaryColumn.from_values(rows)
    assert list(map(repr, column.values)) == list(dict.fromkeys(map(repr, rows)))
    concatenated = DictionaryColumn.concatenate([column[row_slice], DictionaryColumn.from_values(other_rows), column])
    assert repr(list(concatenated)) == repr(rows[row_slice] + other_rows + rows)
    mask = np.arange(len(rows)) % 3 == 0
    assert list(column.replace_with_none(mask)) == [None if index % 3 == 0 else row for index, row in enumerate(rows)]
