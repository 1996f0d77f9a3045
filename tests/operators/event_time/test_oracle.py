"""The join under random mixes of untidy times and deliveries, against a plain join on the true times."""

import os
from collections import defaultdict

import pytest

from operators.join.outcomes import EVENT_OUTCOMES, LABEL_OUTCOMES, LEARN, PREDICT
from operators.serde.hashing import hash_ids
from tests.support.processor import create_harness
from tests.support.records import make_message
from tests.support.untidy_streams import CHECKED_COUNT, EVENT_COUNT, LABEL_WAIT, make_untidy_stream

SEEDS = range(*map(int, os.environ.get("AFSTREAM_TEST_SEEDS", "70").split(":")))
REGRESSION_SEEDS = (1108,)
IDS_BY_HASH = {hashes.tobytes(): index for index, hashes in enumerate(hash_ids(range(EVENT_COUNT)))}


def trace_join(stream, batch_size):
    """Return the harness, and the join's decisions as (delivery, kind, event id, class)."""
    default_label = "0" if stream.has_default_label else None
    harness = create_harness(label_wait=f"{LABEL_WAIT}ms", default_label=default_label)
    join, trace, ids_by_slot = harness.processor.join, [], {}
    process_entry, deliveries = join.process_entry, defaultdict(lambda: defaultdict(list))

    def record_events(entry, *arguments):
        events = process_entry(entry, *arguments)
        for row, slot, label, kind in events.rows[["row", "slot", "label", "kind"]].tolist():
            if kind == PREDICT:
                ids_by_slot[slot] = IDS_BY_HASH[entry.feature_id_hashes[row].tobytes()]
            if kind in (PREDICT, LEARN):
                trace.append((arrival, kind, ids_by_slot[slot], label))
        return events

    join.process_entry = record_events
    for is_label, records in enumerate((stream.features, stream.labels)):
        for record in records:
            deliveries[record.arrival][is_label + record.partition].append(make_message(record.to_fields(is_label)))
    for arrival in sorted(deliveries):
        inputs = [deliveries[arrival][index] for index in range(1 + stream.label_partition_count)]
        harness.process_history(*inputs, batch_size=batch_size)
    classes = harness.processor.model_store.label_encoder.labels
    return harness, [(*decision, classes[label] if decision[1] == LEARN else None) for *decision, label in trace]


@pytest.mark.parametrize("seed", [*SEEDS, *REGRESSION_SEEDS])
def test_only_faulty_records_differ_from_the_oracle_and_no_prediction_sees_its_future(seed):
    stream = make_untidy_stream(seed)
    harness, trace = trace_join(stream, batch_size=5000)
    features, labels = ({record.id: record for record in records} for records in (stream.features, stream.labels))
    faulty_ids = {record.id for record in stream.features + stream.labels if record.is_faulty}

    learnt = {event_id: y for _, kind, event_id, y in trace if kind == LEARN}
    default = 0 if stream.has_default_label else None
    wrong_ids = [
        index
        for index in range(CHECKED_COUNT)
        if learnt.get(index) != (labels[index].y if index in labels else default)
    ]
    assert [(index, learnt.get(index)) for index in wrong_ids if index not in faulty_ids] == [], stream.description

    # A label that was learnt before a feature reached the broker was really known, whatever its time.
    latest_label_ts = defaultdict(int)
    for arrival, kind, event_id, _ in trace:
        if kind == LEARN and event_id in labels and event_id not in faulty_ids:
            latest_label_ts[arrival] = max(latest_label_ts[arrival], labels[event_id].true_ts)
        elif kind == PREDICT and event_id not in faulty_ids:
            assert latest_label_ts[arrival] <= features[event_id].true_ts, stream.description

    counts = harness.processor.get_status().counts
    assert sum(counts[name] for name in EVENT_OUTCOMES) == len(harness.predictions) == EVENT_COUNT
    assert sum(counts[name] for name in LABEL_OUTCOMES) == len(labels)
    assert counts["late"] + counts["orphaned"] <= len(faulty_ids)


@pytest.mark.parametrize("seed", range(0, 28, 7))
def test_untidy_history_gives_the_same_results_for_any_batch_size(seed):
    stream = make_untidy_stream(seed)
    (whole, whole_trace), (split, split_trace) = (trace_join(stream, size) for size in (50_000, 37))
    assert (split_trace, split.outputs) == (whole_trace, whole.outputs)
    assert split.create_checkpoint()[0] == whole.create_checkpoint()[0]
