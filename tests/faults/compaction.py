"""Makes the broker compact a state topic during a test."""

import time

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from pipeline.kafka import clients
from tests.faults.verifier import read_committed_records
from tests.support.app import wait_until


def enable_eager_compaction(app, segment_ms=500, dirty_ratio=0.01):
    settings = {"segment.ms": segment_ms, "min.cleanable.dirty.ratio": dirty_ratio, "delete.retention.ms": 1000}
    entries = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET) for name, value in settings.items()
    ]
    resource = ConfigResource("topic", app.topics.state, incremental_configs=entries)
    app.admin.incremental_alter_configs([resource])[resource].result()


def compact_after_aborted_transaction(app):
    """Append aborted records to state partition 0, and wait until each key has only one committed value."""
    producer = clients.create_producer(app.connection, transactional_id=f"{app.name}-aborter")
    producer.init_transactions(60)

    def is_compacted():
        # The log cleaner skips the active segment, and only a write after segment.ms rolls it.
        time.sleep(0.55)
        producer.begin_transaction()
        for key in (b"manifest", *(b"%d" % index for index in range(50))):
            producer.produce(app.topics.state, b"invalid" * 1000, key, 0)
        producer.flush(30)
        producer.abort_transaction(60)
        keys = [record.key() for record in read_committed_records(app, "state", 0)]
        return len(keys) == len(set(keys))

    wait_until(is_compacted, 180)
