"""Every topic of a lane, and how long it keeps its records. Their full names start with `pix.<ispb>.`."""

from typing import Any

from agents.records import (
    Arrived,
    AuthenticOrder,
    CreditCheck,
    Draft,
    EchoRequested,
    LinkReport,
    OperationForgotten,
    Outgoing,
    Unread,
)
from pix.facts import Fact
from pix.time import DAY
from schemas import contract
from streams.parking import PARKED
from streams.topic import CHANGELOG, Kind, Record, Topic, internal
from tables.rows import Age, Refusal, SentMessage

_INTERNAL_MS = 14 * DAY
_PUBLIC_MS = 120 * DAY
_TEN_YEARS_MS = 3653 * DAY


def _public(name: str, retention_ms: int = _PUBLIC_MS) -> Topic[dict[str, Any]]:
    return Topic(name, Kind.OUTPUT, retention_ms, contract(name).encode, contract(name).decode)


orders: Topic[Record] = Topic("orders", Kind.OUTSIDE, 30 * DAY)
settled = _public("settled")
rejected = _public("rejected")
events = _public("events")
alerts = _public("alerts")
archive = _public("archive", _TEN_YEARS_MS)
PUBLIC: tuple[Topic[Any], ...] = (orders, settled, rejected, events, alerts, archive)

IntakeInput = AuthenticOrder | OperationForgotten
OperationsInput = Fact | Draft
InboxInput = Arrived | SentMessage | LinkReport | Refusal
GeneralInput = Age | Unread | EchoRequested

intake: Topic[IntakeInput] = internal("intake", Kind.STAGE, _INTERNAL_MS, IntakeInput)
operations: Topic[OperationsInput] = internal("operations", Kind.STAGE, _INTERNAL_MS, OperationsInput)
inbox: Topic[InboxInput] = internal("inbox", Kind.STAGE, _INTERNAL_MS, InboxInput)
general: Topic[GeneralInput] = internal("general", Kind.STAGE, _INTERNAL_MS, GeneralInput)

credit_checks: Topic[CreditCheck] = internal("credit-checks", Kind.OUTPUT, DAY, CreditCheck)

# In the order in which the link serves them.
OUTBOXES: tuple[Topic[Outgoing], ...] = tuple(
    internal(f"outbox.primary.{name}", Kind.SINGLE, _INTERNAL_MS, Outgoing)
    for name in ("answers", "payments", "general")
)
answers_outbox, payments_outbox, general_outbox = OUTBOXES

ALL: tuple[Topic[Any], ...] = (*PUBLIC, intake, operations, inbox, general, credit_checks, *OUTBOXES, PARKED, CHANGELOG)
BY_NAME = {topic.name: topic for topic in ALL}
