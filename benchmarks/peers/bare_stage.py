"""On confluent-kafka and rocksdict alone, with Cabine's settings for both: the least that such a stage can cost."""

import os
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from cabine.streams.cluster import Cluster
from cabine.streams.disk import RocksDisk
from cabine.streams.rows import Rows

prefix = os.environ["PREFIX"]
source = os.environ["INPUT"]
output = os.environ["OUTPUT"]
log = f"{prefix}.log"
cluster = Cluster(os.environ["BOOTSTRAP"])
disk = RocksDisk(Path(os.environ["STATE"]))
producer = Producer(cluster.transactional_producer(prefix))
consumer = Consumer(cluster.consumer(prefix))
producer.init_transactions(60)
consumer.assign([TopicPartition(source, 0, OFFSET_BEGINNING)])
while True:
    if messages := consumer.consume(2000, 0.1):
        rows: Rows = {}
        producer.begin_transaction()
        for message in messages:
            key = message.key() or b""
            value = message.value()
            disk.get(key)
            rows[key] = value
            producer.produce(log, value, key, 0)
            producer.produce(output, value, key, 0)
        position = TopicPartition(source, 0, (messages[-1].offset() or 0) + 1)
        producer.send_offsets_to_transaction([position], consumer.consumer_group_metadata())
        producer.commit_transaction()
        disk.write(rows, 0, 0)
