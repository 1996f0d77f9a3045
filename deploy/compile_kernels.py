"""Populates numba's cache with the worker's kernels, for every model."""

from operators.classifiers.registry import list_names
from operators.config import ModelConfig
from pipeline.runtime.warm_up import compile_kernels

for name in list_names():
    compile_kernels(ModelConfig(model=(name,)))
