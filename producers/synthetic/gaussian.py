"""Section 4's Gaussian classes (equation 20), and the streams that vary one part of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from operators.compiled.arrays import FloatArray, IntArray
from operators.errors import UserError
from producers.synthetic.stream import Drift, Points, PopulationSegment, Stream, make_periodic_steps

# The paper specifies neither θ nor the covariance distribution. These values best match its d = 2 results.
DAMPING = 0.99
COVARIANCE_SCALE = 0.72
BLEND_STEPS = 10_000
MAX_COVARIANCE_ELEMENTS = 50_000_000


@dataclass(frozen=True)
class Mixture:
    """A segment's sampler. Component c has class c % class_count and covariance (1 − blend)·AᵀA + blend·BᵀB."""

    first_step: int
    class_count: int
    weights: FloatArray
    """The mixture weight of each component."""
    means: FloatArray
    """Shape (keys, steps, components, features)."""
    factors: FloatArray
    """A, with shape (keys, components, features, features)."""
    next_factors: FloatArray
    """B, with the same shape."""
    blend: FloatArray
    """Shape (steps,)."""

    def __call__(self, rng: Generator, steps: IntArray, count: int) -> Points:
        key_count, _, component_count, feature_count = self.means.shape
        rows = np.repeat(steps - self.first_step, count)
        components = np.searchsorted(np.cumsum(self.weights)[:-1], rng.random((key_count, len(rows))), side="right")
        x = self.means[np.arange(key_count)[:, None], rows, components]
        blend = self.blend[rows, None]
        for factors, weight in ((self.factors, 1 - blend), (self.next_factors, blend)):
            if weight.any():
                noise = rng.standard_normal(x.shape)
                noise *= np.sqrt(weight)
                deviations = noise @ factors[:, 0]
                for component in range(1, component_count):
                    np.copyto(deviations, noise @ factors[:, component], where=(components == component)[..., None])
                x += deviations
        shape = (key_count, len(steps), count)
        return x.reshape(*shape, feature_count), (components % self.class_count).reshape(shape)


@dataclass(frozen=True, kw_only=True)
class Gaussian(Stream):
    """Each key has independent class means and covariances."""

    name = "gaussian"
    means_jump: ClassVar[bool] = True

    dimensions: int = 2
    classes: int = 2
    components: int = 1
    drift: Drift = "both"
    sigma: float = 0.1
    jump_every: int = 500
    first_jump: int = 250
    positive_share: float | None = None
    """The prior of class 1. The other classes have equal priors."""

    @property
    def feature_count(self) -> int:
        return self.dimensions

    def get_jump_steps(self) -> range:
        return make_periodic_steps(self.jump_every, self.first_jump) if self.drift in ("jumps", "both") else range(0)

    def validate_key_count(self, key_count: int) -> None:
        element_count = key_count * self.classes * self.components * self.dimensions**2
        if element_count > MAX_COVARIANCE_ELEMENTS:
            raise UserError(
                f"The covariances would hold {element_count:,} numbers, and the limit is "
                f"{MAX_COVARIANCE_ELEMENTS:,}. Lower --keys or --dimensions."
            )

    def get_class_priors(self, step: int) -> FloatArray:
        if self.positive_share is None:
            return np.full(self.classes, 1 / self.classes)
        priors = np.full(self.classes, (1 - self.positive_share) / (self.classes - 1))
        priors[1] = self.positive_share
        return priors

    def generate_populations(self, rng: Generator, key_count: int) -> Iterator[PopulationSegment]:
        shape = (key_count, self.classes * self.components, self.dimensions)
        gradual, jump_steps = self.drift in ("gradual", "both"), self.get_jump_steps()

        def sample_factors() -> FloatArray:
            return rng.normal(0, COVARIANCE_SCALE**0.5, (*shape, self.dimensions))

        for steps in self.split_steps(key_count):
            is_jump = steps.start in jump_steps and self.drift != "static"
            if steps.start == 0 or (is_jump and self.means_jump):
                mean = rng.uniform(-2, 2, shape)
            if steps.start == 0 or is_jump:
                factors = sample_factors()
                next_factors = sample_factors() if gradual else factors
            elif gradual and steps.start % BLEND_STEPS == 0:
                factors, next_factors = next_factors, sample_factors()
            if gradual:
                means, mean = _sample_damped_walk(rng, mean, len(steps), self.sigma)
                blend = np.arange(steps.start, steps.stop) % BLEND_STEPS / BLEND_STEPS
            else:
                means = np.broadcast_to(mean[:, None], (key_count, len(steps), *shape[1:]))
                blend = np.zeros(len(steps))
            priors = np.tile(self.get_class_priors(steps.start), self.components) / self.components
            mixture = Mixture(steps.start, self.classes, priors, means, factors, next_factors, blend)
            yield PopulationSegment(steps, mixture)


def _sample_damped_walk(rng: Generator, start: FloatArray, steps: int, sigma: float) -> tuple[FloatArray, FloatArray]:
    """μ(t + 1) = θ·μ(t) + ε: return the means at each step, and the mean at the next step."""
    path = rng.normal(0, sigma, (len(start), steps, *start.shape[1:]))
    decay = DAMPING ** np.arange(1.0, steps + 1)[:, None, None]
    path /= decay
    path[:, 0] += start
    np.cumsum(path, axis=1, out=path)
    path *= decay
    return np.concatenate([start[:, None], path[:, :-1]], axis=1), path[:, -1]


@dataclass(frozen=True, kw_only=True)
class GaussianMixture(Gaussian):
    """Each class is several Gaussians, so that no line or conic separates the classes."""

    name = "mixture"
    components: int = 3


@dataclass(frozen=True, kw_only=True)
class CovarianceChange(Gaussian):
    """A jump resamples the covariances, but not the means."""

    name = "covariance"
    means_jump = False
    drift: Drift = "jumps"


@dataclass(frozen=True, kw_only=True)
class PriorShift(Gaussian):
    """Two fixed classes. The prior of class 1 cycles through 0.5, 0, 0.5 and 1."""

    name = "prior-shift"
    dimensions: int = 16
    drift: Drift = "static"
    jump_every: int = 1000

    def get_jump_steps(self) -> range:
        return make_periodic_steps(self.jump_every)

    def get_class_priors(self, step: int) -> FloatArray:
        positive = (0.5, 0.0, 0.5, 1.0)[step // self.jump_every % 4]
        return np.array([1 - positive, positive])
