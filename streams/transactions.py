"""A transactional producer that outlives Kafka's memory of its id."""

from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException, Producer

from cabine.streams.cluster import TRANSACTION_TIMEOUT_MS
from cabine.streams.lane import Lane
from cabine.streams.layout import LAYOUT

# The broker's word for an id that it has forgotten, and librdkafka's for a record produced after that.
_EXPIRED = (KafkaError.INVALID_PRODUCER_ID_MAPPING, KafkaError._STATE)


class Transactor:
    def __init__(
        self,
        lane: Lane,
        name: str,
        timeout_ms: int = TRANSACTION_TIMEOUT_MS,
        on_reconnected: Callable[[], None] = lambda: None,
    ) -> None:
        """Fences whoever had that name before, and settles any transaction that it left open."""
        self._lane = lane
        self._name = name
        self._timeout_ms = timeout_ms
        self._on_reconnected = on_reconnected
        self._connect()

    def run[R](self, transaction: Callable[[Producer], R]) -> R:
        """Calls `transaction`, which begins one and ends it.

        Kafka forgets an id after a week without use, as a standby's is. It then refuses the transaction from its
        start, so nothing has been written, and it can be run again.
        """
        try:
            return transaction(self.producer)
        except KafkaException as error:
            if error.args[0].code() not in _EXPIRED:
                raise
        self._connect()
        self._on_reconnected()
        return transaction(self.producer)

    def _connect(self) -> None:
        lane = self._lane
        settings = lane.cluster.transactional_producer(lane.group(self._name))
        self.producer = Producer(settings | {"transaction.timeout.ms": self._timeout_ms})
        # Connects now. Otherwise librdkafka looks for its coordinator only half a second later.
        self.producer.list_topics(lane.name(LAYOUT), 60)
        self.producer.init_transactions(60)
