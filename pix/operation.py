"""What is stored of an operation."""

from typing import Literal

from msgspec.structs import replace

from cabine.pix import lifecycle
from cabine.pix.codes import Rejection
from cabine.pix.facts import Direction, Evidence, Gate, OrderReference
from cabine.pix.lifecycle import Status
from cabine.pix.time import Instant
from cabine.pix.transfers import Context, Payment, Stored, Transfer

# Of each kind, per operation. Real ones have a handful; the archive keeps any beyond this.
MAX_IDS = 1000

type QueryState = Literal["sent", "answered", "not_found", "timed_out", "failed_to_send"]


class Query(Stored):
    """The latest camt.060 about an operation."""

    message_id: str
    state: QueryState
    asked_at: Instant
    number: int
    # Whether it was asked so late that "no such entry" can no longer become untrue.
    conclusive: bool


class Operation(Stored):
    """A payment or a return, with all that is known of it. pix/funnel.py is the way to change one."""

    transfer: Transfer
    direction: Direction
    settler_ispb: str
    created_at: Instant
    changed_at: Instant
    order: OrderReference | None = None
    status: Status = Status.NEW
    # The number of its latest event.
    sequence: int = 0
    # Outgoing: `send_by`. Incoming: when we refuse it if it is still unanswered.
    deadline_at: Instant = 0
    # When to join the queue for a camt.060; None if there is nothing to ask, or it has joined.
    ask_at: Instant | None = None
    message_ids: list[str] = []
    resource_ids: list[str] = []
    received_at: Instant | None = None
    sent_at: Instant | None = None
    settled_at: Instant | None = None
    finished_at: Instant | None = None
    accounting_date: str | None = None
    # Our pacs.002 for an incoming operation: ACSP, or the code of our RJCT.
    answer: str | None = None
    rejection: Rejection | None = None
    # Each link that has taken it up to post it, and when its attempts ended: None if they may still go on.
    takers: dict[str, Instant | None] = {}
    query: Query | None = None
    # How many of the ageing alert's thresholds, `AGES_MS`, it has passed.
    ages_passed: int = 0
    # A payment's returns: settled, under way, and those that came before it settled.
    returned_cents: int = 0
    returning_cents: int = 0
    early_returns: list[str] = []
    # Whether a return is counted in its payment's `returning_cents`.
    reserved: bool = False
    # While an order is screened: who asked, the gate that it is at, and when that wait changes, if before the deadline:
    # antifraud is given up on, or an order that waits for the budget becomes urgent.
    context: Context | None = None
    gate: Gate | None = None
    verdict_by: Instant | None = None
    # The number of the latest `Held`.
    holds: int = 0
    # The gates that must be told if it fails.
    visited: list[Gate] = []
    # When it stopped waiting for its approvers, batch or date.
    released_at: Instant | None = None
    # The SPI's word on an order that this lane had not sent.
    dispute: Evidence | None = None
    # The parked orders that have its id.
    claimed_by: list[str] = []
    # For one that was final when it was imported: whether its outcome is on this lane's topics.
    published: bool | None = None
    # How many breaks it has ever had, resolved or not.
    break_count: int = 0
    # Incoming: when the SPI made the message that brought it.
    available_at: Instant | None = None
    # Whether it has passed the gates with the rest of a batch.
    in_batch: bool = False
    # How many partitions the outcomes' topics had when it began, if they had been given more.
    spread: int = 0

    @property
    def final(self) -> bool:
        return self.status in lifecycle.FINAL

    @property
    def rejection_code(self) -> str | None:
        return self.rejection.code if self.rejection else None

    @property
    def outcome_is_published(self) -> bool:
        """Whether a final operation with no order has its outcome on this lane's topics.

        An import says so itself. Any other has ended here, on a message of the SPI's whose id it keeps.
        """
        return bool(self.message_ids) if self.published is None else self.published

    @property
    def open_since(self) -> Instant:
        return self.released_at or self.created_at

    @property
    def returnable_cents(self) -> int:
        if self.status is not Status.SETTLED:
            return 0
        return max(0, self.transfer.amount_cents - self.returned_cents - self.returning_cents)

    def keep_dates(self, evidence: Evidence) -> None:
        """Takes the SPI's word on when the operation settled, and on which day it was booked."""
        self.settled_at = evidence.settled_at
        self.accounting_date = evidence.accounting_date

    def condense(self) -> None:
        """Drops what a final operation needs for no repeat, return or contradiction. `events` and `archive` have it."""
        may_yet_be_published = self.order is None and not self.outcome_is_published
        if self.order is None:
            self.published = not may_yet_be_published
        if isinstance(self.transfer, Payment) and not may_yet_be_published:
            self.transfer = replace(self.transfer, payer_name="", pix_key=None, description=None, transaction_id=None)
        if not self.break_count:
            # They tell a contradiction that has been seen from a new one.
            self.message_ids = []
        self.resource_ids = []
        self.takers = {}
        self.context = None
        self.visited = []
        self.deadline_at = 0

    def keep_ids(self, message_id: str | None, resource_id: str | None = None) -> None:
        """Remembers the MsgId and PI-ResourceId of a message that concerns the operation."""
        for kept, new in ((self.message_ids, message_id), (self.resource_ids, resource_id)):
            if new and new not in kept and len(kept) < MAX_IDS:
                kept.append(new)
