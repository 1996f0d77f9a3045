"""The join's rules: the outcome of each feature and each label, given what is stored for its id."""

import numpy as np

from operators.columnar.batches import NO_TIME
from operators.compiled.arrays import IntArray, Record
from operators.compiled.kernel import kernel
from operators.event_time.lookahead import NEVER
from operators.event_time.merge import (
    FEATURES_DRAINED,
    IS_DATE_ONLY,
    IS_LABEL,
    IS_PUNCTUATION,
    IS_TIME_SUSPECT,
    IS_TOMBSTONE,
)
from operators.event_time.watermarks import DAY_MS
from operators.join import classes, expiry, forms, sampling
from operators.join.outcomes import (
    COLUMNS_DROPPED,
    CONFLICTING_ID,
    CONFLICTING_LABEL,
    COUNTER_SNAPSHOT,
    FORM_CHANGED,
    LABEL_BUFFERED,
    LABEL_RELEASED,
    LEARN,
    MALFORMED_FEATURE,
    MALFORMED_LABEL,
    PREDICT,
    WIDTH_REDUCED,
    WRONG_FORM,
)
from operators.join.tables import BY_NAME, JoinInput, JoinTables, emit_event, finish_event, open_slot
from operators.state.id_index import PREFETCH_DISTANCE, find_id, prefetch_bucket
from operators.state.slots import (
    DEFERRED,
    EARLY,
    EXPIRED,
    NONE,
    PENDING,
    SKIPPED,
    UNSAMPLED,
    dequeue_slot,
    enqueue_slot,
    move_slot,
)

MIN_SNAPSHOT_INTERVAL = 100
_GOLDEN_RATIO_HASH = 0x61C8864680B583EB


@kernel
def match_records(tables: JoinTables, records: JoinInput, drops: IntArray) -> None:
    """`drops` has the feature row and the remaining column count of each of the encoder's drops."""
    state, counters = tables.state[0], tables.counters[0]
    feature_row = label_row = drop_index = 0
    for index in range(len(records.record_flags)):
        flags = records.record_flags[index]
        if flags & IS_PUNCTUATION:
            _advance_time(tables, records, index, NEVER)
            continue
        ts = records.label_ts[label_row] if flags & IS_LABEL else records.feature_ts[feature_row]
        if ts != NO_TIME:
            _advance_time(tables, records, index, ts)
        if flags & IS_LABEL:
            hashes = records.label_id_hashes
            prefetch_bucket(tables.buckets, hashes[min(label_row + PREFETCH_DISTANCE, len(hashes) - 1), 0])
            _join_label(tables, hashes[label_row, 0], hashes[label_row, 1], ts, records.label_codes[label_row])
            counters.labels += 1
            label_row += 1
        else:
            if drop_index < len(drops) and drops[drop_index, 0] == feature_row:
                _drop_columns(tables, feature_row, drops[drop_index, 1])
                drop_index += 1
            hashes = records.feature_id_hashes
            prefetch_bucket(tables.buckets, hashes[min(feature_row + PREFETCH_DISTANCE, len(hashes) - 1), 0])
            _join_feature(tables, records, feature_row, hashes[feature_row, 0], hashes[feature_row, 1], ts)
            counters.features += 1
            feature_row += 1
        if flags & (IS_TIME_SUSPECT | IS_TOMBSTONE | FEATURES_DRAINED):
            counters.suspect_times += flags & IS_TIME_SUSPECT != 0
            counters.tombstones += flags & IS_TOMBSTONE != 0
            if flags & FEATURES_DRAINED and tables.header[0].heads[DEFERRED] != NONE:
                expiry.learn_deferred_labels(tables, NEVER)
        if (counters.features + counters.labels) % MIN_SNAPSHOT_INTERVAL == 0:
            _snapshot_counters_if_due(tables, state, counters)


@kernel(inline=True)
def _advance_time(tables: JoinTables, records: JoinInput, index: int, ts: int) -> None:
    state = tables.state[0]
    state.record_flags, state.lagging_partition = records.record_flags[index], records.lagging_partitions[index]
    state.feature_time, state.expiry_time = records.feature_times[index], records.expiry_times[index]
    state.record_time, state.watermark = ts, max(state.expiry_time, min(state.feature_time, ts))
    state.joint_time = max(state.joint_time, min(state.feature_time, state.expiry_time))
    if expiry.has_due_slot(tables):
        expiry.process_due_slots(tables)


@kernel(inline=True)
def _snapshot_counters_if_due(tables: JoinTables, state: Record, counters: Record) -> None:
    """Health checks read the counters at fixed record counts, so they do not depend on batch boundaries.

    That is often at first, when a wrong setting is likeliest, and whenever records are being lost.
    """
    record_count = counters.features + counters.labels
    interval = MIN_SNAPSHOT_INTERVAL * (1 if record_count < 5000 else 10 if record_count < 100_000 else 100)
    loss_count = counters.late + counters.orphaned + counters.conflicting + counters.evicted_labels
    loss_count += counters.malformed_features + counters.malformed_labels + counters.conflicting_ids
    signature = loss_count // 10 << 16 | state.lagging_partition & 0xFFFF
    if record_count % interval and signature == state.snapshot_signature:
        return
    output, state.snapshot_signature = tables.output[0], signature
    tables.counter_snapshots[output.snapshot_count] = tables.counters[0]
    emit_event(tables, COUNTER_SNAPSHOT, output.snapshot_count, state.lagging_partition, NONE, state.watermark)
    output.snapshot_count += 1


@kernel(inline=True)
def _compute_fingerprint(records: JoinInput, row: int) -> int:
    """Tell a redelivered event from another event with the same id. It is never 0."""
    total = records.key_indexes[row] * np.pi
    for column in range(records.widths[row]):
        value = records.x[row, column]
        total += value if value == value else 0.0
    return np.float64(total).view(np.int64) * _GOLDEN_RATIO_HASH >> 48 & 0xFFFF | 1  # type: ignore[return-value]


@kernel(inline=True)
def _join_feature(tables: JoinTables, records: JoinInput, row: int, hash_high: int, hash_low: int, ts: int) -> None:
    state, counters, config = tables.state[0], tables.counters[0], tables.config[0]
    width = records.widths[row]
    if ts == NO_TIME or not _accept_form(tables, row, BY_NAME if records.is_named[row] else width, ts):
        counters.malformed_features += 1
        emit_event(tables, MALFORMED_FEATURE if ts == NO_TIME else WRONG_FORM, row, state.form, NONE, ts)
        return
    fingerprint, label_known_at = _compute_fingerprint(records, row), NO_TIME
    bucket, slot, finished_index = find_id(tables.buckets, tables.slots, tables.finished_ids, hash_high, hash_low)
    if finished_index != NONE or (slot != NONE and tables.slots[slot].queue != EARLY):
        counters.duplicate_features += 1
        original = tables.finished_ids[finished_index].fingerprint if slot == NONE else tables.slots[slot].fingerprint
        if original and original != fingerprint:
            counters.conflicting_ids += 1
            emit_event(tables, CONFLICTING_ID, row, NONE, NONE, ts)
        return
    if slot == NONE:
        slot = open_slot(tables, bucket, hash_high, hash_low)
    else:
        label_known_at = tables.slots[slot].ttl_start
        _release_early_label(tables, slot, ts)
    event = tables.slots[slot]
    event.ts, event.ttl_start, event.fingerprint = ts, expiry.get_ttl_start(tables), fingerprint
    enqueue_slot(tables.header[0], tables.slots, slot, PENDING)
    counters.waiting += 1
    code, is_labelled = event.label, event.label != NONE
    event.label = NONE
    if not config.start_ts <= ts < config.end_ts:
        counters.skipped_features += 1
        counters.skipped_labels += is_labelled
        finish_event(tables, slot, SKIPPED)
        return
    counters.predicted += 1
    emit_event(tables, PREDICT, row, slot, NONE, ts)
    if not sampling.is_sampled(hash_low, state.sampling_rate):
        counters.unsampled += 1
        counters.unsampled_labels += is_labelled
        finish_event(tables, slot, UNSAMPLED)
    elif is_labelled:
        event.label = classes.assign_class(tables, code)
        if event.label == NONE:
            _count_malformed_label(tables, tables.label_numbers[slot], ts)
        else:
            _learn_or_hold(tables, slot, label_known_at)
    if records.is_named[row]:
        state.named_width = max(state.named_width, width)
    if width > state.max_width:
        state.max_width = width
        expiry.trim_early_labels(tables)
    if counters.waiting > sampling.get_pending_limit(tables) or state.min_sampling_rate < 1:
        sampling.adjust_sampling_rate(tables)


@kernel(inline=True)
def _accept_form(tables: JoinTables, row: int, form: int, ts: int) -> bool:
    state = tables.state[0]
    old_form = state.form
    outcome = forms.vote_on_form(state, form)
    if outcome in (forms.CHANGED, forms.REVERTED):
        emit_event(tables, FORM_CHANGED, row, form, old_form, ts)
    if outcome in (forms.SETTLED, forms.REVERTED):
        state.max_width = min(state.max_width, state.named_width if form == BY_NAME else form)
        emit_event(tables, WIDTH_REDUCED, row, state.max_width, NONE, ts)
    return outcome != forms.REJECTED


@kernel(inline=True)
def _drop_columns(tables: JoinTables, row: int, kept_count: int) -> None:
    state = tables.state[0]
    state.named_width = min(state.named_width, kept_count)
    if state.form == BY_NAME:
        state.max_width = min(state.max_width, kept_count)
    emit_event(tables, COLUMNS_DROPPED, row, state.form == BY_NAME, NONE, state.watermark)


@kernel(inline=True)
def _release_early_label(tables: JoinTables, slot: int, feature_ts: int) -> None:
    counters = tables.counters[0]
    counters.parked -= 1
    counters.same_time += tables.slots[slot].ts == feature_ts
    dequeue_slot(tables.header[0], tables.slots, slot)
    if tables.label_numbers[slot] != NONE:
        emit_event(tables, LABEL_RELEASED, tables.label_numbers[slot], slot, NONE, feature_ts)


@kernel(inline=True)
def _learn_or_hold(tables: JoinTables, slot: int, known_at: int) -> None:
    """`known_at` is the label's time. Learning it before an earlier feature is predicted would leak the future."""
    state, event = tables.state[0], tables.slots[slot]
    if tables.config[0].default_label != NONE:
        # Learning real labels sooner than defaults would skew the class balance.
        tables.counters[0].held += 1
    elif known_at > state.feature_time and not state.record_flags & FEATURES_DRAINED:
        tables.counters[0].held += 1
        event.ttl_start = known_at
        move_slot(tables.header[0], tables.slots, slot, DEFERRED)
    else:
        tables.counters[0].learnt += 1
        emit_event(tables, LEARN, 0, slot, event.label, event.ts)
        finish_event(tables, slot, event.label)
    _count_class(tables, event.label)


@kernel(inline=True)
def _count_class(tables: JoinTables, label: int) -> None:
    """A new class makes every pending event larger, so fewer fit in `waiting-memory`."""
    if label >= tables.state[0].class_count:
        tables.state[0].class_count = label + 1
        expiry.trim_early_labels(tables)
        if tables.counters[0].waiting > sampling.get_pending_limit(tables):
            sampling.adjust_sampling_rate(tables)


@kernel(inline=True)
def _join_label(tables: JoinTables, hash_high: int, hash_low: int, ts: int, code: int) -> None:
    counters = tables.counters[0]
    if ts == NO_TIME or code == NONE:
        _count_malformed_label(tables, counters.labels, ts)
        return
    bucket, slot, finished_index = find_id(tables.buckets, tables.slots, tables.finished_ids, hash_high, hash_low)
    if finished_index != NONE:
        _reject_label(tables, tables.finished_ids[finished_index].final_status, code, ts)
    elif slot == NONE:
        if sampling.is_sampled(hash_low, tables.state[0].min_sampling_rate):
            _buffer_early_label(tables, open_slot(tables, bucket, hash_high, hash_low), ts, code)
        else:
            counters.unsampled_labels += 1
    elif tables.slots[slot].queue != EARLY:
        _label_event(tables, slot, ts, code)
    elif tables.slots[slot].label == code:
        counters.duplicate_labels += 1
    else:
        counters.corrected += 1
        tables.slots[slot].label = code
        if tables.label_numbers[slot] != NONE:
            emit_event(tables, LABEL_RELEASED, tables.label_numbers[slot], slot, NONE, ts)
        _retain_label_record(tables, slot, ts)


@kernel(inline=True)
def _label_event(tables: JoinTables, slot: int, ts: int, code: int) -> None:
    counters, event = tables.counters[0], tables.slots[slot]
    if event.label != NONE and tables.class_codes[event.label] == code:
        counters.duplicate_labels += 1
        return
    label = classes.assign_class(tables, code)
    if label == NONE:
        _count_malformed_label(tables, counters.labels, ts)
    elif event.label == NONE:
        event.label = label
        counters.same_time += event.ts == ts
        _learn_or_hold(tables, slot, _get_known_time(tables, ts))
    else:
        counters.corrected += 1
        event.label = label
        _count_class(tables, label)


@kernel(inline=True)
def _count_malformed_label(tables: JoinTables, number: int, ts: int) -> None:
    tables.counters[0].malformed_labels += 1
    emit_event(tables, MALFORMED_LABEL, number, NONE, NONE, ts)


@kernel(inline=True)
def _get_known_time(tables: JoinTables, label_ts: int) -> int:
    return label_ts + DAY_MS if tables.state[0].record_flags & IS_DATE_ONLY else label_ts


@kernel(inline=True)
def _reject_label(tables: JoinTables, final_status: int, code: int, ts: int) -> None:
    """Count a label whose event has already finished."""
    counters = tables.counters[0]
    if final_status == EXPIRED:
        counters.late += 1
    elif final_status == UNSAMPLED:
        counters.unsampled_labels += 1
    elif final_status == SKIPPED:
        counters.skipped_labels += 1
    elif tables.class_codes[final_status] == code:
        counters.duplicate_labels += 1
    else:
        counters.conflicting += 1
        emit_event(tables, CONFLICTING_LABEL, counters.labels, tables.class_codes[final_status], NONE, ts)


@kernel(inline=True)
def _buffer_early_label(tables: JoinTables, slot: int, ts: int, code: int) -> None:
    header, record = tables.header[0], tables.slots[slot]
    record.label, record.ts, record.fingerprint = code, ts, 0
    record.ttl_start = max(_get_known_time(tables, ts), expiry.get_ttl_start(tables))
    enqueue_slot(header, tables.slots, slot, EARLY)
    tables.counters[0].parked += 1
    _retain_label_record(tables, slot, ts)
    expiry.trim_early_labels(tables)


@kernel(inline=True)
def _retain_label_record(tables: JoinTables, slot: int, ts: int) -> None:
    """Have the processor keep the label's record, for the dead letter that it may become."""
    tables.label_numbers[slot] = NONE
    if tables.config[0].reports_orphans:
        tables.label_numbers[slot] = tables.counters[0].labels
        emit_event(tables, LABEL_BUFFERED, tables.counters[0].labels, slot, NONE, ts)
