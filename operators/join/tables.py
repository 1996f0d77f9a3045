"""The arrays that the join's kernels work on."""

from typing import NamedTuple

import numpy as np

from operators import limits
from operators.compiled.arrays import Array, FloatArray, IntArray
from operators.compiled.kernel import kernel
from operators.state.slots import REJECTED_LABEL_COUNT, allocate_slot, finish_slot

BY_NAME = -1
"""The form of features that come by name. That of a list is its length, and 0 is unknown."""

STATE_DTYPE = np.dtype(
    [
        # Of the current record: its flags and times from the merge, and the later of those times.
        ("record_flags", np.int64),
        ("feature_time", np.int64),
        ("expiry_time", np.int64),
        ("lagging_partition", np.int64),
        ("watermark", np.int64),
        ("record_time", np.int64),  # of the current record
        ("joint_time", np.int64),  # the latest time that both inputs have passed
        ("snapshot_signature", np.int64),
        ("form", np.int64),
        ("form_votes", np.int64),
        ("candidate_form", np.int64),
        ("candidate_score", np.int64),
        ("previous_form", np.int64),  # 0 outside a transition
        ("form_run", np.int64),  # consecutive records of `form`, or if negative of `previous_form`
        ("max_width", np.int64),
        ("named_width", np.int64),  # the columns that named features use
        ("joined_count", np.int64),
        ("class_label_counts", np.int64, limits.MAX_CLASSES),
        ("class_joined_at", np.int64, limits.MAX_CLASSES),  # `joined_count` at the class's latest label
        ("rejected_count", np.int64),
        ("rejected_codes", np.int32, REJECTED_LABEL_COUNT),  # a ring
        ("class_count", np.int64),  # 1 + the highest class that has been joined
        ("sampling_rate", np.float64),
        ("min_sampling_rate", np.float64),  # the lowest that a label still to come may have met
        ("sampling_changed_at", np.int64),
    ]
)
CONFIG_DTYPE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "label_wait_ms",
            "default_label",
            "positive_class",
            "max_pending",
            "max_bytes",
            "max_early_labels",
            "reports_orphans",
            "start_ts",
            "end_ts",
        )
    ]
)
OUTPUT_DTYPE = np.dtype([("event_count", np.int64), ("snapshot_count", np.int64)])


class JoinInput(NamedTuple):
    """The columns of a log entry that the join reads."""

    record_flags: Array
    feature_times: IntArray
    expiry_times: IntArray
    lagging_partitions: Array
    feature_id_hashes: IntArray
    feature_ts: IntArray
    widths: Array
    is_named: Array
    key_indexes: Array
    x: FloatArray
    label_id_hashes: IntArray
    label_ts: IntArray
    label_codes: Array


class JoinTables(NamedTuple):
    state: Array
    counters: Array
    config: Array
    event_bytes: IntArray
    """Of an event with no features, by class count."""
    class_codes: IntArray
    """The label code of each class, or `NONE`."""
    header: Array
    slots: Array
    label_numbers: Array
    finished_ids: Array
    buckets: Array
    output: Array
    events: Array
    counter_snapshots: Array


@kernel(inline=True)
def emit_event(tables: JoinTables, kind: int, row: int, slot: int, label: int, ts: int) -> None:
    output = tables.output[0]
    event = tables.events[output.event_count]
    event.kind, event.row, event.slot, event.label, event.ts = kind, row, slot, label, ts
    event.watermark = tables.state[0].watermark
    output.event_count += 1


@kernel(inline=True)
def open_slot(tables: JoinTables, bucket: int, hash_high: int, hash_low: int) -> int:
    return allocate_slot(tables.header[0], tables.slots, tables.buckets, bucket, hash_high, hash_low)


@kernel(inline=True)
def finish_event(tables: JoinTables, slot: int, final_status: int) -> None:
    tables.counters[0].waiting -= 1
    finish_slot(tables.header[0], tables.slots, tables.finished_ids, tables.buckets, slot, final_status)
