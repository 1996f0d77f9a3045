import mmh3
from hypothesis import given, settings
from hypothesis import strategies as st

from operators.serde.hashing import hash_texts

ITEMS = st.integers(-(2**63), 2**64 - 1) | st.text(max_size=300) | st.binary(max_size=40)


@settings(derandomize=True, deadline=None)
@given(st.lists(ITEMS, max_size=20))
def test_hashes_match_murmur3_of_the_text(items):
    texts = [item if isinstance(item, bytes) else str(item).encode() for item in items]
    assert hash_texts(items).tolist() == [list(mmh3.hash64(text, signed=False)) for text in texts]
