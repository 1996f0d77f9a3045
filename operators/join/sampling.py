"""Past the limit of pending events, only ids that hash below a sampling rate stay pending.

The hash is independent of the label, so the sample keeps the classes' true proportions.
"""

from operators.compiled.kernel import kernel
from operators.join.tables import JoinTables, finish_event
from operators.state.slots import DEFERRED, NONE, PENDING, UNSAMPLED

_RATE_FACTOR = 0.8


@kernel(inline=True)
def is_sampled(hash_low: int, rate: float) -> bool:
    return (hash_low & 0xFFFFFFFF) < rate * 2.0**32


@kernel(inline=True)
def get_slot_limit(tables: JoinTables) -> int:
    """Return how many slots fit in `waiting-memory`, at the current width and class count."""
    state = tables.state[0]
    return tables.config[0].max_bytes // (8 * state.max_width + tables.event_bytes[state.class_count])


@kernel(inline=True)
def get_pending_limit(tables: JoinTables) -> int:
    slot_limit = get_slot_limit(tables)
    return min(tables.config[0].max_pending, slot_limit - min(tables.counters[0].parked, slot_limit // 2))


@kernel
def adjust_sampling_rate(tables: JoinTables) -> None:
    state, counters, wait_ms = tables.state[0], tables.counters[0], tables.config[0].label_wait_ms
    while counters.waiting > get_pending_limit(tables):
        state.sampling_rate *= _RATE_FACTOR
        state.min_sampling_rate = min(state.sampling_rate, state.min_sampling_rate)
        state.sampling_changed_at = state.watermark
        for queue in (PENDING, DEFERRED):
            _drop_unsampled_events(tables, queue)
    if state.sampling_rate == 1:
        if state.sampling_changed_at + 2 * wait_ms < state.watermark:
            state.min_sampling_rate = 1.0
    elif (
        2 * counters.waiting < get_pending_limit(tables) and state.sampling_changed_at + wait_ms // 8 < state.watermark
    ):
        state.sampling_rate, state.sampling_changed_at = (min(1.0, state.sampling_rate / _RATE_FACTOR), state.watermark)


@kernel(inline=True)
def _drop_unsampled_events(tables: JoinTables, queue: int) -> None:
    counters = tables.counters[0]
    slot = tables.header[0].heads[queue]
    while slot != NONE:
        event = tables.slots[slot]
        next_slot = event.next_index
        if not is_sampled(event.id_hash_low, tables.state[0].sampling_rate):
            counters.unsampled += 1
            if event.label != NONE:
                counters.held -= 1
                counters.unsampled_labels += 1
            finish_event(tables, slot, UNSAMPLED)
        slot = next_slot
