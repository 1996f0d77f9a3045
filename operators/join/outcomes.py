"""The outcomes that the join counts, and the events that it emits. Every record has exactly one outcome."""

import numpy as np

from operators.compiled.arrays import Array, IntArray

FEATURE_OUTCOMES = ("predicted", "duplicate_features", "malformed_features", "skipped_features")
EVENT_OUTCOMES = ("learnt", "defaulted", "expired", "unsampled", "waiting")
"""These sum to `predicted`."""
LABEL_OUTCOMES = (
    "learnt",
    "held",
    "parked",
    "late",
    "duplicate_labels",
    "corrected",
    "conflicting",
    "orphaned",
    "unmatched",
    "unsampled_labels",
    "skipped_labels",
    "malformed_labels",
)
DIAGNOSTICS = ("same_time", "suspect_times", "tombstones", "conflicting_ids", "evicted_labels")
"""These are not outcomes. `same_time` counts labels whose timestamp equals their feature's."""
COUNTER_NAMES = tuple(
    dict.fromkeys(("features", "labels", *FEATURE_OUTCOMES, *EVENT_OUTCOMES, *LABEL_OUTCOMES, *DIAGNOSTICS))
)
COUNTERS_DTYPE = np.dtype([(name, np.int64) for name in COUNTER_NAMES])

# The kinds of join event.
(
    PREDICT,
    LEARN,
    LABEL_BUFFERED,
    LABEL_RELEASED,
    MALFORMED_FEATURE,
    WRONG_FORM,
    CONFLICTING_ID,
    MALFORMED_LABEL,
    CONFLICTING_LABEL,
    ORPHAN_LABEL,
    COUNTER_SNAPSHOT,
    CLASS_ADDED,  # `row` is the label's code
    CLASS_REPLACED,
    FORM_CHANGED,  # `slot` is the new form, and `label` the old one
    WIDTH_REDUCED,  # `slot` is the number of leading columns that remain
    COLUMNS_DROPPED,  # for each drop of the feature encoder; `slot` is whether the models have its columns
) = range(16)

JOIN_EVENT_DTYPE = np.dtype(
    [
        ("row", np.int64),  # a feature's row in the batch, a label's number, or a counter snapshot's row
        ("ts", np.int64),
        ("watermark", np.int64),
        # WRONG_FORM: the expected form. COUNTER_SNAPSHOT: the lagging partition. CONFLICTING_LABEL: the learnt code.
        ("slot", np.int32),
        ("label", np.int16),
        ("kind", np.int16),
    ]
)


class JoinEvents:
    def __init__(self, rows: Array, counter_snapshots: Array) -> None:
        self.rows, self.counter_snapshots = rows, counter_snapshots
        self._rare_indexes = np.flatnonzero(rows["kind"] > LEARN)
        self._rare_kinds = rows["kind"][self._rare_indexes].astype(np.int64)

    def find_kinds(self, *kinds: int) -> IntArray:
        """Return the indexes of the events of these kinds, which must not be `PREDICT` or `LEARN`."""
        return self._rare_indexes[sum(1 << kind for kind in kinds) >> self._rare_kinds & 1 > 0]
