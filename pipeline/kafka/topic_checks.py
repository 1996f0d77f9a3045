"""Fail-fast checks for missing ACLs, deleted topics, and a state topic that would lose checkpoints."""

import time

from confluent_kafka.admin import AclOperation, AdminClient, ConfigResource

from operators.errors import UserError
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics, fetch_authorized_operations, fetch_partition_counts

_METADATA_ATTEMPTS = 5


def check_acls(client: AdminClient, topics: Topics) -> None:
    """Check ACLs at start-up: a missing one would otherwise surface only at the first alert or restore."""
    required = {name: [AclOperation.READ if name in topics.inputs else AclOperation.WRITE] for name in topics.all}
    required[topics.state] += [AclOperation.READ, AclOperation.DESCRIBE_CONFIGS]
    missing = [
        f"{operation.name.title().replace('_', '')} on {name}"
        for name, authorized in fetch_authorized_operations(client, topics.all).items()
        for operation in required[name]
        if operation not in authorized
    ]
    if missing:
        raise UserError(f"this user lacks {', '.join(missing)}{clients.ACL_HINT}")


def check_not_deleted(client: AdminClient, topics: Topics) -> None:
    """Raise for a missing topic, on which clients would block forever. Retry, since metadata may be stale."""
    for _ in range(_METADATA_ATTEMPTS):
        if not (missing := set(topics.all) - fetch_partition_counts(client, topics.all).keys()):
            return
        time.sleep(0.5)
    raise UserError(
        f"{min(missing)} has been deleted, or this user may not describe it. Restart the worker: it creates "
        "the topic, and for an input or the state topic, reports how to recover"
    )


def check_state_topic(client: AdminClient, topics: Topics) -> None:
    """Require `cleanup.policy=compact`: retention would delete the checkpoint."""
    resource = ConfigResource("topic", topics.state)
    configs = clients.await_admin_results(
        lambda: client.describe_configs([resource], request_timeout=clients.REQUEST_TIMEOUT_SECONDS)
    )
    policy = configs[resource]["cleanup.policy"].value
    if policy != "compact":
        raise UserError(f"{topics.state} has cleanup.policy={policy}, which deletes checkpoints: set it to compact")
