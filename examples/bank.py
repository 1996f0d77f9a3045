"""Simulates a bank: fills `transactions` and `chargebacks` with half a year of synthetic history.

It does not depend on afstream. Usage: python examples/bank.py [BOOTSTRAP [TOPIC_PREFIX]]
"""

import json
import math
import random
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

TRANSACTION_COUNT, DAY_COUNT, SECONDS_PER_DAY = 60_000, 180, 86_400


def generate_history(now: float) -> Iterator[tuple[float, str, str, dict[str, Any]]]:
    """Yield (time, topic, key, value). Halfway through, fraud moves from travel to electronics."""
    rng = random.Random(1)
    for index in range(TRANSACTION_COUNT):
        created_at = now - DAY_COUNT * SECONDS_PER_DAY * (1 - index / TRANSACTION_COUNT)
        merchant = int(rng.paretovariate(0.4)) % 2000
        category = ("groceries", "fuel", "travel", "electronics")[merchant % 4]
        amount, online = round(rng.lognormvariate(3.5, 0.8), 2), rng.random() < 0.3
        country, age = rng.choices(["GB", "FR", "US"], [8, 1, 1])[0], rng.randrange(1500)
        is_targeted = category == ("travel" if index < TRANSACTION_COUNT / 2 else "electronics")
        fraud_logit = -5.5 + 2 * online + 2 * is_targeted + 1.5 * (country == "US") + amount / 80 - age / 700
        transaction = {
            "txn_id": f"t{index:06}",
            "created_at": datetime.fromtimestamp(created_at, UTC).isoformat(timespec="milliseconds"),
            "amount": amount,
            "online": online,
            "merchant": {"id": f"m{merchant}", "category": category},
            "card": {"token": f"c{rng.getrandbits(48):x}", "country": country, "age_days": age},
        }
        yield created_at, "transactions", f"m{merchant}", transaction
        reported_at = created_at + rng.triangular(1, 28, 7) * SECONDS_PER_DAY
        if rng.random() < 1 / (1 + math.exp(-fraud_logit)) and reported_at < now:
            chargeback = {"transaction": transaction["txn_id"], "reported_at": int(reported_at), "code": "10.4"}
            yield reported_at, "chargebacks", f"t{index:06}", chargeback


def main(bootstrap: str = "127.0.0.1:9092", prefix: str = "") -> None:
    admin = AdminClient({"bootstrap.servers": bootstrap})
    topics = [NewTopic(f"{prefix}transactions", 4), NewTopic(f"{prefix}chargebacks", 2)]
    for name, future in admin.create_topics(topics, request_timeout=15).items():
        try:
            future.result()
        except KafkaException as exception:
            exists = exception.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS
            sys.exit(f"{name} exists, and was not modified" if exists else exception.args[0].str())
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True})
    records = sorted(generate_history(time.time()), key=lambda record: record[0])
    for _, topic, key, value in records:
        producer.produce(prefix + topic, json.dumps(value), key)
    if producer.flush(60):
        sys.exit("not every record was sent")
    print(f"sent {TRANSACTION_COUNT:,} transactions and {len(records) - TRANSACTION_COUNT:,} chargebacks")


if __name__ == "__main__":
    main(*sys.argv[1:])
