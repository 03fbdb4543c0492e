"""Signs orders and writes them to a lane, as a core does."""

from typing import Any

from cabine.agents.contracts import topics
from cabine.config import lanes, registry
from cabine.config.settings import LaneSettings, Settings
from cabine.delivery import TIMEOUT_MS, Delivery
from cabine.errors import UserError
from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Transfer
from cabine.schemas import contract, orders
from cabine.streams import admin
from cabine.streams.topic import Output


def chosen_client(lane: LaneSettings, client_id: str | None) -> str:
    cores = lane.clients.keys() - {lane.conta_pi.str_gateway}
    if client_id is None and len(cores) == 1:
        [client_id] = cores
    if client_id not in lane.clients:
        raise UserError(f"choose one of the lane's clients with --client: {', '.join(lane.clients) or 'it has none'}")
    return client_id


class OrderSigner:
    def __init__(self, settings: Settings, ispb: str, client_id: str | None) -> None:
        """Signs with the client's last key, which during a rotation is the new one."""
        lane = settings.lanes[ispb]
        client_id = chosen_client(lane, client_id)
        self._ispb, self._client_id = ispb, client_id
        self._key_id, secret = list(lane.clients[client_id].keys.items())[-1]
        self._key = secret.read_key()
        own = topics.str_replies if client_id == lane.conta_pi.str_gateway else topics.orders
        self.topic = f"{lanes.prefix(ispb)}.{own.name}"

    def signed(self, order_id: str, transfer: Transfer, issued_at: Instant, context: Context | None = None) -> Output:
        value = orders.encode(orders.Order(self._ispb, self._client_id, order_id, issued_at, transfer, context))
        return self._output(topics.orders.name, order_id, value)

    def _output(self, name: str, key: str, value: bytes) -> Output:
        headers = orders.sign(value, self._client_id, self._key_id, self._key)
        return Output(f"{lanes.prefix(self._ispb)}.{name}", value, key.encode(), -1, headers)


class OrderClient(OrderSigner, Delivery):
    def __init__(self, settings: Settings, ispb: str, client_id: str | None, timeout_ms: int = TIMEOUT_MS) -> None:
        OrderSigner.__init__(self, settings, ispb, client_id)
        registry.connect(settings, lanes.prefix(ispb))
        cluster = lanes.cluster(settings)
        admin.describe(cluster, [self.topic])
        Delivery.__init__(self, cluster, self.topic, timeout_ms)

    def submit(self, order_id: str, transfer: Transfer, issued_at: Instant, context: Context | None = None) -> None:
        self.send(self.signed(order_id, transfer, issued_at, context))

    def write(self, name: str, key: str, record: dict[str, Any]) -> None:
        """To `instructions` or `str-replies`, which are signed as orders are."""
        value = contract(name).encode(record | {"lane": self._ispb, "client_id": self._client_id})
        self.send(self._output(name, key, value))
