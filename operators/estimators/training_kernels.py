"""Training on one event or many. Each call allocates its own scratch buffers."""

import numpy as np

from operators.compiled.arrays import Float32Array, FloatArray, IntArray
from operators.compiled.kernel import kernel
from operators.features.label_encoder import NO_CLASS
from operators.inference.prediction_kernels import CONTEXT_SIZE, PROBA_SIZE, SCRATCH_SIZE, predict_events
from operators.model import learn_label, learn_unlabelled, predict_proba

__all__ = ["learn_event", "learn_events", "predict_events"]


@kernel(allocates=True)
def learn_event(
    handle: IntArray, state: FloatArray, buffer_sizes: IntArray, x: FloatArray, label: int, elapsed: float
) -> None:
    context, scratch = np.empty(buffer_sizes[CONTEXT_SIZE], np.float32), np.empty(buffer_sizes[SCRATCH_SIZE])
    _learn_row(handle, state, x, label, elapsed, np.empty(buffer_sizes[PROBA_SIZE]), context, scratch)


@kernel(allocates=True)
def learn_events(
    handle: IntArray, state: FloatArray, buffer_sizes: IntArray, x: FloatArray, labels: IntArray, elapsed: FloatArray
) -> None:
    context, scratch = np.empty(buffer_sizes[CONTEXT_SIZE], np.float32), np.empty(buffer_sizes[SCRATCH_SIZE])
    _learn_rows(handle, state, x, labels, elapsed, np.empty(buffer_sizes[PROBA_SIZE]), context, scratch)


@kernel
def _learn_rows(
    handle: IntArray,
    state: FloatArray,
    x: FloatArray,
    labels: IntArray,
    elapsed: FloatArray,
    proba: FloatArray,
    context: Float32Array,
    scratch: FloatArray,
) -> None:
    for row in range(len(x)):
        _learn_row(handle, state, x[row], labels[row], elapsed[row], proba, context, scratch)


@kernel(inline=True, entry_point=True)
def _learn_row(
    handle: IntArray,
    state: FloatArray,
    x: FloatArray,
    label: int,
    elapsed: float,
    proba: FloatArray,
    context: Float32Array,
    scratch: FloatArray,
) -> None:
    if len(context) or label == NO_CLASS:
        predict_proba(handle, state, x, proba, context, scratch)
    if label == NO_CLASS:
        learn_unlabelled(handle, state, x, proba, context, scratch)
    else:
        learn_label(handle, state, x, label, len(proba), context, elapsed, scratch)
