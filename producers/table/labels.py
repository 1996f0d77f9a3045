"""Converts the text of a label column to labels, and validates the last column when it is the default label."""

import re
import unicodedata
from collections.abc import Sequence

from operators.columnar.batches import Label
from operators.errors import UserError
from operators.features.label_encoder import LabelEncoder
from operators.serde.labels import parse_label
from producers.table import times
from producers.table.database import Database
from producers.table.numbers import is_number
from producers.table.roles import is_time_column
from producers.table.table import Column

MAX_CLASSES = 1000

_MIN_ROW_COUNT = 20
_MAX_ARBITRARY_CODE_COUNT = 20
_LABEL_NAME = re.compile(r"^y$|\b(class|label|target|category)\b")
_ID_NAME = re.compile(r"\b(id|uuid|guid)$")
_AMOUNT_NAME = re.compile(r"\b(amount|amt|price|cost|total|balance|quantity|qty|salary|income|revenue|fee)$")


def build_label_map(database: Database, column_name: str) -> dict[str | None, Label | None]:
    """Map each distinct text in `events.y` to the most frequent form of its class."""
    sql = "SELECT y FROM events WHERE y IS NOT NULL GROUP BY y ORDER BY count(*) DESC, y"
    texts = [text for (text,) in database.execute_sql(f"{sql} LIMIT {MAX_CLASSES + 1}")]
    if not texts:
        raise UserError(f"The label column {column_name!r} is empty. Select another with --label.")
    numbers = _parse_numbers(texts)
    if len(texts) > MAX_CLASSES or (len(numbers) > 2 and not all(map(float.is_integer, numbers))):
        raise UserError(
            f"The label column {column_name!r} does not hold classes: it has fractions or over "
            f"{MAX_CLASSES:,} values, such as {texts[0][:40]!r}. Select the label with --label."
        )
    labels = list(map(parse_label, texts))
    if numbers and all(number.is_integer() and abs(number) < 2**53 for number in numbers):
        labels = list(map(int, numbers))  # Files also write an integer as `1,0` or `1.0e+00`.
    elif any(isinstance(label, str) for label in labels):
        labels = list(map_case_variants(texts).values())
    encoder = LabelEncoder(MAX_CLASSES)
    canonical_labels = [encoder.labels[encoder.add_label(label)] for label in labels]
    return {None: None, **dict(zip(texts, canonical_labels, strict=True))}


def map_case_variants(texts_by_frequency: Sequence[str]) -> dict[str, str]:
    """Map texts that differ only in case to the most frequent one. Single letters stay distinct."""
    canonical_texts: dict[str, str] = {}
    return {text: canonical_texts.setdefault(_fold_case(text), text) for text in texts_by_frequency}


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().removesuffix(".") if len(text) > 1 else text


def _parse_numbers(texts: list[str]) -> list[float]:
    """Return an empty list unless every text is a number."""
    try:
        return [float(text.replace(",", ".")) for text in texts]
    except ValueError:
        return []


def validate_default_label(column: Column, classes: set[Label], label_count: int) -> None:
    """`classes` and `label_count` describe the whole input, not only the column's sample."""
    if content := _describe_non_label_content(column, classes, label_count):
        raise UserError(
            f"The last column, {column.name!r}, is the default label, but it appears to contain {content}. "
            "Select the label with --label, which also accepts this column."
        )


def _describe_non_label_content(column: Column, classes: set[Label], label_count: int) -> str | None:
    name, class_count = column.normalized_name, len(classes)
    if times.is_date_column(column) or times.is_time_of_day_column(column):
        return "times"
    if class_count == 1 and label_count >= _MIN_ROW_COUNT:
        return "only one value"
    if class_count <= 2:
        return None
    if not _LABEL_NAME.search(name):
        if is_time_column(column):
            return "times"
        if _ID_NAME.search(name):
            return "ids"
        if _are_amounts(name, classes):
            return "amounts"
    return "ids, amounts or free text" if 2 * class_count > label_count >= _MIN_ROW_COUNT else None


def _are_amounts(column_name: str, classes: set[Label]) -> bool:
    texts = list(map(str, classes))
    if not all(map(is_number, texts)):
        return False
    if _AMOUNT_NAME.search(column_name) or any(re.search(r"[$€£¥]", text) for text in texts):
        return True
    # Many numeric classes are plausible only as codes that count up from 0 or 1.
    return len(classes) > _MAX_ARBITRARY_CODE_COUNT and not classes <= set(range(len(classes) + 1))
