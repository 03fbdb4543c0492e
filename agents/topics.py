"""Every topic of a lane, and how long it keeps its records. Their full names start with `pix.<ispb>.`."""

from typing import Any

from agents import records as r
from agents.actions import Command
from pix.brake import LaneState
from pix.facts import Fact, Screening
from pix.time import DAY
from schemas import contract
from streams.parking import PARKED
from streams.topic import CHANGELOG, FOR_EVER, Kind, Record, Topic, internal
from tables.rows import Age, Refusal, Request, SentMessage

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
PUBLIC: tuple[Topic[Any], ...] = (orders, settled, rejected, events, alerts, archive, audit)


def _stage(name: str, records: Any) -> Topic[Any]:
    return internal(name, Kind.STAGE, _INTERNAL_MS, records | Command)


intake = _stage("intake", r.AuthenticOrder | r.OperationForgotten)
operations = _stage("operations", Fact | r.Draft | LaneState)
limits = _stage("limits", Screening | r.GiveBack)
treasury = _stage("treasury", Screening | r.GiveBack | r.Start)
inbox = _stage("inbox", r.Arrived | SentMessage | r.LinkReport | Refusal)
general = _stage("general", Age | r.Unread | r.CommandReceived | r.Start | Request | r.Reply | r.Unanswerable)

commands: Topic[Command] = internal("commands", Kind.OUTSIDE, _INTERNAL_MS, Command)
credit_checks: Topic[r.CreditCheck] = internal("credit-checks", Kind.OUTPUT, DAY, r.CreditCheck)
fraud_checks: Topic[Screening] = internal("fraud-checks", Kind.OUTPUT, DAY, Screening)
# For the link, which must know of a stop.
lane_state: Topic[LaneState] = internal("state", Kind.COMPACTED, FOR_EVER, LaneState)
downloads: Topic[r.Download] = internal("downloads", Kind.SINGLE, DAY, r.Download)
# For the API's projection: the SPI's statements, and the latest state of whatever else the console shows.
statements: Topic[r.StatementLines] = internal("statements", Kind.SINGLE, _PUBLIC_MS, r.StatementLines)
views: Topic[dict[str, Any]] = Topic("views", Kind.COMPACTED, FOR_EVER)

# In the order in which the link serves them.
OUTBOXES: tuple[Topic[r.Outgoing], ...] = tuple(
    internal(f"outbox.primary.{name}", Kind.SINGLE, _INTERNAL_MS, r.Outgoing)
    for name in ("answers", "payments", "general")
)
answers_outbox, payments_outbox, general_outbox = OUTBOXES

_STAGES: tuple[Topic[Any], ...] = intake, limits, treasury, operations, inbox, general
_INTERNAL: tuple[Topic[Any], ...] = (
    commands,
    credit_checks,
    fraud_checks,
    lane_state,
    downloads,
    statements,
    views,
    *OUTBOXES,
    PARKED,
    CHANGELOG,
)
ALL: tuple[Topic[Any], ...] = (*PUBLIC, *_STAGES, *_INTERNAL)
BY_NAME = {topic.name: topic for topic in ALL}
