"""Converts an evidence buffer to the fields and the message of an alert."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from operators.compiled.arrays import Array, FloatArray, Record
from operators.drift.evidence import ALL_CLASSES, read_evidence
from operators.drift.scores import PRODUCT

# Indexed by the enum values that the kernels write.
_KINDS = ("recovered", "jump", "gradual-drift", "class-balance", "feature-shift")
_OUTCOMES = ("open", "restored", "settled", "overtaken")
_CHANGES = ("level", "spread", "correlation")
_METRIC_FIELDS = ("error_before", "error_after", "lambda_before", "lambda_after")

_MAX_FEATURES, _MAX_FEATURES_IN_MESSAGE, _MAX_NAME_LENGTH = 10, 3, 40
_COMPARISONS_PER_FEATURE = 100
"""A conservative count of the scores, windows and tests per feature, for the Bonferroni threshold."""
_KIND_DESCRIPTIONS = {
    "jump": "jump",
    "gradual-drift": "gradual drift",
    "class-balance": "change in class balance",
    "feature-shift": "shift in the features",
}

type AlertFields = dict[str, Any]


def describe_alert(evidence: FloatArray, feature_names: Sequence[str], class_names: Sequence[Any]) -> AlertFields:
    """Return the alert's fields as JSON-serializable values, with None in place of non-finite numbers."""
    summary, shifts, class_weights = read_evidence(evidence, (len(feature_names), max(2, len(class_names))))
    kind = _KINDS[int(summary["kind"])]
    fields: AlertFields = {
        "episode": int(summary["episode"]),
        "began": int(summary["onset"]),
        **{name: _round_finite(summary[name]) for name in _METRIC_FIELDS},
        "labels_after": int(summary["label_count"]),
    }
    if kind == "recovered":
        fields["change"] = _KINDS[int(summary["closed_kind"])]
        fields["outcome"] = _OUTCOMES[int(summary["outcome"])]
        return {"kind": kind, "message": _format_recovery_message(fields), **fields}
    fields["sudden"] = bool(summary["is_sudden"])
    fields["features"] = _describe_shifted_features(shifts, feature_names, class_names)
    if kind == "class-balance":
        fields["classes"] = _describe_class_priors(class_weights, class_names)
    elif not fields["features"]:
        fields["features"] = _describe_attributed_features(shifts["attribution"], feature_names)
    return {"kind": kind, "message": _format_alert_message(kind, fields), **fields}


def _round_finite(number: float) -> float | None:
    rounded = float(f"{number:.4g}")
    return rounded if math.isfinite(rounded) else None


def _describe_shifted_features(
    shifts: Array, feature_names: Sequence[str], class_names: Sequence[Any]
) -> list[AlertFields]:
    """Return the features whose |z-score| exceeds the Bonferroni threshold and half of the maximum."""
    magnitudes = np.abs(shifts["z_score"])
    critical_value = math.sqrt(2 * math.log(_COMPARISONS_PER_FEATURE * (len(shifts) + 1)))
    threshold = max(critical_value, magnitudes.max(initial=0) / 2)
    # Omit a product score if the preceding feature, one of its factors, has itself shifted.
    is_product = shifts["score_index"] == PRODUCT
    magnitudes[1:][is_product[1:] & ~is_product[:-1] & (magnitudes[:-1] >= threshold)] = 0
    top_indexes = np.argsort(-magnitudes, kind="stable")[:_MAX_FEATURES]
    top_indexes = top_indexes[magnitudes[top_indexes] >= threshold]
    return [_describe_feature_shift(shifts[i], i, feature_names, class_names) for i in top_indexes]


def _describe_feature_shift(
    shift: Record, feature_index: int, feature_names: Sequence[str], class_names: Sequence[Any]
) -> AlertFields:
    change = _CHANGES[int(shift["score_index"])]
    fields = {"name": feature_names[feature_index], "change": change, "score": _round_finite(shift["z_score"])}
    if change == "correlation":
        fields["with"] = feature_names[feature_index - 1]
    if shift["class_index"] == ALL_CLASSES:
        before, after = _round_finite(shift["mean_before"]), _round_finite(shift["mean_after"])
        return fields | {"before": before, "after": after}
    class_index = int(shift["class_index"])
    return fields | {"class": class_names[class_index] if class_index < len(class_names) else None}


def _describe_attributed_features(attribution: FloatArray, feature_names: Sequence[str]) -> list[AlertFields]:
    """Return the features with the largest attribution, for a jump with no significant feature shift yet."""
    ranking = np.argsort(-attribution, kind="stable")[:_MAX_FEATURES_IN_MESSAGE]
    top_indexes = [i for i in ranking if attribution[i] > attribution.max() / 2 > 0]
    return [{"name": feature_names[i], "change": "meaning"} for i in top_indexes]


@np.errstate(invalid="ignore", over="ignore")
def _describe_class_priors(weights: FloatArray, class_names: Sequence[Any]) -> list[AlertFields]:
    """Return each class's prior before and after the change, in descending order of increase."""
    before, after = (weights / np.maximum(weights.sum(axis=0), 1e-12)).T
    return [
        {"class": class_names[k], "before": _round_finite(before[k]), "after": _round_finite(after[k])}
        for k in np.argsort(before - after, kind="stable")
        if k < len(class_names)
    ]


def _format_alert_message(kind: str, fields: AlertFields) -> str:
    clauses = []
    if kind == "class-balance":
        top = next(iter(fields["classes"]), None)
        if top and None not in (top["before"], top["after"]):
            name, before, after = _quote_name(top["class"]), top["before"], top["after"]
            clauses.append(f"{name} went from {before:.1%} to {after:.1%} of labels")
    elif features := fields["features"][:_MAX_FEATURES_IN_MESSAGE]:
        verb = "pointed to the wrong class" if features[0]["change"] == "meaning" else "moved"
        clauses.append(f"{', '.join(_quote_name(feature['name']) for feature in features)} {verb}")
    if None not in (fields["error_before"], fields["error_after"]):
        before, after, count = fields["error_before"], fields["error_after"], fields["labels_after"]
        clauses.append(f"the error was {before:.1%} before and {after:.1%} over the {count:,} labels since")
    return _KIND_DESCRIPTIONS[kind].capitalize() + (": " if clauses else "") + "; ".join(clauses) + "."


def _format_recovery_message(fields: AlertFields) -> str:
    change = _KIND_DESCRIPTIONS[fields["change"]]
    before, after = fields["error_before"], fields["error_after"]
    if fields["outcome"] == "overtaken":
        return f"A new change has overtaken the {change}."
    if before is None or after is None:
        return f"The {change} is over, with no labels to show its effect on the error."
    state = "is back to" if fields["outcome"] == "restored" else "has settled at"
    return f"The {change} is over: the error {state} {after:.1%}, from {before:.1%} before."


def _quote_name(name: Any) -> str:
    """Truncate and quote `name`. It is user input, so control characters are escaped."""
    return repr(str(name)[:_MAX_NAME_LENGTH])
