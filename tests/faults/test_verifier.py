"""The verifier accepts a correct run, and detects each injected bug."""

from dataclasses import replace

import numpy as np
import pytest

from operators.columnar.batches import NO_TIME
from operators.event_time.input_merger import InputMerger
from operators.event_time.merge import FEATURES_DRAINED, IS_TIME_SUSPECT
from operators.features.deserializer import RecordDeserializer
from operators.processor.model_export import export_models, get_feature_form, get_label_counts
from operators.processor.model_import import PartitionImport, import_models
from operators.processor.partition_processor import PartitionProcessor
from pipeline.kafka import clients
from pipeline.runtime import restore
from pipeline.runtime.transaction import TransactionalProducer
from tests.faults.history import LABEL_WAIT
from tests.faults.patches import create_timeout_error, intercept_producers
from tests.faults.untidy_input import UntidyInput
from tests.faults.untidy_verifier import UntidyPartitionVerifier
from tests.faults.verifier import find_violations
from tests.support.processor import SECOND


def fail_one_commit(patch):
    """Fail the first commit past the middle of the features, which forces a restore."""
    has_failed = False

    def before_call(method_name, arguments, _):
        nonlocal has_failed
        if method_name == "send_offsets_to_transaction" and arguments[0][0].offset > 2000 and not has_failed:
            has_failed = True
            raise create_timeout_error()

    intercept_producers(patch, before_call)


def transform_results(patch, transform):
    process_batch = PartitionProcessor.process_batch

    def process_and_transform(self, batch):
        entry, result = process_batch(self, batch)
        return entry, transform(result)

    patch(PartitionProcessor, "process_batch", process_and_transform)


def transform_restored_models(patch, transform_state=np.copy, label_count_factor=1):
    restore_checkpoint = restore.restore_checkpoint

    def restore_and_transform(*arguments):
        if restored := restore_checkpoint(*arguments):
            processor = restored.processor
            predictor, trained_models = export_models(processor)
            models = {trained.key: replace(trained, state=transform_state(trained.state)) for trained in trained_models}
            label_counts = {key: label_count_factor * count for key, count in get_label_counts(processor).items()}
            partition_import = PartitionImport(shared=models.pop(None, None), keyed=models, label_counts=label_counts)
            import_models(processor, predictor.model, get_feature_form(processor), partition_import, True)
        return restored

    patch(restore, "restore_checkpoint", restore_and_transform)
    fail_one_commit(patch)


def send_predictions_outside_transaction(patch):
    """This gives at-least-once delivery."""
    initialize, send_records = TransactionalProducer.__init__, TransactionalProducer.send_records
    create_producer = clients.create_producer

    def initialize_with_plain_producer(self, connection, *arguments):
        initialize(self, connection, *arguments)
        self.plain_producer = create_producer(connection)

    def send_immediately(self, topic, partition, keys, values):
        if not topic.endswith(".predictions"):
            return send_records(self, topic, partition, keys, values)
        for key, value in zip(keys, values, strict=True):
            self.plain_producer.produce(topic, value, key, partition)
        return self.plain_producer.flush(30)

    patch(TransactionalProducer, "__init__", initialize_with_plain_producer)
    patch(TransactionalProducer, "send_records", send_immediately)
    fail_one_commit(patch)


def count_labels_twice_on_restore(patch):
    transform_restored_models(patch, label_count_factor=2)


def learn_labels_a_second_early(patch):
    deserialize_labels = RecordDeserializer.deserialize_labels

    def deserialize_and_shift(*arguments):
        labels = deserialize_labels(*arguments)
        return replace(labels, ts=np.where(labels.ts == NO_TIME, NO_TIME, labels.ts - SECOND))

    patch(RecordDeserializer, "deserialize_labels", deserialize_and_shift)


def drop_dead_letters(patch):
    transform_results(patch, lambda result: replace(result, dead_letters=[]))


def round_models_on_restore(patch):
    transform_restored_models(patch, transform_state=lambda state: state.round(6))


def test_correct_run_has_no_violations_and_covers_every_outcome(baseline, replica):
    assert find_violations(replica.run_worker(label_wait=LABEL_WAIT), baseline) == []
    outcomes = {name for name, count in replica.fetch_counts().items() if count}
    assert outcomes >= {"learnt", "expired", "late", "waiting", "orphaned", "conflicting", "duplicate_labels"}
    assert outcomes >= {"duplicate_features", "malformed_features", "malformed_labels"}


@pytest.mark.parametrize(
    ("inject_bug", "expected_prefix"),
    [
        (send_predictions_outside_transaction, "predictions:"),
        (count_labels_twice_on_restore, "learnt:"),
        (learn_labels_a_second_early, "leak:"),
        (drop_dead_letters, "outcomes:"),
        (round_models_on_restore, "baseline: the snapshot"),
    ],
)
def test_injected_bug_is_detected(baseline, replica, inject_bug, expected_prefix):
    with pytest.MonkeyPatch.context() as monkeypatch:
        inject_bug(monkeypatch.setattr)
        replica.run_worker(label_wait=LABEL_WAIT, runtime={"batch_size": 200})
    violations = find_violations(replica, baseline)
    assert any(violation.startswith(expected_prefix) for violation in violations), violations


def learn_labels_as_soon_as_merged(batch):
    """A label that is out of order is merged before the features reach its time."""
    return replace(batch, record_flags=batch.record_flags | FEATURES_DRAINED)


def expire_events_by_feature_time(batch):
    return replace(batch, expiry_times=batch.feature_times)


def omit_suspect_time_counts(batch):
    return replace(batch, record_flags=batch.record_flags & ~np.uint8(IS_TIME_SUSPECT))


@pytest.mark.parametrize(
    ("seed", "transform_batch", "expected_prefix"),
    [
        (7, learn_labels_as_soon_as_merged, "leak:"),
        (11, expire_events_by_feature_time, "joined:"),
        (14, omit_suspect_time_counts, "uncounted:"),
    ],
)
def test_injected_event_time_bug_is_detected(harness, monkeypatch, seed, transform_batch, expected_prefix):
    take_batch = InputMerger.take_batch
    monkeypatch.setattr(
        InputMerger, "take_batch", lambda *args: (batch := take_batch(*args)) and transform_batch(batch)
    )
    untidy_input = UntidyInput(harness, seed, partition_count=1).create_topics()
    while untidy_input.pending_deliveries:
        untidy_input.send_delivery()
        harness.run_worker(**untidy_input.settings)
    violations = find_violations(harness, verifier_type=UntidyPartitionVerifier)
    assert {violation.split()[0] for violation in violations} == {expected_prefix}
