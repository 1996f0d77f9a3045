"""Format 2 of a processor's snapshot and changelog. Decoding is strict: an unknown field is an error.

It holds named, typed columns and blocks, and nothing of the memory layout: no slot numbers, links or hash
buckets. Each store checks its own arrays as it loads them.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, field

from operators.columnar.batches import Label
from operators.config import ProcessorConfig

type Count = Annotated[int, Meta(ge=0, lt=2**62)]
type Table = dict[str, np.ndarray]
"""Columns of equal length, by name."""
type Blocks = dict[str, np.ndarray]
"""The named blocks of some models' states. The first axis is the model."""


class StoredStruct(Struct, forbid_unknown_fields=True):
    pass


class FeatureColumns(StoredStruct):
    columns: list[tuple[str, str | int | None]]
    overflowed: bool
    type_scores: dict[str, Count] = {}


class ColumnEvidence(StoredStruct):
    """The attributes of a `ColumnTable` that decide which columns it adds and drops."""

    row_count: Count
    is_saturated: bool
    field_quota: Count
    candidates: dict[str, Count]
    used_columns: list[Count]
    ttls: list[int]


class FlagRateState(StoredStruct):
    recent_scores: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """Oldest first."""
    score_count: Count = 0
    quantile: float = 0.5
    """Of `recent_scores` at the last refresh. Higher scores are flagged."""


class ClassifierSnapshot(StoredStruct):
    spec: str
    states: dict[int, Blocks]
    """By class capacity, in the order of the model table."""
    signal_sums: Table
    flag_rate: FlagRateState


class ModelStoreSnapshot(StoredStruct):
    """Sufficient to predict, without the other stores."""

    feature_count: Count
    columns: FeatureColumns
    column_evidence: ColumnEvidence | None
    """None after a migration."""
    keys: list[bytes | None]
    classes: list[Label]
    key_table: Table
    model_table: Table
    class_indexes: np.ndarray
    class_counts: np.ndarray
    classifiers: list[ClassifierSnapshot]
    """The champion first."""
    drift_states: dict[int, Blocks]


class PredictionsSnapshot(StoredStruct):
    """What one classifier predicted for each pending event."""

    table: Table
    proba: np.ndarray
    contexts: np.ndarray


class PendingEventsSnapshot(StoredStruct):
    """Events, early labels and finished ids are each in order of arrival."""

    events: Table
    deferred_count: Count
    """How many of the events, the last ones, have a label whose time has not come."""
    routes: Table
    features: np.ndarray
    predictions: list[PredictionsSnapshot]
    """In the order of the model store's classifiers."""
    early_labels: Table
    early_label_numbers: np.ndarray
    label_dictionary: list[Label]
    early_label_records: dict[int, bytes]
    finished_ids: Table


class HealthState(StoredStruct):
    window_starts: dict[str, dict[str, int]] = {}
    """The counters at the start of each check's current window."""
    open_conditions: list[str] = []
    features_at_last_label: int = 0
    longest_label_gap: int = 0
    """In features."""
    learnt_classes: list[int] = []
    """Up to two: only whether there are none, one or more matters."""


class AlertLogState(StoredStruct):
    alert_count: Count = 0
    open_alert_ids: dict[str, str] = {}
    """By subject."""


class OperatorSnapshot(StoredStruct):
    """The small state of the operators, outside the stores."""

    config: ProcessorConfig
    input_states: np.ndarray
    join: Table
    counters: Table
    alert_budget: Table
    health: HealthState
    alert_log: AlertLogState


class ProcessorSnapshot(StoredStruct):
    models: ModelStoreSnapshot
    pending_events: PendingEventsSnapshot
    operators: OperatorSnapshot


def _default_to_empty(dtype: type, *columns: int) -> Any:
    return field(default_factory=lambda: np.empty((0, *columns), dtype))


class LogEntry(StoredStruct):
    """One batch or one change of settings, with all that is needed to apply it again."""

    record_flags: np.ndarray = _default_to_empty(np.uint8)
    feature_times: np.ndarray = _default_to_empty(np.int64)
    expiry_times: np.ndarray = _default_to_empty(np.int64)
    lagging_partitions: np.ndarray = _default_to_empty(np.int16)
    input_states: np.ndarray | None = None
    """After the batch. The join's decisions are in the columns above, so a replay does not merge again."""
    feature_id_hashes: np.ndarray = _default_to_empty(np.int64, 2)
    feature_ts: np.ndarray = _default_to_empty(np.int64)
    widths: np.ndarray = _default_to_empty(np.int32)
    is_named: np.ndarray = _default_to_empty(np.bool_)
    key_indexes: np.ndarray = _default_to_empty(np.int32)
    x: np.ndarray = _default_to_empty(np.float64, 0)
    label_id_hashes: np.ndarray = _default_to_empty(np.int64, 2)
    label_ts: np.ndarray = _default_to_empty(np.int64)
    label_codes: np.ndarray = _default_to_empty(np.int32)
    first_forms: list[int] = []
    new_keys: list[bytes | None] = []
    new_labels: list[Label] = []
    """For the label dictionary."""
    column_requests: list[tuple[Count, list[tuple[str, str]]]] | None = None
    score_updates: list[tuple[Count, str, Count]] = []
    """These two are from the feature encoder's journal. An entry migrated from format 1 has only `columns`."""
    columns: FeatureColumns | None = None
    """If they have changed."""
    early_label_records: dict[int, bytes] = {}
    """Of the labels that this batch leaves waiting, by label number."""
    oversize_event: int | None = None
    """The join event of the first record that was too large."""
    config: ProcessorConfig | None = None
    """If it has changed. Such an entry has no records."""

    @property
    def nbytes(self) -> int:
        """Approximately, when stored."""
        return self.x.nbytes + 50 * len(self.record_flags)
