"""Hints to LLVM about the calling kernel."""

from typing import Any

import numba
from numba.extending import intrinsic


@intrinsic
def mark_cold(typing_context: Any) -> Any:
    """Compile the calling kernel for size, not speed."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for attribute in ("noinline", "minsize", "optsize"):
            builder.function.attributes.add(attribute)
        return context.get_dummy_value()

    return numba.types.none(), generate_code


@intrinsic
def assume_noalias(typing_context: Any) -> Any:
    """Declare that the calling kernel's array arguments do not overlap, so that LLVM can vectorise."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        for argument in builder.function.args:
            if argument.type.is_pointer:
                argument.add_attribute("noalias")
        return context.get_dummy_value()

    return numba.types.none(), generate_code
