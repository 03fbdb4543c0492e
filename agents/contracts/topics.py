"""Every topic of a lane, and how long it keeps its records. Their full names start with `pix.<ispb>.`."""

from typing import Any

from cabine.agents.contracts import records as r
from cabine.agents.contracts.actions import Command
from cabine.pix.brake import LaneState
from cabine.pix.facts import Screening
from cabine.pix.time import DAY, HOUR
from cabine.schemas import contract
from cabine.streams.layout import LAYOUT, STANDBY_REPORTS
from cabine.streams.parking import PARKED
from cabine.streams.topic import CHANGELOG, FOR_EVER, Kind, Record, Topic, internal, stage_input

_INTERNAL_MS = 14 * DAY
_PUBLIC_MS = 120 * DAY
_TEN_YEARS_MS = 3653 * DAY


def _public(name: str, retention_ms: int = _PUBLIC_MS) -> Topic[dict[str, Any]]:
    avro = contract(name)
    return Topic(
        name, Kind.OUTPUT, retention_ms, avro.encode, avro.decode, is_history=True, encode_format_1=avro.first.encode
    )


orders: Topic[Record] = Topic("orders", Kind.OUTSIDE, 30 * DAY)
settled = _public("settled")
rejected = _public("rejected")
events = _public("events")
alerts = _public("alerts")
archive = _public("archive", _TEN_YEARS_MS)
audit = _public("audit", _TEN_YEARS_MS)
instructions: Topic[Record] = Topic("instructions", Kind.OUTSIDE, 30 * DAY)
notices = _public("notices")
positions = _public("positions")
str_requests = _public("str-requests")
str_replies: Topic[Record] = Topic("str-replies", Kind.OUTSIDE, 30 * DAY)
PUBLIC: tuple[Topic[Any], ...] = (
    orders,
    settled,
    rejected,
    events,
    alerts,
    archive,
    audit,
    instructions,
    notices,
    positions,
    str_requests,
    str_replies,
)


# The stages' inputs. Each carries the types of record that its stage has handlers for.
intake = stage_input("intake", _INTERNAL_MS)
limits = stage_input("limits", _INTERNAL_MS)
treasury = stage_input("treasury", _INTERNAL_MS)
operations = stage_input("operations", _INTERNAL_MS)
inbox = stage_input("inbox", _INTERNAL_MS)
# What the secondary channel brings, and work that can wait, so that neither queues ahead of a payment.
bulk = stage_input("bulk", _INTERNAL_MS)
general = stage_input("general", _INTERNAL_MS)

commands: Topic[Command] = internal("commands", Kind.OUTSIDE, _INTERNAL_MS, Command)
credit_checks: Topic[r.CreditCheck] = internal("credit-checks", Kind.OUTPUT, DAY, r.CreditCheck)
fraud_checks: Topic[Screening] = internal("fraud-checks", Kind.OUTPUT, DAY, Screening)
# For the link, which must know of a stop.
lane_state: Topic[LaneState] = internal("state", Kind.COMPACTED, FOR_EVER, LaneState)
downloads: Topic[r.Download] = internal("downloads", Kind.SINGLE, DAY, r.Download)
# For the API's projection: the SPI's statements, and the latest state of whatever else the console shows.
statements: Topic[r.StatementLines] = internal("statements", Kind.SINGLE, _PUBLIC_MS, r.StatementLines, is_history=True)
# By the question's id.
order_answers: Topic[r.OrderAnswer] = internal("order-answers", Kind.SINGLE, HOUR, r.OrderAnswer)
views: Topic[dict[str, Any]] = Topic("views", Kind.COMPACTED, FOR_EVER, is_history=True)

# For each channel, in the order in which the link serves them.
OUTBOXES: dict[str, tuple[Topic[r.Outgoing], ...]] = {
    channel: tuple(
        internal(f"outbox.{channel}.{name}", Kind.SINGLE, _INTERNAL_MS, r.Outgoing)
        for name in ("answers", "payments", "general")
    )
    for channel in ("primary", "secondary")
}
ALL_OUTBOXES = (*OUTBOXES["primary"], *OUTBOXES["secondary"])
answers_outbox, payments_outbox, general_outbox = OUTBOXES["primary"]

# `lanes scale` gives the first as many partitions as the lane. Cores read the second, so those grow only when asked to.
GROWING: tuple[Topic[Any], ...] = (orders, credit_checks, fraud_checks)
OF_OPERATIONS: tuple[Topic[Any], ...] = (settled, rejected, events)

_RUNTIME = (LAYOUT, STANDBY_REPORTS, PARKED, CHANGELOG)
_DECLARED = [value for value in list(globals().values()) if isinstance(value, Topic) and value not in _RUNTIME]
# A topic that is declared above is created, sized and checked with the rest.
ALL: tuple[Topic[Any], ...] = tuple(dict.fromkeys([*PUBLIC, *_DECLARED, *ALL_OUTBOXES, *_RUNTIME]))
BY_NAME = {topic.name: topic for topic in ALL}
