"""A readable summary of a trained model: its forgetting signals and its weights by feature name."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from operators.classifiers.standardiser import Standardiser
from operators.columnar.predictions import SIGNAL_NAMES
from operators.compiled.arrays import FloatArray
from operators.inference.prediction_kernels import get_buffer_sizes, predict_event
from operators.inference.trained_model import TrainedModel
from operators.model import Model, write_report


def summarize_model(model: Model, trained_model: TrainedModel, feature_names: Sequence[str]) -> dict[str, Any]:
    """Return `n`, `classes`, the fields of `get_signals`, `intercepts` and `weights`.

    `weights[class][feature]` is the change in that class's log odds against the first class per standard
    deviation of the feature (per unit, without scaling), at the feature means. For a linear model these are
    exactly its weights. For other models they are a local approximation.
    """
    intercepts, weights = _linearize_log_odds(model, trained_model)
    other_classes = list(enumerate(trained_model.classes))[1:]
    return {
        "n": trained_model.label_count,
        "classes": list(trained_model.classes),
        **get_signals(model, trained_model),
        "intercepts": {label: float(intercepts[index]) for index, label in other_classes},
        "weights": {
            label: dict(zip(feature_names, weights[:, index].tolist(), strict=True)) for index, label in other_classes
        },
    }


def get_signals(model: Model, trained_model: TrainedModel) -> dict[str, Any]:
    """Return `lambda`, `gradient` and `memory`, and the same for each component under `parts`."""
    part_names = model.get_part_names([str(label) for label in trained_model.classes])
    rows = np.zeros((1 + len(part_names), len(SIGNAL_NAMES)))
    write_report(model.handle, trained_model.state, *trained_model.shape, rows)
    model_signals, *part_signals = (dict(zip(SIGNAL_NAMES, row, strict=True)) for row in rows.tolist())
    return {**model_signals, "parts": dict(zip(part_names, part_signals, strict=True))}


def _linearize_log_odds(model: Model, trained_model: TrainedModel) -> tuple[FloatArray, FloatArray]:
    """Return the log odds at the means and their central differences, which need only `predict`."""
    feature_count, class_count = trained_model.shape
    buffer_sizes = get_buffer_sizes(model, trained_model.shape)

    def compute_log_odds(x: FloatArray) -> FloatArray:
        proba = np.empty(class_count)
        predict_event(model.handle, trained_model.state, buffer_sizes, x, proba)
        log_proba = np.log(np.maximum(proba, 1e-300))
        return log_proba - log_proba[0]

    means, deviations = _get_means_and_deviations(model, trained_model)
    weights = np.zeros((feature_count, class_count))
    for feature in range(feature_count):
        half_step = 0.5 * deviations[feature] * (np.arange(feature_count) == feature)
        weights[feature] = compute_log_odds(means + half_step) - compute_log_odds(means - half_step)
    return compute_log_odds(means), weights


def _get_means_and_deviations(model: Model, trained_model: TrainedModel) -> tuple[FloatArray, FloatArray]:
    feature_count = trained_model.shape[0]
    for scaler in _find_standardisers(model.get_blocks(trained_model.state, *trained_model.shape)[0]):
        if len(scaler.means) == feature_count:
            deviations = np.divide(1.0, scaler.scales, np.zeros(feature_count), where=scaler.scales > 0)
            return scaler.means.copy(), deviations
    return np.zeros(feature_count), np.ones(feature_count)


def _find_standardisers(blocks: Any) -> Iterator[Standardiser]:
    """Search recursively, since a classifier that takes raw features may have its own standardiser."""
    if isinstance(blocks, Standardiser):
        yield blocks
    elif isinstance(blocks, tuple):
        for child in blocks:
            yield from _find_standardisers(child)
