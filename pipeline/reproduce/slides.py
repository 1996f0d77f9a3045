"""The slides' experiments on the AF classifiers, and on tracking one Gaussian."""

from itertools import product

import numpy as np

from operators.classifiers.forgetting import GRADIENT, LAMBDA
from operators.compiled.arrays import FloatArray
from operators.model import Model
from pipeline.reporting.html.charts import render_line_chart
from pipeline.reporting.html.page import Html, join_html, render_figure, render_paragraph, render_table
from pipeline.reproduce.comparison import compute_paired_p_value
from pipeline.reproduce.scoring import PrequentialTrial, RunPlan, compute_mean_signals, parse_unscaled_model, run_model
from pipeline.reproduce.truth import get_true_parameters
from producers.synthetic.concepts import Xor
from producers.synthetic.gaussian import Gaussian
from producers.synthetic.history import History

RECOVERY_STEP_COUNT = 300

_FIRST_CLASS_ROW = 2


def render_logistic_signals(run_plan: RunPlan) -> Html:
    charts = []
    for title, stream in (("No drift", Gaussian(drift="static")), ("Drift and jumps", Gaussian(drift="both"))):
        signals = compute_mean_signals(stream, {title: "logistic:scale=true"}, run_plan.seeds)[title][:3000]
        for label, signal_index in (("λ", LAMBDA), ("gradient", GRADIENT)):
            series = {label: signals[:, signal_index]}
            charts.append(render_line_chart(title, series, None, ("step", label), stream.get_change_points(3000)))
    return render_figure("AF-logistic's λ and its gradient, at d = 2.", *charts)


def render_forgetting_and_penalty(run_plan: RunPlan) -> Html:
    histories = [History(Xor(), seed) for seed in run_plan.seeds]
    trials = [PrequentialTrial(history.x, history.y) for history in histories]
    jumps = histories[0].change_points
    is_recovering = np.zeros(Xor.default_length, dtype=bool)
    for jump in jumps:
        is_recovering[jump : jump + RECOVERY_STEP_COUNT] = True
    is_stationary = ~is_recovering & (np.arange(len(is_recovering)) > jumps[0])
    panels: dict[str, dict[str, FloatArray]] = {"Error": {}, "λ": {}, "log₁₀ γ": {}}
    rows = []
    for hidden_count in (4, 8, 16, 32):
        model, name = (Model.parse(f"mlp:hidden={hidden_count},gamma-alpha=0.02"), f"{hidden_count} hidden units")
        block_indexes = model.layout.get_block_indexes((2, 2))
        recorded_indexes = np.array([block_indexes["classifier.factor"][LAMBDA], block_indexes["classifier.gamma"][0]])
        traces = (trial.evaluate_model(model, recorded_indexes=recorded_indexes) for trial in trials)
        runs = np.array([(errors, state[:, 0], np.log10(state[:, 1])) for errors, state, _ in traces])
        for series, curve in zip(panels.values(), runs.mean(axis=0), strict=True):
            series[name] = curve
        increments = np.diff(runs, prepend=runs[..., :1])
        phases = increments[..., is_recovering], increments[..., is_stationary]
        correlations = (np.corrcoef(phase[:, 1].ravel(), phase[:, 2].ravel())[0, 1] for phase in phases)
        rows.append([name, f"{runs[:, 0].mean():.3f}", *(f"{value:+.2f}" for value in correlations)])
    return join_html(
        render_figure(
            "Forgetting against complexity: AF-MLPs that tune both λ and the penalty γ, on continuous XOR "
            "with drift and jumps.",
            *(render_line_chart(title, series, markers=jumps) for title, series in panels.items()),
        ),
        render_table(["", "Error", "Correlation of moves in λ and log γ, just after a jump", "Elsewhere"], rows),
    )


def render_block_update_comparison(run_plan: RunPlan) -> Html:
    histories = (History(Gaussian(), seed) for seed in run_plan.seeds)
    trials = [PrequentialTrial(history.x, history.y) for history in histories]
    rows = []
    for name, events_per_tick in product(("lda", "qda"), (5, 25)):
        sequential, block = (
            np.array([trial.evaluate_model(model, events_per_tick=events_per_tick).errors.mean() for trial in trials])
            for model in (Model.parse(name), Model.parse(f"{name}:block=1"))
        )
        errors = f"{sequential.mean():.3f}", f"{block.mean():.3f}"
        p_value = compute_paired_p_value(sequential, block)
        rows.append([f"AF-{name.upper()}", events_per_tick, *errors, f"{p_value:.2g}"])
    return join_html(
        render_paragraph(
            "Block against sequential updates. Several events arrive in one tick, and all are predicted "
            "before any is learnt. A block update forgets once a tick, and a sequential one at each label, "
            "so for the same λ a block update remembers longer. The stream has d = 2, σ = 0.1 and p = 500."
        ),
        render_table(["", "Events a tick", "Sequential error", "Block error", "p, paired t test"], rows),
    )


def track_gaussian(spec: str, x: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Train a QDA on one class. Return, by step, its mean, its covariance, and its λ, gradient and memory."""
    model, (steps, feature_count) = parse_unscaled_model(spec), x.shape
    block_indexes = model.layout.get_block_indexes((feature_count, 2))
    indexes = np.append(block_indexes["classifier.means"][0], block_indexes["classifier.covariances"][0])
    events = x, np.zeros(steps, np.int64)
    trace = run_model(model, events, recorded_indexes=indexes, report_row_count=_FIRST_CLASS_ROW + 1)
    covariances = trace.recorded_state[:, feature_count:].reshape(steps, feature_count, feature_count)
    return trace.recorded_state[:, :feature_count], covariances, trace.signals[:, _FIRST_CLASS_ROW]


def render_covariance_gradient(run_plan: RunPlan) -> Html:
    length, change_point, correlation = 2000, 1000, 0.9
    estimates, gradients = {}, {}
    for forgetting in (0.95, 0.99):
        runs = []
        for seed in run_plan.seeds:
            x = np.random.default_rng(seed).standard_normal((length, 5))
            x[change_point:, 2] = correlation * x[change_point:, 1] + (1 - correlation**2) ** 0.5 * x[change_point:, 2]
            _, covariances, signals = track_gaussian(f"qda:rule=fixed,lambda={forgetting}", x)
            runs.append((covariances[:, 1, 2], signals[:, GRADIENT]))
        estimates[f"λ = {forgetting}"], gradients[f"λ = {forgetting}"] = np.mean(runs, axis=0)
    estimates["true"] = np.where(np.arange(length) < change_point, 0.0, correlation)
    return render_figure(
        "Does fixed forgetting notice a change? In a Gaussian of five features, σ₂₃ jumps from 0 to 0.9. A "
        "positive gradient calls for a lower λ.",
        render_line_chart("The estimate of σ₂₃", estimates, markers=[change_point]),
        render_line_chart("The gradient of the loss with respect to λ", gradients, markers=[change_point]),
    )


def render_moment_tracking(run_plan: RunPlan) -> Html:
    history = History(Gaussian(sigma=0.02, jump_every=1000, first_jump=1000, positive_share=0.0), 0, 4000)
    true_parameters = get_true_parameters(history)
    assert true_parameters is not None
    endpoints = true_parameters.covariances[true_parameters.segment_indexes, 0]
    blend = true_parameters.blend[: history.length, None, None]
    true_covariances = (1 - blend) * endpoints[:, 0] + blend * endpoints[:, 1]
    means, covariances, signals = track_gaussian("qda", history.x)
    panels = {
        "The first feature's mean": {"estimate": means[:, 0], "true": true_parameters.means[:, 0, 0]},
        "Its variance": {"estimate": covariances[:, 0, 0], "true": true_covariances[:, 0, 0]},
        "The covariance": {"estimate": covariances[:, 0, 1], "true": true_covariances[:, 0, 1]},
        "The self-tuned λ": {"λ": signals[:, LAMBDA]},
    }
    return render_figure(
        "Tracking a mean and a covariance of two features through drift and jumps, in one run.",
        *(render_line_chart(title, series, markers=history.change_points) for title, series in panels.items()),
    )
