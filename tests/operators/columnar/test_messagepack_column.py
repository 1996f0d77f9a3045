import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from operators.columnar.messagepack_column import PADDING_BYTES, MessagePackColumn

SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary(max_size=300)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.lists(SCALARS), min_size=1), st.integers(0, 20), st.integers(0, 20))
def test_concatenation_and_slicing_match_list(parts, start, end):
    rows = [*part for part in parts]
    column = MessagePackColumn.concatenate([MessagePackColumn.from_values(part) for part in parts])
    assert [column[row] for row in range(len(column))] == rows
    assert list(MessagePackColumn.concatenate([column[start:end], column[end:]])) == rows[start:end] + rows[end:]


@pytest.mark.parametrize("row_count", [2**16 - PADDING_BYTES - 1, 2**16 - PADDING_BYTES])
def test_lengths_around_the_array_32_header_boundary(row_count):
    column = MessagePackColumn.from_values(range(row_count))
    assert (list(column), column[-1]) == (list(range(row_count)), row_count - 1)
