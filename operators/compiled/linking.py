"""Links each kernel to its own copies of its callees, so that results do not depend on the load order.

numba copies a callee into every caller and optimises each copy again, so copies of a `simd` kernel round
differently. All copies share one weak symbol, which the loader binds to the first copy that it loaded.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class SelfContainedLibrary(JITCodeLibrary):
    def _finalize_specific(self) -> None:
        """Emit callees as local symbols. Then restore their linkage, for callers that link this library's IR."""
        callees = [function for function in self._final_module.functions if function.linkage == Linkage.linkonce_odr]
        for callee in callees:
            callee.linkage = Linkage.internal
        JITCodeLibrary._finalize_specific(self)
        for callee in callees:
            callee.linkage = Linkage.linkonce_odr


class KernelCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = SelfContainedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
