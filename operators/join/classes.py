"""Gives a class index to a label when it joins an event. Until then a label has only the code of its value."""

from operators.compiled.kernel import kernel
from operators.join.outcomes import CLASS_ADDED, CLASS_REPLACED
from operators.join.tables import JoinTables, emit_event
from operators.state.slots import DEFERRED, EXPIRED, NONE, PENDING, move_slot

_TTL_PER_LABEL, _MAX_TTL = 100, 100_000
"""In joined labels. A class may be replaced once it has been absent for its TTL."""
_RESTORED_LABEL_COUNT = 100
"""Assumed for a class that was imported or migrated, and has not joined since."""


@kernel(inline=True)
def find_class(tables: JoinTables, code: int) -> int:
    for index in range(len(tables.class_codes)):
        if tables.class_codes[index] == code:
            return index
    return NONE


@kernel(inline=True)
def assign_class(tables: JoinTables, code: int) -> int:
    """Count a joined label, and return its class, or `NONE` if all classes are taken."""
    state, index = tables.state[0], find_class(tables, code)
    state.joined_count += 1
    if index == NONE:
        index = _add_class(tables, code)
    elif state.class_label_counts[index] == 0:
        state.class_label_counts[index] = _RESTORED_LABEL_COUNT
    if index != NONE:
        state.class_label_counts[index] += 1
        state.class_joined_at[index] = state.joined_count
    return index


@kernel(inline=False)
def _add_class(tables: JoinTables, code: int) -> int:
    state, index = tables.state[0], find_class(tables, NONE)
    if index != NONE:
        emit_event(tables, CLASS_ADDED, code, NONE, index, state.watermark)
    else:
        is_repeated = False
        for rejected_code in state.rejected_codes:
            is_repeated |= rejected_code == code
        index = _find_replaceable_class(tables) if is_repeated else NONE
        if index == NONE:
            state.rejected_codes[state.rejected_count % len(state.rejected_codes)] = code
            state.rejected_count += 1
            return NONE
        _remove_references(tables, index)
        state.class_label_counts[index] = 1  # The label that was rejected.
        emit_event(tables, CLASS_REPLACED, code, NONE, index, state.watermark)
    tables.class_codes[index] = code
    return index


@kernel(inline=True)
def _find_replaceable_class(tables: JoinTables) -> int:
    """Return the oldest class that has joined only once, or else the one furthest past its TTL, or `NONE`."""
    state, config = tables.state[0], tables.config[0]
    replaceable, max_staleness = NONE, 1.0
    for index in range(len(tables.class_codes)):
        count, age = state.class_label_counts[index], state.joined_count - state.class_joined_at[index]
        ttl = min(_TTL_PER_LABEL * (count if count > 0 else _RESTORED_LABEL_COUNT), _MAX_TTL)
        staleness = 1.0 + age if count == 1 else age / ttl
        if staleness > max_staleness and index not in (config.default_label, config.positive_class):
            replaceable, max_staleness = index, staleness
    return replaceable


@kernel(inline=True)
def _remove_references(tables: JoinTables, index: int) -> None:
    """A held label of the class must not be learnt as its replacement, nor a learnt one be taken for it."""
    header, counters = tables.header[0], tables.counters[0]
    for slot in range(header.slot_count):
        event = tables.slots[slot]
        if event.label == index and event.queue in (PENDING, DEFERRED):
            event.label = NONE
            counters.held -= 1
            counters.malformed_labels += 1
            if event.queue == DEFERRED:
                move_slot(header, tables.slots, slot, PENDING)
    for position in range(min(header.finished_count, header.finished_capacity)):
        if tables.finished_ids[position].final_status == index:
            tables.finished_ids[position].final_status = EXPIRED
