"""Signs orders and writes them to a lane, as a core does."""

from typing import Any

from confluent_kafka import KafkaException

from cabine.agents.contracts import topics
from cabine.agents.contracts.keys import order_key
from cabine.config import lanes, registry
from cabine.config.settings import LaneSettings, Settings
from cabine.delivery import TIMEOUT_MS, Delivery
from cabine.errors import UserError
from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Transfer
from cabine.schemas import contract, orders
from cabine.streams import admin
from cabine.streams.errors import Misconfigured
from cabine.streams.topic import Output

# The producer chooses.
_ANY_PARTITION = -1


def chosen_client(lane_settings: LaneSettings, client_id: str | None) -> str:
    """The client that a command acts as. It may be left out if the lane has only one besides the STR's gateway."""
    clients = lane_settings.clients
    cores = clients.keys() - {lane_settings.conta_pi.str_gateway}
    if client_id is None and len(cores) == 1:
        [client_id] = cores
    if client_id not in clients:
        raise UserError(f"choose one of the lane's clients with --client: {', '.join(clients) or 'it has none'}")
    return client_id


def _stored_schema_ids(settings: Settings, ispb: str) -> dict[int, bytes]:
    """They are sealed, so a core that has none of the lane's keys has none."""
    try:
        return lanes.layout_of(lanes.declared(settings, ispb)).schema_ids
    except UserError, Misconfigured, KafkaException:
        return {}


class OrderSigner:
    """Signs as one client, with its active key."""

    def __init__(self, settings: Settings, ispb: str, client_id: str | None) -> None:
        lane_settings = settings.lanes[ispb]
        self._ispb = ispb
        self._client_id = chosen_client(lane_settings, client_id)
        client = lane_settings.clients[self._client_id]
        self._key_id = client.active or list(client.keys)[-1]
        self._key = client.keys[self._key_id].read_key()
        is_gateway = self._client_id == lane_settings.conta_pi.str_gateway
        own_topic = topics.str_replies if is_gateway else topics.orders
        self.topic = f"{lanes.prefix(ispb)}.{own_topic.name}"

    def signed(self, order_id: str, transfer: Transfer, issued_at: Instant, context: Context | None = None) -> Output:
        """Its key is intake's, so it lands on the partition that takes it in, and is spared a trip through Kafka."""
        order = orders.Order(
            lane=self._ispb,
            client_id=self._client_id,
            order_id=order_id,
            issued_at=issued_at,
            transfer=transfer,
            context=context,
        )
        return self._output(topics.orders.name, order_key(self._client_id, order_id), orders.encode(order))

    def _output(self, name: str, key: str, value: bytes) -> Output:
        return Output(
            topic=f"{lanes.prefix(self._ispb)}.{name}",
            value=value,
            key=key.encode(),
            partition=_ANY_PARTITION,
            headers=orders.sign(value, client_id=self._client_id, key_id=self._key_id, key=self._key),
        )


class OrderClient(OrderSigner, Delivery):
    def __init__(self, settings: Settings, ispb: str, client_id: str | None, timeout_ms: int = TIMEOUT_MS) -> None:
        OrderSigner.__init__(self, settings, ispb, client_id)
        cluster = lanes.cluster(settings)
        registry.connect(settings, lanes.prefix(ispb), stored_ids=lambda: _stored_schema_ids(settings, ispb))
        admin.describe(cluster, [self.topic])
        Delivery.__init__(self, cluster, self.topic, timeout_ms)

    def submit(self, order_id: str, transfer: Transfer, issued_at: Instant, context: Context | None = None) -> None:
        self.send(self.signed(order_id, transfer, issued_at, context))

    def write(self, name: str, key: str, record: dict[str, Any]) -> None:
        """Writes to `instructions` or `str-replies`, which are signed as orders are."""
        value = contract(name).encode(record | {"lane": self._ispb, "client_id": self._client_id})
        self.send(self._output(name, key, value))
