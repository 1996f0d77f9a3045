"""The contents of a model file, and the selection of a key's model from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from operators.errors import UserError
from operators.inference.predictor import Predictor
from operators.inference.trained_model import TrainedModel
from operators.model import Model
from operators.serde.keys import format_key

_MAX_LISTED_KEYS = 10


@dataclass(frozen=True)
class ModelFile:
    predictor: Predictor
    trained_models: Sequence[TrainedModel]
    list_feature_names: Sequence[str] | None = None
    """The names of list features by index, if the source has them."""
    topic: str | None = None
    partition_count: int = 1
    """The partition count of the features topic."""
    partition_thresholds: Mapping[int, float] = field(default_factory=dict)
    """Overrides of `predictor.threshold`. Under `flag-rate`, each partition estimates its own."""
    accepts_records: bool = True
    """False if `predictor.record_format` does not apply: the models were trained on bare features."""

    @property
    def model(self) -> Model:
        return self.predictor.model

    def get_predictor(self, partition: int) -> Predictor:
        threshold = self.partition_thresholds.get(partition, self.predictor.threshold)
        return replace(self.predictor, threshold=threshold)

    def get_feature_names(self, trained_model: TrainedModel) -> list[str]:
        encoder, feature_count = trained_model.feature_encoder, trained_model.shape[0]
        names = (encoder.names if encoder else self.list_feature_names or [])[:feature_count]
        return [*names, *(f"x[{index}]" for index in range(len(names), feature_count))]

    def get_models_for_key(self, key: bytes | None) -> list[TrainedModel]:
        """Return the model for `key` in each partition that has seen it. None selects shared models."""
        if key is None and len(self.trained_models) == 1:
            return list(self.trained_models)
        if models := self._find_models(key):
            return models
        keys = ", ".join(repr(format_key(model.key)) for model in self.trained_models[:_MAX_LISTED_KEYS])
        missing = "shared model, so name a key" if key is None else f"model for the key {format_key(key)!r}"
        raise UserError(f"The file has no {missing}. Its {len(self.trained_models)} keys begin: {keys}.")

    def select_model(self, key: bytes | None, partition: int | None = None) -> TrainedModel:
        """Return the model that predicts for `key`. An unknown key gets a shared model, if there is one."""
        return select_most_trained(
            self._find_models(key) or self._find_models(None) or self.get_models_for_key(key), partition
        )

    def _find_models(self, key: bytes | None) -> list[TrainedModel]:
        return [model for model in self.trained_models if model.key == key or key in model.member_label_counts]


def select_most_trained(models: Sequence[TrainedModel], partition: int | None = None) -> TrainedModel:
    """Return the model of `partition` if there is one, and otherwise the one with the most labels."""
    return max(models, key=lambda model: (model.partition == partition, model.label_count))
