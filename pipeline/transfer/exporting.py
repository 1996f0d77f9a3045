"""Exports models from an app's checkpoints. The app's workers may be running."""

from collections.abc import Collection

from operators.errors import UserError
from operators.inference.model_file_contents import ModelFile
from operators.inference.trained_model import TrainedModel
from operators.model import Model
from operators.processor.model_export import export_models, select_models_for_keys
from operators.serde.keys import format_key
from pipeline.kafka import clients
from pipeline.kafka.topics import Topics, fetch_partition_counts
from pipeline.runtime.restore import restore_running_task
from pipeline.settings import ConnectionConfig


def export_app_models(
    connection: ConnectionConfig, spec: str | None, keys: Collection[bytes], include_shared: bool
) -> ModelFile:
    """Export the challenger `spec`, or the champion if `spec` is None.

    `keys` and `include_shared` select the trained models. If neither is set, all are exported.
    """
    admin, state_topic = clients.create_admin_client(connection), Topics.from_connection(connection).state
    partition_count = fetch_partition_counts(admin, (state_topic,)).get(state_topic, 0)
    model = Model.parse(spec) if spec else None
    predictor, features_topic = None, None
    selected: list[TrainedModel] = []
    thresholds: dict[int, float] = {}
    for partition in range(partition_count):
        if (restored := restore_running_task(connection, admin, partition)) is None:
            continue
        predictor, trained_models = export_models(restored.processor, model, partition)
        model, features_topic = predictor.model, restored.immutable_config["features-topic"]
        if predictor.threshold is not None:
            thresholds[partition] = predictor.threshold
        if include_shared:
            selected += [trained for trained in trained_models if trained.key is None]
        elif not keys:
            selected += trained_models
        selected += select_models_for_keys(keys, trained_models)
    if predictor is None:
        raise UserError(f"there is no checkpoint in {state_topic}: check --app, and that a worker has run")
    if unknown_keys := set(keys) - {trained.key for trained in selected}:
        raise UserError(f"{connection.app} has no trained model for the key {format_key(min(unknown_keys))!r}")
    if not selected:
        raise UserError(f"{connection.app} has no matching trained model: see afstream status")
    return ModelFile(
        predictor, selected, topic=features_topic, partition_count=partition_count, partition_thresholds=thresholds
    )
