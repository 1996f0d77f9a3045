"""Converts dense or sparse ARFF to CSV with a header."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator

from operators.errors import UserError

_QUOTED_VALUE = r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED_VALUE}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_CELL = re.compile(rf"\s*((?:\d+\s+)?{_QUOTED_VALUE}|[^,]*?)\s*,")
_DATA_MARKER = re.compile(r"^\s*@data\b.*\n", re.IGNORECASE | re.MULTILINE)
_BLOCK_CELL_COUNT = 1 << 20


def is_arff(first_block: str) -> bool:
    return re.match(r"(?:\s*+%.*+)*+\s*@relation", first_block, re.IGNORECASE) is not None


def convert_to_csv(blocks: Iterator[str]) -> tuple[Iterator[str], list[bool]]:
    """Return the CSV blocks, and whether each attribute is declared categorical."""
    header, *data = _DATA_MARKER.split(next(blocks), maxsplit=1)
    attributes = [match.groups() for line in header.split("\n") if (match := _ATTRIBUTE.match(line.strip()))]
    if not data or not attributes:
        raise UserError("starts as ARFF, but has no @attribute lines followed by @data.")
    names, types = zip(*attributes, strict=True)
    # A sparse row omits zeros, and the zero of a nominal attribute is its first value.
    defaults = [_unquote_cell(_split_cells(kind[1:].rstrip("} "))[0]) if kind[:1] == "{" else "0" for kind in types]
    body = (*_convert_block(block, defaults) for block in itertools.chain(data, blocks))
    is_categorical = [kind.lower().startswith(("{", "string")) for kind in types]
    return itertools.chain([_format_csv([map(_unquote_cell, names)])], body), is_categorical


def _convert_block(block: str, defaults: list[str]) -> Iterator[str]:
    if not any(character in block for character in "'\"{%"):
        yield block
        return
    lines = (line for line in map(str.strip, block.split("\n")) if line and not line.startswith("%"))
    for batch in itertools.batched(lines, 1 + _BLOCK_CELL_COUNT // len(defaults), strict=False):
        yield _format_csv(_parse_row(line, defaults) for line in batch)


def _parse_row(line: str, defaults: list[str]) -> list[str]:
    if not line.startswith("{"):
        return [_unquote_cell(cell) for cell in _split_cells(line)]
    row = list(defaults)
    for cell in filter(None, _split_cells(line[1:].rstrip("} "))):
        try:
            index, value = cell.split(maxsplit=1)
            row[int(index)] = _unquote_cell(value)
        except ValueError, IndexError:
            raise UserError(f"{cell!r} in a sparse row is not an attribute index and a value.") from None
    return row


def _split_cells(line: str) -> list[str]:
    return _CELL.findall(f"{line},")


def _unquote_cell(cell: str) -> str:
    return re.sub(r"\\(.)", r"\1", cell[1:-1]) if cell.startswith(("'", '"')) else cell


def _format_csv(rows: Iterable[Iterable[str]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()
