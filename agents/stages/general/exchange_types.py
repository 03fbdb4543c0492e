"""The messages that pass between a core and other participants without moving money, and how each pair fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from cabine.pix import instruction_validation
from cabine.pix.codes import Rejection
from cabine.pix.time import DAY, HOUR, SECOND, Instant
from cabine.spi.messages import camt025, camt029, camt055, pain009, pain011, pain012, pain013, pain014, trck002
from cabine.spi.messages.common import AnyType


@dataclass(frozen=True)
class ExchangeType:
    """One type of message, and the items that it carries."""

    kind: AnyType
    item: type[Struct]
    # The field with the item's own id, and the prefix under which Cabine mints one.
    own_id: str | None = None
    prefix: str = ""
    # For an answer: the field with its request's id, and the types that the request may be of.
    answers: str | None = None
    requests: tuple[str, ...] = ()
    # For a request: by when it must be answered, given the item and the time.
    deadline: Callable[[Any, Instant], Instant] | None = None
    # The fields that must each name a participant of the lane, for the lane to send it.
    ours: tuple[str, ...] = ("sender_ispb",)
    per_message: int = 1
    # The rules that one of ours must meet, beyond its message's shapes, given its fields and the time.
    faults: Callable[[instruction_validation.Fields, Instant], Iterator[Rejection]] | None = None

    def id_of(self, item: Any) -> str:
        return str(getattr(item, "return_id", None) or getattr(item, self.own_id or self.answers or ""))

    def key_of(self, item: Any) -> str:
        """The key of its row. An answer lives on its request's partition."""
        request_id = getattr(item, self.answers) if self.answers else None
        return f"{request_id or self.id_of(item)}/{self.kind.name}" + (f"/{self.id_of(item)}" if request_id else "")

    def compose(self, message_id: str, now: Instant, items: list[Any]) -> Struct:
        """The message that carries these items."""
        message = self.kind.layout.struct
        if message is self.item:
            return replace(items[0], message_id=message_id, created_at=now)  # type: ignore[no-any-return]
        sender = {"sender_ispb": items[0].sender_ispb} if "sender_ispb" in message.__struct_fields__ else {}
        return message(message_id=message_id, created_at=now, transactions=items, **sender)  # type: ignore[no-any-return]


def _within(duration_ms: int, item: Any, now: Instant) -> Instant:
    return now + duration_ms


EXCHANGE_TYPES = {
    each.kind.name: each
    for each in (
        ExchangeType(
            pain009.TYPE,
            pain009.MandateRequest,
            own_id="request_id",
            prefix="SC",
            deadline=lambda item, now: item.expires_at or now + 30 * DAY,
            faults=instruction_validation.mandate_request,
            ours=("receiver_ispb",),
        ),
        # No deadline is known for this one, so it has that of the other cancellation.
        ExchangeType(
            pain011.TYPE,
            pain011.MandateCancellation,
            own_id="request_id",
            prefix="IC",
            deadline=partial(_within, 12 * HOUR),
            faults=instruction_validation.cancellation,
        ),
        ExchangeType(
            pain012.TYPE,
            pain012.MandateAnswer,
            own_id="request_id",
            prefix="IS",
            answers="answers",
            requests=("pain.009", "pain.011"),
        ),
        ExchangeType(
            pain013.TYPE,
            pain013.Charge,
            own_id="end_to_end_id",
            prefix="E",
            deadline=partial(_within, 2 * HOUR),
            faults=instruction_validation.charge,
            ours=("receiver_ispb",),
        ),
        ExchangeType(pain014.TYPE, pain014.ChargeAnswer, answers="end_to_end_id", requests=("pain.013",), ours=()),
        ExchangeType(
            camt055.TYPE,
            camt055.ChargeCancellation,
            own_id="request_id",
            prefix="CA",
            deadline=partial(_within, 12 * HOUR),
            faults=instruction_validation.cancellation,
        ),
        ExchangeType(camt029.TYPE, camt029.CancellationAnswer, answers="answers", requests=("camt.055",)),
        ExchangeType(
            trck002.TYPE,
            trck002.BookTransfer,
            own_id="end_to_end_id",
            prefix="E",
            deadline=lambda item, now: item.settled_at + 300 * SECOND,
            faults=instruction_validation.book_transfer,
            ours=("payer_ispb", "receiver_ispb"),
            per_message=500,
        ),
        ExchangeType(camt025.TYPE, camt025.Receipt, answers="operation_id", requests=("trck.002",)),
    )
}
BY_RECORD = {f"cabine.{each.item.__name__}": each for each in EXCHANGE_TYPES.values()}
