"""Raises a batch's alerts about the join's health and the partition's limits."""

import numpy as np

from operators import limits
from operators.columnar.batches import NO_TIME
from operators.compiled.arrays import Array
from operators.config import ProcessorConfig
from operators.join.health import JoinHealthMonitor
from operators.join.outcomes import COUNTER_NAMES, COUNTER_SNAPSHOT, LEARN, MALFORMED_LABEL, PREDICT, JoinEvents
from operators.processor.alerting import LIMIT_MESSAGES, IndexedAlert
from operators.state.schema import HealthState, LogEntry


def raise_operational_alerts(
    state: HealthState, config: ProcessorConfig, events: JoinEvents, limit_events: dict[str, int]
) -> list[IndexedAlert]:
    monitor, alerts = JoinHealthMonitor(state, config), list[IndexedAlert]()
    for index in events.find_kinds(COUNTER_SNAPSHOT).tolist():
        _record_learnt_classes(state, events.rows[:index])
        counters = events.counter_snapshots[events.rows["row"][index]]
        monitor.check_counters(dict(zip(COUNTER_NAMES, counters.item(), strict=True)), int(events.rows["slot"][index]))
        alerts += ((index, alert) for alert in monitor.pop_alerts())
    _record_learnt_classes(state, events.rows)
    for limit, index in limit_events.items():
        monitor.open_condition(f"limit-{limit}", LIMIT_MESSAGES[limit])
        alerts += ((index, alert) for alert in monitor.pop_alerts())
    return alerts


def find_limit_events(events: JoinEvents, entry: LogEntry, column_count: int) -> dict[str, int]:
    """Return the limits on records that the batch met, each with the first join event that met it."""
    rows, limit_events = events.rows, {}
    rejected = events.find_kinds(MALFORMED_LABEL)
    if len(over_limit := rejected[rows["ts"][rejected] != NO_TIME]):
        limit_events["classes"] = int(over_limit[0])
    if column_count == limits.MAX_COLUMNS:
        predicted = np.flatnonzero(rows["kind"] == PREDICT)
        is_full = (entry.widths == limits.MAX_COLUMNS) & entry.is_named
        if len(full := predicted[is_full[rows["row"][predicted]]]):
            limit_events["features"] = int(full[0])
    if entry.oversize_event is not None:
        limit_events["record-size"] = entry.oversize_event
    return limit_events


def _record_learnt_classes(state: HealthState, events: Array) -> None:
    if len(state.learnt_classes) < 2:
        state.learnt_classes = sorted({*state.learnt_classes, *events["label"][events["kind"] == LEARN].tolist()})[:2]
