"""Seeded streams with faulty times, disorder and outages, and the true times that an oracle needs."""

from dataclasses import dataclass

import numpy as np

from tests.support.processor import DAY, HOUR

START = 1_700_006_400_000
"""A midnight, years before any record is loaded."""
DURATION, LABEL_WAIT = 60 * DAY, 3 * DAY
EVENT_COUNT = 9000
CHECKED_COUNT = 7000
"""The later events only move time on, so that every earlier wait ends."""
TIME_FAULTS = ("missing", "past", "future")
DELIVERIES = ("history", "live", "labels down", "features down", "features first", "labels first", "partition lags")


@dataclass
class UntidyRecord:
    id: int
    true_ts: int
    ts: int | None
    y: int
    partition: int = 0
    arrival: int = 0
    """The number of the delivery that puts it on the broker."""
    is_faulty: bool = False

    def to_fields(self, is_label):
        fields = {"id": self.id} | ({"y": self.y} if is_label else {"x": [self.y + np.sin(self.id), 1.0]})
        return fields if self.ts is None else fields | {"ts": self.ts}


@dataclass
class UntidyStream:
    features: list[UntidyRecord]
    labels: list[UntidyRecord]
    label_partition_count: int
    has_default_label: bool
    description: str


def make_untidy_stream(seed):
    """Every label's true time is within `LABEL_WAIT` of its event's, so a plain join loses none."""
    rng = np.random.default_rng(seed)
    has_default_label, is_date_only, has_partitions = rng.random(3) < (0.5, 0.2, 0.4)
    delivery = DELIVERIES[seed % len(DELIVERIES)]
    times = np.sort(rng.integers(START, START + DURATION, EVENT_COUNT)).tolist()
    y = (rng.random(EVENT_COUNT) < 0.4).astype(int).tolist()
    features = [UntidyRecord(index, ts, ts, y[index]) for index, ts in enumerate(times)]
    label_times = (times + rng.integers(1, LABEL_WAIT - HOUR, EVENT_COUNT)).tolist()
    labels = [
        UntidyRecord(index, ts, ts, y[index])
        for index, ts in enumerate(label_times)
        if (y[index] if has_default_label else index % 10)
    ]
    if has_partitions := has_partitions or delivery == "partition lags":
        # Two busy partitions, a sparse one, one that goes idle after a few labels, and an empty one.
        for label in labels:
            label.partition = 3 if label.id < 3 else 2 if label.id % 700 == 1 else label.id % 2
    description = [delivery, f"default label {has_default_label}", f"date only {is_date_only}"]
    for side, records in (("features", features), ("labels", labels)):
        disorder = int(rng.choice([0, 0, HOUR, DAY]))
        written_at = {record.id: record.true_ts + int(rng.integers(disorder + 1)) for record in records}
        records.sort(key=lambda record: written_at[record.id])
        for record in records:
            record.arrival = _get_arrival(delivery, side, record.partition, written_at[record.id] - START)
            record.ts -= record.ts % DAY if is_date_only else 0
        description += [
            f"{side} disorder {disorder}",
            *(_add_burst(records, side, rng) for _ in range(rng.integers(3))),
        ]
    return UntidyStream(features, labels, 5 if has_partitions else 1, bool(has_default_label), "; ".join(description))


def _get_arrival(delivery, side, partition, elapsed):
    if delivery in ("history", "features first", "labels first"):
        return int(delivery not in ("history", f"{side} first"))
    is_down = delivery == f"{side} down" or (delivery == "partition lags" and partition == 1)
    return (30 * DAY if is_down and 20 * DAY <= elapsed < 30 * DAY else elapsed) // (12 * HOUR)


def _add_burst(records, side, rng):
    length, fault = int(rng.choice([1, 3, 10, 100, 1000])), rng.choice(TIME_FAULTS)
    start, offset = int(rng.integers(len(records) // 2)), int(rng.choice([HOUR, DAY, 10 * DAY, 365 * DAY]))
    for record in records[start : start + length]:
        record.ts = None if fault == "missing" else record.true_ts + (offset if fault == "future" else -offset)
        record.is_faulty = True
    return f"{length} {fault} {side} from {start} by {offset / DAY:.2f} days"
