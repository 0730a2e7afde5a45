"""Decodes every topic of a connector, and compares the fold of `sales` with the table.

Usage: python -m consumers.client TOPIC_PREFIX DATABASE
"""

import csv
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

Row = tuple[str, ...]
PATIENCE_SECONDS = 60


def values(
    consumer: Consumer, deserialize: AvroDeserializer, topic: str, partitions: list[int]
) -> Iterator[Any]:
    """The topic's values, without tombstones. Keys are decoded too."""
    consumer.assign(
        [TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions]
    )
    unfinished = set(partitions)
    while unfinished:
        record = consumer.poll(PATIENCE_SECONDS)
        if record is None:
            sys.exit(f"error: Kafka stopped sending {topic}")
        if error := record.error():
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            unfinished -= {record.partition()}
            continue
        deserialize(record.key(), SerializationContext(topic, MessageField.KEY))
        if value := deserialize(
            record.value(), SerializationContext(topic, MessageField.VALUE)
        ):
            yield value


def as_text(sale: dict[str, Any]) -> Row:
    day = date(1970, 1, 1) + timedelta(days=sale["day"])
    sold_at = datetime(1970, 1, 1) + timedelta(microseconds=sale["sold_at"])
    till = "" if sale["till"] is None else str(sale["till"])
    return (
        till,
        sale["item"],
        str(sale["amount"]),
        str(day),
        sold_at.isoformat(" ", "microseconds"),
    )


def table(database: str) -> Counter[Row]:
    query = "SELECT till, item, amount, day, to_char(sold_at, 'YYYY-MM-DD HH24:MI:SS.US') FROM sales"
    text = subprocess.check_output(
        ["psql", "-Xt", "--csv", "-d", database, "-c", query], text=True
    )
    return Counter(map(tuple, csv.reader(text.splitlines())))


def compare(events: list[Any], rows: Counter[Row]) -> None:
    folded: Counter[Row] = Counter()
    for event in events:
        if event["before"]:
            before = as_text(event["before"])
            if folded[before] == 0:
                sys.exit(
                    f"error: the topic removes a row that it does not hold: {before}"
                )
            folded[before] -= 1
        if event["after"]:
            folded[as_text(event["after"])] += 1
    if +folded != rows:
        sys.exit(
            f"error: the topic lacks {(rows - folded).total()} rows, and has {(folded - rows).total()} too many"
        )
    read_until = max(event["ts_us"] for event in events if event["op"] == "r")
    meanwhile = Counter(
        event["op"]
        for event in events
        if event["op"] != "r" and event["ts_us"] < read_until
    )
    if meanwhile.keys() != {"c", "u", "d"}:
        sys.exit(
            f"error: the snapshot did not run under writes; beside it went only {dict(meanwhile)}"
        )
    print(
        f"sales folds to its {rows.total()} rows; {meanwhile.total()} changes went out during the snapshot"
    )


def main(prefix: str, database: str) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"],
            "group.id": prefix,
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 20,
        }
    )
    deserialize = AvroDeserializer(
        SchemaRegistryClient({"url": os.environ["SCHEMA_REGISTRY_URL"]})
    )
    topics = {
        name: list(values(consumer, deserialize, name, list(topic.partitions)))
        for name, topic in consumer.list_topics(timeout=PATIENCE_SECONDS).topics.items()
        if name.startswith(f"{prefix}.") or name.endswith(f".{prefix}")
    }
    consumer.close()
    print(f"decoded {sum(map(len, topics.values()))} events of {len(topics)} topics")
    compare(topics[f"{prefix}.public.sales"], table(database))


if __name__ == "__main__":
    main(*sys.argv[1:])
