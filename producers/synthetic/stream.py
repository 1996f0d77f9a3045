"""The base class of synthetic streams, which define a population for each key and step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import ClassVar, Literal

import numpy as np
from numpy.random import Generator

from operators.compiled.arrays import FloatArray, IntArray

Drift = Literal["static", "gradual", "jumps", "both"]
type Points = tuple[FloatArray, IntArray]
"""Features and class indexes. The features have one additional, last axis."""

_MAX_STEP = 1 << 62
MAX_SEGMENT_STEPS = 1000
_MAX_SEGMENT_ELEMENTS = 1 << 18


@dataclass(frozen=True)
class PopulationSegment:
    """The populations over consecutive steps with no jump between them.

    `draw_points(rng, steps, count)` returns points of shape (keys, steps, count) for any subset of `steps`.
    """

    steps: range
    draw_points: Callable[[Generator, IntArray, int], Points]


@dataclass(frozen=True, kw_only=True)
class Stream(ABC):
    """Steps are numbered from 0, and each key has one event per step."""

    name: ClassVar[str]
    default_length: ClassVar[int] = 10_000

    @property
    def feature_count(self) -> int:
        return 2

    @abstractmethod
    def get_jump_steps(self) -> range:
        """Return the unbounded range of steps at which the population changes abruptly."""

    @abstractmethod
    def generate_populations(self, rng: Generator, key_count: int) -> Iterator[PopulationSegment]:
        """Yield consecutive segments indefinitely, from step 0."""

    def validate_key_count(self, key_count: int) -> None:  # noqa: B027
        """Raise `UserError` if the populations would not fit in memory."""

    def get_change_points(self, steps: int) -> list[int]:
        jump_steps = self.get_jump_steps()
        return list(range(jump_steps.start, min(steps, jump_steps.stop), jump_steps.step))

    def split_steps(self, key_count: int) -> Iterator[range]:
        """Yield ranges of bounded size that cross neither a jump nor a multiple of `MAX_SEGMENT_STEPS`."""
        length = min(MAX_SEGMENT_STEPS, max(1, _MAX_SEGMENT_ELEMENTS // (key_count * self.feature_count)))
        jump_steps, start = iter(self.get_jump_steps()), 0
        jump = next(jump_steps, _MAX_STEP)
        for block in count(1):
            while start < block * MAX_SEGMENT_STEPS:
                stop = min(start + length, block * MAX_SEGMENT_STEPS, jump)
                yield range(start, stop)
                start = stop
                if start == jump:
                    jump = next(jump_steps, _MAX_STEP)


def make_periodic_steps(period: int, first: int | None = None) -> range:
    return range(period if first is None else first, _MAX_STEP, period)


def generate_segments(stream: Stream, seed: int, key_count: int) -> Iterator[tuple[PopulationSegment, Points]]:
    """Yield each segment and its events, of shape (keys, steps). Sampling test points does not alter them."""
    population_rng, event_rng = np.random.default_rng(seed).spawn(2)
    for segment in stream.generate_populations(population_rng, key_count):
        x, y = segment.draw_points(event_rng, np.arange(segment.steps.start, segment.steps.stop), 1)
        yield segment, (x[:, :, 0], y[:, :, 0])
