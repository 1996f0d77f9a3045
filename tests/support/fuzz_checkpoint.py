"""Restores damaged checkpoints, with memory and time capped: python -m tests.support.fuzz_checkpoint ROUNDS.

Damaged records must be refused, or give a state that was once committed. Contents that were altered before
their checksums were computed must be refused, or load and process a batch with no crash, hang or memory error.
"""

import copy
import faulthandler
import json
import random
import resource
import sys
from collections import Counter

import numpy as np
import psutil

from operators.errors import UserError
from operators.state.schema import LogEntry
from pipeline.checkpoint import codec, writer
from pipeline.checkpoint.codec import CorruptStateError
from pipeline.checkpoint.task_state import build_commit, build_snapshot, restore_checkpoint
from tests.support.processor import (
    ProcessorTestHarness,
    create_harness,
    encode_state,
    make_feature,
    make_label,
    make_stream,
)

EXTRA_MEMORY = 512 << 20
NUMBERS = [-(2**62), -(2**31), -2, -1, 0, 1, 2, 3, 100, 127, 2**15 - 1, 2**31 - 1, 2**62]
VALUES = [None, True, -1, 2**40, 0.5, "", "x", b"x", [], [[]], {}, {"x": 1}, np.zeros(2), np.zeros((0, 2**30))]
OFFSETS = {("features", 0): 1, ("labels", 0): 1}
FEATURES, LABELS = make_stream(260, delay=20, keys=3, classes=3)


def make_checkpoint():
    """Return, as plain data, a snapshot with pending, early and finished ids, and the commits after it."""
    harness = create_harness(label_wait="40s").process_history(
        FEATURES[:120], [*LABELS[:90], make_label("early", 119_000)]
    )
    snapshot, position = (build_snapshot(harness.processor.create_snapshot(), OFFSETS, {}, {}), len(harness.changelog))
    features = [*FEATURES[120:240], make_feature("new", 240_000, key=b"new")]
    harness.process_history(features, LABELS[95:230], batch_size=100)
    commits = [build_commit([codec.decode(entry, LogEntry)], OFFSETS, {}) for entry in harness.changelog[position:]]
    return codec.decode(encode_state([snapshot, commits]))


def write_records(snapshot, commits):
    checkpoint = writer.CheckpointWriter()
    checkpoint.begin_snapshot(snapshot, 0)
    records = dict(checkpoint.continue_snapshot())
    for commit in commits:
        records |= checkpoint.append_changelog(commit, 0)
    return records


def restore_state(records):
    """Return the encoded state, after checking that the processor can continue from it."""
    processor = restore_checkpoint(dict(records)).processor
    state = encode_state(processor.create_snapshot())
    ProcessorTestHarness(processor).process_history(FEATURES[240:], LABELS[230:])
    return state


def damage_records(records, rng):
    key, other_key = rng.choices(list(records), k=2)
    value, index = records[key], rng.randrange(len(records[key]))
    return rng.choice(
        [
            records | {key: value[:index] + rng.randbytes(1) + value[index + 1 :]},
            records | {key: value[:index]},
            records | {key: records[other_key]},
            records | {key: records[other_key], other_key: value},
            records | {rng.choice([b"999", b"x", b"9" * 5000]): value},
            {kept_key: kept for kept_key, kept in records.items() if kept_key != key},
        ]
    )


def walk_tree(tree):
    for name, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, name
        if isinstance(child, dict | list):
            yield from walk_tree(child)


def alter_tree(tree, rng):
    nodes = list(walk_tree(tree))
    # Blocks of model states have dotted names. Their own tests cover them, and they would outnumber the rest.
    arrays = [(parent, name) for parent, name in nodes if isinstance(parent[name], np.ndarray) and "." not in name]
    parent, name = rng.choice(rng.choice([nodes, arrays, arrays]))
    array = parent[name]
    if not isinstance(array, np.ndarray) or not array.size or rng.random() < 0.05:
        parent[name] = rng.choice(VALUES)
    elif rng.random() < 0.2:
        parent[name] = rng.choice([array[1:], array[:0], array[..., 1:], array.ravel(), array.view(np.uint8)])
    else:
        array[tuple(map(rng.randrange, array.shape))] = np.array(rng.choice(NUMBERS)).astype(array.dtype)


def run_fuzzer(round_count):
    faulthandler.enable()
    writer.CHUNK_BYTES, rng, outcomes = 4000, random.Random(0), Counter()
    snapshot, commits = make_checkpoint()
    committed_states = {restore_state(write_records(snapshot, commits[:count])) for count in range(len(commits) + 1)}
    records = write_records(snapshot, commits)
    max_memory = psutil.Process().memory_info().vms + EXTRA_MEMORY
    max_seconds = int(sum(psutil.Process().cpu_times()[:2])) + 20 + round_count // 10
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (max_memory, max_memory))
    resource.setrlimit(resource.RLIMIT_CPU, (max_seconds, max_seconds))
    for _ in range(round_count):
        altered = copy.deepcopy([snapshot, commits])
        alter_tree(rng.choice(altered), rng)
        for kind, variant in (("damaged", damage_records(records, rng)), ("altered", write_records(*altered))):
            try:
                assert restore_state(variant) in committed_states or kind == "altered"
                outcomes[f"{kind}, restored"] += 1
            except CorruptStateError, UserError:
                outcomes[f"{kind}, refused"] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    run_fuzzer(int(sys.argv[1]))
