"""The event-time merge of a feature input, at index 0, with one or more label inputs.

Each input keeps its offset order. The head with the lowest merge key goes next, and a label wins a tie. An input
that has more on the broker is waited for until its lookahead is full, so history always merges the same way.
"""

from typing import Any, NamedTuple

import numpy as np

from operators.columnar.batches import NO_TIME
from operators.compiled.arrays import Array, IntArray, Record
from operators.compiled.kernel import kernel
from operators.event_time.lookahead import LOOKAHEAD, NEVER, InputColumns, compute_window_minimums
from operators.event_time.watermarks import DAY_MS, GAP_SPACINGS, MIN_RATE_RECORDS, assess_head

HAS_MORE, BLOCKED, DRAINED, FULL = range(4)
"""An input's fetch status. BLOCKED has more that cannot be read yet, and FULL has more that does not fit."""

# The bits of a record's flags.
IS_LABEL = 1
IS_DATE_ONLY = 2
IS_TIME_SUSPECT = 4
IS_TOMBSTONE = 8
FEATURES_HELD = 16
"""The feature time is an unconfirmed jump, so nothing may expire by it."""
FEATURES_DRAINED = 32
"""No feature is known to follow this record."""
IS_PUNCTUATION = 64
"""It has watermarks but no record. Only a migrated changelog has one."""

NO_LAG, NO_LABELS = -1, -2
"""In place of a lagging label partition."""

_SPARSE_LABELS_PER_WAIT = 8
_MAX_HOLD_MS = 90 * DAY_MS


class MergeOrder(NamedTuple):
    """A row for each record, in merge order."""

    inputs: Array
    record_flags: Array
    feature_times: IntArray
    """No later feature is expected to precede this. Labels are learnt, and early labels expire, by it."""
    expiry_times: IntArray
    """The label watermark, but no later than this record. Pending events expire by it."""
    lagging_partitions: Array


def merge_inputs(
    states: Array, columns: InputColumns, lengths: list[int], statuses: list[int], wait_ms: int, max_count: int
) -> MergeOrder:
    """Merge as many records as can be decided. It updates `states`, and corrects `columns.ts` in place."""
    ends, capacity = np.cumsum(lengths), min(max_count, sum(lengths))
    dtypes: tuple[Any, ...] = np.int32, np.uint8, np.int64, np.int64, np.int16
    order = MergeOrder(*(np.empty(capacity, dtype) for dtype in dtypes))
    count = _merge_records(states, columns, ends - lengths, ends, np.array(statuses), wait_ms, order)
    return MergeOrder(*(column[:count] for column in order))


@kernel
def _merge_records(
    states: Array,
    columns: InputColumns,
    heads: IntArray,
    ends: IntArray,
    statuses: IntArray,
    wait_ms: int,
    order: MergeOrder,
) -> int:
    features = states[0]
    for index in range(len(states)):
        compute_window_minimums(columns, heads[index], ends[index])
        if heads[index] == ends[index] or states[index].claimed_ts != columns.ts[heads[index]]:
            states[index].has_head = False
    first_stale, last_stale = 0, len(states) - 1
    label_input, label_key, label_watermark, slowest = 0, NEVER, NO_TIME, 0
    for step in range(len(order.inputs)):
        for index in range(first_stale, last_stale + 1):
            row_count = ends[index] - heads[index]
            if _must_wait(index, row_count, statuses[index]):
                return step
            if row_count and not states[index].has_head:
                leader = states[_find_leading_label(states)]
                states[index].is_date_only |= leader.is_date_only
                assess_head(states[index], features if index else leader, columns, heads[index], ends[index], wait_ms)
        if last_stale:
            label_input, label_key = _find_next_label(states)
            label_watermark, slowest = _combine_label_watermarks(states, statuses, wait_ms)
        is_feature = features.has_head and (features.head_ts == NO_TIME or features.merge_key < label_key)
        chosen = first_stale = last_stale = 0 if is_feature or not label_input else label_input
        state = states[chosen]
        now = features.merge_key
        if chosen and label_key != NO_TIME:
            # Once the features are drained, the labels alone move time on, but only by what exceeds a margin.
            now = min(label_key, max(now, label_key - min(2 * DAY_MS, wait_ms // 2)))
        columns.ts[heads[chosen]], state.has_head = state.head_ts, False
        heads[chosen] += 1
        # An input that is always held would otherwise never report a confirmed time.
        is_confirmed = not chosen and features.renews_hold
        order.inputs[step] = chosen
        order.feature_times[step] = features.watermark if is_confirmed else features.merge_key
        expiry_time = min(label_watermark, now)
        # An event that has only a date may have happened up to a day later.
        order.expiry_times[step] = expiry_time - DAY_MS * (features.is_date_only and expiry_time != NO_TIME)
        order.lagging_partitions[step] = _find_lagging_partition(features, states[slowest], wait_ms)
        order.record_flags[step] = (
            IS_LABEL * (chosen > 0)
            + IS_DATE_ONLY * state.is_date_only
            + IS_TIME_SUSPECT * state.is_head_suspect
            + FEATURES_HELD * ((features.is_held or features.is_ahead_of_kafka) and not is_confirmed)
            + FEATURES_DRAINED * (heads[0] == ends[0] and statuses[0] == DRAINED)
        )
    return len(order.inputs)


@kernel(inline=True)
def _must_wait(index: int, row_count: int, status: int) -> bool:
    """Predictions do not wait for labels that cannot be read, but labels do wait for features."""
    if row_count > LOOKAHEAD or status == DRAINED:
        return False
    return status == HAS_MORE or (not row_count and (status == FULL or index == 0))


@kernel(inline=True)
def _find_next_label(states: Array) -> tuple[int, int]:
    """Return the label input with the lowest merge key, or 0 for none, and that key."""
    next_input, lowest_key = 0, NEVER
    for index in range(1, len(states)):
        state = states[index]
        # A label that has only a date is not known until that day has ended.
        key = NO_TIME if state.head_ts == NO_TIME else state.merge_key + DAY_MS * state.is_date_only
        if state.has_head and key < lowest_key:
            next_input, lowest_key = index, key
    return next_input, lowest_key


@kernel(inline=True)
def _find_leading_label(states: Array) -> int:
    leader = 1
    for index in range(2, len(states)):
        if states[index].watermark > states[leader].watermark:
            leader = index
    return leader


@kernel(inline=True)
def _combine_label_watermarks(states: Array, statuses: IntArray, wait_ms: int) -> tuple[int, int]:
    """Return the lowest watermark of the label inputs that the others cannot speak for, and its input."""
    slowest = _find_leading_label(states)
    leading_time = states[slowest].watermark
    for index in range(1, len(states)):
        state = states[index]
        if state.watermark >= states[slowest].watermark:
            continue
        if statuses[index] == BLOCKED or not _is_idle(state, leading_time, wait_ms):
            slowest = index
    return states[slowest].watermark, slowest


@kernel(inline=True)
def _is_idle(state: Record, leading_time: int, wait_ms: int) -> bool:
    """Return whether a label input is too sparse, or has been silent for too long, to hold the others back."""
    if state.record_count < MIN_RATE_RECORDS:
        return state.is_held or not state.has_head
    if state.has_head:
        return False
    silence = leading_time - state.time
    if _SPARSE_LABELS_PER_WAIT * state.mean_spacing > wait_ms and silence <= GAP_SPACINGS / 2 * state.mean_spacing:
        return True
    return silence > max(4 * wait_ms, min(_MAX_HOLD_MS, 8 * (state.time - state.first_time)))


@kernel(inline=True)
def _find_lagging_partition(features: Record, slowest: Record, wait_ms: int) -> int:
    if features.watermark == NO_TIME:
        return NO_LAG
    if not slowest.record_count:
        return NO_LABELS if features.watermark - features.first_time > wait_ms else NO_LAG
    is_lagging = features.watermark - slowest.time > max(wait_ms, GAP_SPACINGS * slowest.mean_spacing)
    return slowest.partition if is_lagging else NO_LAG
