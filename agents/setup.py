"""A lane's settings, as its stages need them. They hold no private key."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from agents.records import AuthenticOrder
from pix.controls import Controls
from pix.facts import OrderReference
from pix.policy import Policy
from schemas import NotAvro, orders
from spi.catalog import Catalog
from spi.messages.common import AnyType
from spi.signature import Trust
from streams.lane import Refused
from streams.topic import Record


def order_key(client_id: str, order_id: str) -> str:
    return f"{client_id}:{quote(order_id, safe='')}"


@dataclass(frozen=True)
class ContaPi:
    balance_every_ms: int | None = None
    low_balance_cents: int = 0
    # How long after midnight in Brasília to fetch the statement of the day before, if at all.
    statement_after_ms: int | None = None


@dataclass(frozen=True)
class Setup:
    policy: Policy
    client_keys: Mapping[tuple[str, str], bytes]
    trust: Trust
    catalog: Catalog | None
    certificate_id: str
    # By message name. A message that is not here goes in its newest version.
    versions: Mapping[str, str]
    no_such_entry: tuple[str, ...]
    queries_per_second: float
    controls: Controls
    conta_pi: ContaPi = ContaPi()

    def version(self, kind: AnyType) -> str:
        return self.versions.get(kind.name, kind.versions[-1])

    def authenticate(self, record: Record) -> tuple[str, AuthenticOrder]:
        """An order from `orders`, with its key. Raises `Refused` unless one of the lane's clients signed it."""
        value = record.value or b""
        if len(value) > orders.MAX_ORDER_BYTES:
            raise Refused("too_large", f"an order has at most {orders.MAX_ORDER_BYTES} bytes")
        client_id = orders.signer(value, record.headers, self.client_keys)
        if client_id is None:
            raise Refused("unauthenticated", "the order is not signed with a key of one of this lane's clients")
        try:
            order = orders.decode(value)
        except NotAvro as error:
            raise Refused("not_an_order", str(error)) from None
        if (order.lane, order.client_id) != (self.policy.ispb, client_id):
            raise Refused("unauthenticated", "the order is for another lane, or in another client's name")
        reference = OrderReference(client_id, order.order_id, order.issued_at)
        return order_key(client_id, order.order_id), AuthenticOrder(reference, order.transfer, order.context)
