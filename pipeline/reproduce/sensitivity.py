"""Section 4.1's figures: the λ-perceptron's sensitivity to η, α and its thresholds."""

from collections.abc import Sequence

import numpy as np

from operators.classifiers.forgetting import GRADIENT, LAMBDA
from operators.compiled.arrays import FloatArray
from pipeline.reporting.html.charts import render_heat_map, render_line_chart
from pipeline.reporting.html.page import Html, join_html, render_figure
from pipeline.reproduce.columns import format_stream_title
from pipeline.reproduce.methods import ADAPTIVE_SPEC, format_constant_spec
from pipeline.reproduce.scoring import HoldoutTrial, RunPlan, compute_mean_signals, parse_unscaled_model
from producers.synthetic.gaussian import Gaussian

ETAS = (0.001, 0.01, 0.1, 0.5, 1)


def _compute_error_curves(stream: Gaussian, specs: Sequence[str], seeds: range) -> FloatArray:
    """Return the mean error by spec and step."""
    models, trials = list(map(parse_unscaled_model, specs)), (HoldoutTrial(stream, seed) for seed in seeds)
    total = sum(np.array([trial.evaluate_model(model).errors for model in models]) for trial in trials)
    return np.divide(total, len(seeds))


def _compute_error_grid(stream: Gaussian, specs: list[list[str]], run_plan: RunPlan) -> FloatArray:
    flat_specs = [spec for row in specs for spec in row]
    return _compute_error_curves(stream, flat_specs, run_plan.sweep_seeds).mean(axis=1).reshape(len(specs), -1)


def render_eta_lambda_sweep(run_plan: RunPlan) -> Html:
    lambdas, charts = (0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99), []
    specs = [[format_constant_spec(value, eta) for value in lambdas] for eta in ETAS]
    for stream in (Gaussian(drift=drift, dimensions=d) for drift in ("jumps", "gradual") for d in (2, 20)):
        grid = _compute_error_grid(stream, specs, run_plan)
        series = {f"η = {eta}": errors for eta, errors in zip(ETAS, grid, strict=True)}
        charts.append(render_line_chart(format_stream_title(stream), series, lambdas, ("constant λ", "error")))
    return render_figure("Figure 2. The error of each constant λ, for five step sizes η.", *charts)


def render_signals_by_eta(run_plan: RunPlan) -> Html:
    gradual, jumps = (Gaussian(drift="gradual", dimensions=20, sigma=0.2), Gaussian(drift="jumps", dimensions=20))
    specs = {f"η = {eta}": f"{ADAPTIVE_SPEC}:eta={eta}" for eta in ETAS}
    signals = {stream: compute_mean_signals(stream, specs, run_plan.seeds) for stream in (gradual, jumps)}
    lambdas, gradients, markers = [], [], jumps.get_change_points(3000)
    for stream, signals_by_eta in signals.items():
        series = {name: rows[:, LAMBDA] for name, rows in signals_by_eta.items()}
        lambdas.append(render_line_chart(format_stream_title(stream), series, labels=("step", "λ")))
    for name, rows in list(signals[jumps].items())[:4]:
        gradients.append(render_line_chart(name, {name: rows[:3000, GRADIENT]}, None, ("step", "gradient"), markers))
    return join_html(
        render_figure("Figure 3. The adaptive λ for five step sizes.", *lambdas),
        render_figure(f"Figure 4. The gradient of λ at {format_stream_title(jumps)}.", *gradients),
    )


def render_eta_alpha_sweep(run_plan: RunPlan) -> Html:
    alphas = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1)
    specs = [[f"{ADAPTIVE_SPEC}:eta={eta},alpha={alpha}" for alpha in alphas] for eta in ETAS]
    charts = []
    for stream in (Gaussian(sigma=0.1), Gaussian(sigma=0.2)):
        title, grid = format_stream_title(stream), _compute_error_grid(stream, specs, run_plan)
        charts.append(render_heat_map(title, grid, _format_ticks(alphas), _format_ticks(ETAS), ("α", "η")))
    return render_figure("Figure 5. Error by η and α, under drift and jumps. The lowest is outlined.", *charts)


def render_threshold_sweep(run_plan: RunPlan) -> Html:
    magnitudes, stream, charts = (0, 0.005, 0.015, 0.035, 0.1), Gaussian(drift="gradual"), []
    for eta in (0.01, 0.1, 0.5):
        specs = [
            [f"{ADAPTIVE_SPEC}:eta={eta},upper-threshold={upper},lower-threshold={-lower}" for upper in magnitudes]
            for lower in magnitudes
        ]
        grid, ticks = _compute_error_grid(stream, specs, run_plan), _format_ticks(magnitudes)
        charts.append(render_heat_map(f"η = {eta}", grid, ticks, ticks, ("G⁺", "−G⁻")))
    caption = f"Figure 6. Error by the gradient's two thresholds, at {format_stream_title(stream)}."
    return render_figure(caption, *charts)


def render_convergence(run_plan: RunPlan) -> Html:
    lambdas, charts = (0, 0.5, 0.7, 0.9, 0.99), []
    for eta in (0.01, 0.1):
        specs = [format_constant_spec(value, eta) for value in lambdas]
        curves = _compute_error_curves(Gaussian(drift="static"), specs, run_plan.seeds)
        series = {f"λ = {value}": curve[:300] for value, curve in zip(lambdas, curves, strict=True)}
        charts.append(render_line_chart(f"η = {eta}", series, labels=("step", "error")))
    return render_figure("Figure 9. Convergence of constant λ without drift, at d = 2.", *charts)


def _format_ticks(values: Sequence[float]) -> list[str]:
    return [f"{value:g}" for value in values]
