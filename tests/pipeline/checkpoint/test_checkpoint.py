"""The writer and the reader, over a log that is compacted after every commit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from operators.errors import UserError
from pipeline.checkpoint import codec, reader, writer
from pipeline.checkpoint.codec import CorruptStateError
from pipeline.checkpoint.writer import CheckpointWriter


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(writer, "CHUNK_BYTES", 100)
    monkeypatch.setattr(writer, "MIN_CHANGELOG_BYTES", 300)
    monkeypatch.setattr(writer, "MAX_CHUNKS_PER_COMMIT", 3)


class RecentNumbers:
    """A state that is the last 50 numbers it was given."""

    def __init__(self, topic):
        self.topic, self.numbers, self.checkpoint = topic, [], CheckpointWriter()
        if stored := reader.read_checkpoint(dict(topic)):
            parts = [
                stored.sections["numbers"],
                *(b"".join(chunk.data for chunk in commit) for commit in stored.commits),
            ]
            self.numbers, self.checkpoint = ([*codec.decode(part).tolist() for part in parts][-50:], stored.writer)

    def commit_numbers(self, numbers):
        self.numbers = [*self.numbers, *numbers][-50:]
        records = self.checkpoint.append_changelog(np.array(numbers), 0.0)
        if self.checkpoint.is_snapshot_due:
            self.checkpoint.begin_snapshot({"numbers": np.array(self.numbers), "other": "section"}, 0)
        for key, value in [*records, *self.checkpoint.continue_snapshot()]:
            self.topic[key] = value
            if value is None:
                del self.topic[key]


def write_topic(commits=20):
    state = RecentNumbers({})
    for index in range(commits):
        state.commit_numbers(list(range(index, index + 60)))
    return state.topic


def test_a_crash_after_any_commit_loses_nothing_and_the_keys_level_off():
    rng, topic = np.random.default_rng(0), {}
    state, interrupted = RecentNumbers(topic), 0
    for _ in range(1500):
        state.commit_numbers(rng.integers(1000, size=rng.integers(1, 60)).tolist())
        restored = RecentNumbers(topic)
        assert restored.numbers == state.numbers
        if rng.random() < 0.1:
            interrupted += state.checkpoint.is_writing_snapshot
            state = restored
    assert interrupted > 5
    assert len(topic) < 60


def test_any_needed_record_that_is_lost_or_changed_is_noticed():
    topic = write_topic()
    whole = RecentNumbers(topic)
    last_commit = whole.checkpoint.sequence
    for key, value in topic.items():
        with pytest.raises(CorruptStateError):
            RecentNumbers(topic | {key: value[:-1] + bytes([value[-1] ^ 1])})
        try:
            partial = RecentNumbers({item: kept for item, kept in topic.items() if item != key})
        except CorruptStateError:
            continue
        assert partial.numbers == whole.numbers or partial.checkpoint.sequence < last_commit


def test_a_later_format_is_refused():
    with pytest.raises(UserError, match="later release"):
        reader.read_checkpoint({b"manifest": b"\x81\xa7version\x03"})


def test_arrays_of_every_kind_come_back_whole_and_writable():
    rows = np.zeros(3, [("a", np.int64), ("b", np.int8, 2)])
    tree = {"rows": rows, "none": np.empty((0, 4)), "strided": np.arange(6.0)[::2], 7: [b"x", None]}
    decoded = codec.decode(b"".join(codec.encode(tree)))
    assert repr(decoded) == repr(tree)
    assert decoded["rows"].flags.writeable


ENCODED = b"".join(codec.encode({"rows": np.zeros(3, [("a", np.int64)]), "x": np.ones((2, 2))}))


@settings(derandomize=True, deadline=None, max_examples=500)
@given(
    st.lists(st.tuples(st.integers(0, len(ENCODED) - 1), st.integers(0, 255)), min_size=1, max_size=3),
    st.integers(0, 200),
)
def test_damaged_bytes_never_ask_for_more_memory_than_their_length(changes, length):
    data = bytearray(ENCODED)
    for index, byte in changes:
        data[index] = byte
    try:
        decoded = codec.decode(bytes(data[:length]))
    except CorruptStateError:
        return
    values = decoded.values() if isinstance(decoded, dict) else [decoded]
    assert sum(item.nbytes for item in values if isinstance(item, np.ndarray)) <= length


def test_zeros_are_left_out_and_every_bit_comes_back():
    x = np.zeros((101, 67))
    x[::7, 3], x[5, :3] = 1.5, [np.nan, -0.0, -np.inf]
    tree = {"x": x, "dense": np.arange(1.0, 9.0), "none": np.empty((0, 4))}
    encoded = b"".join(codec.encode(tree, drop_zeros=True))
    assert len(encoded) < x.nbytes / 30
    for name, decoded in codec.decode(encoded).items():
        assert (decoded.shape, decoded.tobytes()) == (tree[name].shape, tree[name].tobytes())
