"""Looks up event ids in a processor, as evidence of which partition holds a label's feature."""

import numpy as np

from operators.compiled.arrays import IntArray
from operators.processor.partition_processor import PartitionProcessor
from operators.state.slots import PENDING

_FILTER_SIZE = 1 << 22


def contains_any_event(processor: PartitionProcessor, id_hashes: IntArray) -> bool:
    """Return whether a pending or recently finished event has one of `id_hashes`, the high halves of id hashes.

    It may run while another thread processes a batch, and can then miss that batch's events.
    """
    hash_filter = np.zeros(_FILTER_SIZE, np.bool_)
    hash_filter[id_hashes & _FILTER_SIZE - 1] = True
    store = processor.pending_store
    slots, finished_ids = (
        table[hash_filter[table["id_hash_high"] & _FILTER_SIZE - 1]] for table in (store.slots, store.finished_ids)
    )
    candidates = np.concatenate([slots["id_hash_high"][slots["queue"] == PENDING], finished_ids["id_hash_high"]])
    # Unused rows are zero.
    return bool(np.isin(candidates[candidates != 0], id_hashes).any())
