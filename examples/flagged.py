"""Prints the precision of the flags. Usage: python examples/flagged.py [BOOTSTRAP [TOPIC_PREFIX]]"""

import json
import sys
from collections.abc import Iterator
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition


def read_topic(bootstrap: str, topic: str) -> Iterator[dict[str, Any]]:
    """Use `read_committed`, which skips the aborted transactions of a crashed worker."""
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            "group.id": "flagged",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
        }
    )
    unread_partitions = set(consumer.list_topics(topic, timeout=15).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread_partitions])
    while unread_partitions:
        for record in consumer.consume(1000, 0.1):
            if not record.error():
                yield json.loads(record.value())
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unread_partitions.discard(record.partition())
            else:
                raise KafkaException(record.error())
    consumer.close()


def main(bootstrap: str = "127.0.0.1:9092", prefix: str = "") -> None:
    fraud_ids = {chargeback["transaction"] for chargeback in read_topic(bootstrap, f"{prefix}chargebacks")}
    predictions = read_topic(bootstrap, f"{prefix}fraud.predictions")
    scored = [prediction for prediction in predictions if prediction["score"] is not None]
    flagged = {prediction["id"] for prediction in scored if prediction["y"] == "fraud"}
    base_rate = sum(prediction["id"] in fraud_ids for prediction in scored) / len(scored)
    print(f"{len(scored):,} transactions scored, of which {base_rate:.1%} were charged back")
    precision = len(flagged & fraud_ids) / len(flagged)
    print(f"{len(flagged):,} flagged, of which {precision:.1%} were charged back")


if __name__ == "__main__":
    main(*sys.argv[1:])
