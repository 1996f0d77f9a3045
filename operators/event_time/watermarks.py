"""The watermark of one input partition: a time that none of its future records is expected to precede.

It is the earliest time in the lookahead window, less an allowance for the disorder measured beyond the window.
After a gap it is held back until the jump is confirmed and any backlog has ended.
"""

import numpy as np

from operators.columnar.batches import NO_TIME
from operators.compiled.arrays import Record
from operators.compiled.kernel import kernel
from operators.event_time.lookahead import LOOKAHEAD, NEVER, InputColumns, find_next_time, scan_window

DAY_MS = 86_400_000
MIN_RATE_RECORDS = 4
"""With fewer records, an input's rate is unknown."""
GAP_SPACINGS = 16
"""A silence of this many mean spacings is not chance."""

_MIN_GAP_MS = 1000
_MAX_CLOCK_SKEW_MS = 60_000
_MAX_TIMELESS_MS = 3_600_000
"""After this much Kafka time with no time field, Kafka timestamps become the input's event time."""

INPUT_STATE_DTYPE = np.dtype(
    [
        ("partition", np.int64),
        ("record_count", np.int64),
        ("first_time", np.int64),
        ("time", np.int64),  # the latest window minimum that has been accepted
        ("watermark", np.int64),
        ("mean_spacing", np.float64),
        ("previous_ts", np.int64),
        ("timed_kafka_ts", np.int64),  # of the last accepted record that had a time field
        ("behind_count", np.int64),  # consecutive records far before `time`
        # The last gap, while `is_held`.
        ("gap_start", np.int64),
        ("gap_end", np.int64),
        ("spacing_before_gap", np.float64),
        ("spacing_after_gap", np.float64),
        # Disorder is measured over the current epoch and the one before.
        ("largest_lateness", np.int64, 3),
        ("previous_allowance", np.int64),
        ("epoch_start", np.int64),
        ("epoch_record_count", np.int64),
        # The assessment of the next record, while `has_head`.
        ("claimed_ts", np.int64),
        ("head_ts", np.int64),
        ("merge_key", np.int64),
        ("has_head", np.bool_),
        ("is_head_suspect", np.bool_),
        ("is_held", np.bool_),
        ("renews_hold", np.bool_),  # it confirmed one gap and began another, as in daily batches
        ("is_ahead_of_kafka", np.bool_),
        ("is_date_only", np.bool_),
    ]
)
INITIAL_INPUT_STATE = np.zeros(1, INPUT_STATE_DTYPE)
for _name in ("first_time", "time", "watermark", "previous_ts", "timed_kafka_ts", "merge_key"):
    INITIAL_INPUT_STATE[_name] = NO_TIME


@kernel(inline=True)
def get_max_disorder(wait_ms: int) -> int:
    """A time further than this from its neighbours is wrong, rather than out of order."""
    return max(2 * DAY_MS, wait_ms)


@kernel(inline=True)
def assess_head(state: Record, other: Record, columns: InputColumns, row: int, end: int, wait_ms: int) -> None:
    """Set the time and merge key of the input's next record, and advance the watermark by it.

    `other` is the feature input, or for that one, the leading label input.
    """
    ts = state.claimed_ts = state.head_ts = columns.ts[row]
    state.has_head, state.is_head_suspect, state.renews_hold = True, False, False
    if ts == NO_TIME:
        return
    earliest, max_disorder = min(ts, columns.window_minimums[row]), get_max_disorder(wait_ms)
    is_near = state.time != NO_TIME and state.time - max_disorder <= earliest and ts - max_disorder <= earliest
    if not (is_near and (columns.has_time[row] or not _has_time_fields(state, columns, row))):
        earliest = _assess_unusual_time(state, columns, row, min(end, row + 1 + LOOKAHEAD), max_disorder)
        if state.is_head_suspect:
            return
    if columns.has_time[row]:
        state.timed_kafka_ts = columns.kafka_ts[row]
    state.is_date_only = ts % DAY_MS == 0 and (
        state.is_date_only or other.is_date_only or ts == state.previous_ts or _has_tied_dates(columns, row, end)
    )
    if state.time == NO_TIME:
        _start_input(state, other, earliest, wait_ms)
    elif earliest >= state.time:
        _advance_time(state, other, earliest, wait_ms)
    else:
        _handle_earlier_time(state, ts, earliest)
    state.record_count += 1
    state.previous_ts, state.behind_count = ts, 0
    state.merge_key = min(earliest, state.time - _update_allowance(state))
    state.is_ahead_of_kafka = 0 <= columns.kafka_ts[row] < state.merge_key - _MAX_CLOCK_SKEW_MS
    state.watermark = columns.kafka_ts[row] if state.is_ahead_of_kafka else state.merge_key
    if state.is_held:
        state.watermark = min(state.watermark, state.gap_start - _get_allowance(state))


@kernel(inline=False)
def _has_tied_dates(columns: InputColumns, row: int, end: int) -> bool:
    """Daily data has exact times at midnight too, but only one record for each."""
    for index in range(row + 1, min(end, row + 16)):
        if columns.ts[index] == columns.ts[index - 1] and columns.ts[index] % DAY_MS == 0:
            return True
    return False


@kernel(inline=True)
def _has_time_fields(state: Record, columns: InputColumns, row: int) -> bool:
    return columns.window_minimums[row] != NEVER or state.timed_kafka_ts > columns.kafka_ts[row] - _MAX_TIMELESS_MS


@kernel(inline=False)
def _assess_unusual_time(state: Record, columns: InputColumns, row: int, end: int, max_disorder: int) -> int:
    """Mark a missing or wrong time as suspect. Otherwise return the window's earliest plausible time."""
    ts, reference = state.head_ts, state.gap_start if state.is_held else state.time
    floor = NO_TIME if reference == NO_TIME else reference - max_disorder
    if not columns.has_time[row] and _has_time_fields(state, columns, row):
        next_row = find_next_time(columns, row, end, floor, NEVER)
        time, kafka_ts = state.time, state.timed_kafka_ts
        if next_row >= 0 and (time == NO_TIME or kafka_ts == NO_TIME):
            time, kafka_ts = columns.ts[next_row], columns.kafka_ts[next_row]
        if time != NO_TIME and kafka_ts > time + _MAX_CLOCK_SKEW_MS:
            # The input is history, so its Kafka timestamps say when it was loaded.
            next_time = columns.ts[next_row] if next_row >= 0 else time
            is_plausible = next_time - max_disorder <= time
            return _replace_time(state, min(ts, max(time, next_time) if is_plausible else time))
    earliest, is_far_ahead = scan_window(columns, row, end, floor, ts - max_disorder)
    if is_far_ahead:
        state.merge_key = min(state.merge_key, earliest)
        return _replace_time(state, columns.ts[find_next_time(columns, row, end, floor, ts - max_disorder)])
    if ts >= floor:
        return min(ts, earliest if reference != NO_TIME else scan_window(columns, row, end, ts - max_disorder, 0)[0])
    state.behind_count += 1
    if earliest == NEVER and state.behind_count + end - row > LOOKAHEAD:
        # The input has gone back for good, as when history is loaded into a live app.
        state.time, state.is_held = NO_TIME, False
        return ts
    state.is_head_suspect = True
    if earliest == NEVER:
        state.merge_key = ts
        return ts
    state.merge_key = min(state.merge_key, earliest)
    if state.partition >= 0:
        state.head_ts = earliest  # A label that was learnt at too early a time would leak the future.
    return ts


@kernel(inline=True)
def _replace_time(state: Record, ts: int) -> int:
    """The record takes the time of a later neighbour, and the merge key of an earlier one."""
    state.head_ts, state.is_head_suspect, state.merge_key = ts, True, min(state.merge_key, ts)
    return ts


@kernel(inline=True)
def _start_input(state: Record, other: Record, time: int, wait_ms: int) -> None:
    state.time = state.first_time = state.epoch_start = time
    if not state.record_count and other.first_time != NO_TIME and other.first_time + wait_ms < time:
        # The source started late, and may begin with a backlog.
        _hold_watermark(state, other.first_time)


@kernel(inline=True)
def _advance_time(state: Record, other: Record, time: int, wait_ms: int) -> None:
    previous_time, state.time = state.time, time
    spacing, was_held = time - previous_time, state.is_held
    if state.is_held:
        state.spacing_after_gap += (spacing - state.spacing_after_gap) / 16
        gap, elapsed = state.gap_end - state.gap_start, time - state.gap_end
        # A backlog that is stamped as it is sent comes faster than the source's usual rate.
        has_backlog_ended = 2 * state.spacing_after_gap >= state.spacing_before_gap or elapsed >= gap
        min_hold = min(gap, wait_ms) // 2
        # The other input must have made the jump too, unless it has stopped or always lags.
        is_confirmed = other.time == NO_TIME or previous_time - other.time < min_hold or elapsed > 16 * gap
        state.is_held = not (elapsed >= min_hold and has_backlog_ended and is_confirmed)
        if state.is_held and spacing > gap:
            state.gap_end, state.spacing_after_gap = time, 0.0
    if spacing > _MIN_GAP_MS and not state.is_held:
        max_spacing = GAP_SPACINGS * state.mean_spacing if state.record_count >= MIN_RATE_RECORDS else wait_ms
        if spacing > max_spacing:
            _hold_watermark(state, previous_time)
            state.renews_hold = was_held
    weight = 1 / 256 if state.record_count >= 256 else 1 / max(1, state.record_count)
    state.mean_spacing += weight * (min(spacing, 4 * wait_ms) - state.mean_spacing)


@kernel(inline=True)
def _hold_watermark(state: Record, gap_start: int) -> None:
    state.is_held, state.gap_start, state.gap_end = True, gap_start, state.time
    state.spacing_before_gap, state.spacing_after_gap = state.mean_spacing, 0.0


@kernel(inline=True)
def _handle_earlier_time(state: Record, ts: int, earliest: int) -> None:
    if ts < min(state.previous_ts, state.time):
        # Only a descent counts, so a burst of wrong times is one observation.
        lateness = state.time - ts
        for rank in range(len(state.largest_lateness)):
            larger = max(lateness, state.largest_lateness[rank])
            lateness, state.largest_lateness[rank] = min(lateness, state.largest_lateness[rank]), larger
    if state.is_held and earliest - state.gap_start < state.gap_end - earliest:
        # The times have come back, so the jump is withdrawn.
        state.time, state.is_held = max(state.gap_start, earliest), False


@kernel(inline=True)
def _get_allowance(state: Record) -> int:
    """It has headroom over the largest lateness, but takes three observations to grow."""
    return max(state.previous_allowance, min(2 * state.largest_lateness[0], 4 * state.largest_lateness[2]))


@kernel(inline=True)
def _update_allowance(state: Record) -> int:
    state.epoch_record_count += 1
    if state.epoch_record_count > LOOKAHEAD and state.time - state.epoch_start > 4 * _get_allowance(state):
        state.previous_allowance = 0
        state.previous_allowance, state.epoch_start, state.epoch_record_count = _get_allowance(state), state.time, 0
        for rank in range(len(state.largest_lateness)):
            state.largest_lateness[rank] = 0
    return _get_allowance(state)
