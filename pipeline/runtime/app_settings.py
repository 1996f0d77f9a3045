"""The settings that all of an app's workers share, and which changes to them lose data."""

from collections.abc import Collection
from copy import replace
from typing import Any, NamedTuple, Self

import msgspec

from operators.config import DEFAULT_LABEL_WAIT, ModelConfig
from operators.model import Model
from operators.serde.labels import parse_label
from operators.serde.record_format import RecordFormat
from pipeline.runtime.config import WorkerConfig

_CAPACITY_SETTINGS = ("max-waiting", "waiting-memory", "model-memory", "max-keys")


class SettingChange(NamedTuple):
    setting: str
    old: Any
    new: Any
    loss: str | None
    """What the change would expire, default or drop. None if it is harmless."""

    def __str__(self) -> str:
        return f"{self.setting} {format_setting(self.old)} -> {format_setting(self.new)} ({self.loss})"


class AppSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Contains no client property or URL, since those may hold secrets."""

    model_config: ModelConfig
    """With every model option spelt out, so that it keeps its meaning when a default changes."""
    record_format: RecordFormat
    immutable_config: dict[str, str | int | None]
    uses_schema_registry: bool

    @classmethod
    def from_config(cls, config: WorkerConfig) -> Self:
        model_config = config.model_config
        specs = tuple(Model.parse(spec, model_config.scale).full_spec for spec in model_config.model)
        return cls(
            replace(model_config, model=specs, scale=True),
            config.record_format,
            config.immutable_config,
            bool(config.registry.schema_registry),
        )

    def to_values(self) -> dict[str, Any]:
        """Return the values by flag name."""
        return {
            **msgspec.to_builtins(self.model_config),
            **msgspec.to_builtins(self.record_format),
            **self.immutable_config,
            "model": tuple(Model.parse(spec).spec for spec in self.model_config.model),
            "label-wait": self.model_config.label_wait or DEFAULT_LABEL_WAIT,
            "schema-registry": "set" if self.uses_schema_registry else None,
        }


def list_changes(old: AppSettings, new: AppSettings, unreadable_inputs: Collection[str] = ()) -> list[SettingChange]:
    """`old` has read no valid record of `unreadable_inputs`, so correcting their record format loses nothing."""
    old_values, new_values = old.to_values(), new.to_values()
    return [
        SettingChange(name, old_values[name], value, _describe_loss(name, old, new, unreadable_inputs))
        for name, value in new_values.items()
        if value != old_values[name]
    ]


def format_setting(value: Any) -> str:
    if isinstance(value, tuple):
        value = " ".join(value) or None
    return "unset" if value is None else repr(value)


def _describe_loss(name: str, old: AppSettings, new: AppSettings, unreadable_inputs: Collection[str]) -> str | None:
    old_model, new_model, attribute = old.model_config, new.model_config, name.replace("-", "_")
    if name == "label-wait" and new_model.label_wait_ms < old_model.label_wait_ms:
        return "waiting events would end early"
    if name == "default-label" and _parse_default_label(old_model) != _parse_default_label(new_model):
        return "events without a label would end differently"
    if name in _CAPACITY_SETTINGS and getattr(new_model, attribute) < getattr(old_model, attribute):
        return "state over the new limit would be dropped"
    if name == "model" and set(old_model.model) - set(new_model.model):
        return "a trained model would be dropped"
    if name == "schema-registry" and old.uses_schema_registry:
        return "records with a schema would be dead letters"
    if attribute in RecordFormat.__struct_fields__:
        is_correction = ("labels" if name.startswith("label-") else "features") in unreadable_inputs
        if not (is_correction or _keeps_fields(attribute, old.record_format, new.record_format)):
            return "records could be misread, lose columns or be dead letters"
    elif name in new.immutable_config and "features" not in unreadable_inputs:
        return "other input would be read"
    return None


def _parse_default_label(config: ModelConfig) -> str | None:
    """Return its repr, since `True == 1`."""
    return None if config.default_label is None else repr(parse_label(config.default_label))


def _keeps_fields(attribute: str, old: RecordFormat, new: RecordFormat) -> bool:
    """Return whether `new` still reads every field that `old` does, as far as `attribute` decides that."""
    if attribute in ("label_id_field", "label_time_field", "time_unit"):
        return bool(getattr(old, f"resolved_{attribute}") == getattr(new, f"resolved_{attribute}"))
    # In standard records, any filter selects the whole record in place of x.
    if not (new.has_feature_filters or new.features_field or new.has_custom_fields or new.label_value):
        return False
    if attribute == "include" and not new.include:
        # The id, time, key and label fields are features only while `include` names them.
        return set(old.include).isdisjoint(msgspec.structs.astuple(old))
    if attribute == "include":
        return bool(old.include) and set(old.include) <= set(new.include)
    return attribute == "exclude" and set(new.exclude) <= set(old.exclude)
