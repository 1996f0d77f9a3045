"""The subcommands of `produce` and `evaluate` for synthetic streams. Each callback returns a `Source`."""

import math
from typing import Any, get_args

import click

from operators import limits
from operators.durations import parse_duration
from operators.errors import UserError
from producers.source import Source
from producers.synthetic.concepts import Gauss, LabelFlip, MovingHyperplane, Sine1, Stagger, Xor
from producers.synthetic.gaussian import CovarianceChange, Gaussian, GaussianMixture, PriorShift
from producers.synthetic.source import create_synthetic_source
from producers.synthetic.stream import Drift, Stream

_POSITIVE_COUNT = click.IntRange(1, 10**15)
_OPTIONS: dict[str, tuple[Any, str]] = {
    "dimensions": (click.IntRange(1, limits.MAX_COLUMNS), "Features per event."),
    "classes": (click.IntRange(2, 1000), "Classes, labelled from 0."),
    "components": (click.IntRange(1, 1000), "Gaussians per class."),
    "drift": (click.Choice(get_args(Drift)), "How the population changes."),
    "sigma": (click.FloatRange(0, 1e6), "The standard deviation of a mean's step under gradual drift."),
    "degrees": (click.FloatRange(-360, 360), "The rotation per step under gradual drift."),
    "jump_every": (_POSITIVE_COUNT, "A key's events between jumps."),
    "first_jump": (_POSITIVE_COUNT, "A key's events before its first jump."),
    "positive_share": (click.FloatRange(0, 1), "The prior of class 1.  [default: equal priors]"),
    "noise_variance": (click.FloatRange(0, 1e6), "The variance of the noise added to each feature."),
    "alternate": (bool, "Alternate the classes."),
}


def _create_command(stream_class: type[Stream], summary: str, *names: str) -> click.Command:
    def create_source(events: int, keys: int, seed: int, interval: str, **options: Any) -> Source:
        for name, value in options.items():
            if isinstance(value, float) and math.isnan(value):
                raise UserError(f"{_format_flag(name)} must be a number.")
        return create_synthetic_source(stream_class(**options), events, keys, seed, parse_duration(interval))

    params: list[click.Parameter] = [
        _create_option("events", stream_class.default_length, _POSITIVE_COUNT, "The total number of events."),
        *(_create_option(name, getattr(stream_class, name), *_OPTIONS[name]) for name in names),
        _create_option("keys", 1, click.IntRange(1, 1_000_000), "Round-robin keys, with one model each."),
        _create_option("seed", 0, click.IntRange(min=0), "The same seed gives the same events."),
        _create_option("interval", "1s", str, "Event time between events, from 2000-01-01."),
    ]
    return click.Command(stream_class.name, callback=create_source, help=summary, params=params)


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _create_option(name: str, default: Any, value_type: Any, help_text: str) -> click.Option:
    flags, is_flag = [_format_flag(name)], value_type is bool
    return click.Option(flags, type=value_type, is_flag=is_flag, default=default, show_default=True, help=help_text)


_GAUSSIAN_OPTIONS = ("dimensions", "classes", "positive_share", "jump_every", "first_jump")

SYNTHETIC_SOURCES: list[click.Command] = [
    _create_command(Gaussian, "Gaussian classes that drift, jump, or both.", "drift", "sigma", *_GAUSSIAN_OPTIONS),
    _create_command(
        GaussianMixture, "Classes of several Gaussians each.", "components", "drift", "sigma", *_GAUSSIAN_OPTIONS
    ),
    _create_command(CovarianceChange, "Gaussian classes whose covariances alone jump.", *_GAUSSIAN_OPTIONS),
    _create_command(PriorShift, "Fixed classes, with long runs of one class.", "dimensions", "jump_every"),
    _create_command(Xor, "Continuous XOR on axes that rotate and jump.", "drift", "degrees", "jump_every"),
    _create_command(Stagger, "STAGGER: three rules about size, colour and shape.", "jump_every"),
    _create_command(MovingHyperplane, "A line that rotates about the origin.", "degrees"),
    _create_command(Gauss, "GAUSS: two overlapping Gaussians whose labels swap.", "jump_every", "alternate"),
    _create_command(Sine1, "SINE1: a sine curve whose sides swap.", "noise_variance", "jump_every", "alternate"),
    _create_command(LabelFlip, "Two distant Gaussians whose labels swap.", "jump_every"),
]
