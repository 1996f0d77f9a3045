"""Streams with a simple concept: those of sections 3 and 4.3, and the slides' continuous XOR."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from operators.compiled.arrays import FloatArray, IntArray
from producers.synthetic.stream import Drift, Points, PopulationSegment, Stream, make_periodic_steps


@dataclass(frozen=True, kw_only=True)
class Concept(Stream):
    """The concept depends only on the step, so all keys share it. Their points are sampled independently."""

    jump_every: int = 1000

    @abstractmethod
    def sample_points(self, rng: Generator, steps: IntArray) -> Points:
        """Sample one point per element of `steps`, whose shape is (keys, steps, count)."""

    def get_jump_steps(self) -> range:
        return make_periodic_steps(self.jump_every)

    def generate_populations(self, rng: Generator, key_count: int) -> Iterator[PopulationSegment]:
        def draw_points(rng: Generator, steps: IntArray, count: int) -> Points:
            return self.sample_points(rng, np.broadcast_to(steps[:, None], (key_count, len(steps), count)))

        return (PopulationSegment(steps, draw_points) for steps in self.split_steps(key_count))


@dataclass(frozen=True, kw_only=True)
class Stagger(Concept):
    """Size, colour and shape, each 1, 2 or 3, labelled by three rules in a cycle."""

    name = "stagger"
    default_length = 1200
    jump_every: int = 400

    @property
    def feature_count(self) -> int:
        return 3

    def sample_points(self, rng: Generator, steps: IntArray) -> Points:
        x = rng.integers(1, 4, (*steps.shape, 3))
        small, red, green, circle = x[..., 0] == 1, x[..., 1] == 1, x[..., 1] == 2, x[..., 2] == 2
        y = np.choose(steps // self.jump_every % 3, [small & red, green | circle, ~small])
        return x.astype(np.float64), y.astype(np.int64)


@dataclass(frozen=True, kw_only=True)
class MovingHyperplane(Concept):
    """Uniform points in the unit square, divided by a line that rotates about its corner at the origin."""

    name = "hyperplane"
    default_length = 7200
    degrees: float = 1.0

    def get_jump_steps(self) -> range:
        return range(0)

    def sample_points(self, rng: Generator, steps: IntArray) -> Points:
        x = rng.random((*steps.shape, 2))
        angle = np.radians(steps[:1, :, :1] * self.degrees)
        return x, (x[..., 0] * np.cos(angle) + x[..., 1] * np.sin(angle) > 0).astype(np.int64)


@dataclass(frozen=True, kw_only=True)
class Reversing(Concept):
    """Two equally likely regions, whose labels swap at each jump."""

    alternate: bool = False
    """Alternate the classes instead of sampling each label uniformly."""

    def _sample_labels_and_regions(self, rng: Generator, steps: IntArray) -> tuple[IntArray, IntArray]:
        y = (steps + np.arange(steps.shape[-1])) % 2 if self.alternate else rng.integers(0, 2, steps.shape)
        return y, y ^ (steps // self.jump_every % 2)


@dataclass(frozen=True, kw_only=True)
class LabelFlip(Reversing):
    """Equation 4: N((3, 3), I) against N((−3, −3), I)."""

    name = "flip"
    default_length = 30
    jump_every: int = 15

    def sample_points(self, rng: Generator, steps: IntArray) -> Points:
        y, region = self._sample_labels_and_regions(rng, steps)
        return rng.standard_normal((*steps.shape, 2)) + (3 - 6 * region)[..., None], y


@dataclass(frozen=True, kw_only=True)
class Gauss(Reversing):
    """N((0, 0), I) against N((2, 0), 4I)."""

    name = "gauss"

    def sample_points(self, rng: Generator, steps: IntArray) -> Points:
        y, region = self._sample_labels_and_regions(rng, steps)
        x = rng.standard_normal((*steps.shape, 2)) * (1 + region)[..., None]
        x[..., 0] += 2 * region
        return x, y


@dataclass(frozen=True, kw_only=True)
class Sine1(Reversing):
    """The unit square below sin(x) against the rest. Noise is added after labelling."""

    name = "sine1"
    noise_variance: float = 0.0

    def sample_points(self, rng: Generator, steps: IntArray) -> Points:
        y, region = self._sample_labels_and_regions(rng, steps)
        x, is_rejected = np.empty((*steps.shape, 2)), np.ones(steps.shape, dtype=bool)
        while is_rejected.any():
            candidates = x[is_rejected] = rng.random((np.count_nonzero(is_rejected), 2))
            is_rejected[is_rejected] = (candidates[:, 1] >= np.sin(candidates[:, 0])) != region[is_rejected]
        return x + rng.normal(0, self.noise_variance**0.5, x.shape), y


@dataclass(frozen=True, kw_only=True)
class Xor(Stream):
    """Class 1 is two opposite quadrants of [−1, 1]². A jump rotates each key's axes by 45° to 135°."""

    name = "xor"
    drift: Drift = "both"
    degrees: float = 0.02
    jump_every: int = 2000

    def get_jump_steps(self) -> range:
        return make_periodic_steps(self.jump_every) if self.drift in ("jumps", "both") else range(0)

    def generate_populations(self, rng: Generator, key_count: int) -> Iterator[PopulationSegment]:
        jump_degrees = np.zeros(key_count)
        for steps in self.split_steps(key_count):
            if steps.start in self.get_jump_steps():
                jump_degrees = jump_degrees + rng.uniform(45, 135, key_count)
            yield PopulationSegment(steps, partial(self._sample_points, jump_degrees))

    def _sample_points(self, jump_degrees: FloatArray, rng: Generator, steps: IntArray, count: int) -> Points:
        degrees_per_step = self.degrees if self.drift in ("gradual", "both") else 0.0
        angle = np.radians(jump_degrees[:, None] + degrees_per_step * steps)[..., None]
        x = rng.uniform(-1, 1, (len(jump_degrees), len(steps), count, 2))
        rotated_x = x[..., 0] * np.cos(angle) + x[..., 1] * np.sin(angle)
        rotated_y = x[..., 1] * np.cos(angle) - x[..., 0] * np.sin(angle)
        return x, (rotated_x * rotated_y < 0).astype(np.int64)
