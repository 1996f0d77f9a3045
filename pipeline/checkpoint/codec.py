"""Serializes structs, plain data and arrays: a MessagePack header, followed by each array's raw bytes."""

import math
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgpack
import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from operators.compiled.arrays import Array

_HEADER_LENGTH = struct.Struct("<Q")
_DENSE_ARRAY, _SPARSE_ARRAY = 1, 2
"""Extension types. A sparse array is a bitmap of its non-zero values, followed by those values."""
_SPARSITY_SAMPLE_SIZE = 4096


class CorruptStateError(Exception):
    """Stored state is not as it was written. The message says how."""


def encode(value: Any, drop_zeros: bool = False) -> list[memoryview]:
    """Return buffers to concatenate. They share the arrays' memory.

    `drop_zeros` spends a pass over each float array to shrink those that are mostly zeros, as one-hot columns are.
    """
    arrays: list[Array] = []

    def describe_array(array: Array) -> msgspec.msgpack.Ext:
        flat, description = array.ravel(), _encode_dtype(array.dtype) + msgpack.packb(array.shape)
        if drop_zeros and array.dtype == np.float64 and _is_sparse(flat):
            is_nonzero = flat.view(np.int64) != 0
            arrays.extend([np.packbits(is_nonzero), flat.compress(is_nonzero)])
            return msgspec.msgpack.Ext(_SPARSE_ARRAY, description)
        arrays.append(flat)
        return msgspec.msgpack.Ext(_DENSE_ARRAY, description)

    header = msgspec.msgpack.encode(value, enc_hook=describe_array)
    return [memoryview(_HEADER_LENGTH.pack(len(header)) + header), *(array.view(np.uint8).data for array in arrays)]


def decode(data: bytes, value_type: Any = Any) -> Any:
    """Raise CorruptStateError unless `data` has exactly `value_type`."""
    offset = 0

    def read_items(dtype: Any, count: int) -> Array:
        nonlocal offset
        items = np.frombuffer(data, dtype, count, offset)
        offset += items.nbytes
        return items

    def read_array(code: int, description: memoryview) -> Array:
        unpacker = msgpack.Unpacker(use_list=False)
        unpacker.feed(description)
        dtype, shape = _decode_dtype(unpacker.unpack()), unpacker.unpack()
        if min(shape) < 0:
            raise ValueError(f"an array has the shape {shape}")
        size = math.prod(shape)
        if code != _SPARSE_ARRAY:
            return read_items(dtype, size).reshape(shape).copy()
        is_nonzero = np.unpackbits(read_items(np.uint8, -(-size // 8)), count=size).view(bool)
        array = np.zeros(size)
        array[is_nonzero] = read_items(np.float64, int(np.count_nonzero(is_nonzero)))
        return array.reshape(shape)

    try:
        offset = _HEADER_LENGTH.size + _HEADER_LENGTH.unpack_from(data)[0]
        header = memoryview(data)[_HEADER_LENGTH.size : offset]
        # msgspec checks that the hook returns an instance of the declared type, which is always an array.
        return msgspec.msgpack.decode(header, type=value_type, ext_hook=read_array, dec_hook=lambda _, array: array)
    except (
        ValueError,
        TypeError,
        IndexError,
        OverflowError,
        SyntaxError,
        RecursionError,
        struct.error,
        msgpack.UnpackException,
    ) as error:
        raise CorruptStateError(f"it cannot be decoded: {error}") from None


def split_chunks(buffers: list[memoryview], chunk_bytes: int) -> Iterator[bytes]:
    """Yield the concatenation of `buffers`, `chunk_bytes` at a time."""
    parts: list[memoryview] = []
    free_bytes = chunk_bytes
    for buffer in buffers:
        while len(buffer) >= free_bytes:
            yield b"".join([*parts, buffer[:free_bytes]])
            parts, buffer, free_bytes = [], buffer[free_bytes:], chunk_bytes
        parts.append(buffer)
        free_bytes -= len(buffer)
    if free_bytes < chunk_bytes:
        yield b"".join(parts)


def _is_sparse(values: Array) -> bool:
    sample = values[-_SPARSITY_SAMPLE_SIZE:].view(np.int64)
    return 2 * int(np.count_nonzero(sample)) < len(sample)


@lru_cache(maxsize=64)
def _encode_dtype(dtype: np.dtype[Any]) -> bytes:
    return msgpack.packb(dtype_to_descr(dtype))


@lru_cache(maxsize=64)
def _decode_dtype(description: Any) -> np.dtype[Any]:
    fields: Any = description if isinstance(description, str) else list(description)
    return descr_to_dtype(fields)
