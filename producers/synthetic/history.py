"""A single-key stream in memory, which can sample held-out test points at any step."""

import numpy as np

from operators.compiled.arrays import IntArray
from producers.synthetic.stream import Points, PopulationSegment, Stream, generate_segments


class History:
    """`x` and `y` are the events of `create_synthetic_source` with the same seed and one key."""

    def __init__(self, stream: Stream, seed: int, length: int | None = None) -> None:
        self.length = length or stream.default_length
        self.change_points = stream.get_change_points(self.length)
        self.segments: list[PopulationSegment] = []
        self._rng = np.random.default_rng([seed, 1])
        parts = []
        for segment, points in generate_segments(stream, seed, key_count=1):
            self.segments.append(segment)
            parts.append(points)
            if segment.steps.stop >= self.length:
                break
        x, y = _concatenate_points(parts)
        self.x, self.y = x[: self.length], y[: self.length]

    def draw_test_points(self, steps: IntArray, count: int) -> Points:
        """Sample `count` new points from the population at each of the ascending `steps`."""
        groups = np.split(steps, np.searchsorted(steps, [segment.steps.start for segment in self.segments[1:]]))
        pairs = zip(self.segments, groups, strict=True)
        parts = [segment.draw_points(self._rng, group, count) for segment, group in pairs if len(group)]
        return _concatenate_points(parts)


def _concatenate_points(parts: list[Points]) -> Points:
    return np.concatenate([x[0] for x, _ in parts]), np.concatenate([y[0] for _, y in parts])
