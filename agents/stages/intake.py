"""Intake: authenticates an order, absorbs its repeats, mints its id and checks it."""

import re
from hashlib import sha256

from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.agents.contracts.records import AuthenticOrder, OperationForgotten, OrderImported
from cabine.agents.stages.stage import Stage
from cabine.pix import ids, validation
from cabine.pix.codes import Rejection, invalid
from cabine.pix.facts import Ordered, OrderReference
from cabine.pix.policy import CLOCK_SKEW_MS
from cabine.pix.time import DAY
from cabine.pix.transfers import Context, Payment, Return, Transfer, key_of
from cabine.schemas import orders
from cabine.spi.messages import pacs008
from cabine.streams.lane import Refused
from cabine.streams.seal import Seals
from cabine.streams.topic import Record
from cabine.tables.rows import OrderRow

_ORDER_ID = re.compile(r"[ -~]{1,128}")
_FURTHEST_MS = 731 * DAY


def order_digest(seals: Seals, body: bytes, key_id: str) -> str:
    """For `events`, where an unkeyed hash would let anyone confirm a guess at the personal data in the order."""
    return f"{key_id}:{seals.derive('order digest', body, key_id)[:12].hex()}"


def id_entropy(seals: Seals, key: str) -> bytes:
    """Derived from the order and not drawn at random, so a transaction that aborts and runs again gives the same id."""
    return seals.derive("operation id", key.encode())


class Intake(Stage):
    def register(self) -> None:
        self.takes(topics.intake, AuthenticOrder, self._order)
        self.takes(topics.intake, OperationForgotten, self._forgotten)
        self.takes(topics.intake, OrderImported, self._imported)
        self.tables.orders.expire(topics.intake)

    def receive(self, _: str, record: Record) -> None:
        """What fails here is parked, and never rejected: the core would release the hold of a real order."""
        self.emit(topics.intake, *self.setup.authenticate(record))

    def _imported(self, key: str, _: OrderImported) -> None:
        """Its body is not known, so any order under this id is parked as a reuse."""
        if key not in self.tables.orders:
            self.tables.orders[key] = OrderRow(b"", self.now)

    def _forgotten(self, key: str, _: OperationForgotten) -> None:
        if row := self.tables.orders.find(key):
            self.tables.orders[key] = replace(row, forgotten=True)

    def _order(self, key: str, record: AuthenticOrder) -> None:
        row, issued_at = self.tables.orders.find(key), record.order.issued_at
        too_old = abs(self.now - issued_at) >= self.timing.retention_ms
        if record.fault and (row or too_old):
            return  # Dismissed, but its order id has had an outcome, or may have.
        if too_old:
            raise Refused("too_old", "issued_at is further from now than orders are remembered; it is in milliseconds")
        body, seals = orders.body(record.transfer, record.context), self.processor.lane.seals
        digest = sha256(body).digest()[:16]
        if row is None:
            self.tables.orders[key] = OrderRow(digest, issued_at)
            self._admit(key, record, replace(record.order, digest=order_digest(seals, body, seals.active)))
        elif row.body_digest != digest:
            raise Refused("order_id_reused", "the client has already used this order id, for another body")
        elif issued_at > row.issued_at:
            self.tables.orders[key] = replace(row, issued_at=issued_at)

    def _admit(self, key: str, record: AuthenticOrder, order: OrderReference) -> None:
        entropy = id_entropy(self.processor.lane.seals, key)
        prefix = "D" if isinstance(record.transfer, Return) else "E"
        context, policy = record.context or Context(), self.policy
        # A scheduled order's id carries its planned time.
        planned_at = context.send_at if self.now < (context.send_at or 0) < self.now + _FURTHEST_MS else None
        minted_id = ids.mint_operation_id(prefix, self.ispb, planned_at or order.issued_at, entropy)
        transfer, only = record.transfer, self.setup.client_participants.get(order.client_id)
        transfer = validation.completed(
            replace(transfer, payer_ispb=transfer.payer_ispb or only or ""), minted_id, order.issued_at, policy
        )
        fault = (
            record.fault
            or self._fault(order, record.transfer, context, only)
            or validation.first_fault(transfer, self.now, policy, planned_at)
            or validation.context_fault(transfer, context)
        )
        # An invalid payment does not use up an EndToEndId that it supplied, which may not even be one.
        if fault and (isinstance(transfer, Payment) or not ids.END_TO_END_ID.fullmatch(transfer.end_to_end_id)):
            transfer = replace(transfer, end_to_end_id="E" + minted_id[1:])
        self.emit(topics.operations, key_of(transfer), Ordered(order, transfer, minted_id, fault, record.context))

    def _fault(self, order: OrderReference, transfer: Transfer, context: Context, only: str | None) -> Rejection | None:
        if not _ORDER_ID.fullmatch(order.order_id):
            return invalid("order_id", "must be 1 to 128 printable ASCII characters")
        if order.issued_at > self.now + CLOCK_SKEW_MS:
            return invalid("issued_at", "is in the future: check the core's clock", "DT02")
        if only and transfer.payer_ispb not in ("", only):
            return invalid("payer_ispb", "must be the client's own participant", "AGNT")
        if (context.send_at or 0) >= self.now + _FURTHEST_MS:
            return invalid("send_at", "must be within two years, in milliseconds since 1970", "DT02")
        if isinstance(transfer, Payment):
            if transfer.priority == "PAGAGD" and not self.setup.policy.has_secondary:
                return invalid("priority", "PAGAGD needs the secondary channel, which this lane does not have")
            if transfer.initiation_form == "AUTO" and not transfer.end_to_end_id:
                return invalid("end_to_end_id", "is required with AUTO: it is that of the pain.013")
            if transfer.root_id and not pacs008.TYPE.has("root_id", self.setup.version(pacs008.TYPE)):
                return invalid("root_id", "is not in the version of pacs.008 that this lane sends")
        return None
