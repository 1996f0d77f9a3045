"""Without --label, the last column is the label only if it can be one."""

import pytest

from operators.errors import UserError
from producers.table.roles import ColumnSelection
from producers.table.source import create_table_source
from producers.table.table import SAMPLE_ROW_COUNT
from tests.support.sources import write_file


def write_table(directory, name, format_cell, row_count=300):
    rows = (f"{row % 7 / 4},{row % 2},{format_cell(row)}\n" for row in range(row_count))
    return write_file(directory, f"x,fraud,{name}\n" + "".join(rows))


@pytest.mark.parametrize(
    ("name", "format_cell", "reason"),
    [
        ("opened", lambda row: f"2024-01-{row % 9 + 1:02}", "times"),
        ("created_at", lambda row: 1_700_000_000 + row // 30, "times"),
        ("reference", lambda row: f"ref-{row}", "ids"),
        ("customerId", lambda row: row % 12, "ids"),
        ("note", lambda row: f"note {row % 200}", "ids"),
        ("remarks", lambda row: "checked", "one value"),
        ("remarks", lambda row: "Checked" if row % 2 else "checked", "one value"),
        ("amount", lambda row: row % 5 * 10, "amounts"),
        ("paid", lambda row: f"${row % 5}.50", "amounts"),
        ("years", lambda row: 18 + row % 60, "amounts"),
    ],
)
def test_an_implausible_last_column_is_rejected_unless_selected(tmp_path, name, format_cell, reason):
    path = write_table(tmp_path, name, format_cell)
    with pytest.raises(UserError, match=f"'{name}'.*{reason}.*--label"):
        create_table_source([path])
    assert create_table_source([path], ColumnSelection(label=name)).event_count == 300


@pytest.mark.parametrize(
    ("name", "format_cell"),
    [
        ("on_time", lambda row: int(row >= 150)),
        ("price_up", lambda row: row % 2),
        ("price_range", lambda row: row % 4),
        ("class_id", lambda row: row % 5),
        ("letter", lambda row: 1 + row % 26),
        ("target", lambda row: 100 + 3 * (row % 40)),
        ("status", lambda row: (200, 404, 500)[row % 3]),
    ],
)
def test_a_plausible_last_column_is_the_label(tmp_path, name, format_cell):
    assert create_table_source([write_table(tmp_path, name, format_cell)]).feature_names == ["x", "fraud"]


def test_a_class_that_first_appears_after_the_sample_is_counted(tmp_path):
    path = write_table(tmp_path, "rare", lambda row: int(row == SAMPLE_ROW_COUNT), SAMPLE_ROW_COUNT + 1)
    assert create_table_source([path]).event_count == SAMPLE_ROW_COUNT + 1
