"""Reads and writes model files: a MessagePack body in an envelope with a format version and a checksum.

A model file holds only data. Reading one executes no code from it.
"""

import hashlib
import os
from pathlib import Path

import msgspec

from operators.errors import UserError
from operators.inference.model_file_contents import ModelFile
from operators.inference.model_schema import StoredModelFile, from_stored, to_stored
from operators.state.migrations import migrate_model_file

FORMAT = "afstream-model"
VERSION = 2
MAX_STATE_BYTES = 3 << 30
"""For all states together. MessagePack limits the body to 4 GB."""


class _Header(msgspec.Struct):
    """The fields that every version's envelope has."""

    format: str
    version: int


class _Envelope(_Header, forbid_unknown_fields=True):
    sha256: bytes
    body: bytes


def write_model_file(path: str | os.PathLike[str], file: ModelFile) -> None:
    """Replace `path` atomically, so that a failed write leaves an existing file intact."""
    temporary_path = Path(f"{os.fspath(path)}.{os.getpid()}.part")
    try:
        temporary_path.write_bytes(encode_model_file(file))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_model_file(path: str | os.PathLike[str]) -> ModelFile:
    return decode_model_file(Path(path).read_bytes())


def encode_model_file(file: ModelFile) -> bytes:
    if sum(model.state.nbytes for model in file.trained_models) > MAX_STATE_BYTES:
        raise UserError(f"A model file holds up to {MAX_STATE_BYTES >> 30} GB of models. Export fewer keys at once.")
    body = msgspec.msgpack.encode(to_stored(file))
    return msgspec.msgpack.encode(_Envelope(FORMAT, VERSION, hashlib.sha256(body).digest(), body))


def decode_model_file(data: bytes) -> ModelFile:
    """Raise UserError unless `data` is a valid model file of this or an earlier format version."""
    _check_header(data)
    try:
        return from_stored(_decode_body(msgspec.msgpack.decode(data, type=_Envelope)))
    except UserError:
        raise
    except (ValueError, RecursionError) as error:
        raise UserError(f"This model file is corrupt: {error}. Copy or export it again.") from None


def _check_header(data: bytes) -> None:
    try:
        header = msgspec.msgpack.decode(data, type=_Header)
    except ValueError, RecursionError:
        header = None
    if header is None or header.format != FORMAT:
        raise UserError("This is not a complete afstream model file. Create one with `afstream model export`.")
    if not 1 <= header.version <= VERSION:
        raise UserError(
            f"This model file has version {header.version}, and this release reads versions 1 to {VERSION}. "
            "Use the release that wrote it."
        )


def _decode_body(envelope: _Envelope) -> StoredModelFile:
    if hashlib.sha256(envelope.body).digest() != envelope.sha256:
        raise ValueError("its checksum does not match")
    if envelope.version == VERSION:
        return msgspec.msgpack.decode(envelope.body, type=StoredModelFile)
    migrated_body = migrate_model_file(msgspec.msgpack.decode(envelope.body))
    return msgspec.convert(migrated_body, StoredModelFile, builtin_types=(bytes,))
