"""A classifier bound to its options and the standardiser, and the kernels that dispatch to any such model."""

from functools import cached_property
from typing import Annotated, Any, NamedTuple

import msgspec
import numba
import numpy as np

from operators.classifiers import registry, standardiser
from operators.classifiers.contract import Classifier, Options
from operators.classifiers.spec import get_option_names, join_spec, parse_options, split_spec
from operators.compiled.arrays import Array, Float32Array, FloatArray, IntArray
from operators.compiled.kernel import blocks_kernel, kernel
from operators.compiled.layout import MAX_EXACT_COUNT, Shape, StateLayout, require_range
from operators.compiled.pointers import call, get_kernel_address, take
from operators.errors import UserError

# Indexes into a handle: four addresses, the preprocessing mode and the self-training threshold.
PREDICT, LEARN, REPORT, OPTIONS, PREPROCESSING, SELF_TRAINING_THRESHOLD = range(6)
# Preprocessing modes.
STANDARDISE, IMPUTE, PASS_THROUGH = range(3)
THRESHOLD_RESOLUTION = 1e-12
"""A handle holds integers, so the threshold is stored as a multiple of this."""
MIN_SELF_TRAINING_LABELS = 10


class CommonOptions(Options, frozen=True):
    """The options of every model, independent of its classifier."""

    scale: bool = True
    self_train: Annotated[float, msgspec.Meta(ge=0.0, le=1.0)] = 0.0
    """Train on the predicted class of an unlabelled event if its probability is at least this. 0 disables."""


class ModelBlocks(NamedTuple):
    scaler: standardiser.Standardiser
    class_counts: FloatArray
    """The number of labels learnt, by class."""
    classifier: Any


class Model:
    """Holds no trained state: that is a flat array, which `layout` creates and the kernels below take."""

    def __init__(self, classifier: Classifier, options: Options, common: CommonOptions) -> None:
        self.classifier, self.options, self.common_options = classifier, options, common
        self.name = classifier.name
        self.layout = StateLayout(self.get_blocks, self._initialize_state, self._validate_blocks)
        self._option_records = options.to_record_array()
        self._preprocessing = PASS_THROUGH if classifier.takes_raw_features else STANDARDISE if common.scale else IMPUTE

    @classmethod
    def parse(cls, spec: str, scale: bool = True) -> Model:
        """`scale` applies unless `spec` sets it."""
        name, values = split_spec(spec)
        classifier = registry.find_classifier(name)
        valid_names = get_option_names(classifier.options) + get_option_names(CommonOptions)
        for option in values:
            if option not in valid_names:
                raise UserError(f"The model {name} has no option {option!r}. It takes: {', '.join(valid_names)}.")
        common = parse_options(CommonOptions, {"scale": str(scale).lower()} | values, name)
        return cls(classifier, parse_options(classifier.options, values, name), common)

    @property
    def option_values(self) -> dict[str, Any]:
        return msgspec.to_builtins(self.options) | msgspec.to_builtins(self.common_options)

    @property
    def spec(self) -> str:
        """The name, and the options that differ from their defaults."""
        defaults = msgspec.to_builtins(self.classifier.options()) | msgspec.to_builtins(CommonOptions())
        overrides = {name: value for name, value in self.option_values.items() if value != defaults[name]}
        return join_spec(self.name, overrides)

    @property
    def full_spec(self) -> str:
        """The name and every option, so that its meaning survives a release that changes a default."""
        return join_spec(self.name, self.option_values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.full_spec == other.full_spec

    def __hash__(self) -> int:
        return hash(self.full_spec)

    def __repr__(self) -> str:
        return f"Model.parse({self.spec!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuild from the spec, because the addresses in `handle` are not valid for a copy."""
        return Model.parse, (self.full_spec,)

    def get_scratch_size(self, shape: Shape) -> int:
        return shape[0] + self.classifier.work_size(self.options, *shape)

    def get_context_size(self, shape: Shape) -> int:
        return self.classifier.context_size(self.options, shape[1])

    def get_part_names(self, class_names: list[str]) -> list[str]:
        """Return the names of a report's rows after the first."""
        return self.classifier.part_names(self.options, class_names)

    def get_blocks(self, state: FloatArray, feature_count: int, class_count: int) -> tuple[ModelBlocks, int]:
        """Return views of `state`, which do not keep it alive, and its size."""
        scaler, class_counts, end = _get_header(self._preprocessing, state, feature_count, class_count)
        blocks, size = self.classifier.blocks(state[end:], self._option_records[0], feature_count, class_count)
        return ModelBlocks(scaler, class_counts, blocks), end + size

    def _initialize_state(self, state: FloatArray, feature_count: int, class_count: int) -> None:
        end = _get_header(self._preprocessing, state, feature_count, class_count)[2]
        self.classifier.start(state[end:], self._option_records[0], feature_count, class_count)

    def _validate_blocks(self, blocks: dict[str, Array], shape: Shape) -> None:
        require_range("scaler.event_count", blocks["scaler.event_count"], 0, MAX_EXACT_COUNT)
        if self.classifier.validate:
            prefix = "classifier."
            own_blocks = {name.removeprefix(prefix): block for name, block in blocks.items() if name.startswith(prefix)}
            self.classifier.validate(own_blocks, self.options, *shape)

    @cached_property
    def handle(self) -> IntArray:
        """The dispatch table that the kernels take. It is valid in this process while this model is alive."""
        vector, context, integer = numba.float64[::1], numba.float32[::1], numba.int64
        common_types = (vector, numba.from_dtype(self._option_records.dtype))
        learn_types = (vector, integer, integer, context, numba.float64, vector)
        addresses = [
            get_kernel_address(self.classifier.predict, *common_types, vector, vector, context, vector),
            get_kernel_address(self.classifier.learn, *common_types, *learn_types),
            get_kernel_address(self.classifier.report, *common_types, integer, integer, numba.float64[:, ::1]),
            self._option_records.ctypes.data,
        ]
        threshold = round(self.common_options.self_train / THRESHOLD_RESOLUTION)
        return np.array([*addresses, self._preprocessing, threshold], np.int64)


@blocks_kernel
def _get_header(
    preprocessing: int, state: FloatArray, feature_count: int, class_count: int
) -> tuple[standardiser.Standardiser, FloatArray, int]:
    """Return the standardiser, the class counts, and the offset of the classifier's state."""
    scaler, end = standardiser.take_blocks(state, 0, feature_count if preprocessing == STANDARDISE else 0)
    class_counts, end = take(state, end, class_count)
    return scaler, class_counts, end


@kernel(inline=True, entry_point=True)
def _preprocess_features(mode: int, scaler: standardiser.Standardiser, x: FloatArray, z: FloatArray) -> None:
    if mode == STANDARDISE:
        standardiser.standardise_features(scaler, x, z)
    elif mode == IMPUTE:
        standardiser.fill_missing(x, z)
    else:
        for j in range(len(x)):
            z[j] = x[j]


@kernel(inline=True, entry_point=True)
def predict_proba(
    handle: IntArray, state: FloatArray, x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    """Write each class's probability, and the prediction context. `x` is raw, with NaN for missing values."""
    scaler, _, end = _get_header(handle[PREPROCESSING], state, len(x), len(proba))
    classifier_state = take(state, end, len(state) - end)[0]
    z, end = take(scratch, 0, len(x))
    _preprocess_features(handle[PREPROCESSING], scaler, x, z)
    classifier_scratch = take(scratch, end, len(scratch) - end)[0]
    call(handle[PREDICT], (classifier_state, handle[OPTIONS], z, proba, context, classifier_scratch))
    total = 0.0
    for k in range(len(proba)):
        total += proba[k]
    if not abs(total - 1.0) < 1e-9:
        for k in range(len(proba)):
            proba[k] = proba[k] / total if 0.0 < total < np.inf else 1.0 / len(proba)


@kernel(inline=True, entry_point=True)
def learn_label(
    handle: IntArray,
    state: FloatArray,
    x: FloatArray,
    label: int,
    class_count: int,
    context: Float32Array,
    elapsed: float,
    scratch: FloatArray,
) -> None:
    """`context` is what `predict_proba` wrote for this event, with the same `class_count`."""
    scaler, class_counts, _ = _get_header(handle[PREPROCESSING], state, len(x), class_count)
    class_counts[label] += 1.0
    if handle[PREPROCESSING] == STANDARDISE:
        standardiser.update_estimates(scaler, x)
    _train_classifier(handle, state, x, label, class_count, context, elapsed, scratch)


@kernel(inline=True, entry_point=True)
def learn_unlabelled(
    handle: IntArray, state: FloatArray, x: FloatArray, proba: FloatArray, context: Float32Array, scratch: FloatArray
) -> None:
    """With `self-train`, train on the argmax of `proba` if its probability reaches the threshold."""
    if handle[SELF_TRAINING_THRESHOLD] == 0:
        return
    class_counts = _get_header(handle[PREPROCESSING], state, len(x), len(proba))[1]
    predicted = trained_class_count = 0
    for k in range(len(proba)):
        predicted = k if proba[k] > proba[predicted] else predicted
        trained_class_count += class_counts[k] >= MIN_SELF_TRAINING_LABELS
    # A model with too few labels of a second class is overconfident.
    if trained_class_count >= 2 and proba[predicted] >= handle[SELF_TRAINING_THRESHOLD] * THRESHOLD_RESOLUTION:
        _train_classifier(handle, state, x, predicted, len(proba), context, 0.0, scratch)


@kernel(inline=True, entry_point=True)
def _train_classifier(
    handle: IntArray,
    state: FloatArray,
    x: FloatArray,
    label: int,
    class_count: int,
    context: Float32Array,
    elapsed: float,
    scratch: FloatArray,
) -> None:
    scaler, _, end = _get_header(handle[PREPROCESSING], state, len(x), class_count)
    classifier_state = take(state, end, len(state) - end)[0]
    z, end = take(scratch, 0, len(x))
    _preprocess_features(handle[PREPROCESSING], scaler, x, z)
    remainder = take(scratch, end, len(scratch) - end)[0]
    call(handle[LEARN], (classifier_state, handle[OPTIONS], z, label, class_count, context, elapsed, remainder))


@kernel(inline=True, entry_point=True)
def write_report(handle: IntArray, state: FloatArray, feature_count: int, class_count: int, rows: FloatArray) -> None:
    """Write λ, its gradient and the memory into `rows[0]`, and those of each part into any further rows."""
    end = _get_header(handle[PREPROCESSING], state, feature_count, class_count)[2]
    classifier_state = take(state, end, len(state) - end)[0]
    call(handle[REPORT], (classifier_state, handle[OPTIONS], feature_count, class_count, rows))
