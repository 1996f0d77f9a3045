"""The decorators that compile a function, and cache it until its code or a dependency changes.

With `NUMBA_BOUNDSCHECK=1`, an out-of-bounds index or `take` raises `IndexError` in every kernel.
"""

from collections.abc import Callable
from typing import Any, overload

import numba

from operators.compiled.cache import KernelCache
from operators.compiled.linking import KernelCompiler

_SIMD_FASTMATH_FLAGS = {"reassoc", "contract", "nsz", "arcp"}


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel[Function: Callable[..., Any]](
    *, inline: bool | None = None, entry_point: bool = False, simd: bool = False, allocates: bool = False
) -> Callable[[Function], Function]: ...
def kernel(
    function: Callable[..., Any] | None = None,
    /,
    *,
    inline: bool | None = None,
    entry_point: bool = False,
    simd: bool = False,
    allocates: bool = False,
) -> Any:
    """Compile a function with numba. Plain `@kernel` is callable from Python, and allocates nothing.

    inline: marks a function that only other kernels call, which compiles faster. True always inlines it;
        False suits one that is large or cold.
    entry_point: keeps a kernel that sets `inline` callable from Python.
    simd: allows sums to be reassociated for vectorisation. NaN and infinity keep their semantics.
    allocates: enables reference counting, to create arrays. Keep such kernels off per-event paths.
    """

    def compile_function(function: Callable[..., Any]) -> Any:
        # Unset options would be inherited from the first caller, so results would depend on compile order.
        dispatcher = numba.njit(
            function,
            nogil=True,
            error_model="numpy",
            no_cfunc_wrapper=True,
            pipeline_class=KernelCompiler,
            _nrt=allocates,
            forceinline=bool(inline),
            no_cpython_wrapper=inline is not None and not entry_point,
            fastmath=_SIMD_FASTMATH_FLAGS if simd else False,
        )
        dispatcher._cache = KernelCache(dispatcher)
        return dispatcher

    return compile_function(function) if function else compile_function


def blocks_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an inlined kernel that returns views of its arguments, to other kernels or to Python."""
    return kernel(inline=True, entry_point=True, allocates=True)(function)
