"""Assigns the trained models of a model file to the partitions of an app."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from operators.features.encoder import FeatureEncoder
from operators.inference.model_file_contents import ModelFile, select_most_trained
from operators.inference.trained_model import TrainedModel
from operators.processor.model_import import PartitionImport
from pipeline.transfer.key_partitioner import KeyPartitioner


@dataclass(frozen=True)
class ImportSelection:
    """The targets of an import. If neither `keys` nor `new_keys` is set, the whole file is imported."""

    keys: Sequence[bytes] = ()
    new_keys: bool = False
    from_key: bytes | None = None
    """The key whose model every target receives. By default, each key receives its own."""


class ImportPlanner:
    def __init__(self, file: ModelFile, features_topic: str, partitioner: KeyPartitioner) -> None:
        self._file = file
        self._partitioner = partitioner
        self._has_same_partition_count = file.partition_count == partitioner.partition_count
        self._has_same_input = self._has_same_partition_count and file.topic == features_topic

    def plan_imports(self, selection: ImportSelection) -> list[PartitionImport]:
        """Return one import for each partition."""
        imports = [PartitionImport() for _ in range(self._partitioner.partition_count)]
        has_single_shared_model = [trained.key for trained in self._file.trained_models[:2]] == [None]
        for key in selection.keys:
            source_key = selection.from_key or (None if has_single_shared_model else key)
            self._assign_key(
                imports, key, self._file.get_models_for_key(source_key), self._partitioner.get_partitions(key)
            )
        if selection.new_keys:
            self._assign_shared(imports, self._file.get_models_for_key(selection.from_key), is_template=True)
        if not (selection.keys or selection.new_keys):
            self._assign_all(imports)
        return imports

    def _assign_all(self, imports: list[PartitionImport]) -> None:
        shared_models: list[TrainedModel] = []
        models_by_key: dict[bytes, list[TrainedModel]] = defaultdict(list)
        for trained in self._file.trained_models:
            (shared_models if trained.key is None else models_by_key[trained.key]).append(trained)
        if shared_models:
            self._assign_shared(imports, shared_models, is_template=not models_by_key)
        for trained in shared_models:
            self._assign_member_label_counts(imports, trained)
        for key, models in models_by_key.items():
            if self._has_same_input:
                partitions = [trained.partition for trained in models]
            else:
                partitions = self._partitioner.get_partitions(key)
            self._assign_key(imports, key, models, partitions)

    def _assign_member_label_counts(self, imports: list[PartitionImport], shared_model: TrainedModel) -> None:
        for key, label_count in shared_model.member_label_counts.items():
            if self._has_same_partition_count:
                imports[shared_model.partition].label_counts[key] = label_count
            elif key:
                for partition in self._partitioner.get_partitions(key):
                    imports[partition].label_counts[key] = label_count

    def _assign_key(
        self, imports: list[PartitionImport], key: bytes, candidates: Sequence[TrainedModel], partitions: list[int]
    ) -> None:
        for partition in partitions:
            trained = imports[partition].keyed[key] = self._select_model(candidates, partition)
            label_count = trained.label_count if trained.key == key else trained.member_label_counts.get(key, 0)
            imports[partition].label_counts[key] = label_count

    def _assign_shared(
        self, imports: list[PartitionImport], candidates: Sequence[TrainedModel], is_template: bool
    ) -> None:
        """With `is_template`, the model also initializes each new key's model."""
        for partition, partition_import in enumerate(imports):
            partition_import.shared = self._select_model(candidates, partition)
            partition_import.template = partition_import.shared if is_template else None

    def _select_model(self, candidates: Sequence[TrainedModel], partition: int) -> TrainedModel:
        return select_most_trained(candidates, partition if self._has_same_partition_count else None)


def convert_to_named_features(file: ModelFile) -> ModelFile:
    """Name the columns of models trained on lists (numeric tables are), for an app with named features."""
    encoder = FeatureEncoder.from_dict(
        {"columns": [(name, None) for name in file.list_feature_names or ()], "overflowed": False}
    )
    trained_models = [
        replace(trained, feature_encoder=encoder)
        if not trained.feature_encoder and trained.shape[0] == len(encoder.names)
        else trained
        for trained in file.trained_models
    ]
    return replace(file, trained_models=trained_models)
