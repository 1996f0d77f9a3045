"""Migrations from format 1 to format 2, on plain data. No other module knows format 1's field names."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np

from operators import limits
from operators.columnar.batches import NO_TIME
from operators.compiled.arrays import Array, IntArray
from operators.compiled.growth import grow_rows
from operators.compiled.kernel import kernel
from operators.compiled.layout import Shape, StateLayout
from operators.drift import detector
from operators.event_time.merge import FEATURES_DRAINED, IS_LABEL, IS_PUNCTUATION, NO_LAG
from operators.event_time.watermarks import INPUT_STATE_DTYPE
from operators.model import Model
from operators.state.slots import NONE, REJECTED_LABEL_COUNT, list_queue
from operators.state.state_matrix import group_by_capacity
from operators.state.validation import require_array

_Dimension = Annotated[int, msgspec.Meta(ge=0, le=2**20)]


class _Format1Struct(msgspec.Struct, forbid_unknown_fields=True):
    """A field typed `Any` is copied unchanged, and the format 2 schema validates it."""


class _Format1Block(_Format1Struct):
    shape: tuple[int, ...]
    data: bytes
    """Little-endian float64, in row-major order."""


class _Format1TrainedModel(_Format1Struct):
    key: Any
    classes: Any
    n: Any
    shape: tuple[_Dimension, Annotated[int, msgspec.Meta(ge=2, le=2**16)]]
    blocks: dict[str, _Format1Block]
    space: Any
    partition: Any
    members: Any


class _Format1ModelFile(_Format1Struct):
    spec: str
    spaces: Any
    list_names: Any
    topic: Any
    partitions: Any
    keys: list[_Format1TrainedModel]


def migrate_model_file(body: Any) -> dict[str, Any]:
    """Convert the decoded body of a format 1 model file to format 2. Raise ValueError if it is malformed.

    Format 1 stored no field selection, positive class or threshold, so the result has none.
    """
    file = msgspec.convert(body, _Format1ModelFile, builtin_types=(bytes,))
    layout = Model.parse(file.spec).layout
    models_by_shape = defaultdict[Shape, list[_Format1TrainedModel]](list)
    for model in file.keys:
        models_by_shape[model.shape].append(model)
    group_indexes = {shape: index for index, shape in enumerate(models_by_shape)}
    return {
        "predictor": {"model": file.spec, "record_format": {}, "positive_class": None, "threshold": None},
        "accepts_records": False,
        "partition_thresholds": {},
        "feature_encoders": file.spaces,
        "list_feature_names": file.list_names,
        "topic": file.topic,
        "partition_count": file.partitions,
        "models": [
            {
                "key": model.key,
                "partition": model.partition,
                "classes": model.classes,
                "label_count": model.n,
                "member_label_counts": model.members,
                "feature_encoder_index": model.space,
                "state_group_index": group_indexes[model.shape],
            }
            for model in file.keys
        ],
        "state_groups": [_migrate_state_group(layout, *group) for group in models_by_shape.items()],
    }


def _migrate_state_group(layout: StateLayout, shape: Shape, models: list[_Format1TrainedModel]) -> dict[str, Any]:
    """Match blocks by position: format 2 renamed them, and kept their order and sizes."""
    state_size = layout.get_size(shape)
    # Compare total sizes first, so that a corrupt `shape` cannot allocate more memory than the file's size.
    for model in models:
        if (byte_count := sum(len(block.data) for block in model.blocks.values())) != 8 * state_size:
            raise ValueError(f"a state of shape {shape} has {byte_count} bytes, expected {8 * state_size}")
    block_indexes = layout.get_block_indexes(shape).values()
    states = np.zeros((len(models), state_size))
    for state, model in zip(states, models, strict=True):
        if len(model.blocks) != len(block_indexes):
            raise ValueError(f"a state has {len(model.blocks)} blocks, expected {len(block_indexes)}")
        for (name, block), indexes in zip(model.blocks.items(), block_indexes, strict=True):
            if len(block.data) != 8 * indexes.size:
                raise ValueError(f"block {name} has {len(block.data)} bytes, expected {8 * indexes.size}")
            state[indexes.ravel()] = np.frombuffer(block.data, "<f8")
    blocks = {
        name: {
            "dtype": block.dtype.name,
            "shape": block.shape,
            "data": block.astype(block.dtype.newbyteorder("<"), copy=False).tobytes(),
        }
        for name, block in layout.split_states(states, shape).items()
    }
    return {"feature_count": shape[0], "class_capacity": shape[1], "blocks": blocks}


_CLOCK_QUORUM = 5
_CONFIRMED, _LABELS_PASSED = 2, 4
_NEW_EVIDENCE = ("candidate_form", "candidate_score", "previous_form", "form_run", "joined_count", "rejected_count")
_NEW_COUNTERS = ("suspect_times", "tombstones", "conflicting_ids", "evicted_labels")

# For each table or map of a checkpoint: its format 1 names, and the format 2 names that replace them.
_SLOT_NAMES = frozendict(high="id_hash_high", low="id_hash_low", ts="ts", since="ttl_start", label="label")
_FINISHED_NAMES = frozendict(high="id_hash_high", low="id_hash_low", ending="final_status")
_ROUTE_NAMES = frozendict(key="key", majority="majority_class", last="last_class")
_PREDICTION_NAMES = frozendict(memo="context_status", seen="class_count", y="y")
_KEY_NAMES = frozendict(labels="label_count", model="model")
_MODEL_NAMES = frozendict(
    n="label_count",
    last_ts="last_ts",
    key="key",
    seen="class_count",
    room="class_capacity",
    majority="majority_index",
    last="last_class",
)
_SIGNAL_SUM_NAMES = ("forgetting_factor", "gradient", "memory", "error", "label_count")
_JOIN_NAMES = frozendict(
    clock="watermark",
    form="form",
    form_votes="form_votes",
    widest="max_width",
    share="sampling_rate",
    lowest_share="min_sampling_rate",
    share_since="sampling_changed_at",
)
_BUDGET_NAMES = frozendict(
    events="event_count",
    since="window_start",
    budget="labels_per_alert",
    labels="configured_labels",
    span="configured_ms",
)
_HEALTH_NAMES = frozendict(starts="window_starts", open="open_conditions", longest_silence="longest_label_gap")
_ALERT_LOG_NAMES = frozendict(count="alert_count", open="open_alert_ids")
_ENTRY_NAMES = frozendict(
    feature_ids="feature_id_hashes",
    keys="key_indexes",
    label_ids="label_id_hashes",
    classes="label_codes",
    new_classes="new_labels",
    first_widths="first_forms",
    parked="early_label_records",
    oversize_step="oversize_event",
    setup="config",
)


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """The snapshot was one section. `version` stays 1, so that the reader migrates that."""
    section = {"keys": manifest["keys"], "checksum": manifest["checksum"]}
    return {"version": 1, "sequence": manifest["sequence"], "sections": {"all": section}}


def migrate_commit_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    return metadata | {"version": 1}


class ChangelogMigrator:
    """Format 1 logged what its single clock advanced by, where format 2 logs the resulting times."""

    def __init__(self, snapshot: dict[str, Any]) -> None:
        self._clock = snapshot["shard"]["join"]["state"].copy()
        self._setup = snapshot["shard"]["setup"]
        require_array("clock", self._clock["recent"], np.int64, 1, _CLOCK_QUORUM)

    def migrate_commit(self, commit: dict[str, Any]) -> dict[str, Any]:
        return {"entries": list(map(self._migrate_entry, commit["entries"])), "position": _migrate_position(commit)}

    def _migrate_entry(self, stored: dict[str, Any]) -> dict[str, Any]:
        entry = _rename_keys(stored, _ENTRY_NAMES)
        marks, agreed, idle_ms = entry.pop("marks"), entry.pop("agreed"), entry.pop("idle")
        self._setup = stored["setup"] or self._setup
        is_label, ts = marks & IS_LABEL > 0, np.empty(len(marks), np.int64)
        ts[is_label], ts[~is_label] = stored["label_ts"], stored["feature_ts"]
        require_array("agreed", agreed, np.int64, len(marks))
        clocks = np.empty((2, len(marks) + 1), np.int64)
        _run_format_1_clock(self._clock, marks, ts, agreed, idle_ms, clocks)
        flags = np.append(is_label * IS_LABEL, IS_PUNCTUATION).astype(np.uint8)[: len(marks) + bool(idle_ms)]
        clock, label_clock = clocks[:, : len(flags)]
        has_default = self._setup["learning"]["default-label"] is not None
        return entry | {
            "record_flags": flags | FEATURES_DRAINED,  # No label was deferred.
            "feature_times": clock,
            "expiry_times": np.minimum(clock, label_clock) if has_default else clock,
            "lagging_partitions": np.full(len(flags), NO_LAG, np.int16),
            # A negative width meant features by name.
            "widths": np.abs(stored["widths"]),
            "is_named": stored["widths"] <= 0,
            "first_forms": [width if width > 0 else -1 for width in stored["first_widths"]],
            "config": stored["setup"] and _migrate_config(stored["setup"]),
        }


@kernel
def _run_format_1_clock(
    states: Array, marks: Array, ts: IntArray, agreed: IntArray, idle_ms: int, clocks: IntArray
) -> None:
    """Write the clock and the label clock after each record, and then after the idle time."""
    state = states[0]
    for index in range(len(marks) + 1):
        is_record = index < len(marks) and ts[index] != NO_TIME
        if is_record:
            state.recent[state.readable % _CLOCK_QUORUM] = agreed[index]
            state.readable += 1
        earliest = state.recent[0]
        for position in range(1, min(state.readable, _CLOCK_QUORUM)):
            earliest = min(earliest, state.recent[position])
        if is_record:
            if marks[index] & _CONFIRMED or state.readable >= _CLOCK_QUORUM:
                state.clock = max(state.clock, agreed[index] if marks[index] & _CONFIRMED else earliest)
            if marks[index] & _LABELS_PASSED:
                state.label_clock = max(state.label_clock, agreed[index])
            if marks[index] & IS_LABEL:
                state.label_clock = max(state.label_clock, min(ts[index], state.last_label_ts))
                state.last_label_ts = ts[index]
        elif index == len(marks) and idle_ms and state.readable:
            state.clock = max(state.clock, earliest) + idle_ms
        clocks[0, index], clocks[1, index] = state.clock, state.label_clock


def migrate_snapshot(snapshot: dict[str, Any]) -> dict[str, Any]:
    """Return the sections of a format 2 snapshot."""
    shard = snapshot["shard"]
    join, counters = shard["join"], shard["join"]["counts"]
    clock = join["state"]["clock"]
    join_state = _migrate_table(join["state"], _JOIN_NAMES) | {
        **dict.fromkeys(("feature_time", "expiry_time"), clock),
        **dict.fromkeys(("record_flags", "snapshot_signature", *_NEW_EVIDENCE), np.array([0])),
        **dict.fromkeys(("class_label_counts", "class_joined_at"), np.zeros((1, limits.MAX_CLASSES), np.int64)),
        "rejected_codes": np.full((1, REJECTED_LABEL_COUNT), NONE, np.int32),
        "named_width": join["state"]["widest"] * (join["state"]["form"] < 0),
        "record_time": clock,
        "joint_time": np.minimum(clock, join["state"]["label_clock"]),
        "lagging_partition": np.array([NO_LAG]),
        "class_count": np.array([len(shard["classes"])]),
    }
    return {
        "task": {"immutable_config": snapshot["identity"], "position": _migrate_position(snapshot)},
        "models": _migrate_model_store(shard),
        "pending_events": _migrate_pending_events(shard),
        "operators": {
            "config": _migrate_config(shard["setup"]),
            "input_states": np.zeros(0, INPUT_STATE_DTYPE),
            "join": join_state,
            "counters": dict.fromkeys(_NEW_COUNTERS, np.array([0]))
            | {name: counters[name] for name in counters.dtype.names},
            "alert_budget": _migrate_table(shard["models"]["watcher"]["pace"], _BUDGET_NAMES),
            "health": _rename_keys(shard["health"], _HEALTH_NAMES) | {"learnt_classes": shard["classes_learnt"]},
            "alert_log": _rename_keys(shard["alerts"], _ALERT_LOG_NAMES),
        },
    }


def _rename_keys(fields: dict[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in fields.items()}


def _migrate_table(records: Array, new_names: Mapping[str, str]) -> dict[str, Array]:
    return {new_name: records[name] for name, new_name in new_names.items()}


def _migrate_ids(records: Array, new_names: Mapping[str, str]) -> dict[str, Array]:
    return _migrate_table(records, new_names) | {"fingerprint": np.zeros(len(records), np.uint16)}


def _migrate_slots(slots: Array) -> dict[str, Array]:
    return _migrate_ids(slots, _SLOT_NAMES) | {"label": slots["label"].astype(np.int32)}


def _migrate_position(fields: dict[str, Any]) -> dict[str, Any]:
    return {"offsets": fields["offsets"], "topic_ids": fields["topic_ids"]}


def _migrate_config(setup: dict[str, Any]) -> dict[str, Any]:
    return _rename_keys(setup, {"learning": "model_config"})


def _migrate_model_store(shard: dict[str, Any]) -> dict[str, Any]:
    router = shard["models"]["router"]
    feature_count, key_count = router["waiting_x"].shape[1], len(shard["keys"]) + 1

    def split_states(layout: StateLayout, rows: Array) -> dict[int, dict[str, Array]]:
        """A row was the state's memory, whose layout format 2 has kept."""
        groups = {}
        for capacity, models in group_by_capacity(router["models"]["room"]).items() if feature_count else ():
            if (size := layout.get_size((feature_count, capacity))) > rows.shape[1]:
                raise ValueError(f"a state has {rows.shape[1]} values, expected {size}")
            groups[capacity] = layout.split_states(rows[models, :size], (feature_count, capacity))
        return groups

    return {
        "feature_count": feature_count,
        "columns": shard["columns"],
        "column_evidence": None,
        "keys": shard["keys"],
        "classes": shard["classes"],
        "key_table": _migrate_table(grow_rows(router["keys"], key_count)[:key_count], _KEY_NAMES),
        "model_table": _migrate_table(router["models"], _MODEL_NAMES),
        "class_indexes": router["classes"],
        "class_counts": router["tallies"],
        "classifiers": [
            {
                "spec": bank["model"],
                "states": split_states(Model.parse(bank["model"]).layout, bank["states"]),
                "signal_sums": dict(zip(_SIGNAL_SUM_NAMES, bank["sums"].T, strict=True)),
                "flag_rate": {
                    "recent_scores": bank["scores"],
                    "score_count": int(bank["score_tally"][0]),
                    "quantile": float(bank["score_tally"][1]),
                },
            }
            for bank in shard["models"]["banks"]
        ],
        "drift_states": split_states(detector.LAYOUT, shard["models"]["watcher"]["states"]),
    }


def _migrate_pending_events(shard: dict[str, Any]) -> dict[str, Any]:
    """Rows were in slot order, with the free slots, and linked into queues."""
    join, router = shard["join"], shard["models"]["router"]
    (state,), (counts,), slots, finished = join["state"], join["counts"], join["slots"], join["finished"]
    pending, early = (
        list_queue(slots["after"], state["first"][queue], min(counts[name], len(slots)))
        for queue, name in enumerate(("waiting", "parked"))
    )
    early_labels = slots[early]
    early_labels["since"] = np.maximum(early_labels["since"], early_labels["ts"])
    return {
        "events": _migrate_slots(slots[pending]),
        "deferred_count": 0,
        "routes": _migrate_table(router["events"][pending], _ROUTE_NAMES),
        "features": router["waiting_x"][pending],
        "predictions": [
            {
                "table": _migrate_table(bank["said"][pending], _PREDICTION_NAMES),
                "proba": bank["said_proba"][pending],
                "contexts": bank["memos"][pending],
            }
            for bank in shard["models"]["banks"]
        ],
        "early_labels": _migrate_slots(early_labels),
        "label_dictionary": shard["classes"],
        "early_label_numbers": join["label_numbers"][np.searchsorted(np.sort(early), early)],
        "early_label_records": shard["parked"],
        "finished_ids": _migrate_ids(np.roll(finished, -int(state["finished"])), _FINISHED_NAMES),
    }
