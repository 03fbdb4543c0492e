"""Intake: authenticates an order, absorbs its repeats, mints its id and checks it."""

import re
from hashlib import sha256
from urllib.parse import quote

from msgspec import msgpack
from msgspec.structs import replace

from agents import topics
from agents.records import AuthenticOrder, OperationForgotten
from agents.stage import Stage
from pix import ids, rules
from pix.codes import Rejection, invalid
from pix.facts import Ordered, OrderReference
from pix.policy import CLOCK_SKEW_MS
from pix.transfers import Payment, Return, Transfer, key_of
from schemas import NotAvro, orders
from spi.messages import pacs008
from streams.lane import Refused
from streams.topic import Record
from tables.rows import OrderRow

_ORDER_ID = re.compile(r"[ -~]{1,128}")


def order_key(order: OrderReference) -> str:
    return f"{order.client_id}:{quote(order.order_id, safe='')}"


class Intake(Stage):
    def authenticate(self, _: str, record: Record) -> None:
        """What fails here is parked, and never rejected: the core would release the hold of a real order."""
        value = record.value or b""
        if len(value) > orders.MAX_ORDER_BYTES:
            raise Refused("too_large", f"an order has at most {orders.MAX_ORDER_BYTES} bytes")
        client_id = orders.signer(value, record.headers, self.setup.client_keys)
        if client_id is None:
            raise Refused("unauthenticated", "the order is not signed with a key of one of this lane's clients")
        try:
            order = orders.decode(value)
        except NotAvro as error:
            raise Refused("not_an_order", str(error)) from None
        if (order.lane, order.client_id) != (self.policy.ispb, client_id):
            raise Refused("unauthenticated", "the order is for another lane, or in another client's name")
        reference = OrderReference(client_id, order.order_id, order.issued_at)
        self.emit(topics.intake, order_key(reference), AuthenticOrder(reference, order.transfer))

    def handle(self, key: str, record: topics.IntakeInput) -> None:
        row = self.tables.orders.find(key)
        if isinstance(record, OperationForgotten):
            if row is not None:
                self.tables.orders[key] = replace(row, forgotten=True)
            return

        issued_at = record.order.issued_at
        if abs(self.now - issued_at) >= self.timing.retention_ms:
            raise Refused("too_old", "issued_at is further from now than orders are remembered; it is in milliseconds")
        digest = sha256(msgpack.encode(record.transfer)).digest()[:16]
        if row is None:
            self.tables.orders[key] = OrderRow(digest, issued_at)
            self._admit(key, record)
        elif row.body_digest != digest:
            raise Refused("order_id_reused", "the client has already used this order id, for another body")
        elif issued_at > row.issued_at:
            self.tables.orders[key] = replace(row, issued_at=issued_at)

    def _admit(self, key: str, record: AuthenticOrder) -> None:
        # Derived from the order and not drawn at random, so a transaction that aborts and runs again gives the same id.
        entropy = self.processor.lane.seals.derive("operation id", key.encode())
        order, prefix = record.order, "D" if isinstance(record.transfer, Return) else "E"
        minted_id = ids.mint_operation_id(prefix, self.policy.ispb, order.issued_at, entropy)
        transfer = rules.completed(record.transfer, minted_id, order.issued_at, self.policy)
        fault = self._fault(order, transfer)
        # An invalid payment does not use up an EndToEndId that it supplied, which may not even be one.
        if fault and (isinstance(transfer, Payment) or not ids.END_TO_END_ID.fullmatch(transfer.end_to_end_id)):
            transfer = replace(transfer, end_to_end_id="E" + minted_id[1:])
        self.emit(topics.operations, key_of(transfer), Ordered(order, transfer, minted_id, fault))

    def _fault(self, order: OrderReference, transfer: Transfer) -> Rejection | None:
        if not _ORDER_ID.fullmatch(order.order_id):
            return invalid("order_id", "must be 1 to 128 printable ASCII characters")
        if order.issued_at > self.now + CLOCK_SKEW_MS:
            return invalid("issued_at", "is in the future: check the core's clock", "DT02")
        if isinstance(transfer, Payment):
            if transfer.priority == "PAGAGD":
                return invalid("priority", "PAGAGD needs the secondary channel, which this lane does not have")
            if transfer.root_id and not pacs008.TYPE.has("root_id", self.setup.version(pacs008.TYPE)):
                return invalid("root_id", "is not in the version of pacs.008 that this lane sends")
        return rules.first_fault(transfer, self.now, self.policy)
