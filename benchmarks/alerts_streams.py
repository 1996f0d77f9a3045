"""Synthetic streams for the alerts benchmark."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from operators.compiled.arrays import FloatArray, IntArray
from producers.source import EventBatch, Source
from producers.synthetic.concepts import Gauss, Sine1, Stagger, Xor
from producers.synthetic.gaussian import Gaussian
from producers.synthetic.source import START_TS, create_synthetic_source
from producers.synthetic.stream import Points, Stream

JUMP_PERIOD, NEVER, FEATURE_COUNT = 1000, 10**12, 8
Sampler = Callable[[Generator, int], Points]


def create_array_source(x: FloatArray, y: IntArray) -> Source:
    def read_batches() -> Iterator[EventBatch]:
        for start in range(0, len(y), 20_000):
            rows = np.arange(start, min(start + 20_000, len(y)))
            yield EventBatch(rows.tolist(), START_TS + rows, [None] * len(rows), x[rows], y[rows].tolist())

    return Source("arrays", read_batches, len(y), has_timestamps=False)


def create_simulated_source(
    stream: Stream | Sampler, event_count: int, seed: int, keys: int = 1, interval: int = 1000
) -> Source:
    if isinstance(stream, Stream):
        return create_synthetic_source(stream, event_count, keys, seed, interval)
    return create_array_source(*stream(np.random.default_rng(seed), event_count))


def _draw_class_means(rng: Generator, y: IntArray, class_count: int = 2) -> FloatArray:
    return rng.normal(0, 0.5, (class_count, FEATURE_COUNT))[y]


def _draw_gaussian(rng: Generator, event_count: int, priors: tuple[float, ...] = (0.5, 0.5)) -> Points:
    y = rng.choice(len(priors), event_count, p=priors)
    return rng.normal(size=(event_count, FEATURE_COUNT)) + _draw_class_means(rng, y, len(priors)), y


def _draw_heavy_tailed(rng: Generator, event_count: int) -> Points:
    """Half of the features are Student's t with infinite variance, and half are log-normal."""
    x, y = _draw_gaussian(rng, event_count)
    x[:, ::2] = rng.standard_t(1.5, (event_count, FEATURE_COUNT // 2)) + _draw_class_means(rng, y)[:, ::2]
    x[:, 1::2] = np.exp(2 * x[:, 1::2])
    return x, y


def _draw_discrete(rng: Generator, event_count: int) -> Points:
    """Binary features, many of them sparse, and small Poisson counts."""
    y = rng.integers(0, 2, event_count)
    x = rng.poisson((rng.random((2, FEATURE_COUNT)) ** 3 * 2)[y]).astype(float)
    x[:, ::2] = x[:, ::2] > 0
    return x, y


def _draw_ar1_features(rng: Generator, event_count: int, correlation: float) -> FloatArray:
    innovations = rng.normal(0, (1 - correlation**2) ** 0.5, (event_count, FEATURE_COUNT))
    innovations[0] = rng.normal(size=FEATURE_COUNT)
    return lfilter([1], [1, -correlation], innovations, axis=0)


def _draw_autocorrelated(rng: Generator, event_count: int, correlation: float) -> Points:
    x = _draw_ar1_features(rng, event_count, correlation)
    return x, (x @ rng.normal(size=FEATURE_COUNT) + rng.logistic(size=event_count) > 0).astype(np.int64)


def _draw_autocorrelated_noise(rng: Generator, event_count: int) -> Points:
    y = rng.integers(0, 2, event_count)
    return _draw_ar1_features(rng, event_count, 0.9) + _draw_class_means(rng, y), y


def _draw_label_runs(rng: Generator, event_count: int) -> Points:
    y = np.cumsum(rng.random(event_count) < 1 / 20) % 2
    return rng.normal(size=(event_count, FEATURE_COUNT)) + _draw_class_means(rng, y), y


def _draw_moving_means(rng: Generator, event_count: int, duration: int) -> Points:
    """From label 2,000, the class means move linearly to new values over `duration` labels."""
    y, progress = (rng.integers(0, 2, event_count), np.clip((np.arange(event_count) - 2000) / duration, 0, 1)[:, None])
    x = rng.normal(size=(event_count, FEATURE_COUNT)) + (1 - progress) * _draw_class_means(rng, y)
    return x + progress * _draw_class_means(rng, y), y


def _draw_label_flips(rng: Generator, event_count: int, duration: int) -> Points:
    """From label 2,000, the label flip rate rises linearly to 1 over `duration` labels."""
    x, y = _draw_gaussian(rng, event_count)
    return x, y ^ (rng.random(event_count) < (np.arange(event_count) - 2000) / duration)


STATIONARY_STREAMS: dict[str, Sampler] = {
    "Gaussian": _draw_gaussian,
    "heavy-tailed": _draw_heavy_tailed,
    "discrete": _draw_discrete,
    "1% positive": partial(_draw_gaussian, priors=(0.99, 0.01)),
    "ten classes": partial(_draw_gaussian, priors=(0.1,) * 10),
    "features AR(0.9)": partial(_draw_autocorrelated, correlation=0.9),
    "features AR(0.99)": partial(_draw_autocorrelated, correlation=0.99),
    "noise AR(0.9) about class means": _draw_autocorrelated_noise,
    "labels in runs of 20": _draw_label_runs,
}
JUMP_STREAMS: dict[str, Stream] = {
    **{
        f"Gaussian {d}": Gaussian(dimensions=d, drift="jumps", jump_every=JUMP_PERIOD, first_jump=JUMP_PERIOD)
        for d in (2, 20)
    },
    "STAGGER": Stagger(jump_every=JUMP_PERIOD),
    "GAUSS": Gauss(jump_every=JUMP_PERIOD),
    "SINE1": Sine1(jump_every=JUMP_PERIOD),
    "XOR": Xor(drift="jumps", jump_every=JUMP_PERIOD),
}
STATIC_STREAMS: list[Stream] = [
    *(Gaussian(dimensions=d, drift="static") for d in (2, 20)),
    *(concept(jump_every=NEVER) for concept in (Stagger, Gauss, Sine1)),
    Xor(drift="static"),
]
GRADUAL_STREAMS: dict[str, Stream | Sampler] = {
    "Gaussian 2, σ 0.1": Gaussian(drift="gradual"),
    "Gaussian 2, σ 0.2": Gaussian(drift="gradual", sigma=0.2),
    "Gaussian 20, σ 0.1": Gaussian(drift="gradual", dimensions=20),
    "Gaussian 20, σ 0.2": Gaussian(drift="gradual", dimensions=20, sigma=0.2),
    "XOR turning": Xor(drift="gradual"),
    "slide over 500": partial(_draw_moving_means, duration=500),
    "slide over 2,000": partial(_draw_moving_means, duration=2000),
    "blend over 2,000": partial(_draw_label_flips, duration=2000),
}
