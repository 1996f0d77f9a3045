"""A hash index over the ids in open slots and in the deduplication cache, with linear probing.

A bucket holds 32 bits of the id's hash and a reference to the row with the whole hash, or 0 if it is empty.
"""

import numpy as np

from operators.compiled.arrays import Array
from operators.compiled.kernel import kernel
from operators.compiled.pointers import prefetch

PREFETCH_DISTANCE = 12
_LOW_BITS = 0xFFFFFFFF


@kernel(inline=True)
def get_slot_reference(slot: int) -> int:
    return 2 * slot + 2


@kernel(inline=True)
def get_finished_reference(index: int) -> int:
    return 2 * index + 1


@kernel(inline=True)
def prefetch_bucket(buckets: Array, hash_high: int) -> None:
    """Called `PREFETCH_DISTANCE` ids ahead, this hides the cache miss that dominates a look-up."""
    prefetch(buckets, hash_high & _LOW_BITS & len(buckets) - 1)


@kernel(inline=True)
def find_id(buckets: Array, slots: Array, finished_ids: Array, hash_high: int, hash_low: int) -> tuple[int, int, int]:
    """Return the id's bucket (or the empty one for it), its slot or -1, and its `finished_ids` index or -1."""
    mask, tag = len(buckets) - 1, hash_high & _LOW_BITS
    bucket = tag & mask
    while buckets[bucket]:
        if (buckets[bucket] >> 32) & _LOW_BITS == tag:
            reference = buckets[bucket] & _LOW_BITS
            index = (reference - 1) >> 1
            if reference & 1:
                if finished_ids[index].id_hash_high == hash_high and finished_ids[index].id_hash_low == hash_low:
                    return bucket, -1, index
            elif slots[index].id_hash_high == hash_high and slots[index].id_hash_low == hash_low:
                return bucket, index, -1
        bucket = (bucket + 1) & mask
    return bucket, -1, -1


@kernel(inline=True)
def set_bucket(buckets: Array, bucket: int, hash_high: int, reference: int) -> None:
    buckets[bucket] = (hash_high << 32) | reference


@kernel(inline=True)
def find_bucket(buckets: Array, hash_high: int, reference: int) -> int:
    """Return the bucket that holds `reference`, or for 0, the first empty one."""
    mask = len(buckets) - 1
    bucket = hash_high & _LOW_BITS & mask
    while buckets[bucket] & _LOW_BITS != reference:
        bucket = (bucket + 1) & mask
    return bucket


@kernel
def remove_reference(buckets: Array, hash_high: int, reference: int) -> None:
    """Delete by backward shift, so that no tombstone lengthens later probes."""
    mask = len(buckets) - 1
    gap = find_bucket(buckets, hash_high, reference)
    bucket = (gap + 1) & mask
    while buckets[bucket]:
        home = (buckets[bucket] >> 32) & mask
        if (bucket - home) & mask >= (bucket - gap) & mask:
            buckets[gap] = buckets[bucket]
            gap = bucket
        bucket = (bucket + 1) & mask
    buckets[gap] = 0


def build_index(open_slots: Array, slots: Array, finished_ids: Array, capacity: int) -> Array:
    """Return buckets whose load factor is at most 3/4 with `capacity` ids."""
    buckets = np.zeros(1 << (capacity * 4 // 3 + 1).bit_length(), np.int64)
    _fill_buckets(buckets, open_slots, slots, finished_ids)
    return buckets


@kernel
def _fill_buckets(buckets: Array, open_slots: Array, slots: Array, finished_ids: Array) -> None:
    for slot in open_slots:
        hash_high = slots[slot].id_hash_high
        set_bucket(buckets, find_bucket(buckets, hash_high, 0), hash_high, get_slot_reference(slot))
    for index in range(len(finished_ids)):
        prefetch_bucket(buckets, finished_ids[min(index + PREFETCH_DISTANCE, len(finished_ids) - 1)].id_hash_high)
        hash_high = finished_ids[index].id_hash_high
        set_bucket(buckets, find_bucket(buckets, hash_high, 0), hash_high, get_finished_reference(index))
