"""Prediction for one row or many. Each call has its own scratch buffers, so threads may share a state."""

import numpy as np

from operators.compiled.arrays import Float32Array, FloatArray, IntArray
from operators.compiled.kernel import kernel
from operators.compiled.layout import Shape
from operators.model import Model, predict_proba

# Indexes into `buffer_sizes`.
PROBA_SIZE, CONTEXT_SIZE, SCRATCH_SIZE = range(3)


def get_buffer_sizes(model: Model, shape: Shape) -> IntArray:
    return np.array([shape[1], model.get_context_size(shape), model.get_scratch_size(shape)])


@kernel(allocates=True)
def predict_event(
    handle: IntArray, state: FloatArray, buffer_sizes: IntArray, x: FloatArray, proba: FloatArray
) -> None:
    context, scratch = np.empty(buffer_sizes[CONTEXT_SIZE], np.float32), np.empty(buffer_sizes[SCRATCH_SIZE])
    predict_proba(handle, state, x, proba, context, scratch)


@kernel(allocates=True)
def predict_events(
    handle: IntArray,
    state: FloatArray,
    buffer_sizes: IntArray,
    x: FloatArray,
    class_indexes: IntArray,
    output: FloatArray,
) -> None:
    """Write the probability of class `class_indexes[c]` into column c of `output`."""
    context, scratch = np.empty(buffer_sizes[CONTEXT_SIZE], np.float32), np.empty(buffer_sizes[SCRATCH_SIZE])
    _predict_rows(handle, state, x, class_indexes, output, np.empty(buffer_sizes[PROBA_SIZE]), context, scratch)


@kernel
def _predict_rows(
    handle: IntArray,
    state: FloatArray,
    x: FloatArray,
    class_indexes: IntArray,
    output: FloatArray,
    proba: FloatArray,
    context: Float32Array,
    scratch: FloatArray,
) -> None:
    for row in range(len(x)):
        predict_proba(handle, state, x[row], proba, context, scratch)
        for column in range(len(class_indexes)):
            output[row, column] = proba[class_indexes[column]]
