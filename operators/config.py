"""The settings that decide what a processor computes."""

from typing import Annotated

from msgspec import Meta, Struct

from operators.durations import parse_duration
from operators.errors import UserError
from operators.serde.record_format import RecordFormat

DEFAULT_LABEL_WAIT = "7d"


class ModelConfig(Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    model: Annotated[
        tuple[str, ...],
        Meta(
            min_length=1,
            description="auto, lambda-perceptron, logistic, lda, qda or mlp, with options as "
            "NAME:option=value,... Repeat it to score challengers beside the first.",
        ),
    ] = ("auto",)
    scale: Annotated[bool, Meta(description="Standardise the features online.")] = True
    label_wait: Annotated[
        str | None, Meta(description=f"How long, in event time, to wait for a label: {DEFAULT_LABEL_WAIT} unless set.")
    ] = None
    default_label: Annotated[
        str | None, Meta(description="The label of an event that gets none within label-wait.")
    ] = None
    positive_class: Annotated[
        str | None, Meta(description="Add this class's probability to predictions, as score.")
    ] = None
    threshold: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="Predict the positive class when score reaches this."),
    ] = None
    flag_rate: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="Predict the positive class for this share of events, those with the highest score."),
    ] = None
    signal_every: Annotated[int, Meta(ge=1, description="A key's labels from one signal to the next.")] = 100
    alert_budget: Annotated[
        str | None,
        Meta(
            description="One false drift alert in this many labels of a key (50000), or in this much "
            "event time for the whole app (7d). The stricter of those two unless set."
        ),
    ] = None
    own_model_after: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        Meta(description="Labels that a key needs to leave the shared model: 100 under auto, else 0."),
    ] = None
    max_waiting: Annotated[
        int, Meta(ge=100, le=100_000_000, description="Events that wait in a partition. Past it, a sample waits.")
    ] = 2_500_000
    waiting_memory: Annotated[
        int, Meta(ge=1, description="Megabytes of waiting events in a partition. Past it, a sample waits.")
    ] = 1024
    max_keys: Annotated[
        int, Meta(ge=1, description="Distinct keys in a partition. Later ones use its shared model.")
    ] = 2_000_000
    model_memory: Annotated[
        int, Meta(ge=1, description="Megabytes of models in a partition. Past it, new keys use its shared model.")
    ] = 1024
    stop_on_junk: Annotated[
        bool, Meta(description="Stop when nearly every record is malformed, rather than dead-letter them all.")
    ] = True

    def __post_init__(self) -> None:
        if self.label_wait_ms <= 0:
            raise UserError("label-wait must be longer than 0")
        if self.default_label is not None and self.label_wait is None:
            raise UserError("default-label needs label-wait: say how long a real label can take, such as 90d")
        if self.threshold is not None and self.flag_rate is not None:
            raise UserError("threshold and flag-rate both decide y: set one of them")
        if self.positive_class is None and (self.threshold or self.flag_rate):
            raise UserError("threshold and flag-rate need positive-class")
        label_count, duration_ms = self.false_alert_budget
        if not duration_ms and label_count < 1000:
            raise UserError("alert-budget must be at least 1000 labels, or a duration such as 7d")

    @property
    def label_wait_ms(self) -> int:
        return parse_duration(self.label_wait or DEFAULT_LABEL_WAIT)

    @property
    def false_alert_budget(self) -> tuple[int, int]:
        """Labels of a key, and milliseconds for the app, per false alert. 0 leaves either unbounded."""
        if self.alert_budget is None:
            return 50_000, parse_duration("7d")
        digits = self.alert_budget.replace(",", "").replace("_", "")
        return (int(digits), 0) if digits.isdecimal() else (0, parse_duration(self.alert_budget))


class ProcessorConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """All of a processor's input apart from its records."""

    model_config: ModelConfig
    record_format: RecordFormat = RecordFormat()
    name: str = "partition"
    """The prefix of its alert ids."""
    partitions: Annotated[int, Meta(ge=1)] = 1
    """How many processors share the app's budget of false alerts."""
    by_id: bool = False
    """Whether it reads every label partition, most of whose labels belong to other processors."""
    start: int | None = None
    end: int | None = None
    """Only features with `start <= ts < end` are predicted."""
