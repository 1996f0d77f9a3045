"""Label delays, and the resulting arrival time of each label."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from operators.columnar.batches import EventId, Label
from operators.compiled.arrays import Array, IntArray
from operators.durations import parse_duration
from operators.errors import UserError
from operators.serde.labels import get_class_name
from producers.source import EventBatch, Source

MAX_DELAY = 10**13
"""In events or milliseconds (three centuries), so that timestamp arithmetic cannot overflow."""

_EMPTY: IntArray = np.empty(0, np.int64)
_MAX_INT64 = np.iinfo(np.int64).max


@dataclass(frozen=True)
class LabelDelay:
    """Uniform from `low` to `high`, inclusive, in events if `in_events` and otherwise in milliseconds."""

    low: int = 0
    high: int = 0
    in_events: bool = True

    @classmethod
    def parse(cls, text: str) -> LabelDelay:
        """Parse `48`, `2h`, `10..100` or `1h..3d`."""
        bounds = [bound.strip() for bound in re.split(r"\.\.|-", text)]
        in_events = all(map(str.isdecimal, bounds))
        has_mixed_units = not in_events and any(bound.isdecimal() and int(bound) for bound in bounds)
        if len(bounds) > 2 or not all(bounds) or has_mixed_units:
            raise UserError(
                f"{text!r} is not a delay. Expected an event count (48), a duration (2h), "
                "or a range of either (10..100, 1h..3d)."
            )
        low, high = (int(bound) if bound.isdecimal() else parse_duration(bound) for bound in (bounds[0], bounds[-1]))
        if low > high:
            raise UserError(f"The delay {text!r} is a descending range. Put the lower bound first.")
        if high > MAX_DELAY:
            raise UserError(f"The delay {text!r} is too long: the limit is 10^13 events or milliseconds.")
        return cls(low, high, in_events)


@dataclass(frozen=True)
class LabelTiming:
    delay: LabelDelay = field(default_factory=LabelDelay)
    pattern: Literal["all", "credit", "fraud"] = "all"
    """`credit`: a `bad_class` label arrives at a random time within the delay, and others at its end.
    `fraud`: only `bad_class` labels arrive."""
    bad_class: str = "1"
    seed: int = 0


@dataclass(frozen=True)
class DelayedLabels:
    """Labels sorted by `ts`, with ties in event order."""

    ids: Sequence[EventId]
    keys: Sequence[bytes | None]
    ts: IntArray
    y: Sequence[Label]
    delays_ms: IntArray


def schedule_labels(source: Source, timing: LabelTiming) -> Iterator[tuple[EventBatch, DelayedLabels]]:
    """Yield each batch with the labels that are due by its last event, then an empty batch with the rest.

    A label precedes an event with the same `ts`. Only pending labels are kept in memory.
    """
    _validate_timing(source, timing)
    return _generate_batches(source, _LabelScheduler(timing))


def _generate_batches(source: Source, scheduler: _LabelScheduler) -> Iterator[tuple[EventBatch, DelayedLabels]]:
    events = None
    for events in filter(lambda batch: len(batch.ts), source.read_batches()):
        yield events, scheduler.process_batch(events)
    if events is not None:
        x = events.x
        empty_x = x[:0] if isinstance(x, np.ndarray) else {name: column[:0] for name, column in x.items()}
        yield EventBatch([], _EMPTY, [], empty_x, []), scheduler.drain_pending()


def get_max_delay(source: Source, timing: LabelTiming) -> int:
    """Return the maximum label delay in milliseconds. This may read the whole source."""
    _validate_timing(source, timing)
    if not source.has_timestamps:
        first_batch = next(source.read_batches(), None)
        if first_batch is not None and len(first_batch.ts) > 1:
            return (timing.delay.high + 1) * int(first_batch.ts[1] - first_batch.ts[0])
    return max((int(labels.delays_ms.max(initial=1)) for _, labels in schedule_labels(source, timing)), default=1)


def _validate_timing(source: Source, timing: LabelTiming) -> None:
    if not source.has_timestamps and not timing.delay.in_events:
        raise UserError(
            f"{source.name} has no timestamps, so --delay cannot be a duration. "
            "Set --delay to an event count, or select a table's time column with --time."
        )
    if timing.pattern == "credit" and timing.delay.high == 0:
        raise UserError("--timing credit requires the loan term as --delay, such as --delay 1000.")


@dataclass
class _PendingLabels:
    ids: Array
    keys: Array
    y: Array
    feature_ts: IntArray
    due_index: IntArray
    """The index of the first event that each label may precede."""
    due_ts: IntArray
    """The earliest arrival time, comparable with `EventBatch.original_ts`."""

    def __getitem__(self, rows: Array) -> _PendingLabels:
        return _PendingLabels(*(column[rows] for column in vars(self).values()))


class _LabelScheduler:
    def __init__(self, timing: LabelTiming) -> None:
        self._timing = timing
        self._rng = np.random.default_rng(timing.seed)
        self._pending: list[tuple[int, int, _PendingLabels]] = []
        """Each batch's labels, after their minimum `due_index` and minimum `due_ts`."""
        self._event_count = self._last_ts = 0
        self._has_bad_class = False

    def process_batch(self, events: EventBatch) -> DelayedLabels:
        original_ts = events.ts if events.original_ts is None else events.original_ts
        new_labels = self._assign_delays(events, original_ts)
        self._add_pending(new_labels)
        first_index, self._event_count = self._event_count, self._event_count + len(events.ts)
        due = self._pop_due(self._event_count, int(original_ts[-1])) or new_labels[_EMPTY]
        due_rows = due.due_index - first_index
        next_rows = np.maximum(due_rows, np.searchsorted(original_ts, due.due_ts))
        ts = np.maximum(due.due_ts, np.append(self._last_ts, events.ts)[next_rows] + 1)
        if self._timing.delay.in_events:
            ts = np.where(next_rows == due_rows, events.ts[next_rows], ts)
        self._last_ts = int(events.ts[-1])
        return _sort_labels(due, ts)

    def drain_pending(self) -> DelayedLabels:
        if self._timing.pattern != "all" and not self._has_bad_class:
            raise UserError(
                f"No label is {self._timing.bad_class!r}, so --timing {self._timing.pattern} found no bad "
                "outcome. Set --bad-class to the class of the bad outcomes."
            )
        labels = self._pop_due(_MAX_INT64, _MAX_INT64)
        if labels is None:
            return DelayedLabels([], [], _EMPTY, [], _EMPTY)
        # After the last event, each remaining event of a delay counts as one millisecond.
        remaining_counts = (labels.due_index - self._event_count).clip(0)
        return _sort_labels(labels, np.maximum(labels.due_ts, self._last_ts + 1 + remaining_counts))

    def _assign_delays(self, events: EventBatch, original_ts: IntArray) -> _PendingLabels:
        y = _to_array(events.y)
        has_label = np.ones(len(y), bool) if y.dtype != object else np.not_equal(y, np.array(None))
        low, high = self._timing.delay.low, self._timing.delay.high
        # Draw once per event, even if unused, so that the result is independent of batch boundaries.
        offsets = self._rng.random(len(y)) * (high - low + 1)
        delays = low + offsets.astype(np.int64)
        if self._timing.pattern == "fraud":
            has_label &= self._match_bad_class(y)
        elif self._timing.pattern == "credit":
            terms, fractions = np.divmod(offsets, 1)
            delays = np.where(self._match_bad_class(y), (fractions * (low + terms + 1)).astype(np.int64), delays)
        due_index, due_ts = np.arange(len(y)) + self._event_count + 1, original_ts
        if self._timing.delay.in_events:
            due_index = due_index + delays
        else:
            due_ts = due_ts + delays
        if events.label_ts is not None:
            due_ts = np.maximum(due_ts, events.label_ts)
        labels = _PendingLabels(_to_array(events.ids), _to_array(events.keys), y, events.ts, due_index, due_ts)
        return labels if has_label.all() else labels[has_label]

    def _match_bad_class(self, y: Array) -> Array:
        """Ignore case, because a table source emits each class in its most frequent case variant."""
        labels, bad_name = y.tolist(), get_class_name(self._timing.bad_class).casefold()
        matches = {label for label in set(labels) - {None} if get_class_name(label).casefold() == bad_name}
        self._has_bad_class |= bool(matches)
        return np.fromiter(map(matches.__contains__, labels), bool, len(labels))

    def _add_pending(self, labels: _PendingLabels) -> None:
        if len(labels.due_ts):
            self._pending.append((int(labels.due_index.min()), int(labels.due_ts.min()), labels))

    def _pop_due(self, event_count: int, current_ts: int) -> _PendingLabels | None:
        batches, self._pending, due_columns = self._pending, [], []
        for min_index, min_ts, labels in batches:
            if min_index >= event_count or min_ts > current_ts:
                self._pending.append((min_index, min_ts, labels))
                continue
            is_due = (labels.due_index < event_count) & (labels.due_ts <= current_ts)
            due_columns.append(vars(labels[is_due]).values())
            self._add_pending(labels[~is_due])
        return _PendingLabels(*map(np.concatenate, zip(*due_columns, strict=True))) if due_columns else None


def _sort_labels(labels: _PendingLabels, ts: IntArray) -> DelayedLabels:
    order = np.argsort(ts, kind="stable")
    ids, keys, y = (column[order].tolist() for column in (labels.ids, labels.keys, labels.y))
    return DelayedLabels(ids, keys, ts[order], y, (ts - labels.feature_ts)[order])


def _to_array(values: Sequence[Any]) -> Array:
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step)
    return values if isinstance(values, np.ndarray) else np.fromiter(values, object, len(values))
