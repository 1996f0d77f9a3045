"""Raises alerts about the join from its counters. Each names the setting or the source to check."""

from typing import Any, NamedTuple

from operators.config import ProcessorConfig
from operators.durations import format_duration
from operators.errors import UserError
from operators.event_time.merge import NO_LABELS
from operators.state.schema import HealthState

type Counts = dict[str, int]

_MAX_LOSS_FRACTION = 0.01
_MAX_MALFORMED_FRACTION = 0.95
_FINISHED = ("learnt", "defaulted", "expired")


class _LossCheck(NamedTuple):
    kind: str
    lost: str
    total: tuple[str, ...]
    """Both name counters."""
    message: str


_JOINED = ("late", "learnt", "held", "conflicting")
_SEE_DEAD_LETTERS = "afstream dead-letters shows them."
_LOSS_CHECKS = (
    _LossCheck(
        "late-labels", "late", _JOINED, "labels came after their events had expired: raise label-wait from {wait}."
    ),
    _LossCheck(
        "conflicting-labels", "conflicting", _JOINED, f"labels contradict one that was learnt: {_SEE_DEAD_LETTERS}"
    ),
    _LossCheck("malformed-labels", "malformed_labels", ("labels",), f"labels are malformed: {_SEE_DEAD_LETTERS}"),
    _LossCheck(
        "malformed-features", "malformed_features", ("features",), f"features are malformed: {_SEE_DEAD_LETTERS}"
    ),
    _LossCheck(
        "conflicting-ids",
        "conflicting_ids",
        ("features",),
        "features reuse another event's id, and are not predicted: set id-field to a field that is unique across keys.",
    ),
    _LossCheck(
        "limit-parked",
        "evicted_labels",
        ("labels",),
        "labels were dropped because too many wait for their features: "
        "check the feature topic's producer, or raise max-waiting.",
    ),
    _LossCheck(
        "suspect-times",
        "suspect_times",
        ("features", "labels"),
        "records have a missing or implausible time, so their neighbours' is used: "
        "check the producers' clocks and time-field.",
    ),
)


class MalformedInputError(UserError):
    """From the start, nearly every record of one input, `features` or `labels`, is malformed."""

    def __init__(self, side: str) -> None:
        super().__init__(side)
        self.side = side


class JoinHealthMonitor:
    def __init__(self, state: HealthState, config: ProcessorConfig) -> None:
        self._state, self._config = state, config
        self._alerts: list[dict[str, Any]] = []

    def check_counters(self, counts: Counts, lagging_partition: int) -> None:
        if self._config.model_config.stop_on_junk:
            self._check_initial_records(counts)
        for check in _LOSS_CHECKS:
            # In a join by id, the labels of other tasks are evicted as a matter of course.
            if check.kind != "limit-parked" or not self._config.by_id or self._config.partitions == 1:
                self._check_loss(check, counts)
        self._check_expired_events(counts, lagging_partition)
        self._check_unmatched_labels(counts)
        self._check_stalled_labels(counts, lagging_partition)
        if counts["learnt"] >= 1000 and has_repeated_label_times(counts):
            self.open_condition(
                "label-times",
                "Each label has the same time as its feature, so a replay learns it too soon. "
                "Stamp a label with the time that it became known (label-time-field).",
            )
        if window := self._close_window("sampling", counts, ("predicted",), 1000):
            message = (
                "More events wait for labels than max-waiting and waiting-memory allow. "
                "All are still predicted, and a sample chosen by id is learnt."
            )
            self._update_condition("limit-waiting", window["unsampled"] > 0, window["unsampled"] == 0, message)

    def open_condition(self, kind: str, message: str) -> None:
        self._update_condition(kind, True, False, message)

    def pop_alerts(self) -> list[dict[str, Any]]:
        alerts, self._alerts = self._alerts, []
        return alerts

    def _close_window(self, check: str, counts: Counts, counter_names: tuple[str, ...], size: int) -> Counts | None:
        """Return the increments since this check's last window, once those of `counter_names` reach `size`."""
        start = self._state.window_starts.get(check, {})
        if sum(counts[name] - start.get(name, 0) for name in counter_names) < size:
            return None
        self._state.window_starts[check] = counts
        return {name: count - start.get(name, 0) for name, count in counts.items()}

    def _update_condition(self, kind: str, is_failing: bool, is_healthy: bool, message: str, **evidence: Any) -> None:
        """With hysteresis: one alert when it starts failing, and a `recovered` record when it is healthy."""
        conditions = self._state.open_conditions
        if is_failing and kind not in conditions:
            conditions.append(kind)
            self._alerts.append({"kind": kind, "message": message, **evidence})
        elif is_healthy and kind in conditions:
            conditions.remove(kind)
            self._alerts.append(
                {"kind": "recovered", "message": f"The condition {kind} has cleared.", "condition": kind}
            )

    def _check_initial_records(self, counts: Counts) -> None:
        """Only an input that has never been valid shows a wrong setting. Tombstones show nothing."""
        for side in ("features", "labels"):
            malformed_count = counts[f"malformed_{side}"] - counts["tombstones"]
            is_malformed = counts[side] >= 1000 and malformed_count > _MAX_MALFORMED_FRACTION * counts[side]
            if is_malformed and not counts["learnt"] + counts["held"] + counts["defaulted"] * (side == "features"):
                raise MalformedInputError(side)

    def _check_loss(self, check: _LossCheck, counts: Counts) -> None:
        """A window closes at 1,000 records, or sooner once its losses alone are over the limit for that many."""
        start = self._state.window_starts.get(check.kind, {})
        loss_count = counts[check.lost] - start.get(check.lost, 0)
        if not loss_count and check.kind not in self._state.open_conditions:
            self._close_window(check.kind, counts, check.total, 1000)
        elif window := self._close_window(check.kind, counts, check.total, 1 if loss_count > 10 else 1000):
            share = min(1.0, loss_count / sum(window[name] for name in check.total))
            wait = format_duration(self._config.model_config.label_wait_ms)
            message = f"{share:.1%} of recent {check.message.format(wait=wait)}"
            is_failing, is_healthy = share > _MAX_LOSS_FRACTION, share < _MAX_LOSS_FRACTION / 4
            self._update_condition(check.kind, is_failing, is_healthy, message, share=share)

    def _check_expired_events(self, counts: Counts, lagging_partition: int) -> None:
        window = self._close_window("ended", counts, _FINISHED, 200)
        is_mostly_expired = bool(window) and all(
            totals["expired"] > totals["learnt"] + totals["defaulted"] for totals in (counts, window or counts)
        )
        joined_count, class_count = counts["learnt"] + counts["held"], len(self._state.learnt_classes)
        message = (
            "Every label is of one class and most events expire, so nothing can be learnt. "
            "If no label means the other class, set default-label and label-wait."
        )
        self._update_condition("one-class-labels", is_mostly_expired and class_count == 1, class_count > 1, message)
        message = (
            "No event has had its label within label-wait: check that the label topic is written to, "
            "that its ids are the features' ids, and that label-wait is long enough."
        )
        is_unlabelled = (lagging_partition == NO_LABELS or is_mostly_expired) and not joined_count + counts["late"]
        self._update_condition("no-labels", is_unlabelled, joined_count > 0, message)
        if window:
            self._check_join_rate(counts)

    def _check_join_rate(self, counts: Counts) -> None:
        usual = counts["learnt"] / sum(counts[name] for name in _FINISHED)
        if not usual or not (window := self._close_window("joined", counts, _FINISHED, max(1000, round(100 / usual)))):
            return
        share = window["learnt"] / sum(window[name] for name in _FINISHED)
        message = (
            f"Only {share:.1%} of recent events got a label, against {usual:.1%} in all: "
            "check the label source and its ids."
        )
        self._update_condition("join-rate", share < usual / 5, share > usual / 2, message, share=share, usual=usual)

    def _check_unmatched_labels(self, counts: Counts) -> None:
        """Both inputs have records, but their ids do not match."""
        if counts["predicted"] - self._state.window_starts.get("unmatched", {}).get("predicted", 0) < 500:
            return
        # In a join by id, most labels belong to other tasks, so only a total mismatch shows.
        is_shared = self._config.by_id and self._config.partitions > 1
        if window := self._close_window(
            "unmatched", counts, ("labels",), 500 * (self._config.partitions if is_shared else 1)
        ):
            dropped_share = (window["orphaned"] + window["unmatched"] - window["evicted_labels"]) / window["labels"]
            share = dropped_share + (window["parked"] + window["evicted_labels"]) / window["labels"]
            is_failing = share == 1 if is_shared else share > 0.95 or dropped_share > _MAX_LOSS_FRACTION
            is_healthy = share < 1 if is_shared else share < 0.5 and dropped_share < _MAX_LOSS_FRACTION / 4
            message = (
                "Labels arrive but find no feature: check that both topics carry the same ids "
                "(id-field, label-id-field), and run afstream check."
            )
            self._update_condition("unmatched-labels", is_failing, is_healthy, message)

    def _check_stalled_labels(self, counts: Counts, lagging_partition: int) -> None:
        """Labels may come in bursts, so a gap is compared with the longest before it."""
        state = self._state
        gap = counts["features"] - state.features_at_last_label
        if has_label := bool(self._close_window("stalled", counts, ("labels",), 1)):
            state.features_at_last_label, state.longest_label_gap = (
                counts["features"],
                max(state.longest_label_gap, gap),
            )
        expected_labels = gap * counts["labels"] / max(1, state.features_at_last_label)
        is_stalled = not has_label and expected_labels > 1000 and gap > 3 * state.longest_label_gap
        message = f"No label has come during the last {gap:,} events: check the label topic's producer."
        if is_lagging := lagging_partition >= 0:
            message = (
                f"Label partition {lagging_partition} is more than label-wait behind the features, so no event "
                "expires or takes the default label: check its producer."
            )
        self._update_condition(
            "labels-stalled", is_stalled or is_lagging, has_label and not is_lagging, message, events=gap
        )


def has_repeated_label_times(counts: Counts) -> bool:
    """Return whether labels carry their features' timestamps, rather than their own.

    The first labels of any stream have the shortest delays, so they show nothing until nearly every event has
    had one, or `label-wait` has passed.
    """
    joined_count = counts["learnt"] + counts["held"]
    is_conclusive = counts["expired"] + counts["defaulted"] > 0 or joined_count >= max(100, 0.99 * counts["predicted"])
    return is_conclusive and counts["same_time"] >= max(10, 0.99 * joined_count)
