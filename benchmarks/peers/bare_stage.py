"""On confluent-kafka and rocksdict alone, with Cabine's settings for both: the least that such a stage can cost."""

import os
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from cabine.streams.cluster import Cluster
from cabine.streams.disk import RocksDisk
from cabine.streams.state import Rows

prefix, source, output = (os.environ[name] for name in ("PREFIX", "INPUT", "OUTPUT"))
cluster, disk, log = Cluster(os.environ["BOOTSTRAP"]), RocksDisk(Path(os.environ["STATE"])), f"{prefix}.log"
producer, consumer = Producer(cluster.transactional_producer(prefix)), Consumer(cluster.consumer(prefix))
producer.init_transactions(60)
consumer.assign([TopicPartition(source, 0, OFFSET_BEGINNING)])
while True:
    if messages := consumer.consume(2000, 0.1):
        rows: Rows = {}
        producer.begin_transaction()
        for message in messages:
            key, value = message.key() or b"", message.value()
            disk.get(key)
            rows[key] = value
            producer.produce(log, value, key, 0)
            producer.produce(output, value, key, 0)
        position = TopicPartition(source, 0, (messages[-1].offset() or 0) + 1)
        producer.send_offsets_to_transaction([position], consumer.consumer_group_metadata())
        producer.commit_transaction()
        disk.write(rows, 0, 0)
