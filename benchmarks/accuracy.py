"""Benchmark the default model against River and the paper: error, calibration, CPU time and adaptation.

    python benchmarks/accuracy.py DATA_DIRECTORY [streams] [gaussian] [rare] [fx] [cost] [memory]

DATA_DIRECTORY contains electricity/, streams/, fx/ and river-errors.csv. The default is every part.
"""

import csv
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from river import forest, linear_model, preprocessing
from sklearn.metrics import roc_auc_score

from operators.compiled.arrays import FloatArray, IntArray
from operators.config import ModelConfig
from operators.estimators.training_kernels import learn_events
from operators.model import Model
from pipeline.cli.sources import create_source_group
from pipeline.evaluation.offline import create_processor, process_source
from pipeline.evaluation.report import EvaluationReport
from pipeline.reproduce.columns import create_simulated_columns
from pipeline.reproduce.comparison import compare_methods
from pipeline.reproduce.methods import IDEAL
from pipeline.reproduce.scoring import RunPlan, run_model
from producers.source import Source
from producers.synthetic.gaussian import Gaussian
from producers.synthetic.history import History
from producers.timing import LabelTiming

AUTO = Model.parse("auto")
RIVER_BASELINES = ("last_label", "majority", "logistic", "alma", "hoeffding_adaptive_tree", "adaptive_random_forest")
METHODS_NOT_IN_PAPER = (IDEAL, "λ-Perc, scaled", "Majority", "Last label")
SEEDS = range(100, 110)
"""Held out from tuning."""


def open_source(*arguments: object) -> tuple[Source, LabelTiming]:
    """Parse `arguments` as `afstream evaluate` does."""
    group = create_source_group("open", "", lambda source, timing: (source, timing))
    return group.main(list(map(str, arguments)), standalone_mode=False)


def evaluate_source(source: Source, timing: LabelTiming, **settings: Any) -> dict[str, Any]:
    processor = create_processor(source, timing, ModelConfig(**settings))
    report = EvaluationReport(source.name, source.has_timestamps)
    for result in process_source(processor, source, timing):
        report.add_result(result)
    return report.build_summary()


def load_arrays(source: Source, timing: LabelTiming) -> tuple[FloatArray, IntArray]:
    encoder, batches = (create_processor(source, timing, ModelConfig()).feature_encoder, list(source.read_batches()))
    parts = [
        batch.x if isinstance(batch.x, np.ndarray) else encoder.encode_columns(batch.x, len(batch.ts))[0]
        for batch in batches
    ]
    width = max(part.shape[1] for part in parts)
    x = np.vstack([np.pad(part, [(0, 0), (0, width - part.shape[1])]) for part in parts])
    return x, np.unique(np.concatenate([batch.y for batch in batches]), return_inverse=True)[1]


def list_real_streams(data_directory: Path) -> dict[str, tuple[object, ...]]:
    tables = {path.name.partition(".")[0]: ("table", path) for path in sorted((data_directory / "streams").iterdir())}
    return {"electricity": ("electricity", data_directory / "electricity/openml.csv", "--features", "all"), **tables}


def measure_streams(data_directory: Path) -> None:
    with (data_directory / "river-errors.csv").open() as file:
        rows = {(row["stream"], int(row["delay"])): row for row in csv.DictReader(file)}
    print("stream       delay   auto    ECE  best baseline")
    margins = []
    for name, arguments in list_real_streams(data_directory).items():
        for delay in (0, 48):
            metrics = evaluate_source(*open_source(*arguments, "--delay", delay))
            row = rows[name, delay]
            best, baseline = min((float(row[baseline]), baseline) for baseline in RIVER_BASELINES if row[baseline])
            margins.append(round(metrics["error"], 4) - best)
            ece = f"{metrics['calibration']['ece']:.3f}" if len(metrics["classes"]) == 2 else ""
            print(f"{name:12} {delay:5} {metrics['error']:.4f} {ece:>6}  {best:.4f} {baseline}", flush=True)
    near_count, win_count = sum(margin <= 0.005 for margin in margins), sum(margin < 0 for margin in margins)
    print(f"Of {len(margins)} cells, {near_count} are within 0.005 of the best baseline; {win_count} beat it.")


def measure_gaussian(data_directory: Path) -> None:
    """Every method gets the same seeds, and each baseline uses its best hyperparameters."""
    print("table  stream                      auto  ideal  best of the 17")
    run_plan = RunPlan(run_count=5)
    for column in create_simulated_columns():
        if column.table in ("3", "4", "5"):
            results = compare_methods(column, run_plan).cells
            best, baseline = min(
                (result.error, name) for name, result in results.items() if name not in METHODS_NOT_IN_PAPER
            )
            error = np.mean([column.create_trial(seed).evaluate_model(AUTO).errors.mean() for seed in run_plan.seeds])
            ideal = results[IDEAL].error
            print(f"{column.table:6} {column.title:26} {error:.3f}  {ideal:.3f}  {best:.3f} {baseline}", flush=True)


def measure_rare(data_directory: Path) -> None:
    """0.2% positives in 150,000 events, 5 minutes apart. River receives each label at the same time."""
    print("drift   features  timing     mean p / rate, each run    AUC  River's")
    fraud = ("--timing", "fraud", "--delay", "2d..90d")
    for drift, feature_count in (("static", 2), ("static", 8), ("both", 8)):
        stream = ("gaussian", "--drift", drift, "--dimensions", feature_count, "--positive-share", 0.002)
        for name, timing, settings, delay in (
            ("at once", (), {}, 0),
            ("fraud", fraud, {"default_label": "0", "label_wait": "91d"}, 91 * 288),
        ):
            ratios, aucs = [], []
            for seed in SEEDS[:3]:
                source = open_source(*stream, "--events", 150_000, "--interval", "5m", "--seed", seed, *timing)
                metrics = evaluate_source(*source, **settings)
                ratios.append(metrics["calibration"]["mean_probability"] / metrics["calibration"]["true_rate"])
                scored = slice(metrics["without_probabilities"], metrics["labels"])
                aucs.append((metrics["roc_auc"], compute_river_auc(*load_arrays(*source), delay, scored)))
            auto_auc, baseline_auc = np.mean(aucs, axis=0)
            ratio_text = " ".join(f"{ratio:.2f}" for ratio in ratios)
            print(
                f"{drift:7} {feature_count:8}  {name:10} {ratio_text:24} {auto_auc:.3f}  {baseline_auc:.3f}", flush=True
            )


def compute_river_auc(x: FloatArray, y: IntArray, delay: int, scored: slice) -> float:
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    events, labels, probabilities = [dict(enumerate(row)) for row in x.tolist()], y.astype(bool).tolist(), []
    for index in range(scored.stop):
        if index > delay:
            model.learn_one(events[index - delay - 1], labels[index - delay - 1])
        probabilities.append(model.predict_proba_one(events[index])[True] if index >= scored.start else 0.0)
    return roc_auc_score(y[scored], probabilities[scored])


def measure_fx(data_directory: Path) -> None:
    print("file                                delay   auto  majority    ECE")
    for path in sorted((data_directory / "fx").glob("*.csv")):
        for delay in (0, 48):
            metrics = evaluate_source(*open_source("fx", path, "--delay", delay))
            majority, ece = metrics["baselines"]["majority"], metrics["calibration"]["ece"]
            print(f"{path.name:35} {delay:5} {metrics['error']:.4f}    {majority:.4f}  {ece:.3f}", flush=True)


def measure_cost(data_directory: Path) -> None:
    """Measure the CPU time to predict and learn one event, averaged over the whole stream."""
    print("stream       features classes  auto µs  forest µs  ratio  model KB")
    for name, arguments in list_real_streams(data_directory).items():
        x, y = load_arrays(*open_source(*arguments))
        shape = (x.shape[1], int(y.max()) + 1)
        auto_us = min(time_auto(x, y, shape) for _ in range(3)) * 1e6
        forest_us, size = time_forest(x, y) * 1e6, AUTO.layout.get_size(shape) * 8
        columns = f"{auto_us:8.1f} {forest_us:10.0f} {forest_us / auto_us:6.0f} {size / 1000:9.0f}"
        print(f"{name:12} {shape[0]:8} {shape[1]:7} {columns}", flush=True)
    state_bytes, context_bytes = AUTO.layout.get_size((8, 2)) * 8, AUTO.get_context_size((8, 2)) * 4
    print(f"At shape (8, 2) a model is {state_bytes:,} B and a prediction context {context_bytes} B.")


def time_auto(x: FloatArray, y: IntArray, shape: tuple[int, int]) -> float:
    sizes = np.array([shape[1], AUTO.get_context_size(shape), AUTO.get_scratch_size(shape)])
    handle, state, start_time = AUTO.handle, AUTO.layout.create_state(shape), time.process_time()
    learn_events(handle, state, sizes, x, y, np.zeros(len(y)))
    return (time.process_time() - start_time) / len(y)


def time_forest(x: FloatArray, y: IntArray) -> float:
    events = [dict(enumerate(row)) for row in np.nan_to_num(x).tolist()]
    model, start_time = forest.ARFClassifier(seed=1), time.process_time()
    for event, label in zip(events, y.tolist(), strict=True):
        model.predict_one(event)
        model.learn_one(event, label)
    return (time.process_time() - start_time) / len(y)


def measure_memory(data_directory: Path) -> None:
    print("features  before a jump  100 labels after  1,500 after  σ = 0.03  σ = 0.1  σ = 0.2")
    for feature_count in (2, 8, 20):
        jump = compute_mean_memory(
            Gaussian(dimensions=feature_count, drift="jumps", first_jump=3000, jump_every=10_000)
        )
        drifts = (Gaussian(dimensions=feature_count, drift="gradual", sigma=sigma) for sigma in (0.03, 0.1, 0.2))
        steady = "".join(f"{compute_mean_memory(stream)[2000:].mean():9.0f}" for stream in drifts)
        print(f"{feature_count:8} {jump[2999]:14.0f} {jump[3100]:17.0f} {jump[4500]:12.0f} {steady}", flush=True)


def compute_mean_memory(stream: Gaussian) -> FloatArray:
    histories = (History(stream, seed) for seed in SEEDS)
    return np.mean(
        [run_model(AUTO, (history.x, history.y), report_row_count=1).signals[:, 0, 2] for history in histories], axis=0
    )


PARTS: dict[str, Callable[[Path], None]] = {
    part.__name__.removeprefix("measure_"): part
    for part in (measure_streams, measure_gaussian, measure_rare, measure_fx, measure_cost, measure_memory)
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(PARTS):
        sys.exit(__doc__)
    for part_name in sys.argv[2:] or PARTS:
        print(f"\n{part_name}")
        PARTS[part_name](Path(sys.argv[1]))
