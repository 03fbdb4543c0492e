"""Each table of a lane: its key, its row, and when a row falls due."""

from datetime import date
from typing import TYPE_CHECKING

from cabine.pix import brasilia, funnel, proposals
from cabine.pix.batches import Batch, Roll
from cabine.pix.brake import LaneState, Outflow
from cabine.pix.holds import Hold
from cabine.pix.limits import Account
from cabine.pix.operation import Operation
from cabine.pix.participants import Participant, Position
from cabine.pix.policy import Timing
from cabine.pix.time import DAY, MINUTE
from cabine.tables.rows import (
    Age,
    AgeCount,
    Breaks,
    EarlyEvidence,
    Exchange,
    Liquidity,
    Member,
    OrderRow,
    PartyRequest,
    PendingDownload,
    QueuedQuery,
    Reference,
    Request,
    Schedule,
    SeenCommand,
    SeenMessage,
    Trace,
    TreasuryEntry,
)

if TYPE_CHECKING:
    # Only a worker pays for importing Faust.
    from cabine.streams.app import App

# An admi.002 comes within seconds of its message.
REFERENCE_RETENTION_MS = 2 * DAY
ENDED_AGE_RETENTION_MS = DAY


def _account_expires_at(account: Account) -> int | None:
    """Two days after its last period, unless its customer has chosen limits."""
    if account.choices:
        return None
    last = max((counter[-10:] for counter in account.spent), default=None)
    return brasilia.midnight(date.fromisoformat(last)) + 2 * DAY if last else 0


class Tables:
    """A table's name is the prefix of its keys in RocksDB and in the changelog, so it never changes."""

    def __init__(self, app: "App", timing: Timing) -> None:
        retention_ms = timing.retention_ms

        # Intake. By client and order id.
        self.orders = app.table("order", OrderRow, lambda row: row.issued_at + retention_ms if row.forgotten else None)

        # Operations. By EndToEndId, then RtrId for a return. An operation's row is also its inbound dedup.
        self.operations = app.table("op", Operation, lambda row: funnel.due_at(row, timing))
        self.early_evidence = app.table("early", EarlyEvidence, lambda row: row.give_up_at)
        self.query_queue = app.table("query", QueuedQuery, lambda row: row.queued_at)
        self.breaks = app.table("break", Breaks, lambda row: None)
        # On any stage: by the routing key of a command, then its id.
        self.obeyed = app.table("obeyed", Trace, lambda row: row.expires_at)

        # Limits. By payer account; then by operation, or by batch.
        self.accounts = app.table("account", Account, _account_expires_at)
        self.holds = app.table("hold", Hold, lambda row: row.due_at)
        self.batches = app.table("batch", Batch, lambda row: row.due_at)
        # By client and batch id; then by operation.
        self.rolls = app.table("roll", Roll, lambda row: row.expires_at)
        self.roll_members = app.table("called", Trace, lambda row: row.expires_at)

        # Treasury. All under one routing key, but for the copy of the lane's state that every partition has.
        self.lane_state = app.table("state", LaneState, lambda row: None)
        self.outflow = app.table("outflow", Outflow, lambda row: None)
        self.participants = app.table("participant", Participant, lambda row: row.answer_by)
        self.positions = app.table("position", Position, lambda row: None)
        self.party_requests = app.table("reda", PartyRequest, lambda row: row.asked_at + retention_ms)
        self.drawn = app.table("drawn", TreasuryEntry, lambda row: row.expires_at)

        # Inbox. By the SPI's MsgId; and by our MsgId, or R and the PI-ResourceId.
        self.seen_messages = app.table("seen", SeenMessage, lambda row: row.seen_at + retention_ms)
        self.references = app.table(
            "ref",
            Reference,
            lambda row: (
                row.since + (min(REFERENCE_RETENTION_MS, retention_ms) if row.sent else timing.evidence_wait_ms)
            ),
        )

        # General. Ages are all under one routing key, so that the lane has one count.
        ended_ms = min(ENDED_AGE_RETENTION_MS, retention_ms)
        self.ages = app.table("age", Age, lambda row: row.at + ended_ms if row.ended else None)
        self.age_count = app.table("ages", AgeCount, lambda row: row.alert_at)
        # By command id, by our MsgId, and by name. A proposal lapses with its row.
        self.commands = app.table("command", SeenCommand, lambda row: row.seen_at + proposals.LIFETIME_MS)
        self.requests = app.table("request", Request, lambda row: row.asked_at + 2 * MINUTE)
        self.schedules = app.table("schedule", Schedule, lambda row: row.next_at)
        # By the MsgId that asked for the statement.
        self.downloads = app.table("download", PendingDownload, lambda row: row.due_at)
        # By client and instruction id; by the id of a request, then the message's name; by control number; by ISPB.
        self.instructions = app.table("instruction", OrderRow, lambda row: row.issued_at + retention_ms)
        self.exchanges = app.table(
            "exchange", Exchange, lambda row: row.seen_at + retention_ms if row.warn_at is None else row.warn_at
        )
        self.liquidity = app.table("lpi", Liquidity, lambda row: row.due_at)
        self.members = app.table("member", Member, lambda row: None)
