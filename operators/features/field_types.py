"""Decides whether a field's integer texts ("12") are numbers or categories, from the field's recent values."""

import re
from collections import defaultdict
from itertools import compress
from operator import itemgetter

import numpy as np

from operators.features.fields import FlattenedFields, NumericField, TextField

_NUMBER_WEIGHT = 50
"""A number adds this to its field's score and an integer text subtracts 1, so 2% of numbers break even."""
_NUMERIC_SCORE = 2 * _NUMBER_WEIGHT
"""Above this, which takes three numbers, an integer text is a number."""
_MAX_SCORE = 1000
# A leading zero marks a code, and an integer of more digits is not exact as a float.
_match_integer = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,14})(?:[eE][-+][0-9]{1,2})?").fullmatch

type ScoreUpdate = tuple[int, str, int]
"""A row, a field's name, and the field's score after that row."""


def convert_integer_texts(fields: FlattenedFields, scores: dict[str, int], is_frozen: bool) -> list[ScoreUpdate]:
    """Move the integer texts of numeric fields to `fields.numbers`. Unless `is_frozen`, return new scores by row.

    A field has a score from its first text on, so a field that has only ever had numbers costs nothing.
    """
    if not fields.texts and not scores:
        return []
    first_rows: dict[str, int] = {}
    for name, rows, _ in fields.texts:
        if name not in scores:
            first_rows[name] = min(int(rows[0]), first_rows.get(name, int(rows[0])))
    updates = [(row, name, 0) for name, row in first_rows.items()]
    changes = defaultdict[str, list[tuple[int, int]]](list)
    for name, rows, _ in () if is_frozen else fields.numbers:
        if name in scores or name in first_rows:
            changes[name] += ((row, _NUMBER_WEIGHT) for row in rows[rows >= first_rows.get(name, 0)].tolist())
    integer_masks = {}
    for index, (name, rows, texts) in enumerate(fields.texts):
        if scores.get(name) or name in changes:
            integer_masks[index] = np.fromiter(map(bool, map(_match_integer, texts)), np.bool_, len(texts))
            changes[name] += ((row, -1) for row in rows[integer_masks[index]].tolist())
    numeric_rows = defaultdict[str, list[int]](list)
    for name, field_changes in changes.items():
        score = scores.get(name, 0)
        for row, change in sorted(field_changes):
            if change < 0 and score > _NUMERIC_SCORE:
                numeric_rows[name].append(row)
            if not is_frozen and score != (score := min(max(score + change, 0), _MAX_SCORE)):
                updates.append((row, name, score))
    for index, is_integer in integer_masks.items():
        name, rows, texts = fields.texts[index]
        if (is_number := is_integer & np.isin(rows, numeric_rows[name])).any():
            numbers = np.fromiter(map(float, compress(texts, is_number)), np.float64)
            fields.numbers.append(NumericField(name, rows[is_number], numbers))
            fields.texts[index] = TextField(name, rows[~is_number], list(compress(texts, ~is_number)))
    fields.texts = [texts for texts in fields.texts if len(texts.rows)]
    return [] if is_frozen else sorted(updates, key=itemgetter(0))
