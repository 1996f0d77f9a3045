"""Decompresses and decodes a text file."""

import bz2
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from compression import zstd
from pathlib import Path
from typing import IO, Any

from operators.errors import UserError
from producers.table.input_limits import check_expansion

_BLOCK_LENGTH = 1 << 22
_MAX_LINE_LENGTH = 2_000_000
_EMPTY_LINE = re.compile(r'\n(?:[ \t,;|]|"")*+(?:```\w*)?(?=\n)')
_DECOMPRESSION_ERRORS = zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstd.ZstdError
_TABLE_SUFFIXES = (".csv", ".tsv", ".arff", ".jsonl", ".ndjson", ".data")


def read_text_blocks(path: Path, encoding: str | None) -> Iterator[str]:
    """Yield blocks of complete, non-empty lines that end in LF."""
    with path.open("rb") as file:
        try:
            opener = next((opener for magic, opener in _OPENER_BY_MAGIC.items() if file.peek().startswith(magic)), None)
            stream = opener(file) if opener else file
            with io.TextIOWrapper(stream, encoding or json.detect_encoding(stream.peek(4)[:4])) as text:
                while block := text.read(_BLOCK_LENGTH):
                    check_expansion(stream.tell(), file.tell())
                    yield _EMPTY_LINE.sub("", f"\n{block}{_read_line_remainder(text)}\n")[1:].replace("\0", "")
        except UnicodeError:
            raise UserError(
                f"is not valid {encoding or 'UTF-8 or UTF-16'} text. Set its encoding, such as "
                "--encoding cp1252, or save it as CSV."
            ) from None
        except LookupError:
            raise UserError(f"--encoding {encoding!r} is not a known text encoding.") from None
        except (EOFError, OSError, RuntimeError, *_DECOMPRESSION_ERRORS) as error:
            raise UserError(f"cannot be decompressed: {error}") from None


def _read_line_remainder(text: IO[str]) -> str:
    remainder = text.readline(_MAX_LINE_LENGTH)
    if len(remainder) == _MAX_LINE_LENGTH:
        raise UserError(f"has a line longer than the limit of {_MAX_LINE_LENGTH:,} characters.")
    return remainder


def _open_zip_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]|^__MACOSX", name)]
    if "[Content_Types].xml" in names or "content.xml" in names:
        raise UserError("is a spreadsheet workbook. Save the sheet as CSV.")
    members = [name for name in names if name.lower().endswith(_TABLE_SUFFIXES)] or names
    if len(members) != 1:
        raise UserError(f"contains {len(members)} files, not one table. Extract it and pass the files to read.")
    return archive.open(members[0])


_OPENER_BY_MAGIC: Mapping[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"PK\x03\x04": _open_zip_member,
}
