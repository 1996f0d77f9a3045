"""Adaptive batch and commit sizes. Both start small, and grow while far below the transaction timeout."""

MAX_COMMIT_INTERVAL_SECONDS = 0.5
"""Applies under a backlog. Otherwise the runner commits as soon as the input is drained."""
FAST_COMMIT_SECONDS = 0.4
"""A faster commit doubles the commit size. One that takes over twice as long halves it."""
_INITIAL_COMMIT_FRACTION = 1 / 16
_MIN_COMMIT_FRACTION = 1 / 64
_TARGET_ITERATION_SECONDS = 1.0
_EFFICIENT_BATCH_SIZE = 128
"""Below this a batch's fixed cost may dominate, so it shrinks further only if it takes a whole iteration."""


class AdaptiveBatchSizer:
    """Limits the batch size and the batches in an iteration, so that one takes seconds however slow the model."""

    def __init__(self, task_count: int) -> None:
        self.batch_size = _EFFICIENT_BATCH_SIZE
        self.max_batch_count = 2
        self._target_seconds = _TARGET_ITERATION_SECONDS / task_count

    def record_batch(self, record_count: int, elapsed_seconds: float) -> None:
        records_per_second = record_count / max(elapsed_seconds, 1e-6)
        self.max_batch_count = 1 + int(2 * _TARGET_ITERATION_SECONDS / max(elapsed_seconds, 1e-6))
        min_size = min(_EFFICIENT_BATCH_SIZE, records_per_second * _TARGET_ITERATION_SECONDS)
        affordable_size = int(max(1, min_size, records_per_second * self._target_seconds))
        if elapsed_seconds > self._target_seconds and affordable_size < self.batch_size:
            self.batch_size = affordable_size
        elif record_count == self.batch_size and 2 * self.batch_size <= affordable_size:
            self.batch_size *= 2


class AdaptiveCommitSizer:
    """Limits the size of a transaction. Over a slow network, a full-size one would always time out."""

    def __init__(self) -> None:
        self.fraction = _INITIAL_COMMIT_FRACTION
        """Of the maximum commit interval, and of the maximum number of snapshot chunks in a commit."""

    @property
    def interval_seconds(self) -> float:
        return self.fraction * MAX_COMMIT_INTERVAL_SECONDS

    def record_commit(self, elapsed_seconds: float) -> None:
        if elapsed_seconds < FAST_COMMIT_SECONDS:
            self.fraction = min(1.0, 2 * self.fraction)
        elif elapsed_seconds > 2 * FAST_COMMIT_SECONDS:
            self.fraction = max(_MIN_COMMIT_FRACTION, self.fraction / 2)
