"""Infrastructure for numba kernels: decorators, the compilation cache, intrinsics and state layouts."""
