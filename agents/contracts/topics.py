"""Every topic of a lane, and how long it keeps its records. Their full names start with `pix.<ispb>.`."""

from typing import Any

from cabine.agents.contracts import records as r
from cabine.agents.contracts.actions import Command
from cabine.pix.brake import LaneState
from cabine.pix.facts import Fact, Imported, Screening
from cabine.pix.time import DAY
from cabine.schemas import contract
from cabine.streams.layout import LAYOUT, WARMTH
from cabine.streams.parking import PARKED
from cabine.streams.topic import CHANGELOG, FOR_EVER, Kind, Record, Topic, internal
from cabine.tables.rows import Age, Refusal, Request, SentMessage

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


def _stage(name: str, records: Any) -> Topic[Any]:
    return internal(name, Kind.STAGE, _INTERNAL_MS, records | Command)


intake = _stage("intake", r.AuthenticOrder | r.OperationForgotten | r.OrderImported)
limits = _stage("limits", Screening | r.GiveBack | r.Spent | r.BatchMember | r.BatchFailed)
treasury = _stage(
    "treasury", Screening | r.BatchScreening | r.GiveBack | r.Booked | r.Start | r.Delivered | r.Unanswerable
)
operations = _stage("operations", Fact | r.Draft | LaneState | r.CommandReceived | r.ProposalChecked)
inbox = _stage("inbox", r.Arrived | SentMessage | r.LinkReport | Refusal | r.DownloadEnded)
# What the secondary channel brings, apart, so that its bulk never queues ahead of a payment.
bulk = _stage("bulk", r.Arrived)
_ASKING = r.Start | Request | r.Reply | r.RequestFailed | r.Reschedule | r.DownloadEnded
_EXCHANGING = r.Instructed | r.Said | r.Bundle | r.Unanswerable
general = _stage(
    "general", Age | r.Unread | r.CommandReceived | r.Announced | r.LiquidityReply | Imported | _ASKING | _EXCHANGING
)

commands: Topic[Command] = internal("commands", Kind.OUTSIDE, _INTERNAL_MS, Command)
credit_checks: Topic[r.CreditCheck] = internal("credit-checks", Kind.OUTPUT, DAY, r.CreditCheck)
fraud_checks: Topic[Screening] = internal("fraud-checks", Kind.OUTPUT, DAY, Screening)
# For the link, which must know of a stop.
lane_state: Topic[LaneState] = internal("state", Kind.COMPACTED, FOR_EVER, LaneState)
downloads: Topic[r.Download] = internal("downloads", Kind.SINGLE, DAY, r.Download)
# For the API's projection: the SPI's statements, and the latest state of whatever else the console shows.
statements: Topic[r.StatementLines] = internal("statements", Kind.SINGLE, _PUBLIC_MS, r.StatementLines)
views: Topic[dict[str, Any]] = Topic("views", Kind.COMPACTED, FOR_EVER)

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

_STAGES: tuple[Topic[Any], ...] = intake, limits, treasury, operations, inbox, bulk, general
_INTERNAL: tuple[Topic[Any], ...] = (
    commands,
    credit_checks,
    fraud_checks,
    lane_state,
    downloads,
    statements,
    views,
    *ALL_OUTBOXES,
    LAYOUT,
    WARMTH,
    PARKED,
    CHANGELOG,
)
ALL: tuple[Topic[Any], ...] = (*PUBLIC, *_STAGES, *_INTERNAL)
BY_NAME = {topic.name: topic for topic in ALL}
