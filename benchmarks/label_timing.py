"""Measure the effect of self-training and of time-based forgetting: the mean error over 20 streams.

    python benchmarks/label_timing.py

The classes are unit Gaussians whose means are opposite points of a circle, and rotate around it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from operators.compiled.arrays import Float32Array, FloatArray, IntArray
from operators.compiled.kernel import kernel
from operators.model import Model, learn_label, learn_unlabelled, predict_proba

EVENT_COUNT, STREAM_COUNT = 10_000, 20


class Stream(NamedTuple):
    x: FloatArray
    y: IntArray
    is_labelled: IntArray
    elapsed: FloatArray


def draw_rotating_stream(
    rng: Generator, angles: FloatArray, radius: float, label_rate: float, elapsed: FloatArray
) -> Stream:
    y = rng.integers(2, size=EVENT_COUNT)
    centres = radius * (2 * y[:, None] - 1) * np.column_stack([np.cos(angles), np.sin(angles)])
    return Stream(centres + rng.normal(size=(EVENT_COUNT, 2)), y, rng.binomial(1, label_rate, EVENT_COUNT), elapsed)


def create_sparse_label_sampler(radius: float, turns: float = 0, jumps: int = 0) -> Callable[[Generator], Stream]:
    """2% of the events are labelled. Each jump rotates the class means by 120 degrees."""
    progress = np.arange(EVENT_COUNT) / EVENT_COUNT
    angles = 2 * np.pi * (turns * progress + np.floor((jumps + 1) * progress) / 3)
    return lambda rng: draw_rotating_stream(rng, angles, radius, 0.02, np.ones(EVENT_COUNT))


def create_bursty_sampler(drifts_with_time: bool) -> Callable[[Generator], Stream]:
    """Bursts of about 200 events, with 99% of the time between bursts. The mean interval is 1 second."""

    def draw_stream(rng: Generator) -> Stream:
        elapsed = rng.exponential(np.where(rng.random(EVENT_COUNT) < 0.005, 198_000, 10))
        steps = 0.08 * np.sqrt(elapsed / 1000 if drifts_with_time else 1) * rng.normal(size=EVENT_COUNT)
        return draw_rotating_stream(rng, steps.cumsum(), 2.0, 1.0, elapsed)

    return draw_stream


@kernel
def count_errors(
    handle: IntArray,
    state: FloatArray,
    stream: Stream,
    proba: FloatArray,
    context: Float32Array,
    scratch_buffer: FloatArray,
) -> int:
    error_count = 0
    for index in range(len(stream.y)):
        x, y = stream.x[index], stream.y[index]
        predict_proba(handle, state, x, proba, context, scratch_buffer)
        error_count += (proba[1] > proba[0]) != y
        if stream.is_labelled[index]:
            learn_label(handle, state, x, y, 2, context, stream.elapsed[index], scratch_buffer)
        else:
            learn_unlabelled(handle, state, x, proba, context, scratch_buffer)
    return error_count


def compute_mean_error(spec: str, streams: list[Stream]) -> float:
    model, shape = Model.parse(spec), (2, 2)
    buffers = (
        np.zeros(2),
        np.zeros(model.get_context_size(shape), np.float32),
        np.zeros(model.get_scratch_size(shape)),
    )
    errors = [count_errors(model.handle, model.layout.create_state(shape), stream, *buffers) for stream in streams]
    return float(np.mean(errors)) / EVENT_COUNT


def print_table(cases: dict[str, Callable[[Generator], Stream]], options: list[str]) -> None:
    print(f"\n| Stream | Model | {' | '.join(option or 'default' for option in options)} |")
    for case, draw_stream in cases.items():
        streams = [draw_stream(np.random.default_rng(seed)) for seed in range(STREAM_COUNT)]
        for name in ("lda", "logistic"):
            errors = " | ".join(f"{compute_mean_error(f'{name}:{option}', streams):.3f}" for option in options)
            print(f"| {case} | `{name}` | {errors} |")


if __name__ == "__main__":
    sparse = {
        "far apart, gradual drift": create_sparse_label_sampler(2.5, turns=2),
        "overlapping, no drift": create_sparse_label_sampler(0.8),
        "far apart, jumps": create_sparse_label_sampler(2.5, jumps=4),
    }
    print_table(sparse, ["", "self-train=0.5", "self-train=0.9", "self-train=0.99"])
    print_table(
        {"drift with time": create_bursty_sampler(True), "drift with events": create_bursty_sampler(False)},
        ["", "tick=1000", "tick=100"],
    )
