"""A synthetic stream as an event source."""

import time
import zlib
from collections.abc import Iterator

import numpy as np

from operators.errors import UserError
from producers.source import EventBatch, Source
from producers.synthetic.stream import Points, Stream, generate_segments

START_TS = 946_684_800_000
"""2000-01-01, in epoch milliseconds."""
_BATCH_ELEMENT_COUNT = 1 << 17


def create_synthetic_source(
    stream: Stream, events: int | None = None, keys: int = 1, seed: int = 0, interval: int = 1000
) -> Source:
    """Keys are round-robin: event i is step i // keys of key i % keys. `interval` is in milliseconds."""
    event_count = stream.default_length if events is None else events
    stream.validate_key_count(keys)
    if interval < 1:
        raise UserError("--interval must be at least 1ms, so that each event has a distinct timestamp.")
    if START_TS + event_count * interval > time.time() * 1000:
        raise UserError(
            f"{event_count:,} events, {interval:,} ms apart from 2000-01-01, would end in the future. "
            "Lower --events or --interval."
        )
    # The prefix keeps another seed or stream in the same app from being discarded as duplicates.
    id_prefix = f"{zlib.crc32(repr((stream, keys, seed)).encode()):08x}-"
    key_names = np.array([f"{stream.name}-{key}".encode() for key in range(keys)], dtype=object)

    def read_batches() -> Iterator[EventBatch]:
        first_index = 0
        for x, y in _interleave_keys(stream, seed, keys, event_count):
            indexes = np.arange(first_index, first_index + len(y))
            ids = [f"{id_prefix}{index}" for index in range(first_index, first_index + len(y))]
            yield EventBatch(ids, START_TS + indexes * interval, key_names[indexes % keys].tolist(), x, y.tolist())
            first_index += len(y)

    return Source(stream.name, read_batches, event_count)


def _interleave_keys(stream: Stream, seed: int, keys: int, remaining_count: int) -> Iterator[Points]:
    x_parts, y_parts, buffered_count = [], [], 0
    for _, (x, y) in generate_segments(stream, seed, keys):
        x_parts.append(x.swapaxes(0, 1).reshape(-1, stream.feature_count))
        y_parts.append(y.T.ravel())
        buffered_count += y.size
        if buffered_count >= remaining_count or buffered_count * stream.feature_count >= _BATCH_ELEMENT_COUNT:
            yield np.concatenate(x_parts)[:remaining_count], np.concatenate(y_parts)[:remaining_count]
            x_parts, y_parts, buffered_count, remaining_count = [], [], 0, remaining_count - buffered_count
            if remaining_count <= 0:
                return
