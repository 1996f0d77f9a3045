"""The compiled part of the pending event store: slots in linked queues, and a ring of finished ids."""

import numpy as np

from operators.compiled.arrays import Array, IntArray, Record
from operators.compiled.kernel import kernel
from operators.state import id_index

NONE = -1

# A slot holds an event that waits for its label, an event that waits for its label's time, a label that waits for
# its event, or nothing.
PENDING, DEFERRED, EARLY, FREE = range(4)

# The final status of an id that did not end by learning a label. One that did has the label's class.
EXPIRED, UNSAMPLED, SKIPPED = -1, -2, -3

REJECTED_LABEL_COUNT = 1024
"""How many labels that joined and got no class are remembered, to recognize a repeated one."""

SLOT_DTYPE = np.dtype(
    [
        ("id_hash_high", np.int64),
        ("id_hash_low", np.int64),
        ("ts", np.int64),
        ("ttl_start", np.int64),
        ("prev_index", np.int32),
        ("next_index", np.int32),
        ("label", np.int32),  # an event's class, or an early label's code
        ("queue", np.int8),
        ("fingerprint", np.uint16),  # of the event's key and features, or 0 if unknown
    ]
)
FINISHED_ID_DTYPE = np.dtype(
    [("id_hash_high", np.int64), ("id_hash_low", np.int64), ("final_status", np.int16), ("fingerprint", np.uint16)]
)
HEADER_DTYPE = np.dtype(
    [
        ("heads", np.int64, FREE),
        ("tails", np.int64, FREE),
        ("free_head", np.int64),
        ("slot_count", np.int64),  # the high-water mark
        ("finished_count", np.int64),
        ("finished_capacity", np.int64),
    ]
)


@kernel(inline=True)
def allocate_slot(header: Record, slots: Array, buckets: Array, bucket: int, hash_high: int, hash_low: int) -> int:
    slot = header.free_head
    if slot == NONE:
        slot = header.slot_count
        header.slot_count += 1
    else:
        header.free_head = slots[slot].next_index
    slots[slot].id_hash_high, slots[slot].id_hash_low, slots[slot].label = hash_high, hash_low, NONE
    id_index.set_bucket(buckets, bucket, hash_high, id_index.get_slot_reference(slot))
    return slot


@kernel(inline=True)
def enqueue_slot(header: Record, slots: Array, slot: int, queue: int) -> None:
    tail = header.tails[queue]
    slots[slot].queue, slots[slot].prev_index, slots[slot].next_index = queue, tail, NONE
    if tail == NONE:
        header.heads[queue] = slot
    else:
        slots[tail].next_index = slot
    header.tails[queue] = slot


@kernel(inline=True)
def dequeue_slot(header: Record, slots: Array, slot: int) -> None:
    queue, prev_index, next_index = slots[slot].queue, slots[slot].prev_index, slots[slot].next_index
    if prev_index == NONE:
        header.heads[queue] = next_index
    else:
        slots[prev_index].next_index = next_index
    if next_index == NONE:
        header.tails[queue] = prev_index
    else:
        slots[next_index].prev_index = prev_index


@kernel(inline=True)
def move_slot(header: Record, slots: Array, slot: int, queue: int) -> None:
    """Move the slot to the tail of `queue`, which may be its own."""
    dequeue_slot(header, slots, slot)
    enqueue_slot(header, slots, slot, queue)


@kernel(inline=True)
def release_slot(header: Record, slots: Array, slot: int) -> None:
    dequeue_slot(header, slots, slot)
    slots[slot].queue, slots[slot].next_index = FREE, header.free_head
    header.free_head = slot


@kernel
def finish_slot(
    header: Record, slots: Array, finished_ids: Array, buckets: Array, slot: int, final_status: int
) -> None:
    """Release the slot, and move its id to `finished_ids`, evicting the oldest if that is full."""
    capacity = header.finished_capacity
    index = header.finished_count % capacity
    finished, reference = finished_ids[index], id_index.get_finished_reference(index)
    if header.finished_count >= capacity:
        id_index.prefetch_bucket(
            buckets, finished_ids[min(index + id_index.PREFETCH_DISTANCE, capacity - 1)].id_hash_high
        )
        id_index.remove_reference(buckets, finished.id_hash_high, reference)
    header.finished_count += 1
    hash_high = slots[slot].id_hash_high
    finished.id_hash_high, finished.id_hash_low = hash_high, slots[slot].id_hash_low
    finished.final_status, finished.fingerprint = final_status, slots[slot].fingerprint
    bucket = id_index.find_bucket(buckets, hash_high, id_index.get_slot_reference(slot))
    id_index.set_bucket(buckets, bucket, hash_high, reference)
    release_slot(header, slots, slot)


def list_queue(next_indexes: Array, head: int, length: int) -> IntArray:
    """Return a queue's slots in order. Raise ValueError unless the links end after exactly `length`."""
    slots = np.empty(length, np.int64)
    if not _follow_links(np.ascontiguousarray(next_indexes), head, slots):
        raise ValueError(f"the queue from slot {head} does not have {length} slots")
    return slots


@kernel
def _follow_links(next_indexes: Array, slot: int, slots: IntArray) -> bool:
    for position in range(len(slots)):
        if not 0 <= slot < len(next_indexes):
            return False
        slots[position], slot = slot, next_indexes[slot]
    return slot == NONE
