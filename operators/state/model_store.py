"""The store of a partition's models: its columns, keys and classes, and each model's states."""

from collections import deque
from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Self

import msgspec
import numpy as np

from operators import limits
from operators.columnar.batches import NO_TIME, Label
from operators.compiled.arrays import Array, IntArray
from operators.compiled.growth import grow_columns, grow_rows
from operators.compiled.layout import Shape, require_range
from operators.drift import detector
from operators.features.encoder import EncoderJournal, FeatureEncoder
from operators.features.label_encoder import NO_CLASS, LabelEncoder
from operators.features.state_selection import reset_class, select_features
from operators.model import Model
from operators.state.key_index import KeyIndex
from operators.state.schema import ClassifierSnapshot, ColumnEvidence, FeatureColumns, FlagRateState, ModelStoreSnapshot
from operators.state.state_matrix import StateMatrix, group_by_capacity
from operators.state.validation import join_table, require_array, split_table

TEMPLATE, SHARED = 0, 1
"""The first two models: the one that a new key's model is copied from, and the partition's own."""
NO_OWN_MODEL = 0

KEY_DTYPE = np.dtype([("label_count", np.int64), ("model", np.int32)])
MODEL_DTYPE = np.dtype(
    [
        ("label_count", np.int64),
        ("last_ts", np.int64),
        ("key", np.int32),
        ("class_count", np.int8),
        ("class_capacity", np.int8),  # of its states
        ("majority_index", np.int8),  # in the model's class order
        ("last_class", np.int8),
    ]
)
SIGNAL_SUMS_DTYPE = np.dtype(
    [(name, np.float64) for name in ("forgetting_factor", "gradient", "memory", "error", "label_count")]
)


class ClassifierStates:
    """The champion's or a challenger's part of every model."""

    def __init__(self, model: Model) -> None:
        self.model, self.spec = model, model.spec
        self.states = StateMatrix(model.layout)
        self.signal_sums = np.zeros(0, SIGNAL_SUMS_DTYPE)
        """Since each model's last signal."""
        self.flag_rate = FlagRateState()


class ModelStore:
    """A model is a row of `model_table`, and the same row of each classifier's and the drift detector's states."""

    def __init__(self) -> None:
        self.feature_encoder = FeatureEncoder()
        """As of the last processed record."""
        self.read_ahead_encoder: FeatureEncoder | None = None
        """The copy that deserialization uses. It is never stored, so no record is counted twice after a restore."""
        self.label_encoder = LabelEncoder(limits.MAX_CLASSES)
        self.keys = KeyIndex()
        self.feature_count, self.model_count = 0, SHARED + 1
        self.key_table = np.zeros(1, KEY_DTYPE)
        self.model_table = np.zeros(self.model_count, MODEL_DTYPE)
        self.model_table["last_ts"], self.model_table["class_capacity"], self.model_table["last_class"] = (
            NO_TIME,
            2,
            NO_CLASS,
        )
        self.class_indexes = np.zeros((self.model_count, 2), np.int8)
        """Each model's classes, in the order that it first learnt them, as indexes of `label_encoder`."""
        self.class_counts = np.zeros((self.model_count, 2), np.int64)
        self.classifiers: list[ClassifierStates] = []
        """The champion first."""
        self.drift_states = StateMatrix(detector.LAYOUT)

    @property
    def max_shape(self) -> Shape:
        return self.feature_count, self.class_indexes.shape[1]

    @property
    def state_matrices(self) -> list[StateMatrix]:
        return [self.drift_states, *(classifier.states for classifier in self.classifiers)]

    @property
    def nbytes(self) -> int:
        return self.model_count * sum(8 * matrix.rows.shape[1] for matrix in self.state_matrices)

    def get_model_bytes(self, shape: Shape) -> int:
        """Return the memory that each model would take, which `model-memory` limits."""
        feature_count, class_capacity = shape
        return 8 * sum(
            max(matrix.layout.get_size((feature_count, count)) for count in range(2, class_capacity + 1))
            for matrix in self.state_matrices
        )

    def get_classes(self, model: int) -> list[int]:
        return self.class_indexes[model, : self.model_table["class_count"][model]].tolist()

    def set_classifiers(self, models: Sequence[Model]) -> None:
        """Keep the states of those that it has, and start the others untrained."""
        existing = {classifier.model: classifier for classifier in self.classifiers}
        self.classifiers = [existing.get(model) or ClassifierStates(model) for model in models]
        self.ensure_capacity(self.model_count)
        if self.feature_count:
            self._grow_features(
                [classifier.states for classifier in self.classifiers if classifier.model not in existing], 0
            )

    def ensure_capacity(self, model_count: int) -> None:
        """Ensure rows for `model_count` models, and for every key."""
        self.key_table = grow_rows(self.key_table, len(self.keys))
        self.model_table = grow_rows(self.model_table, model_count)
        capacity = len(self.model_table)
        self.class_indexes = grow_rows(self.class_indexes, capacity)
        self.class_counts = grow_rows(self.class_counts, capacity)
        for matrix in self.state_matrices:
            matrix.ensure_capacity(capacity)
        for classifier in self.classifiers:
            classifier.signal_sums = grow_rows(classifier.signal_sums, capacity)

    def add_features(self, feature_count: int) -> None:
        """Grow every model to `feature_count` features."""
        old_count, self.feature_count = self.feature_count, feature_count
        self._grow_features(self.state_matrices, old_count)

    def add_class(self, model: int) -> None:
        capacity = int(self.model_table["class_capacity"][model])
        self.set_class_capacity(model, capacity + 1)
        for matrix in self.state_matrices:
            matrix.grow_states([model], (self.feature_count, capacity), (self.feature_count, capacity + 1))

    def set_class_capacity(self, model: int, capacity: int) -> None:
        """The caller must then write the model's states."""
        self.model_table["class_capacity"][model] = capacity
        if capacity > self.max_shape[1]:
            self.class_indexes = grow_columns(self.class_indexes, capacity)
            self.class_counts = grow_columns(self.class_counts, capacity)
            for matrix in self.state_matrices:
                matrix.resize_rows(self.max_shape, self.model_count)

    def evict_models(self, max_models: int) -> IntArray:
        """Return the keys with the fewest labels to the shared model. Return each old model's new index."""
        label_counts = self.model_table["label_count"][SHARED + 1 : self.model_count]
        own_models = SHARED + 1 + np.argsort(-label_counts, kind="stable")[: max(0, max_models - SHARED - 1)]
        kept_models = np.array([TEMPLATE, SHARED, *np.sort(own_models)])
        new_indexes = np.full(self.model_count, NO_OWN_MODEL)
        new_indexes[kept_models] = np.arange(len(kept_models))
        self.key_table["model"] = new_indexes[self.key_table["model"]]
        self.model_count, self.model_table = len(kept_models), self.model_table[kept_models]
        self.class_indexes, self.class_counts = (self.class_indexes[kept_models], self.class_counts[kept_models])
        for matrix in self.state_matrices:
            matrix.rows = matrix.rows[kept_models]
        for classifier in self.classifiers:
            classifier.signal_sums = classifier.signal_sums[kept_models]
        return new_indexes

    def get_read_ahead_encoder(self) -> FeatureEncoder:
        if self.read_ahead_encoder is None:
            self.read_ahead_encoder = deepcopy(self.feature_encoder)
            self.read_ahead_encoder.journal = EncoderJournal(deque(), deque())
        return self.read_ahead_encoder

    def select_features(self, kept: Sequence[int]) -> None:
        for matrix in self.state_matrices:
            old_rows, old_sizes, matrix.rows = matrix.rows, matrix.sizes, np.zeros((len(matrix.rows), 0))
            matrix.resize_rows((len(kept), self.max_shape[1]), 0)
            for capacity, models in group_by_capacity(self._class_capacities).items():
                states = old_rows[models, : old_sizes[capacity]]
                states = select_features(matrix.layout, states, (self.feature_count, capacity), kept)
                matrix.rows[models, : states.shape[1]] = states
        self.feature_count = len(kept)

    def replace_class(self, class_index: int, label: Label) -> None:
        """Each model that has the class keeps its position, with initial values."""
        self.label_encoder.replace_label(class_index, label)
        table = self.model_table[: self.model_count]
        table["last_class"][table["last_class"] == class_index] = NO_CLASS
        for model, position in np.argwhere(self.class_indexes[: self.model_count] == class_index).tolist():
            if position < table["class_count"][model]:
                self.class_counts[model, position] = 0
                table["majority_index"][model] = self.class_counts[model, : table["class_count"][model]].argmax()
                shape = self.feature_count, int(table["class_capacity"][model])
                for matrix in self.state_matrices:
                    reset_class(matrix.layout, matrix.rows[model], shape, position)

    def get_columns(self) -> FeatureColumns:
        return msgspec.convert(self.feature_encoder.to_dict(), FeatureColumns)

    def set_columns(self, columns: FeatureColumns) -> None:
        self.feature_encoder = FeatureEncoder.from_dict(msgspec.structs.asdict(columns))

    def create_snapshot(self) -> ModelStoreSnapshot:
        self.ensure_capacity(self.model_count)
        models, capacities, table = slice(self.model_count), self._class_capacities, self.feature_encoder.table
        return ModelStoreSnapshot(
            feature_count=self.feature_count,
            columns=self.get_columns(),
            column_evidence=ColumnEvidence(
                table.row_count,
                table.is_saturated,
                table.field_quota,
                dict(sorted(table.candidates.items())),
                sorted(table.used_columns),
                table.ttls.copy(),
            ),
            keys=self.keys.keys_by_index[1:],
            classes=self.label_encoder.labels.copy(),
            key_table=split_table(self.key_table, slice(len(self.keys))),
            model_table=split_table(self.model_table, models),
            class_indexes=self.class_indexes[models].copy(),
            class_counts=self.class_counts[models].copy(),
            classifiers=[
                ClassifierSnapshot(
                    classifier.model.full_spec,
                    classifier.states.split_blocks(self.feature_count, capacities),
                    split_table(classifier.signal_sums, models),
                    copy(classifier.flag_rate),
                )
                for classifier in self.classifiers
            ],
            drift_states=self.drift_states.split_blocks(self.feature_count, capacities),
        )

    @classmethod
    def from_snapshot(cls, snapshot: ModelStoreSnapshot) -> Self:
        """Raise ValueError unless the snapshot is valid."""
        store = cls()
        store.set_columns(snapshot.columns)
        if evidence := snapshot.column_evidence:
            table = store.feature_encoder.table
            table.set_columns(list(table.indexes), evidence.ttls)
            table.row_count, table.field_quota = evidence.row_count, evidence.field_quota
            table.candidates, table.used_columns = evidence.candidates, set(evidence.used_columns)
            table.is_saturated = evidence.is_saturated
        store.keys.add_keys(snapshot.keys)
        store.label_encoder = LabelEncoder(limits.MAX_CLASSES, snapshot.classes)
        store.key_table = join_table("key_table", snapshot.key_table, KEY_DTYPE, len(store.keys))
        store.model_table = join_table("model_table", snapshot.model_table, MODEL_DTYPE)
        store.feature_count, store.model_count = snapshot.feature_count, len(store.model_table)
        store.class_indexes, store.class_counts = snapshot.class_indexes, snapshot.class_counts
        store._validate_tables(len(snapshot.classes))
        for stored in snapshot.classifiers:
            classifier = ClassifierStates(Model.parse(stored.spec))
            classifier.signal_sums = join_table("signal_sums", stored.signal_sums, SIGNAL_SUMS_DTYPE, store.model_count)
            require_array("recent_scores", stored.flag_rate.recent_scores, np.float64, None)
            classifier.flag_rate = stored.flag_rate
            store.classifiers.append(classifier)
        store.ensure_capacity(store.model_count)
        stored_states = snapshot.drift_states, *(stored.states for stored in snapshot.classifiers)
        for matrix, groups in zip(store.state_matrices, stored_states, strict=True):
            matrix.load_blocks(groups, store.feature_count, store._class_capacities)
            if store.feature_count:
                matrix.resize_rows(store.max_shape, store.model_count)
        return store

    @property
    def _class_capacities(self) -> Array:
        return self.model_table["class_capacity"][: self.model_count]

    def _grow_features(self, matrices: list[StateMatrix], old_count: int) -> None:
        for matrix in matrices:
            matrix.resize_rows(self.max_shape, self.model_count)
            for capacity, models in group_by_capacity(self._class_capacities).items():
                matrix.grow_states(models, (old_count, capacity), (self.feature_count, capacity))

    def _validate_tables(self, class_count: int) -> None:
        table = self.model_table
        require_array("class_indexes", self.class_indexes, np.int8, self.model_count, None)
        require_array("class_counts", self.class_counts, np.int64, *self.class_indexes.shape)
        require_range("feature_count", np.array([self.feature_count]), 0, limits.MAX_COLUMNS + 1)
        require_range("class capacity", np.array([self.max_shape[1]]), 2, limits.MAX_CLASSES + 1)
        if self.model_count <= SHARED or len(self.label_encoder.labels) != class_count:
            raise ValueError("the shared model is missing, or classes has a duplicate")
        require_range("key_table.model", self.key_table["model"], 0, self.model_count)
        require_range("model_table.key", table["key"], 0, len(self.keys))
        require_range("class_indexes", self.class_indexes, 0, max(1, class_count))
        require_range("model_table.class_capacity", table["class_capacity"], 2, self.max_shape[1] + 1)
        require_range("model_table.class_count", table["class_count"], 0, class_count + 1)
        require_range(
            "model_table unused class capacity", table["class_capacity"] - table["class_count"], 0, limits.MAX_CLASSES
        )
        require_range("model_table.majority_index", table["majority_index"], 0, self.max_shape[1])
