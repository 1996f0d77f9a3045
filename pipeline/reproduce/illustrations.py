"""The paper's worked examples: the label flip, weight traces, and long runs of one class."""

import numpy as np

from operators.classifiers.forgetting import LAMBDA
from operators.compiled.arrays import FloatArray, IntArray
from pipeline.reporting.html.charts import render_heat_map, render_line_chart
from pipeline.reporting.html.page import Html, join_html, render_figure, render_table
from pipeline.reproduce.columns import format_stream_title
from pipeline.reproduce.methods import ADAPTIVE, ADAPTIVE_SPEC
from pipeline.reproduce.scoring import HoldoutTrial, PrequentialTrial, RunPlan, parse_unscaled_model
from producers.synthetic.concepts import LabelFlip
from producers.synthetic.gaussian import Gaussian, PriorShift
from producers.synthetic.history import History

PUBLISHED_FLIP_ERRORS = {1.0: 0.375, 0.95: 0.274, 0.9: 0.195, 0.8: 0.157}
_AXIS = np.linspace(-1, 1, 21)
_GRID = np.stack(np.meshgrid(_AXIS, _AXIS), axis=-1).reshape(-1, 2)


def _apply_sigmoid(scores: FloatArray) -> FloatArray:
    return (1 + np.tanh(scores / 2)) / 2


def compute_cumulative_errors(history: History, forgetting: float) -> FloatArray:
    """Equation 2, by step, for each pair of weights in a grid."""
    losses = (history.y[:, None] - _apply_sigmoid(history.x @ _GRID.T)) ** 2 / 2
    for step in range(1, len(losses)):
        losses[step] += forgetting * losses[step - 1]
    return losses


def compute_flip_error(forgetting: float, seed: int) -> float:
    """Return the test error of the weights that minimise the cumulative error up to each step, inclusive."""
    history = History(LabelFlip(), seed)
    best_weights = _GRID[compute_cumulative_errors(history, forgetting).argmin(axis=1)]
    x, y = history.draw_test_points(np.arange(history.length), 100)
    return float(((np.einsum("spf,sf->sp", x, best_weights) > 0) != y).mean())


def render_label_flip(run_plan: RunPlan) -> Html:
    ticks, charts = [f"{value:g}" if index % 5 == 0 else "" for index, value in enumerate(_AXIS)], []
    for forgetting in (1.0, 0.8):
        surface = compute_cumulative_errors(History(LabelFlip(), 0), forgetting)[-1].reshape(len(ticks), -1)
        charts.append(render_heat_map(f"λ = {forgetting:g}", surface, ticks, ticks, ("β₁", "β₂")))
    errors = [[compute_flip_error(forgetting, seed) for seed in run_plan.seeds] for forgetting in PUBLISHED_FLIP_ERRORS]
    return join_html(
        render_figure(
            "Figure 1. The cumulative error after 15 points and then 15 with their labels flipped. Paler is "
            "lower, and the minimum is outlined. After the flip the right weights are both positive.",
            *charts,
        ),
        render_table(
            ["Error of the minimiser", *(f"λ = {forgetting:g}" for forgetting in PUBLISHED_FLIP_ERRORS)],
            [
                ["ours", *(f"{error:.3f}" for error in np.mean(errors, axis=1))],
                ["paper", *PUBLISHED_FLIP_ERRORS.values()],
            ],
        ),
    )


def fit_offline_weights(x: FloatArray, y: IntArray) -> FloatArray:
    """Fit a least-squares sigmoid perceptron to each step's sample, by damped Gauss-Newton steps."""
    z = np.concatenate([np.ones((*y.shape, 1)), x], axis=-1)
    weights = np.zeros((len(z), z.shape[-1], 1))
    for _ in range(30):
        p = _apply_sigmoid(z @ weights)
        jacobian = (p * (1 - p) * z).swapaxes(1, 2)
        curvature = jacobian @ jacobian.swapaxes(1, 2) + np.eye(z.shape[-1])
        weights += np.linalg.solve(curvature, jacobian @ (y[..., None] - p))
    return weights[..., 0]


def render_weight_traces(run_plan: RunPlan) -> Html:
    streams = [Gaussian(drift="gradual", sigma=sigma) for sigma in (0.1, 0.2)]
    streams += [*(Gaussian(drift="jumps", jump_every=period) for period in (500, 200)), Gaussian(drift="both")]
    steps, charts = np.arange(0, 2000, 5), []
    for stream in streams:
        trial = HoldoutTrial(stream, seed=0)
        online = trial.evaluate_model(parse_unscaled_model(ADAPTIVE_SPEC)).recorded_state[steps]
        offline = fit_offline_weights(*trial.history.draw_test_points(steps, 300))
        for weight in (1, 2):
            series = {ADAPTIVE: online[:, weight], "offline optimum": offline[:, weight]}
            title, labels = format_stream_title(stream), ("step", f"weight {weight}")
            charts.append(render_line_chart(title, series, steps, labels, trial.history.change_points))
    return render_figure(
        "Figures 11, 14 and 19. The weights in one run, beside those fitted offline to 300 fresh points at each step.",
        *charts,
    )


def render_prior_shift(run_plan: RunPlan) -> Html:
    specs = {ADAPTIVE: ADAPTIVE_SPEC, "Perc": "perceptron", "PA": "pa", "SMD": "smd", "OLDC": "oldc"}
    totals = {name: np.zeros(PriorShift.default_length) for name in (*specs, "λ", "share of class 1")}
    for history in (History(PriorShift(), seed) for seed in run_plan.seeds):
        totals["share of class 1"] += history.y
        trial = PrequentialTrial(history.x, history.y)
        for name, spec in specs.items():
            trace = trial.evaluate_model(parse_unscaled_model(spec), report_row_count=1)
            totals[name] += trace.errors
            totals["λ"] += trace.signals[:, 0, LAMBDA] if name == ADAPTIVE else 0
    window = np.full(100, 0.01)
    moving_averages = {name: np.convolve(total / run_plan.run_count, window, "valid") for name, total in totals.items()}
    steps = np.arange(99, PriorShift.default_length)
    return render_figure(
        "Figure 21, on the prior-shift stream in place of the colonoscopy frames. Each curve is a mean over "
        "the last 100 steps. The paper's λ falls sharply when the share changes; ours only drifts down.",
        render_line_chart("Error", {name: moving_averages.pop(name) for name in specs}, steps, ("step", "error")),
        render_line_chart("λ against class share", moving_averages, steps),
    )
