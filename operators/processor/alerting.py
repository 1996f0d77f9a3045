"""Orders a partition's alerts, gives them ids, and links each `recovered` record to the alert that it closes."""

from operator import itemgetter
from typing import Any

from operators import limits
from operators.state.schema import AlertLogState

Alert = dict[str, Any]
type IndexedAlert = tuple[int, Alert]
"""An alert with the index of the join event that raised it."""

LIMIT_MESSAGES = frozendict(
    {
        "keys": "This partition has more keys than max-keys. Further keys use its shared model.",
        "models": "This partition's models fill model-memory. Further keys use its shared model, "
        "as do the keys with the fewest labels when a new feature or class makes every model larger.",
        "classes": f"Labels have more than {limits.MAX_CLASSES} classes. Others are dead letters: check label-field.",
        "features": f"Features need over {limits.MAX_COLUMNS:,} columns. Others are ignored: set include or exclude.",
        "record-size": "A record exceeds the size limit. It and any others that do are dead letters.",
    }
)


def assign_alert_ids(log: AlertLogState, raised: list[IndexedAlert], id_prefix: str) -> list[Alert]:
    alerts = []
    for _, fields in sorted(raised, key=itemgetter(0)):
        log.alert_count += 1
        alert = {"id": f"{id_prefix}-{log.alert_count}", **fields}
        subject = (
            f"{alert['episode']} {alert['key']!r}" if "episode" in alert else alert.get("condition", alert["kind"])
        )
        if alert["kind"] == "recovered":
            alert["closes"] = log.open_alert_ids.pop(subject, None)
        else:
            log.open_alert_ids[subject] = alert["id"]
        alerts.append(alert)
    return alerts
