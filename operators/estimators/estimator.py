"""The River and scikit-learn interfaces. Neither library is a dependency."""

import os
import sys
from contextlib import suppress
from copy import deepcopy
from functools import cache
from importlib import import_module
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from operators.classifiers.spec import join_spec
from operators.compiled.arrays import Array, FloatArray
from operators.errors import UserError
from operators.estimators.labels import argsort_labels, create_label_encoder, encode_labels
from operators.estimators.learner import Learner
from operators.inference.model_file import read_model_file, write_model_file
from operators.inference.model_summary import get_signals, summarize_model
from operators.inference.predictor import Predictor
from operators.model import Model


class Estimator:
    """Takes a model's options as keywords: `lambda_=0.9`, `lambda_max=0.99`, `scale=False`."""

    name: ClassVar[str]
    _supervised = _multiclass = True  # River reads these.

    def __init__(self, **options: Any) -> None:
        spec_options = {option.rstrip("_"): value for option, value in options.items()}
        self._learner = Learner(Predictor(Model.parse(join_spec(self.name, spec_options))))
        self._options = options
        _register_with_river()

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"{type(self).__name__}({options})"

    # River's interface.

    def learn_one(self, x: Any, y: Any, ts: Any = None) -> None:
        """`ts` is the event time in milliseconds, for `tick` and `block`. By default it advances by 1 ms."""
        self._learner.learn_event(x, y, ts)

    def predict_proba_one(self, x: Any, ts: Any = None) -> dict[Any, float]:
        """Return `{}` before the first label. `ts` is ignored: River passes it to every method."""
        return self._learner.predict_event(x)

    def predict_one(self, x: Any, ts: Any = None) -> Any:
        """Return the most probable class, or for a loaded model, the class that its app's threshold gives."""
        proba = self._learner.predict_event(x)
        if self._learner.predictor.threshold is None or not proba:
            return max(proba, key=proba.__getitem__) if proba else None
        return list(proba)[self._learner.choose_classes(np.array([list(proba.values())]))[0]]

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """Return an estimator with the same options, which is untrained unless `include_attributes`."""
        if include_attributes and not new_params:
            return deepcopy(self)
        return type(self)(**self._options | (new_params or {}))

    def _get_params(self) -> dict[str, Any]:
        return dict(self._options)

    @property
    def _raw_memory_usage(self) -> int:
        return self._learner.state.nbytes

    # scikit-learn's interface.

    def partial_fit(self, X: Any, y: Any, classes: Any = None, ts: Any = None) -> Self:
        """Train on the rows in order. `classes` is optional, since a class is added when it appears."""
        if classes is not None:
            encode_labels(self._learner.label_encoder, classes)
            self._learner.ensure_capacity(0, len(self._labels))
        self._learner.learn_events(X, y, ts)
        return self

    def fit(self, X: Any, y: Any, ts: Any = None) -> Self:
        """Reset the estimator to its options, then train on the rows once, in order."""
        learner = Learner(Predictor(self._learner.model))
        learner.learn_events(X, y, ts)
        self._learner = learner
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return a column for each of `classes_`."""
        return self._learner.predict_events(X, argsort_labels(self._labels))

    def predict(self, X: Any) -> Array:
        """Return what `predict_one` would for each row: None before the first label."""
        proba = self._learner.predict_events(X)
        if not self._labels:
            return np.full(len(proba), None)
        return _to_label_array(self._labels)[self._learner.choose_classes(proba)]

    def score(self, X: Any, y: Any) -> float:
        """Return the accuracy."""
        proba = self._learner.predict_events(X)
        expected = encode_labels(create_label_encoder(self._labels), y)
        return float(np.mean(self._learner.choose_classes(proba) == expected)) if proba.size else 0.0

    @property
    def classes_(self) -> Array:
        return _to_label_array([self._labels[index] for index in argsort_labels(self._labels)])

    @property
    def n_features_in_(self) -> int:
        return self._learner.shape[0]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return _get_options(self._learner.model) | self._options

    def set_params(self, **options: Any) -> Self:
        """Setting any option resets the estimator, since options determine the state's layout."""
        if options:
            vars(self).update(vars(self.clone(options)))
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._learner.label_count > 0

    def __sklearn_tags__(self) -> Any:
        utils = sys.modules["sklearn.utils"]
        return utils.Tags(
            estimator_type="classifier",
            target_tags=utils.TargetTags(required=True),
            classifier_tags=utils.ClassifierTags(),
            input_tags=utils.InputTags(allow_nan=True),
        )

    # Inspection and persistence.

    def signals(self) -> dict[str, Any]:
        """Return `lambda`, `gradient` and `memory`, and the same for each component under `parts`."""
        return get_signals(self._learner.model, self._learner.to_trained_model())

    def summary(self) -> dict[str, Any]:
        """Return `signals`, the classes, the label count and the weights by feature name."""
        file = self._learner.to_model_file()
        return summarize_model(file.model, file.trained_models[0], file.get_feature_names(file.trained_models[0]))

    def save(self, path: str | os.PathLike[str], key: str | bytes | None = None) -> None:
        """Write a model file for `load` and `afstream model import`."""
        for label in self._labels:
            if type(label) not in (bool, int, float, str):
                raise UserError(f"A model file holds labels that are text, numbers or booleans, not {label!r}.")
        write_model_file(path, self._learner.to_model_file(_encode_key(key)))

    @classmethod
    def load(cls, path: str | os.PathLike[str], key: str | bytes | None = None, partition: int | None = None) -> Self:
        """Load the model for `key`. An unknown key gets the shared model. A single model needs no key.

        If several partitions have one, it is that of `partition`, or else the one with the most labels.
        A model from an app keeps the app's field selection and threshold, and accepts whole records.
        """
        file = read_model_file(path)
        name = file.model.name
        if getattr(cls, "name", name) != name:
            raise UserError(f"{path} holds the model {name}, not {cls.name}. Use afstream.load.")
        matches = (match for match in (cls, *cls.__subclasses__()) if getattr(match, "name", None) == name)
        estimator_class = next(matches, None) or type(name, (cls,), {"name": name})
        defaults, options = _get_options(Model.parse(name)), _get_options(file.model)
        estimator = estimator_class(**{option: value for option, value in options.items() if value != defaults[option]})
        estimator._learner = Learner.from_model_file(file, file.select_model(_encode_key(key), partition))
        return estimator

    @property
    def _labels(self) -> list[Any]:
        return self._learner.label_encoder.labels


load = Estimator.load


def _encode_key(key: str | bytes | None) -> bytes | None:
    return key.encode() if isinstance(key, str) else key


def _get_options(model: Model) -> dict[str, Any]:
    return msgspec.structs.asdict(model.options) | msgspec.structs.asdict(model.common_options)


def _to_label_array(labels: list[Any]) -> Array:
    has_one_scalar_type = {type(label) for label in labels} in ({bool}, {int}, {float}, {str})
    return np.array(labels) if has_one_scalar_type else np.fromiter(labels, object)


@cache
def _register_with_river() -> None:
    """River's metrics accept only instances of its own abstract class."""
    with suppress(ImportError):
        import_module("river.base").Classifier.register(Estimator)
