"""Formats a report's summary as text tables, for both the terminal and the HTML report."""

from typing import Any

from operators.durations import format_duration
from pipeline.reporting.terminal.terminal import TextTable
from pipeline.reporting.terminal.text import format_number, format_timestamp

type Summary = dict[str, Any]

_UNSCORED_OUTCOMES = {
    "waiting": "still waited for a label",
    "expired": "expired with no label",
    "unsampled": "were left out of the waiting sample",
    "duplicate_features": "more repeated an id",
}


def format_headline(summary: Summary) -> str:
    outcomes = summary["outcomes"]
    parts = [f"{summary['events']:,} events, {summary['labels']:,} scored"]
    if defaulted_count := outcomes.get("defaulted"):
        parts[0] += f" ({defaulted_count:,} by the default label)"
    parts += [f"{outcomes[name]:,} {text}" for name, text in _UNSCORED_OUTCOMES.items() if name in outcomes]
    parts += [f"{count:,} dead letters ({reason})" for reason, count in summary["dead_letters"].items()]
    return f"{'; '.join(parts)}."


def format_baseline_names(summary: Summary) -> list[str]:
    return [f"{name.replace('_', ' ')} (baseline)" for name in summary["baselines"]]


def build_tables(summary: Summary, has_timestamps: bool, max_alerts: int) -> list[TextTable]:
    tables: list[TextTable] = []
    if summary["labels"]:
        tables += _build_metrics_table(summary), _build_recall_table(summary), _build_key_table(summary)
        if has_timestamps:
            row = ["from event to label", *map(format_duration, summary["label_delay"].values())]
            tables.append(TextTable("Label delay", ["", *summary["label_delay"]], [row]))
    tables.append(_build_alert_table(summary, has_timestamps, max_alerts))
    return [table for table in tables if table.rows]


def _build_metrics_table(summary: Summary) -> TextTable:
    header = ["", "error", "log-loss", "ROC AUC", "PR AUC", "ECE", "mean p", "true rate"]
    rows = []
    for name, metrics in summary["models"].items():
        values = [metrics[field] for field in ("error", "log_loss", "roc_auc", "pr_auc")]
        values += [metrics["calibration"][field] for field in ("ece", "mean_probability", "true_rate")]
        rows.append([name, *map(format_number, values)])
    for name, error in zip(format_baseline_names(summary), summary["baselines"].values(), strict=True):
        rows.append([name, format_number(error), *[""] * (len(header) - 2)])
    caption = "mean AUCs; p is the likeliest class's"
    if summary["positive_class"] is not None:
        caption = f"the positive class is {summary['positive_class']}"
    return TextTable(f"Scores ({caption})", header, rows)


def _build_recall_table(summary: Summary) -> TextTable:
    rows = []
    for name, class_metrics in summary["classes"].items():
        recalls = (metrics["classes"][name]["recall"] for metrics in summary["models"].values())
        rows.append([name, f"{class_metrics['labels']:,}", *map(format_number, recalls)])
    return TextTable("Recall by class", ["class", "labels", *summary["models"]], rows)


def _build_key_table(summary: Summary) -> TextTable:
    rows = []
    for entry in summary["keys"]:
        key = "(shared model)" if entry["key"] is None else entry["key"]
        rows.append([key, f"{entry['labels']:,}", *map(format_number, entry["error"].values())])
    return TextTable("Error by key", ["key", "labels", *summary["models"]], rows)


def _build_alert_table(summary: Summary, has_timestamps: bool, max_alerts: int) -> TextTable:
    counts = summary["alert_counts"]
    title = f"Alerts: {', '.join(f'{count:,} {kind}' for kind, count in counts.items())}"
    rows = []
    for alert in summary["alerts"][:max_alerts]:
        cells = ["" if alert["n"] is None else f"{alert['n']:,}", alert["key"] or "", alert["kind"], alert["message"]]
        rows.append([format_timestamp(alert["ts"]), *cells] if has_timestamps else cells)
    if sum(counts.values()) > max_alerts:
        title += f" (the first {max_alerts:,})"
    header = [*(["time (UTC)"] if has_timestamps else []), "label", "key", "kind", "message"]
    return TextTable(title, header, rows, text_columns=True)
