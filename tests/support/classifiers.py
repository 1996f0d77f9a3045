"""A harness that calls a model's kernels directly, and a generator of separable test data."""

import numpy as np

from operators.estimators import training_kernels
from operators.model import Model, write_report


class ClassifierHarness:
    def __init__(self, spec, feature_count, class_count=2):
        self.model, self.shape = Model.parse(spec), (feature_count, class_count)
        self.state = self.model.layout.create_state(self.shape)

    @property
    def buffer_sizes(self):
        return np.array(
            [self.shape[1], self.model.get_context_size(self.shape), self.model.get_scratch_size(self.shape)]
        )

    @property
    def blocks(self):
        blocks = self.model.layout.split_states(self.state[None], self.shape)
        return {name.removeprefix("classifier."): block[0] for name, block in blocks.items()}

    def learn_events(self, x, y, elapsed=1.0):
        x, elapsed = np.array(x, float), np.broadcast_to(elapsed, len(x)).astype(float)
        training_kernels.learn_events(self.model.handle, self.state, self.buffer_sizes, x, np.array(y), elapsed)
        return self

    def predict_proba(self, x):
        proba, order = np.empty((len(x), self.shape[1])), np.arange(self.shape[1])
        training_kernels.predict_events(
            self.model.handle, self.state, self.buffer_sizes, np.array(x, float), order, proba
        )
        return proba

    def compute_error(self, x, y):
        return np.mean(self.predict_proba(x).argmax(axis=1) != y)

    def get_report(self, row_count=1):
        rows = np.full((row_count, 3), np.nan)
        write_report(self.model.handle, self.state, *self.shape, rows)
        return rows

    def grow_state(self, *shape):
        self.state = self.model.layout.grow_states(self.state[None], self.shape, shape)[0]
        self.shape = shape
        return self


def make_blobs(event_count, feature_count=3, class_count=2, seed=0, separation=4.0):
    """Sample unit-variance Gaussians. The mean of class k is `separation` along feature k."""
    rng = np.random.default_rng(seed)
    y = rng.integers(class_count, size=event_count)
    return rng.normal(size=(event_count, feature_count)) + separation * np.eye(class_count, feature_count)[y], y
