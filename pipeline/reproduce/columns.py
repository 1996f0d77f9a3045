"""The columns of the tables: a simulated or real stream, how it is scored, and how methods are compared on it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np

from operators.durations import format_duration
from operators.errors import UserError
from pipeline.reproduce.methods import PAPER_METHODS, SLIDE_METHODS, CandidateSpecs
from pipeline.reproduce.scoring import HoldoutTrial, PrequentialTrial
from producers.source import Source
from producers.synthetic.concepts import Gauss, MovingHyperplane, Sine1, Stagger
from producers.synthetic.gaussian import Gaussian, GaussianMixture
from producers.synthetic.history import History
from producers.synthetic.stream import Stream

SLIDES = "slides"
PAPER_PAIRS = ("EURUSD", "EURJPY", "EURGBP")

MIN_EVENT_COUNT = 100


@dataclass(frozen=True)
class Column:
    table: str
    index: int
    """The column's index in the paper's table."""
    title: str
    create_trial: Callable[[int], HoldoutTrial | PrequentialTrial]
    """Creates one run from a seed."""
    test: Literal["Welch", "paired t", "McNemar"]
    is_fixed_dataset: bool = False
    """If set, the column is run once, and settings are tuned on the same data."""
    methods: Mapping[str, CandidateSpecs] = field(default_factory=lambda: PAPER_METHODS)


def format_stream_title(stream: Gaussian) -> str:
    period = f", p = {stream.jump_every}" if stream.drift in ("jumps", "both") else ""
    drift_rate = f", σ = {stream.sigma}" if stream.drift in ("gradual", "both") else ""
    return f"d = {stream.dimensions}{period}{drift_rate}"


GAUSSIAN_TABLES = {
    "2": [Gaussian(drift="static", dimensions=d) for d in (2, 20)],
    "3": [Gaussian(drift="gradual", dimensions=d, sigma=sigma) for d in (2, 20) for sigma in (0.1, 0.2)],
    "4": [Gaussian(drift="jumps", dimensions=d, jump_every=p) for d in (2, 20) for p in (500, 200)],
    "5": [Gaussian(drift="both", dimensions=d) for d in (2, 20)],
}
_SLIDE_STREAMS = {
    "drift, d = 2": Gaussian(drift="gradual"),
    "faster drift, d = 2": Gaussian(drift="gradual", sigma=0.2),
    "jumps, d = 2": Gaussian(drift="jumps"),
    "both, d = 2": Gaussian(drift="both"),
    "both, d = 10": Gaussian(drift="both", dimensions=10),
    "mixture, both, d = 2": GaussianMixture(drift="both"),
}


def create_simulated_columns() -> list[Column]:
    columns = [
        Column(table, index, format_stream_title(stream), partial(HoldoutTrial, stream), "Welch")
        for table, streams in GAUSSIAN_TABLES.items()
        for index, stream in enumerate(streams)
    ]
    gauss_trial = partial(_create_prequential_trial, Gauss(alternate=True))
    columns += [
        Column("6", 0, "STAGGER", partial(HoldoutTrial, Stagger(), point_count=20, linear_point_count=200), "paired t"),
        Column("6", 1, "Moving hyperplane", partial(HoldoutTrial, MovingHyperplane()), "paired t"),
        Column("6", 2, "GAUSS", gauss_trial, "McNemar", is_fixed_dataset=True),
    ]
    for index, noise in enumerate((0, 0.1, 0.3, 0.5)):
        trial = partial(_create_prequential_trial, Sine1(alternate=True, noise_variance=noise))
        columns.append(Column("7", index, f"σ² = {noise}", trial, "McNemar", is_fixed_dataset=not noise))
    for index, (title, stream) in enumerate(_SLIDE_STREAMS.items()):
        slide_trial = partial(HoldoutTrial, stream, point_count=1, linear_point_count=1)
        columns.append(Column(SLIDES, index, title, slide_trial, "Welch", methods=SLIDE_METHODS))
    return columns


def _create_prequential_trial(stream: Stream, seed: int) -> PrequentialTrial:
    history = History(stream, seed)
    return PrequentialTrial(history.x, history.y)


def create_real_columns(electricity: Source | None, fx: Iterable[Source]) -> list[Column]:
    """If several files hold a currency pair, use its longest series. Pairs that the paper lacks come last."""
    series = _split_by_key(electricity) if electricity else ()
    columns = [create_fixed_column("6", 3, "Electricity", trial) for _, trial, _ in series]
    fx_series = sorted((*_split_by_key(source) for source in fx), key=lambda series: len(series[1].y))
    for pair, (trial, bar) in {pair: (trial, bar) for pair, trial, bar in fx_series}.items():
        index = PAPER_PAIRS.index(pair) if pair in PAPER_PAIRS else len(PAPER_PAIRS)
        columns.append(create_fixed_column("9", index, f"{pair}, {len(trial.y):,} bars of {bar}", trial))
    return columns


def create_fixed_column(table: str, index: int, title: str, trial: PrequentialTrial) -> Column:
    return Column(table, index, title, lambda _: trial, "McNemar", is_fixed_dataset=True)


def _split_by_key(source: Source) -> Iterator[tuple[str, PrequentialTrial, str]]:
    """Yield each key, its labelled events and their median interval."""
    rows = defaultdict(list)
    for batch in source.read_batches():
        assert isinstance(batch.x, np.ndarray)
        for key, ts, x, y in zip(batch.keys, batch.ts, batch.x, batch.y, strict=True):
            if y is not None:
                rows[(key or b"").decode()].append((ts, x, y))
    if min(map(len, rows.values()), default=0) < MIN_EVENT_COUNT:
        raise UserError(f"The {source.name} data has under {MIN_EVENT_COUNT} labelled events. Use a longer file.")
    for key_name, key_rows in rows.items():
        times, features, labels = map(np.array, zip(*key_rows, strict=True))
        events = PrequentialTrial(features, np.unique(labels, return_inverse=True)[1])
        yield key_name, events, format_duration(np.median(np.diff(times)))
