"""Views into a flat state, and calls by address, so that one loop serves every classifier."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array


def get_kernel_address(function: Any, *argument_types: Any) -> int:
    """Compile a kernel for `argument_types`, and return the address that `call` takes."""
    function.compile(argument_types)
    compiled = function.overloads[argument_types]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel at `address` with the tuple `arguments`, and propagate its exceptions.

    A record is passed by reference.
    """
    argument_types = [types.unliteral(argument) for argument in arguments]

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = context.call_conv.get_function_type(types.none, argument_types)
        function = builder.inttoptr(values[0], function_type.as_pointer())
        unpacked = cgutils.unpack_tuple(builder, values[1])
        status, _ = context.call_conv.call_function(builder, function, types.none, argument_types, unpacked)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, arguments), generate_code


@intrinsic
def take(typing_context: Any, flat: Any, start: Any, shape: Any) -> Any:
    """Return `(view, end)`: the block of `flat` at offset `start`, and the offset of the next block.

    `flat` is a contiguous array of any rank, and `shape` a length or a tuple of lengths. The view does not
    keep `flat` alive. An empty `flat` serves to measure a layout: `end` is valid, but the view is not.

    Bounds are checked only with `NUMBA_BOUNDSCHECK=1`. A block outside `flat` then raises `IndexError`,
    except that an empty `flat` gives a view of length 0, which raises when it is indexed.
    """
    is_tuple = isinstance(shape, types.BaseTuple)
    view_type = types.Array(flat.dtype, len(shape) if is_tuple else 1, "C")
    shape_type = types.UniTuple(types.intp, len(shape)) if is_tuple else types.intp
    result_type = types.Tuple((view_type, types.intp))

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(flat)(context, builder, values[0])
        lengths = cgutils.unpack_tuple(builder, values[2]) if is_tuple else [values[2]]
        item_size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(flat.dtype)))
        strides = [item_size]
        for length in reversed(lengths[1:]):
            strides.insert(0, builder.mul(strides[0], length))
        end = builder.add(values[1], reduce(builder.mul, lengths))
        if context.enable_boundscheck:
            lengths = _check_block_bounds(context, builder, source.nitems, values[1], end, lengths)
        view = context.make_array(view_type)(context, builder)
        populate_array(view, builder.gep(source.data, [values[1]]), lengths, strides, item_size, None)
        return context.make_tuple(builder, result_type, (view._getvalue(), end))

    return result_type(flat, types.intp, shape_type), generate_code


def _check_block_bounds(context: Any, builder: Any, size: Any, start: Any, end: Any, lengths: list[Any]) -> list[Any]:
    """Emit the check that `[start, end)` lies within `size` elements, and return the view's lengths."""
    zero = size.type(0)
    is_empty = builder.icmp_signed("==", size, zero)
    is_invalid = builder.and_(builder.not_(is_empty), builder.icmp_signed(">", end, size))
    for value in (start, end, *lengths):
        is_invalid = builder.or_(is_invalid, builder.icmp_signed("<", value, zero))
    with cgutils.if_unlikely(builder, is_invalid):
        message = "take: start and shape select a block outside flat"
        context.call_conv.return_user_exc(builder, IndexError, (message,))
    # A block with no elements, such as one of shape (3, 0), fits in an empty array and keeps its shape.
    has_no_storage = builder.and_(is_empty, builder.icmp_signed("!=", start, end))
    return [builder.select(has_no_storage, zero, lengths[0]), *lengths[1:]]


@intrinsic
def prefetch(typing_context: Any, flat: Any, index: Any) -> Any:
    """Prefetch `flat[index]` into the CPU cache. An out-of-bounds `index` is safe."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = builder.gep(context.make_array(flat)(context, builder, values[0]).data, [values[1]])
        is_write, locality, is_data = map(cgutils.int32_t, (1, 3, 1))
        arguments = [builder.bitcast(element, cgutils.voidptr_t), is_write, locality, is_data]
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"), arguments)
        return context.get_dummy_value()

    return types.none(flat, types.intp), generate_code
