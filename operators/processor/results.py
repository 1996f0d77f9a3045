"""What a processor returns for a batch, and reports of its state."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from operators.columnar.batches import KeyColumn, Label
from operators.columnar.predictions import PredictionBatch
from operators.compiled.arrays import FloatArray, IntArray
from operators.config import ProcessorConfig
lazy from operators.columnar.dictionary_column import DictionaryColumn


@dataclass
class ScoredLabels:
    """One row for each label that was learnt, with the prediction that its event had."""

    model_keys: KeyColumn
    """The key of the model that learnt it, or None for the shared model."""
    ts: IntArray
    """The event's time."""
    delay: IntArray
    """Event time from the event to its label."""
    y: IntArray
    predicted_y: dict[str, IntArray]
    """By model spec, the champion first. -1 where there was no prediction."""
    predicted_proba: dict[str, FloatArray]
    """By model spec, a column for each class, with 0 for one that the model had not learnt."""
    baselines: dict[str, IntArray]
    """What the majority and last-label baselines predicted for the event."""

    @classmethod
    def concatenate(cls, parts: list[ScoredLabels]) -> ScoredLabels | None:
        """The parts must share their classes and keys."""
        if len(parts) < 2:
            return parts[0] if parts else None
        return cls(**{name: _concatenate_columns([vars(part)[name] for part in parts]) for name in vars(parts[0])})


def _concatenate_columns(columns: list[Any]) -> Any:
    if isinstance(columns[0], DictionaryColumn):
        return DictionaryColumn(columns[0].values, np.concatenate([column.codes for column in columns]))
    if isinstance(columns[0], dict):
        return {name: _concatenate_columns([column[name] for column in columns]) for name in columns[0]}
    return np.concatenate(columns)


@dataclass(frozen=True)
class ProcessorStatus:
    """All that the runtime, telemetry and reports may know of a processor's state."""

    config: ProcessorConfig
    counts: dict[str, int]
    """The join's counters, by outcome."""
    model_specs: list[str]
    """The champion's first."""
    key_count: int
    model_count: int
    """The shared model and the keys' own."""
    model_bytes: int
    pending_bytes: int
    """The bytes that `model-memory` and `waiting-memory` limit."""
    has_repeated_label_times: bool
    """Whether labels carry their features' timestamps, rather than their own."""


@dataclass
class ProcessorResult:
    predictions: PredictionBatch
    scored_labels: ScoredLabels | None
    """Only with `score_labels`."""
    signals: list[dict[str, Any]]
    alerts: list[dict[str, Any]]
    dead_letters: list[dict[str, Any]]
    classes: list[Label]
    """The labels that class indexes refer to."""
    status: ProcessorStatus
    """After the batch."""
