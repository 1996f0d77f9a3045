"""A hand-written loop with River. Models and pending events are in memory only, and a crash loses them."""

from collections import defaultdict

from confluent_kafka import Message, Producer
from river_model import Model, decode
from transactions import run_transaction_loop

models: dict[bytes, Model] = defaultdict(Model)
pending_events: dict[int, dict[int, float]] = {}
early_labels: dict[int, int] = {}


def process_batch(features: list[Message], labels: list[Message], producer: Producer, topic: str) -> None:
    for message in features:
        key, event = message.key(), decode(message.value())
        model = models[key]
        scaled = model.scale_features(event.x)
        producer.produce(topic, model.predict_event(event, key, scaled), key)
        if event.id in early_labels:
            model.learn_event(scaled, early_labels.pop(event.id))
        else:
            pending_events[event.id] = scaled
    for message in labels:
        label = decode(message.value())
        if label.id in pending_events:
            models[message.key()].learn_event(pending_events.pop(label.id), label.y)
        else:
            early_labels[label.id] = label.y


run_transaction_loop(process_batch)
