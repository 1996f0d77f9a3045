"""Routes join events to models, and applies them to every classifier and to the drift detector."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from operators.compiled.arrays import Array, FloatArray
from operators.compiled.layout import Shape
from operators.config import ProcessorConfig
from operators.errors import UserError
from operators.features.encoder import ColumnDrop, FeatureEncoder
from operators.inference.classification import ClassifierOutput
from operators.inference.key_router import KeyRouter, MicroBatch
from operators.inference.predictor import Predictor
from operators.inference.routing import DONE, NEEDS_CLASS, NEEDS_FEATURES, NEEDS_MODEL
from operators.join.outcomes import CLASS_REPLACED, COLUMNS_DROPPED, WIDTH_REDUCED, JoinEvents
from operators.model import Model
from operators.processor.classifier_operator import ClassifierOperator
from operators.processor.drift_operator import DriftOperator
from operators.processor.state_growth import StateGrowth
from operators.state.model_store import ModelStore
from operators.state.pending_events import PendingEventStore
from operators.state.schema import LogEntry

_AUTO_OWN_MODEL_AFTER = 100


class MicroBatchResult(NamedTuple):
    """Valid only during the callback that receives it."""

    batch: MicroBatch
    outputs: list[ClassifierOutput]
    """The champion's first."""
    detections: list[tuple[int, FloatArray]]


class KeyedModelOperator:
    def __init__(self, model_store: ModelStore, pending_store: PendingEventStore) -> None:
        self._models, self._pending = model_store, pending_store
        self.router, self.drift = KeyRouter(model_store, pending_store), DriftOperator(model_store)
        self.classifiers: dict[Model, ClassifierOperator] = {}

    def apply_config(self, config: ProcessorConfig, positive_class: int) -> list[str]:
        """Return the specs of the stored models that `config` no longer names, which are dropped."""
        settings = config.model_config
        models = [Model.parse(spec, settings.scale) for spec in settings.model]
        stored_models = [classifier.model for classifier in self._models.classifiers if self._models.feature_count]
        _check_models(models, stored_models)
        self._models.set_classifiers(models)
        self._pending.set_models(models)
        self._pending.ensure_class_capacity(self._models.max_shape)
        self.classifiers = {
            classifier.model: ClassifierOperator(
                Predictor(classifier.model, config.record_format, settings.positive_class, settings.threshold),
                settings.flag_rate,
                classifier,
                self._pending.predictions[classifier.model],
            )
            for classifier in self._models.classifiers
        }
        own_model_after = settings.own_model_after
        if own_model_after is None:
            own_model_after = _AUTO_OWN_MODEL_AFTER if models[0].name == "auto" else 0
        self.router.apply_config(own_model_after, positive_class, settings.signal_every)
        self.drift.apply_config(config)
        self.growth = StateGrowth(self._models, self._pending, settings)
        self._routed_shape: Shape | None = None
        return [model.spec for model in stored_models if model not in models]

    def process_events(self, events: JoinEvents, entry: LogEntry, callback: Callable[[MicroBatchResult], None]) -> None:
        """Columns and classes are removed at the event that releases them, so batch sizes do not matter."""
        models, start = self._models, 0
        models.ensure_capacity(models.model_count + 1)
        self._pending.reserve_payloads()
        drops = iter(models.feature_encoder.drops)
        self.columns: ColumnDrop | FeatureEncoder = next(drops, models.feature_encoder)
        """The names and fill values of named features, as of the event being processed."""
        for index in events.find_kinds(CLASS_REPLACED, WIDTH_REDUCED, COLUMNS_DROPPED).tolist():
            self._process_range(events.rows, start, index, entry, callback)
            start, (code, _, _, detail, class_index, kind) = index, events.rows[index].item()
            if kind == CLASS_REPLACED:
                self.growth.replace_class(class_index, self._pending.label_dictionary.labels[code])
            elif kind == WIDTH_REDUCED:
                self.growth.select_features(range(detail))
            elif isinstance(self.columns, ColumnDrop):
                if detail:
                    self.growth.select_features(self.columns.kept)
                self.columns = next(drops, models.feature_encoder)
        self._process_range(events.rows, start, len(events.rows), entry, callback)

    def _process_range(
        self, events: Array, index: int, end: int, entry: LogEntry, callback: Callable[[MicroBatchResult], None]
    ) -> None:
        """Routing stops at the event that needs a larger state, so growth does not depend on batch sizes."""
        reason = None
        while reason != DONE:
            if self._routed_shape != (shape := self._models.max_shape) and shape[0]:
                self._routed_shape, self.router.max_models = shape, self.growth.get_max_models(shape)
            batch, index, reason, detail = self.router.route_events(
                events[:end], index, entry, self.columns.fill_values
            )
            if len(batch.operations):
                outputs = [classifier.process_operations(batch) for classifier in self.classifiers.values()]
                callback(MicroBatchResult(batch, outputs, self.drift.detect_drift(batch, outputs[0])))
            if reason == NEEDS_MODEL:
                self._models.ensure_capacity(self._models.model_count + 1)
            elif reason == NEEDS_FEATURES and self._reserve_memory((detail, shape[1]), events, index):
                fill_values = np.full(detail, np.nan)
                if entry.is_named[events[index]["row"]]:
                    known_values = self.columns.fill_values[:detail]
                    fill_values[: len(known_values)] = known_values
                self.growth.add_features(fill_values)
            elif reason == NEEDS_CLASS:
                capacity = int(self._models.model_table["class_capacity"][detail]) + 1
                if capacity <= shape[1] or self._reserve_memory((shape[0], capacity), events, index):
                    self.growth.add_class(detail)

    def _reserve_memory(self, shape: Shape, events: Array, index: int) -> bool:
        """Return False if models were evicted, in which case the event must be routed again."""
        if self.growth.evict_models(shape):
            self.router.record_model_limit(index)
            return False
        self.growth.compact_pending_events(shape, events[index:])
        return True


def _check_models(models: list[Model], stored_models: list[Model]) -> None:
    if len(set(models)) < len(models):
        raise UserError(f"the same model is named twice: {', '.join(model.spec for model in models)}")
    if stored_models and models[0] not in stored_models:
        stored, requested = stored_models[0].spec, models[0].spec
        raise UserError(
            f"this app's stored models are {stored}, not {requested}. Carry on with --model {stored}; "
            f"or train the other as a challenger with --model {stored} --model {requested} and swap the two "
            "later; or replay into a new app"
        )
