"""The paper's two evaluation protocols: prequential, and on a new holdout sample at every step."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from operators.classifiers import linear as forgetting_linear
from operators.comparison import linear, sigmoid
from operators.compiled.arrays import Float32Array, FloatArray, IntArray
from operators.compiled.kernel import kernel
from operators.model import Model, learn_label, predict_proba, write_report
from pipeline.reproduce.truth import compute_exact_errors, get_true_parameters, predict_bayes_classes
from producers.synthetic.history import History
from producers.synthetic.stream import Points, Stream

FIRST_SEARCH_SEED = 1_000_000

_LINEAR_PREDICTORS = (linear.predict_event, sigmoid.predict_event, forgetting_linear.predict_proba)

TICK_MILLISECONDS = 1000.0


@dataclass(frozen=True)
class RunPlan:
    run_count: int
    """Per table cell, and per curve over time."""

    @property
    def seeds(self) -> range:
        return range(self.run_count)

    @property
    def search_seeds(self) -> range:
        """Settings are tuned on runs that are not reported."""
        return range(FIRST_SEARCH_SEED, FIRST_SEARCH_SEED + max(1, self.run_count // 20))

    @property
    def sweep_seeds(self) -> range:
        """For figures in which every point is a different setting."""
        return range(max(1, self.run_count // 10))


def fresh_point_errors(model: Model, stream: Stream, seeds: Iterable[int], points: int = 2) -> FloatArray:
    """Return a model's mean error in each run, by the protocol of Tables 2 to 5.

    The paper tests 100 points per step. Fewer `points` estimate the same error with a higher variance.
    """
    return np.array([HoldoutTrial(stream, seed, points).evaluate_model(model).errors.mean() for seed in seeds])


@cache
def parse_unscaled_model(spec: str) -> Model:
    """The paper does not scale features."""
    return Model.parse(spec, scale=False)


def compute_mean_signals(stream: Stream, specs: dict[str, str], seeds: range) -> dict[str, FloatArray]:
    """Return each named model's λ, gradient and memory at each step, averaged over runs."""
    totals = {name: np.zeros((stream.default_length, 3)) for name in specs}
    for history in (History(stream, seed) for seed in seeds):
        for name, spec in specs.items():
            trace = run_model(parse_unscaled_model(spec), (history.x, history.y), report_row_count=1)
            totals[name] += trace.signals[:, 0]
    return {name: total / len(seeds) for name, total in totals.items()}


class PrequentialTrial:
    """Each event is predicted, and then learnt."""

    def __init__(self, x: FloatArray, y: IntArray) -> None:
        self.x, self.y = x, y

    def evaluate_model(self, model: Model, **options: Any) -> Trace:
        return run_model(model, (self.x, self.y), (self.x[:, None], self.y[:, None]), **options)


class HoldoutTrial:
    """One run of a simulated stream. Every model gets the same events and test points.

    A linear model is cheap to test, so it gets `linear_point_count` points per step, and its trace records β.
    With two Gaussian classes, its error is computed exactly instead of estimated.
    """

    def __init__(self, stream: Stream, seed: int, point_count: int = 2, linear_point_count: int = 100) -> None:
        self.history = History(stream, seed)
        self.true_parameters = get_true_parameters(self.history)
        self._point_count, self._linear_point_count = point_count, linear_point_count

    def evaluate_model(self, model: Model, report_row_count: int = 0) -> Trace:
        x, y = self.history.x, self.history.y
        weight_indexes = _find_linear_weight_indexes(model, x.shape[1]) if y.max() < 2 else None
        if weight_indexes is None:
            return run_model(model, (x, y), self._test_points, report_row_count=report_row_count)
        trace = run_model(model, (x, y), recorded_indexes=weight_indexes, report_row_count=report_row_count)
        rows = trace.recorded_state.reshape(len(x), *weight_indexes.shape)
        hyperplanes = trace.recorded_state if len(weight_indexes) == 1 else rows[:, 1] - rows[:, 0]
        if self.true_parameters is None:
            _count_errors(hyperplanes, *self._linear_test_points, trace.errors)
        else:
            trace.errors[:] = compute_exact_errors(self.true_parameters, hyperplanes)
        return trace._replace(recorded_state=hyperplanes)

    def compute_bayes_errors(self) -> FloatArray:
        assert self.true_parameters is not None
        x, y = self._test_points
        return (predict_bayes_classes(self.true_parameters, x) != y).mean(axis=1)

    @cached_property
    def _test_points(self) -> Points:
        return self.history.draw_test_points(np.arange(self.history.length), self._point_count)

    @cached_property
    def _linear_test_points(self) -> Points:
        return self.history.draw_test_points(np.arange(self.history.length), self._linear_point_count)


@cache
def _find_linear_weight_indexes(model: Model, feature_count: int) -> IntArray | None:
    if model.common_options.scale or model.classifier.predict not in _LINEAR_PREDICTORS:
        return None
    return model.layout.get_block_indexes((feature_count, 2))["classifier.weights"]


@kernel
def _count_errors(hyperplanes: FloatArray, x: FloatArray, y: IntArray, errors: FloatArray) -> None:
    for step in range(len(hyperplanes)):
        mistake_count = 0
        for point in range(x.shape[1]):
            score = hyperplanes[step, 0]
            for feature in range(x.shape[2]):
                score += hyperplanes[step, feature + 1] * x[step, point, feature]
            mistake_count += (score > 0) != y[step, point]
        errors[step] = mistake_count / x.shape[1]


class Trace(NamedTuple):
    """The first axis of each array is the step."""

    errors: FloatArray
    """The fraction of the step's test points that were misclassified."""
    recorded_state: FloatArray
    """The state elements at `recorded_indexes`, before the step's event is learnt."""
    signals: FloatArray
    """λ, its gradient and the memory after that event is learnt, for the model and then each part."""


def run_model(
    model: Model,
    events: Points,
    test_points: Points | None = None,
    recorded_indexes: IntArray | None = None,
    report_row_count: int = 0,
    events_per_tick: int = 1,
) -> Trace:
    """Test and then train at each step, without label delay. Record `report_row_count` rows of signals.

    The first axes of `test_points` are step and point. All steps of a tick are tested before any is learnt.
    """
    x, y = events = _make_contiguous(events)
    shape = (x.shape[1], max(2, int(y.max()) + 1))
    test_points = _make_contiguous(test_points or (x[:, None][:, :0], y[:, None][:, :0]))
    recorded_indexes = np.empty(0, np.int64) if recorded_indexes is None else recorded_indexes.ravel()
    trace = Trace(np.zeros(len(y)), np.empty((len(y), len(recorded_indexes))), np.empty((len(y), report_row_count, 3)))
    contexts = np.zeros((events_per_tick, model.get_context_size(shape)), np.float32)
    buffers = np.empty(shape[1]), contexts, np.empty(model.get_scratch_size(shape))
    _run_steps(model.handle, model.layout.create_state(shape), events, test_points, recorded_indexes, trace, buffers)
    return trace


def _make_contiguous(points: Points) -> Points:
    return np.ascontiguousarray(points[0]), np.ascontiguousarray(points[1])


@kernel
def _run_steps(
    handle: IntArray,
    state: FloatArray,
    events: Points,
    test_points: Points,
    recorded_indexes: IntArray,
    trace: Trace,
    buffers: tuple[FloatArray, Float32Array, FloatArray],
) -> None:
    (x, y), (test_x, test_y), (proba, contexts, scratch) = events, test_points, buffers
    point_count, events_per_tick = test_y.shape[1], len(contexts)
    for tick_start in range(0, len(x), events_per_tick):
        for step in range(tick_start, min(tick_start + events_per_tick, len(x))):
            for point in range(point_count):
                predict_proba(handle, state, test_x[step, point], proba, contexts[step - tick_start], scratch)
                predicted = 0
                for label in range(1, len(proba)):
                    predicted = label if proba[label] > proba[predicted] else predicted
                trace.errors[step] += (predicted != test_y[step, point]) / point_count
            if contexts.shape[1]:
                predict_proba(handle, state, x[step], proba, contexts[step - tick_start], scratch)
        for step in range(tick_start, min(tick_start + events_per_tick, len(x))):
            for index in range(len(recorded_indexes)):
                trace.recorded_state[step, index] = state[recorded_indexes[index]]
            elapsed = TICK_MILLISECONDS if step == tick_start else 0.0
            learn_label(handle, state, x[step], y[step], len(proba), contexts[step - tick_start], elapsed, scratch)
            if trace.signals.shape[1]:
                write_report(handle, state, x.shape[1], len(proba), trace.signals[step])
