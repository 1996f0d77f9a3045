"""One partition's state machine. Its results do not depend on batch boundaries."""

from collections.abc import Callable, Sequence
from copy import deepcopy, replace
from typing import Any, Self

import numpy as np

from operators.columnar.batches import NO_TIME, Label, MergedBatch
from operators.config import ProcessorConfig
from operators.errors import UserError
from operators.event_time.input_merger import InputMerger
from operators.event_time.watermarks import INPUT_STATE_DTYPE
from operators.features.encoder import FeatureEncoder
from operators.join.forms import describe_form
from operators.join.health import MalformedInputError, has_repeated_label_times
from operators.join.label_join import LabelJoin
from operators.join.outcomes import CLASS_ADDED, CLASS_REPLACED, FORM_CHANGED, PREDICT, JoinEvents
from operators.model import Model
from operators.processor.alerting import Alert, IndexedAlert, assign_alert_ids
from operators.processor.dead_letters import DeadLetterBuilder, list_released_labels, list_retained_labels
from operators.processor.log_entries import LogEntryEncoder
from operators.processor.model_operator import KeyedModelOperator, MicroBatchResult
from operators.processor.operational_alerts import find_limit_events, raise_operational_alerts
from operators.processor.output_builder import OutputBuilder, build_drift_alerts
from operators.processor.results import ProcessorResult, ProcessorStatus, ScoredLabels
from operators.serde.labels import parse_label
from operators.state.model_store import ModelStore
from operators.state.pending_events import PendingEventStore
from operators.state.schema import AlertLogState, HealthState, LogEntry, OperatorSnapshot, ProcessorSnapshot
from operators.state.validation import require_array


class PartitionProcessor:
    """`process_batch` and `configure` each return a log entry. Replaying those gives the same state."""

    def __init__(
        self, config: ProcessorConfig, score_labels: bool = False, list_feature_names: Sequence[str] = ()
    ) -> None:
        """`score_labels` adds `scored_labels` to results. Alerts name list features by `list_feature_names`."""
        self.score_labels, self._list_feature_names = score_labels, list(list_feature_names)
        self._health, self._alert_log = HealthState(), AlertLogState()
        self._input_states = np.zeros(0, INPUT_STATE_DTYPE)
        self._attach_stores(ModelStore(), PendingEventStore())
        self._apply_config(config)

    @classmethod
    def from_snapshot(cls, snapshot: ProcessorSnapshot, score_labels: bool = False) -> Self:
        """Raise ValueError unless the snapshot is valid. The processor takes over its arrays."""
        operators, model_store = snapshot.operators, ModelStore.from_snapshot(snapshot.models)
        processor = cls(operators.config, score_labels)
        processor._attach_stores(model_store, PendingEventStore.from_snapshot(snapshot.pending_events, model_store))
        processor.join.load_snapshot(operators.join, operators.counters)
        processor.model_operator.drift.load_snapshot(operators.alert_budget)
        require_array("input_states", operators.input_states, INPUT_STATE_DTYPE, None)
        processor._input_states = operators.input_states
        processor._health, processor._alert_log = operators.health, operators.alert_log
        processor._apply_config(operators.config)
        return processor

    @property
    def feature_encoder(self) -> FeatureEncoder:
        """Features must be encoded with it, in the order of their topic."""
        return self.model_store.get_read_ahead_encoder()

    def create_input_merger(
        self, get_source: Callable[[Any], dict[str, Any]], label_partitions: Sequence[int] = (0,)
    ) -> InputMerger:
        """`get_source` maps a buffered record to the fields that identify it in a dead letter."""
        self.model_store.read_ahead_encoder = None  # Any records that it has read ahead will be read again.
        return InputMerger(get_source, label_partitions, self.config.model_config.label_wait_ms, self._input_states)

    def configure(self, config: ProcessorConfig) -> tuple[LogEntry | None, list[Alert]]:
        """Adopt `config` if it differs. Raise UserError if the state cannot serve it."""
        if _expand_model_specs(config) == self.config:
            return None, []
        alerts = self._change_config(config)
        return LogEntry(config=self.config), alerts

    def process_batch(self, batch: MergedBatch) -> tuple[LogEntry, ProcessorResult]:
        dictionary = self.join.prepare_label_codes(self.model_store.label_encoder)
        entry, first_label_number = self._entry_encoder.encode_batch(batch, dictionary), self.join.counts["labels"]
        events = self._join_entry(entry)
        rejections = DeadLetterBuilder(batch, events, first_label_number)
        dead_letters = rejections.build_dead_letters(dictionary, self.pending_store.early_label_records)
        entry.oversize_event = rejections.find_oversize_event()
        entry.early_label_records = rejections.collect_early_label_records()
        outputs = OutputBuilder(self.model_store, self.score_labels, self._list_labels(events, CLASS_REPLACED))
        try:
            alerts = self._process_events(events, entry, outputs.add_result)
        except MalformedInputError as error:
            details = [row_error.message for row_error in getattr(batch, error.side).row_errors.values()]
            example = "".join(
                f" ({detail})" for detail in (details or [letter["detail"] for letter in dead_letters])[-1:]
            )
            raise UserError(
                f"nearly all {error.side} are malformed{example}. Check the record settings with "
                "afstream check, or pass --no-stop-on-junk to dead-letter them all"
            ) from None
        return entry, ProcessorResult(
            predictions=outputs.build_predictions(batch.features, self._positive_class),
            scored_labels=ScoredLabels.concatenate(outputs.scored_parts),
            signals=outputs.signals,
            alerts=alerts,
            dead_letters=dead_letters,
            classes=outputs.classes.labels,
            status=self.get_status(),
        )

    def replay_entry(self, entry: LogEntry) -> None:
        """Raise ValueError unless the entry is valid."""
        if entry.config is not None:
            self._change_config(entry.config)
            return
        self._entry_encoder.load_entry(entry, self.join.prepare_label_codes(self.model_store.label_encoder))
        events = self._join_entry(entry)
        if not entry.early_label_records.keys() >= set(list_retained_labels(events)):
            raise ValueError("early_label_records lacks the record of an early label")
        self._process_events(events, entry, lambda _: None)

    def get_status(self) -> ProcessorStatus:
        counts, store = self.join.counts, self.model_store
        return ProcessorStatus(
            config=self.config,
            counts=counts,
            model_specs=[classifier.spec for classifier in store.classifiers],
            key_count=len(store.keys) - 1,
            model_count=store.model_count - 1,
            model_bytes=store.nbytes,
            pending_bytes=self.join.pending_bytes,
            has_repeated_label_times=has_repeated_label_times(counts),
        )

    def create_snapshot(self) -> ProcessorSnapshot:
        """Return a copy of the whole state, which later batches do not change."""
        operators = OperatorSnapshot(
            self.config,
            self._input_states,
            *self.join.create_snapshot(),
            self.model_operator.drift.create_snapshot(),
            deepcopy(self._health),
            deepcopy(self._alert_log),
        )
        return ProcessorSnapshot(self.model_store.create_snapshot(), self.pending_store.create_snapshot(), operators)

    def _attach_stores(self, model_store: ModelStore, pending_store: PendingEventStore) -> None:
        self.model_store, self.pending_store = model_store, pending_store
        self.join, self.model_operator = (LabelJoin(pending_store), KeyedModelOperator(model_store, pending_store))
        self._entry_encoder = LogEntryEncoder(model_store)

    def _apply_config(self, config: ProcessorConfig) -> list[str]:
        """Return the specs of the models that were dropped."""
        config = _expand_model_specs(config)
        settings = config.model_config
        default_label, self._positive_class = (
            self.model_store.label_encoder.add_label(None if text is None else parse_label(text))
            for text in (settings.default_label, settings.positive_class)
        )
        dropped_specs = self.model_operator.apply_config(config, self._positive_class)
        self.join.apply_config(config, default_label, self._positive_class)
        self.config, self.model_store.keys.max_keys = config, settings.max_keys
        return dropped_specs

    def _change_config(self, config: ProcessorConfig) -> list[Alert]:
        alerts = [
            {
                "kind": "model-dropped",
                "message": f"The model {spec} is no longer named in the settings, and has been dropped.",
            }
            for spec in self._apply_config(config)
        ]
        raised = [(0, self._add_partition_fields(alert, NO_TIME)) for alert in alerts]
        return assign_alert_ids(self._alert_log, raised, self.config.name)

    def _join_entry(self, entry: LogEntry) -> JoinEvents:
        """Also add the entry's columns and classes to the model store."""
        encoder = self.model_store.feature_encoder
        if entry.column_requests is not None:
            encoder.replay_rows(entry.x, entry.is_named, entry.column_requests, entry.score_updates)
        events = self.join.process_entry(entry, encoder.drops)
        for label in self._list_labels(events, CLASS_ADDED):
            self.model_store.label_encoder.add_label(label)
        return events

    def _list_labels(self, events: JoinEvents, kind: int) -> list[Label]:
        labels = self.pending_store.label_dictionary.labels
        return [labels[code] for code in events.rows["row"][events.find_kinds(kind)].tolist()]

    def _process_events(
        self, events: JoinEvents, entry: LogEntry, callback: Callable[[MicroBatchResult], None]
    ) -> list[Alert]:
        raised: list[IndexedAlert] = []
        if entry.input_states is not None:
            self._input_states = entry.input_states

        def handle_result(result: MicroBatchResult) -> None:
            names = self.model_operator.columns.names
            raised.extend(build_drift_alerts(self.model_store, result, names or self._list_feature_names))
            callback(result)

        self.model_operator.process_events(events, entry, handle_result)
        records = self.pending_store.early_label_records
        for number in list_released_labels(events):
            records.pop(number, None)
        records |= entry.early_label_records
        limit_events = self.model_operator.router.pop_limit_events()
        limit_events |= find_limit_events(events, entry, entry.x.shape[1])
        if (row := self.model_store.feature_encoder.overflow_row) is not None:
            for index in np.flatnonzero((events.rows["kind"] == PREDICT) & (events.rows["row"] == row)).tolist():
                limit_events["features"] = min(index, limit_events.get("features", index))
        for index in events.find_kinds(FORM_CHANGED).tolist():
            _, _, watermark, form, old_form, _ = events.rows[index].item()
            message = f"Features have changed from {describe_form(old_form)} to {describe_form(form)}."
            raised.append((index, self._add_partition_fields({"kind": "form-changed", "message": message}, watermark)))
        for index, alert in raise_operational_alerts(self._health, self.config, events, limit_events):
            raised.append((index, self._add_partition_fields(alert, int(events.rows["watermark"][index]))))
        return assign_alert_ids(self._alert_log, raised, self.config.name)

    def _add_partition_fields(self, alert: Alert, watermark: int) -> Alert:
        return {
            "key": None,
            "ts": max(0, self.join.watermark if watermark == NO_TIME else watermark),
            "n": None,
            **alert,
        }


def _expand_model_specs(config: ProcessorConfig) -> ProcessorConfig:
    """Spell out every model option, so that stored settings keep their meaning when a default changes."""
    settings = config.model_config
    specs = tuple(Model.parse(spec, settings.scale).full_spec for spec in settings.model)
    return replace(config, model_config=replace(settings, model=specs, scale=True))
