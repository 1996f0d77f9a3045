"""float32 blocks inside the float64 state, where size and speed matter more than precision."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

LANE_COUNT = 16


@intrinsic
def view_float32(typing_context: Any, block: Any) -> Any:
    """Reinterpret a contiguous float64 block as float32, doubling its last axis. Nothing is checked.

    Any two finite float32 values form one finite float64, so the block can be copied like any other.
    """
    view_type = types.Array(types.float32, block.ndim, "C")

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = context.make_array(block)(context, builder, values[0])
        *lengths, last_length = cgutils.unpack_tuple(builder, source.shape)
        item_size = context.get_constant(types.intp, 4)
        strides = [*cgutils.unpack_tuple(builder, source.strides)[:-1], item_size]
        view = context.make_array(view_type)(context, builder)
        data = builder.bitcast(source.data, view.data.type)
        populate_array(view, data, [*lengths, builder.add(last_length, last_length)], strides, item_size, None)
        return view._getvalue()

    return view_type(block), generate_code


@intrinsic
def add_squared_distances(typing_context: Any, totals: Any, points: Any, start: Any, x: Any, weights: Any) -> Any:
    """`totals[c] += Σⱼ weights[j] · (points[j, c] − x[j])²` for the `LANE_COUNT` columns from `start`.

    A plain loop would load and store the sums at every j. This keeps them in a SIMD register.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total_array, point_array, x_array, weight_array = (
            context.make_array(signature.args[index])(context, builder, values[index]) for index in (0, 1, 3, 4)
        )
        vector_type = ir.VectorType(ir.FloatType(), LANE_COUNT)
        broadcast_mask = ir.Constant(ir.VectorType(ir.IntType(32), LANE_COUNT), None)
        row_count, column_count = cgutils.unpack_tuple(builder, point_array.shape)

        def get_vector_pointer(array: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [index]), vector_type.as_pointer())

        def broadcast_element(array: Any, index: Any) -> Any:
            scalar = builder.fptrunc(builder.load(builder.gep(array.data, [index])), ir.FloatType())
            vector = builder.insert_element(ir.Constant(vector_type, None), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(vector, vector, broadcast_mask)

        output = get_vector_pointer(total_array, values[2])
        accumulator = cgutils.alloca_once_value(builder, builder.load(output, align=4))
        with cgutils.for_range(builder, row_count) as loop:
            offset = builder.add(builder.mul(loop.index, column_count), values[2])
            row = builder.load(get_vector_pointer(point_array, offset), align=4)
            difference = builder.fsub(row, broadcast_element(x_array, loop.index))
            term = builder.fmul(builder.fmul(difference, difference), broadcast_element(weight_array, loop.index))
            builder.store(builder.fadd(builder.load(accumulator), term), accumulator)
        builder.store(builder.load(accumulator), output, align=4)
        return context.get_dummy_value()

    return types.none(totals, points, types.intp, x, weights), generate_code
