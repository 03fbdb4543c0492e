"""Writes records from a command, and says if Kafka may lack any."""

from confluent_kafka import KafkaError, Message, Producer

from cabine.errors import UserError
from cabine.streams.cluster import Cluster
from cabine.streams.commit import produce
from cabine.streams.reading import Place
from cabine.streams.topic import Output

TIMEOUT_MS = 60_000


class Delivery:
    """A producer that keeps count of what Kafka has taken, and of what it has not."""

    def __init__(self, cluster: Cluster, topic: str, timeout_ms: int = TIMEOUT_MS) -> None:
        self.producer = Producer(cluster.producer() | {"delivery.timeout.ms": timeout_ms})
        # Connects now. Left to the first record, getting a producer id takes librdkafka half a second.
        self.producer.list_topics(topic, TIMEOUT_MS / 1000)
        self._failures: list[KafkaError] = []
        # Past the last record that Kafka has taken, in each partition.
        self.ends: dict[Place, int] = {}

    def send(self, output: Output) -> None:
        produce(self.producer, output, self._delivered)
        self.producer.poll(0)

    def flush(self) -> None:
        """Returns once Kafka has every record."""
        self.producer.flush()
        if self._failures:
            raise UserError(
                f"Kafka may not have {len(self._failures)} of the records ({self._failures[0].str()}). "
                "Send them all again: none ever counts twice"
            )

    def close(self) -> None:
        self.producer.purge()
        self.producer.flush(0)

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            place = message.topic() or "", message.partition() or 0
            self.ends[place] = (message.offset() or 0) + 1
        else:
            self._failures.append(error)
