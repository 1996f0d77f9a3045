from pipeline.runtime.sizing import MAX_COMMIT_INTERVAL_SECONDS, AdaptiveBatchSizer, AdaptiveCommitSizer


def test_batch_size_converges_to_each_tasks_fraction_of_a_second():
    sizer, seconds_per_record = AdaptiveBatchSizer(task_count=4), 1e-4
    for _ in range(20):
        sizer.record_batch(sizer.batch_size, sizer.batch_size * seconds_per_record)
    assert 0.125 <= sizer.batch_size * seconds_per_record <= 0.25
    sizer.record_batch(2000, 1.0)
    assert sizer.batch_size == 500


def test_partial_batch_does_not_increase_batch_size():
    sizer = AdaptiveBatchSizer(task_count=1)
    initial_size = sizer.batch_size
    sizer.record_batch(initial_size - 1, 0.0)
    assert sizer.batch_size == initial_size


def test_commit_interval_grows_after_fast_commits_and_shrinks_after_a_slow_one():
    sizer = AdaptiveCommitSizer()
    assert sizer.interval_seconds < MAX_COMMIT_INTERVAL_SECONDS / 10
    for _ in range(10):
        sizer.record_commit(0.01)
    assert sizer.interval_seconds == MAX_COMMIT_INTERVAL_SECONDS
    sizer.record_commit(2.0)
    assert sizer.interval_seconds == MAX_COMMIT_INTERVAL_SECONDS / 2


def test_batch_shrinks_to_one_record_and_an_iteration_to_one_batch():
    sizer = AdaptiveBatchSizer(task_count=64)
    sizer.record_batch(sizer.batch_size, 3.0 * sizer.batch_size)
    assert (sizer.batch_size, sizer.max_batch_count) == (1, 1)
    for _ in range(10):
        sizer.record_batch(sizer.batch_size, 0.1)
    assert sizer.batch_size == 128
