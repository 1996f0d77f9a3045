"""Runs every column and every experiment on all cores, and renders the results as one HTML page."""

import multiprocessing
import os
import signal
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from multiprocessing.pool import ThreadPool
from operator import attrgetter
from typing import Any

import numpy as np

from pipeline.reporting.html import page
from pipeline.reproduce import illustrations, sensitivity, slides
from pipeline.reproduce.columns import SLIDES, Column
from pipeline.reproduce.comparison import ColumnResult, compare_methods
from pipeline.reproduce.curves import render_curve_figures
from pipeline.reproduce.methods import PAPER_METHODS, SLIDE_METHODS
from pipeline.reproduce.scoring import RunPlan, parse_unscaled_model, run_model
from pipeline.reproduce.tables import render_agreement_table, render_results_table

Experiment = Callable[[RunPlan], page.Html]
_Job = Callable[[RunPlan], Any]

PAPER_EXPERIMENTS: tuple[Experiment, ...] = (
    illustrations.render_label_flip,
    sensitivity.render_eta_lambda_sweep,
    sensitivity.render_signals_by_eta,
    sensitivity.render_eta_alpha_sweep,
    sensitivity.render_threshold_sweep,
    sensitivity.render_convergence,
    illustrations.render_weight_traces,
    illustrations.render_prior_shift,
)
SLIDE_EXPERIMENTS: tuple[Experiment, ...] = (
    slides.render_covariance_gradient,
    slides.render_moment_tracking,
    slides.render_logistic_signals,
    slides.render_forgetting_and_penalty,
    slides.render_block_update_comparison,
)


@dataclass(frozen=True)
class Reproduction:
    run_plan: RunPlan
    tables: dict[str, list[ColumnResult]]
    experiments: dict[Experiment, page.Html]


def run_reproduction(
    columns: Sequence[Column], run_plan: RunPlan, on_progress: Callable[[int, int], None]
) -> Reproduction:
    """Call `on_progress(completed, total)` after each job. The results depend only on the seeds."""
    experiments = (*PAPER_EXPERIMENTS, *SLIDE_EXPERIMENTS)
    comparisons = [partial(compare_methods, column) for column in columns]
    jobs: list[_Job] = [*comparisons, *experiments]
    outcomes: dict[_Job, Any] = {}
    on_progress(0, len(jobs))
    spawn_context = multiprocessing.get_context("spawn")
    # The kernels release the GIL, and threads share the compiled code.
    # numba's compiler lock is per process, so a second process fills the cache for the last jobs.
    with (
        spawn_context.Pool(1, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as compiler,
        ThreadPool(min(os.cpu_count() or 1, 8)) as pool,
    ):
        compiler.apply_async(_compile_slide_models)
        for job, outcome in pool.imap_unordered(lambda job: (job, job(run_plan)), jobs):
            outcomes[job] = outcome
            on_progress(len(outcomes), len(jobs))
    tables: dict[str, list[ColumnResult]] = {}
    for result in sorted((outcomes[job] for job in comparisons), key=attrgetter("column.table", "column.index")):
        tables.setdefault(result.column.table, []).append(result)
    return Reproduction(run_plan, tables, {experiment: outcomes[experiment] for experiment in experiments})


def _compile_slide_models() -> None:
    for name, candidates in SLIDE_METHODS.items():
        if name not in PAPER_METHODS:
            model = parse_unscaled_model(candidates[""])
            run_model(model, (np.zeros((1, 1)), np.zeros(1, np.int64)))


def render_report(reproduction: Reproduction, omissions: Sequence[str]) -> str:
    """`omissions` describes the parts that could not be run."""
    text = tomllib.loads(files(__package__).joinpath("text.toml").read_text(encoding="utf-8"))
    run_plan = reproduction.run_plan
    counts = {"runs": run_plan.run_count, "searches": len(run_plan.search_seeds), "sweeps": len(run_plan.sweep_seeds)}

    def render_table_section(name: str) -> page.Html:
        notes, results = text["tables"][name], reproduction.tables.get(name)
        body = render_results_table(results) if results else page.render_paragraph("Not run: no data.")
        content = page.render_paragraph(notes["about"]), body, *map(page.render_paragraph, notes["notes"])
        return page.render_section(notes["heading"], *content, level=3)

    sections = {
        "Agreement with the paper": [
            page.render_paragraph(text["agreement"]),
            render_agreement_table([result for results in reproduction.tables.values() for result in results]),
        ],
        "Protocol": [page.render_bullet_list(item.format(**counts) for item in text["protocol"])],
        "Tables": [
            page.render_paragraph(text["key"]),
            *(render_table_section(name) for name in text["tables"] if name != SLIDES),
        ],
        "Error, λ and its gradient over time": [
            page.render_paragraph(text["curves"].format(**counts)),
            *render_curve_figures(reproduction.tables),
        ],
        "Examples and sensitivity": [reproduction.experiments[experiment] for experiment in PAPER_EXPERIMENTS],
        "The slides' experiments": [
            render_table_section(SLIDES),
            *(reproduction.experiments[experiment] for experiment in SLIDE_EXPERIMENTS),
        ],
    }
    return page.render_page(
        "The λ-perceptron paper, reproduced",
        page.render_paragraph(text["introduction"].format(**counts)),
        *map(page.render_paragraph, omissions),
        page.render_table_of_contents(sections),
        *(page.render_section(heading, *content) for heading, content in sections.items()),
    )
