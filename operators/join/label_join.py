"""The join operator: it reads only ids and timestamps, and emits events for the operators after it."""

from collections.abc import Sequence
from statistics import mode

import numpy as np

from operators import limits
from operators.columnar.batches import NO_TIME
from operators.compiled.layout import Shape, require_range
from operators.config import ProcessorConfig
from operators.event_time.merge import NO_LAG
from operators.features.encoder import ColumnDrop
from operators.features.label_encoder import LabelEncoder
from operators.join.forms import MAX_FORM_VOTES
from operators.join.matching import MIN_SNAPSHOT_INTERVAL, match_records
from operators.join.outcomes import COUNTER_NAMES, COUNTERS_DTYPE, JOIN_EVENT_DTYPE, JoinEvents
from operators.join.tables import BY_NAME, CONFIG_DTYPE, OUTPUT_DTYPE, STATE_DTYPE, JoinInput, JoinTables
from operators.state.pending_events import PendingEventStore, get_event_bytes
from operators.state.schema import LogEntry, Table
from operators.state.slots import DEFERRED, EARLY, NONE, PENDING
from operators.state.validation import join_table, split_table

_MAX_UNUSED_LABEL_CODES = 4096
_INT64 = np.iinfo(np.int64)


class LabelJoin:
    def __init__(self, store: PendingEventStore) -> None:
        self._store = store
        self._config = np.zeros(1, CONFIG_DTYPE)
        self._state = np.zeros(1, STATE_DTYPE)
        for name in ("feature_time", "expiry_time", "watermark", "record_time", "joint_time"):
            self._state[name] = NO_TIME
        self._state["lagging_partition"] = NO_LAG
        self._state["sampling_rate"] = self._state["min_sampling_rate"] = 1.0
        self._state["rejected_codes"] = NONE
        self._class_codes = np.full(limits.MAX_CLASSES, NONE)
        self._counters = np.zeros(1, COUNTERS_DTYPE)
        self._events = np.zeros(0, JOIN_EVENT_DTYPE)

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(COUNTER_NAMES, self._counters.item(), strict=True))

    @property
    def watermark(self) -> int:
        return int(self._state["watermark"][0])

    @property
    def feature_form(self) -> int:
        """The length of recent features' lists, `BY_NAME`, or 0 before any feature."""
        return int(self._state["form"][0])

    @property
    def pending_bytes(self) -> int:
        (state,), (counters,) = self._state, self._counters
        event_bytes = 8 * state["max_width"] + self._event_bytes[state["class_count"]]
        return int((counters["waiting"] + counters["parked"]) * event_bytes)

    def apply_config(self, config: ProcessorConfig, default_label: int, positive_class: int) -> None:
        """Call it after the store has been given its models."""
        model_config, record = config.model_config, self._config[0]
        record["label_wait_ms"], record["default_label"] = model_config.label_wait_ms, default_label
        record["positive_class"] = positive_class
        record["max_pending"], record["max_bytes"] = (model_config.max_waiting, model_config.waiting_memory << 20)
        record["max_early_labels"] = model_config.max_waiting // (10 if config.by_id else 2)
        record["reports_orphans"] = not config.by_id and config.start is None and config.end is None
        record["start_ts"] = _INT64.min if config.start is None else config.start
        record["end_ts"] = _INT64.max if config.end is None else config.end
        self._state["class_count"] = np.maximum(self._state["class_count"], default_label + 1)
        models = list(self._store.predictions)
        self._event_bytes = np.array(
            [get_event_bytes(models, (0, max(2, count))) for count in range(limits.MAX_CLASSES + 1)]
        )

    def require_form(self, form: int) -> None:
        """For imported models: another form must be confirmed, even if it comes first."""
        self._state["form"], self._state["form_votes"] = form, MAX_FORM_VOTES

    def expect_shape(self, shape: Shape) -> None:
        """For imported models, which make pending events larger than the records so far imply."""
        for name, size in zip(("max_width", "class_count"), shape, strict=True):
            self._state[name] = np.maximum(self._state[name], size)
        if self.feature_form == BY_NAME:
            self._state["named_width"] = self._state["max_width"]

    def prepare_label_codes(self, classes: LabelEncoder) -> LabelEncoder:
        """Call it before each entry. Return the dictionary that gives the entry's labels their codes."""
        store = self._store
        if len(store.label_dictionary.labels) > _MAX_UNUSED_LABEL_CODES + 2 * self._counters["parked"][0]:
            store.compact_label_dictionary(classes.labels, self._state["rejected_codes"][0])
        self._class_codes[: len(classes.labels)] = list(map(store.label_dictionary.add_label, classes.labels))
        return store.label_dictionary

    def process_entry(self, entry: LogEntry, drops: Sequence[ColumnDrop]) -> JoinEvents:
        """The next call overwrites the events."""
        if entry.first_forms and not self.feature_form:
            # So that an odd first record does not decide the form of all the others.
            self._state["form"] = form = mode(entry.first_forms)
            self._state["form_votes"] = entry.first_forms.count(form)
        store, counts, record_count = self._store, self.counts, len(entry.record_flags)
        open_count = counts["waiting"] + counts["parked"]
        store.reserve_ids(open_count, record_count)
        # Any open slot may expire in this batch, and a record emits at most eight events and a snapshot.
        if len(self._events) <= (max_events := open_count + 9 * record_count):
            self._events = np.zeros(2 * max_events + 1, JOIN_EVENT_DTYPE)
        tables = JoinTables(
            self._state,
            self._counters,
            self._config,
            self._event_bytes,
            self._class_codes,
            store.header,
            store.slots,
            store.label_numbers,
            store.finished_ids,
            store.buckets,
            np.zeros(1, OUTPUT_DTYPE),
            self._events,
            np.empty(record_count // MIN_SNAPSHOT_INTERVAL + 3, COUNTERS_DTYPE),
        )
        drop_table = np.array([(drop.row, len(drop.kept)) for drop in drops], np.int64).reshape(-1, 2)
        match_records(tables, JoinInput(*(getattr(entry, name) for name in JoinInput._fields)), drop_table)
        return JoinEvents(self._events[: tables.output["event_count"][0]], tables.counter_snapshots)

    def create_snapshot(self) -> tuple[Table, Table]:
        """Return the state and the counters."""
        return split_table(self._state, slice(1)), split_table(self._counters, slice(1))

    def load_snapshot(self, state: Table, counters: Table) -> None:
        """Raise ValueError unless both are valid, and agree with the store."""
        self._state = join_table("join", state, STATE_DTYPE, 1)
        self._counters = join_table("counters", counters, COUNTERS_DTYPE, 1)
        for name in ("max_width", "named_width"):
            require_range(f"join.{name}", state[name], 0, limits.MAX_COLUMNS + 1)
        require_range("join.rejected_codes", state["rejected_codes"], NONE, len(self._store.label_dictionary.labels))
        require_range("join.class_count", state["class_count"], 0, limits.MAX_CLASSES + 1)
        require_range("early_label_numbers", self._store.label_numbers, NONE, max(1, int(counters["labels"][0])))
        require_range("join.sampling_rate", state["sampling_rate"], 0, np.nextafter(1, 2))
        for name, queues in (("waiting", (PENDING, DEFERRED)), ("parked", (EARLY,))):
            length = int(np.count_nonzero(np.isin(self._store.slots["queue"], queues)))
            require_range(f"counters.{name}", counters[name], length, length + 1)
