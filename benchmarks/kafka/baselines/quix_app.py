# /// script
# requires-python = "==3.14.*"  # Quix Streams pins a confluent-kafka release that has no wheel for 3.15.
# dependencies = ["quixstreams>=3.28.2,<4", "river>=0.28", "msgspec>=0.23"]
# ///
"""Quix Streams with River. Pending events are in its state store; models are not checkpointed."""

import sys
from collections import defaultdict

from quixstreams import Application, State
from river_model import Model, decode

models: dict[bytes, Model] = defaultdict(Model)


def process_record(value: bytes, key: bytes, _timestamp: int, _headers: object, state: State) -> bytes | None:
    """Keep the first of an event's two records in the state store until the second arrives."""
    event, model = decode(value), models[key]
    name = str(event.id)
    counterpart = state.get(name)
    if counterpart is not None:
        state.delete(name)
    if event.x is None:
        if counterpart is None:
            state.set(name, event.y)
        else:
            model.learn_event(dict(enumerate(counterpart)), event.y)
        return None
    scaled = model.scale_features(event.x)
    prediction = model.predict_event(event, key, scaled)
    if counterpart is None:
        state.set(name, list(scaled.values()))
    else:
        model.learn_event(scaled, counterpart)
    return prediction


bootstrap, source, app_name = sys.argv[1:]
app = Application(
    broker_address=bootstrap,
    consumer_group=app_name,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1.0,
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    producer_extra_config={"linger.ms": 20, "retry.backoff.ms": 10},
    loglevel="WARNING",
)
features, labels = (
    app.dataframe(app.topic(f"{source}.{kind}", value_deserializer="bytes")) for kind in ("features", "labels")
)
predictions = features.concat(labels).apply(process_record, stateful=True, metadata=True).filter(bool)
predictions.to_topic(app.topic(f"{app_name}.predictions", value_serializer="bytes"))
app.run()
