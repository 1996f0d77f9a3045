"""One model's trained state, with the classes and columns that give it meaning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from operators.columnar.batches import Label
from operators.compiled.arrays import FloatArray
from operators.compiled.layout import Shape
from operators.features.encoder import FeatureEncoder


@dataclass(frozen=True)
class TrainedModel:
    """The trained state of one key's model, or of a partition's shared model."""

    key: bytes | None
    """None for a shared model."""
    classes: Sequence[Label | float]
    """In class index order. `shape` may have capacity for more."""
    label_count: int
    """The label count."""
    shape: Shape
    state: FloatArray
    feature_encoder: FeatureEncoder | None = None
    """The column order, which differs between partitions. None for list features."""
    partition: int = 0
    member_label_counts: Mapping[bytes | None, int] = field(default_factory=dict)
    """For a shared model, the label count of each key that it serves."""
