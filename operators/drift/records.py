"""Structured records of float64 fields, as views into a flat state."""

from collections import namedtuple
from functools import cache
from typing import Any, cast

import numpy as np
from numba import types
from numba.extending import intrinsic, models, register_model

from operators.compiled.arrays import FloatArray
from operators.compiled.kernel import kernel
from operators.compiled.pointers import take


def create_record_dtype(names: str, **compound_fields: Any) -> np.dtype:
    """Return a dtype of the space-separated float64 `names`, followed by `compound_fields`."""
    return np.dtype([*((name, np.float64) for name in names.split()), *compound_fields.items()], align=True)


def create_enum_values(count: int) -> list[int]:
    """Return `range(count)` as NumPy integers. numba specializes a kernel for each Python literal."""
    return cast(list[int], list(np.arange(count)))


STREAM_POSITION = create_record_dtype("ts label_count error_count baseline_error forgetting_factor")
"""A key's position in its label stream, with cumulative counts and the model's state at that point."""


class _RecordReference(types.Record):
    """A record passed by reference. A kernel cannot return a by-value record inside a tuple."""


@register_model(_RecordReference)
class _RecordReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, fields: _RecordReference) -> None:
        super().__init__(manager, fields, models.RecordModel(manager, fields).get_value_type())


@intrinsic
def take_record(typing_context: Any, flat: Any, offset: Any, dtype: Any) -> Any:
    """Return `(record, end)`: the record of `dtype` at `offset` in `flat`, and the next block's offset."""
    record_type = dtype.dtype
    fields = [(name, field._asdict()) for name, field in record_type.fields.items()]
    result_type = types.Tuple((_RecordReference(fields, record_type.size, record_type.aligned), types.intp))

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = builder.gep(context.make_array(flat)(context, builder, values[0]).data, [values[1]])
        record = builder.bitcast(pointer, context.get_value_type(record_type))
        end = builder.add(values[1], context.get_constant(types.intp, record_type.size // 8))
        return context.make_tuple(builder, result_type, (record, end))

    return result_type(flat, types.intp, dtype), generate_code


@kernel(inline=True)
def fill_zeros(block: FloatArray) -> None:
    flat = take(block, 0, block.size)[0]
    for i in range(len(flat)):
        flat[i] = 0.0


def expand_records(blocks: Any) -> Any:
    """Replace each record in the nested `blocks` with a named tuple of one float64 array per field."""
    if isinstance(blocks, tuple):
        return type(blocks)(*map(expand_records, blocks))
    array = np.asarray(blocks)
    if (names := array.dtype.names) is None:
        return array
    return _create_tuple_type(names)(*(expand_records(array[name]) for name in names))


@cache
def _create_tuple_type(field_names: tuple[str, ...]) -> Any:
    return namedtuple("RecordFields", field_names)
