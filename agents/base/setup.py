"""A lane's settings, as its stages need them. They hold no private key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cabine.agents.contracts.keys import order_key
from cabine.agents.contracts.records import AuthenticOrder
from cabine.pix.controls import Controls
from cabine.pix.facts import OrderReference
from cabine.pix.policy import Policy
from cabine.schemas import NotAvro, UnknownSchema, contract, orders
from cabine.spi.bucket import Rates
from cabine.spi.catalog import Catalog
from cabine.spi.messages.common import AnyType
from cabine.spi.signature import Trust
from cabine.streams.lane import Refused
from cabine.streams.topic import Record


@dataclass(frozen=True)
class ContaPi:
    """How the lane watches its Conta PI."""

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
    # That of our signing certificate, which may be renewed.
    certificate_id: Callable[[], str]
    # By message name. A message that is not here goes in its newest version.
    versions: Mapping[str, str]
    no_such_entry: tuple[str, ...]
    queries_per_second: float
    controls: Controls
    conta_pi: ContaPi = ContaPi()
    # The clients that act for one indirect participant alone, and the one that is the STR gateway.
    client_participants: Mapping[str, str] = field(default_factory=dict)
    str_gateway: str | None = None
    rates: Rates = field(default_factory=Rates)

    def version(self, kind: AnyType) -> str:
        """The version in which the lane sends that type of message."""
        return self.versions.get(kind.name, kind.versions[-1])

    def signed(self, record: Record, name: str) -> tuple[str, dict[str, Any]]:
        """A record of that contract, with its client. Raises `Refused` unless one of the lane's clients signed it."""
        value = record.value or b""
        if len(value) > orders.MAX_ORDER_BYTES:
            raise Refused("too_large", f"a record of {name} has at most {orders.MAX_ORDER_BYTES} bytes")
        client_id = orders.signer(value, record.headers, self.client_keys)
        if client_id is None:
            raise Refused("unauthenticated", "it is not signed with a key of one of this lane's clients")
        try:
            found = contract(name).decode(value)
        except NotAvro as error:
            raise Refused(
                "unknown_schema" if isinstance(error, UnknownSchema) else "not_an_order", str(error)
            ) from None
        if (found["lane"], found["client_id"]) != (self.policy.ispb, client_id):
            raise Refused("unauthenticated", "it is for another lane, or in another client's name")
        if (client_id == self.str_gateway) != (name == "str-replies"):
            raise Refused(
                "unauthenticated", "only the STR gateway's key signs `str-replies`, and it signs nothing else"
            )
        return client_id, found

    def authenticate(self, record: Record) -> tuple[str, AuthenticOrder]:
        """An order from `orders`, with its key."""
        order = orders.from_record(self.signed(record, "orders")[1])
        reference = OrderReference(order.client_id, order.order_id, order.issued_at)
        return order_key(order.client_id, order.order_id), AuthenticOrder(reference, order.transfer, order.context)
