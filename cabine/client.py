"""Signs orders and writes them to a lane, as a core does."""

from typing import Any

from confluent_kafka import KafkaError, Message, Producer

from agents import topics
from cabine import lanes, registry
from cabine.errors import UserError
from cabine.settings import Settings
from pix.time import Instant
from pix.transfers import Context, Transfer
from schemas import contract, orders
from streams import admin
from streams.commit import produce
from streams.topic import Output

_DELIVERY_TIMEOUT_MS = 60_000


class OrderSigner:
    def __init__(self, settings: Settings, ispb: str, client_id: str | None) -> None:
        """Signs with the client's last key, which during a rotation is the new one."""
        clients = settings.lanes[ispb].clients
        cores = clients.keys() - {settings.lanes[ispb].conta_pi.str_gateway}
        if client_id is None and len(cores) == 1:
            [client_id] = cores
        if client_id not in clients:
            raise UserError(f"choose one of the lane's clients with --client: {', '.join(clients) or 'it has none'}")
        self._ispb, self._client_id = ispb, client_id
        self._key_id, secret = list(clients[client_id].keys.items())[-1]
        self._key = secret.read_key()
        self.topic = f"{lanes.prefix(ispb)}.{topics.orders.name}"

    def signed(self, order_id: str, transfer: Transfer, issued_at: Instant, context: Context | None = None) -> Output:
        value = orders.encode(orders.Order(self._ispb, self._client_id, order_id, issued_at, transfer, context))
        return self._output(topics.orders.name, order_id, value)

    def _output(self, name: str, key: str, value: bytes) -> Output:
        headers = orders.sign(value, self._client_id, self._key_id, self._key)
        return Output(f"{lanes.prefix(self._ispb)}.{name}", value, key.encode(), -1, headers)


class OrderClient(OrderSigner):
    def __init__(self, settings: Settings, ispb: str, client_id: str | None) -> None:
        super().__init__(settings, ispb, client_id)
        registry.connect(settings, lanes.prefix(ispb))
        cluster = lanes.cluster(settings)
        admin.describe(cluster, [self.topic])
        self.producer = Producer(cluster.producer() | {"delivery.timeout.ms": _DELIVERY_TIMEOUT_MS})
        # Connects now. Left to the first order, getting a producer id takes librdkafka half a second.
        self.producer.list_topics(self.topic, _DELIVERY_TIMEOUT_MS / 1000)
        self._failures: list[KafkaError] = []

    def submit(self, order_id: str, transfer: Transfer, issued_at: Instant, context: Context | None = None) -> None:
        produce(self.producer, self.signed(order_id, transfer, issued_at, context), self._delivered)
        self.producer.poll(0)

    def write(self, name: str, key: str, record: dict[str, Any]) -> None:
        """To `instructions` or `str-replies`, which are signed as orders are."""
        value = contract(name).encode(record | {"lane": self._ispb, "client_id": self._client_id})
        produce(self.producer, self._output(name, key, value), self._delivered)
        self.producer.poll(0)

    def flush(self) -> None:
        """Returns once Kafka has every order."""
        self.producer.flush()
        if self._failures:
            raise UserError(
                f"Kafka may not have {len(self._failures)} of the orders ({self._failures[0].str()}). "
                "Send them all again: an order id never pays twice"
            )

    def close(self) -> None:
        self.producer.purge()
        self.producer.flush(0)

    def _delivered(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self._failures.append(error)
