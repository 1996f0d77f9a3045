"""What time does to the join's slots: it expires events and early labels, and releases deferred labels."""

from operators.compiled.kernel import kernel
from operators.event_time.merge import FEATURES_HELD
from operators.event_time.watermarks import get_max_disorder
from operators.join.outcomes import LABEL_RELEASED, LEARN, ORPHAN_LABEL
from operators.join.sampling import get_slot_limit
from operators.join.tables import JoinTables, emit_event, finish_event
from operators.state import id_index
from operators.state.slots import DEFERRED, EARLY, EXPIRED, NONE, PENDING, move_slot, release_slot


@kernel(inline=True)
def get_ttl_start(tables: JoinTables) -> int:
    """A record that arrives after both inputs have passed its time still waits for all of `label-wait`."""
    state = tables.state[0]
    return state.joint_time if state.record_flags & FEATURES_HELD else max(state.joint_time, state.feature_time)


@kernel(inline=True)
def has_due_slot(tables: JoinTables) -> bool:
    return _is_event_due(tables) or _is_early_label_due(tables) or tables.header[0].heads[DEFERRED] != NONE


@kernel(inline=True)
def _is_event_due(tables: JoinTables) -> bool:
    head = tables.header[0].heads[PENDING]
    if head == NONE:
        return False
    is_expired = tables.slots[head].ttl_start + tables.config[0].label_wait_ms < tables.state[0].expiry_time
    return is_expired or _is_in_future(tables, tables.slots[head].ttl_start)


@kernel(inline=True)
def _is_in_future(tables: JoinTables, ts: int) -> bool:
    """Return whether `ts` is far past both inputs, as after a jump that has been withdrawn."""
    state = tables.state[0]
    # After much disorder the watermarks trail the records, whose times are then not in the future.
    latest_time = max(state.joint_time, state.feature_time, state.expiry_time, state.record_time)
    return latest_time < ts - get_max_disorder(tables.config[0].label_wait_ms)


@kernel(inline=True)
def _is_early_label_due(tables: JoinTables) -> bool:
    state, head = tables.state[0], tables.header[0].heads[EARLY]
    if head == NONE or state.record_flags & FEATURES_HELD:
        return False
    return tables.slots[head].ttl_start + tables.config[0].label_wait_ms < state.feature_time


@kernel(inline=False)
def process_due_slots(tables: JoinTables) -> None:
    header, state = tables.header[0], tables.state[0]
    learn_deferred_labels(tables, state.feature_time)
    while _is_event_due(tables):
        slot = header.heads[PENDING]
        event = tables.slots[slot]
        # An event whose time was unconfirmed on arrival restarts its TTL, but must not block those behind it.
        if _is_in_future(tables, max(event.ts, event.ttl_start)):
            event.ttl_start = max(state.joint_time, state.feature_time, state.expiry_time)
            move_slot(header, tables.slots, slot, PENDING)
        elif event.ts > event.ttl_start:
            event.ttl_start = event.ts
        else:
            _expire_event(tables, slot)
    while _is_early_label_due(tables):
        drop_early_label(tables, header.heads[EARLY])


@kernel(inline=False)
def learn_deferred_labels(tables: JoinTables, now: int) -> None:
    """A deferred slot's `ttl_start` is the time at which its label became known."""
    header = tables.header[0]
    while header.heads[DEFERRED] != NONE:
        slot = header.heads[DEFERRED]
        known_at = tables.slots[slot].ttl_start
        if known_at > now:
            if _is_in_future(tables, known_at):
                move_slot(header, tables.slots, slot, DEFERRED)  # A wrong time must not block the queue.
            return
        _expire_event(tables, slot)


@kernel(inline=True)
def _expire_event(tables: JoinTables, slot: int) -> None:
    counters, event, default_label = tables.counters[0], tables.slots[slot], tables.config[0].default_label
    if event.label != NONE:
        counters.held -= 1
        counters.learnt += 1
        emit_event(tables, LEARN, 0, slot, event.label, event.ts)
        finish_event(tables, slot, event.label)
    elif default_label != NONE:
        counters.defaulted += 1
        emit_event(tables, LEARN, 0, slot, default_label, event.ts)
        finish_event(tables, slot, EXPIRED)
    else:
        counters.expired += 1
        finish_event(tables, slot, EXPIRED)


@kernel(inline=True)
def trim_early_labels(tables: JoinTables) -> None:
    """Drop the oldest early labels past their limit, which is at most half of `waiting-memory`."""
    while tables.counters[0].parked > min(tables.config[0].max_early_labels, get_slot_limit(tables) // 2):
        tables.counters[0].evicted_labels += 1
        drop_early_label(tables, tables.header[0].heads[EARLY])


@kernel(inline=False)
def drop_early_label(tables: JoinTables, slot: int) -> None:
    counters = tables.counters[0]
    counters.parked -= 1
    if tables.config[0].reports_orphans:
        counters.orphaned += 1
    else:
        counters.unmatched += 1
    if tables.label_numbers[slot] != NONE:
        kind = ORPHAN_LABEL if tables.config[0].reports_orphans else LABEL_RELEASED
        emit_event(tables, kind, tables.label_numbers[slot], slot, NONE, tables.slots[slot].ts)
    id_index.remove_reference(tables.buckets, tables.slots[slot].id_hash_high, id_index.get_slot_reference(slot))
    release_slot(tables.header[0], tables.slots, slot)
