"""The settings that describe the input records."""

from typing import Annotated

import msgspec
from msgspec import Meta

from operators.serde.timestamps import TimeUnit


class RecordFormat(msgspec.Struct, frozen=True, kw_only=True, rename="kebab"):
    """The fields of a record. A nested field is named with dots, as in `card.country`."""

    id_field: Annotated[str, Meta(description="The field that holds an event's id.")] = "id"
    time_field: Annotated[
        str, Meta(description="The field that holds an event's time. Without it, the Kafka timestamp is used.")
    ] = "ts"
    time_unit: Annotated[
        TimeUnit, Meta(description="The unit of numeric times. auto: ms in standard records, else by their size.")
    ] = "auto"
    features_field: Annotated[
        str | None,
        Meta(
            description="The field that holds the features, or . for the whole record. "
            "By default x, or the whole record once you name fields of your own."
        ),
    ] = None
    include: Annotated[
        tuple[str, ...], Meta(description="Use only these features. A name covers what is inside it; * matches.")
    ] = ()
    exclude: Annotated[tuple[str, ...], Meta(description="Leave out these features.")] = ()
    model_key: Annotated[
        str | None, Meta(description="A field that names the model, or none for one a partition. By default, the key.")
    ] = None
    label_id_field: Annotated[
        str | None, Meta(description="The field of a label that holds its event's id. By default, as id-field.")
    ] = None
    label_time_field: Annotated[
        str | None,
        Meta(
            description="The field that holds when a label became known. "
            "By default ts, or the Kafka timestamp once you name fields of your own."
        ),
    ] = None
    label_field: Annotated[str, Meta(description="The field that holds the label.")] = "y"
    label_value: Annotated[
        str | None, Meta(description="The label of a record that has no label field, such as a chargeback.")
    ] = None

    @property
    def has_custom_fields(self) -> bool:
        """Whether the id, time or label field differs from the standard record's."""
        fields = (self.id_field, self.time_field, self.label_id_field or "id", self.label_field)
        return fields != ("id", "ts", "id", "y")

    @property
    def resolved_features_field(self) -> str:
        return self.features_field or "x"

    @property
    def uses_whole_record(self) -> bool:
        """Whether a record's top-level fields can be features."""
        is_custom = bool(self.has_custom_fields or self.has_feature_filters or self.label_value)
        return self.features_field == "." or (self.features_field is None and is_custom)

    @property
    def has_feature_filters(self) -> bool:
        return bool(self.include or self.exclude)

    @property
    def resolved_label_id_field(self) -> str:
        return self.label_id_field or self.id_field

    @property
    def resolved_label_time_field(self) -> str | None:
        """Never `time_field`: a label often repeats its event's time, which is not when it became known."""
        return self.label_time_field or (None if self.has_custom_fields else "ts")

    @property
    def resolved_key_field(self) -> str | None:
        return None if self.model_key == "none" else self.model_key

    @property
    def resolved_time_unit(self) -> TimeUnit:
        return "ms" if self.time_unit == "auto" and not self.has_custom_fields else self.time_unit
