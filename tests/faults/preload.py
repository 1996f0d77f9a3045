"""Imported by the fork server, so that workers start with their modules and kernels already loaded."""

import pipeline.cli.run  # noqa: F401
import tests.faults.patches  # noqa: F401
from operators.config import ModelConfig
from pipeline.runtime.warm_up import compile_kernels

compile_kernels(ModelConfig(model=("lambda-perceptron",)))
