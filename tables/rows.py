"""The rows of each table, other than an operation's."""

from cabine.pix import proposals
from cabine.pix.facts import Evidence, Role
from cabine.pix.time import Instant
from cabine.pix.transfers import Stored


class OrderRow(Stored):
    body_digest: bytes
    # The latest issue time seen, so that the row outlasts every copy of the order that could be replayed.
    issued_at: Instant
    # Its operation has been forgotten. Until then the row never expires.
    forgotten: bool = False


class EarlyEvidence(Stored):
    facts: list[Evidence]
    give_up_at: Instant


class QueuedQuery(Stored):
    queued_at: Instant


class SeenMessage(Stored):
    digest: bytes
    seen_at: Instant


class SentMessage(Stored, tag=True):
    message_id: str
    role: Role
    operation_keys: list[str]


class Refusal(Stored, tag=True):
    """An admi.002, on its way to the message that it refers to."""

    message_id: str
    resource_id: str
    no_such_entry: bool
    reason: str


class Reference(Stored):
    """What an admi.002 can refer to. Either side may come first, and waits for the other."""

    since: Instant
    sent: SentMessage | None = None
    refusals: list[Refusal] = []


class Age(Stored, tag=True):
    """How many of the alert's ages an operation has passed, and whether it has since ended."""

    ages_passed: int
    ended: bool
    at: Instant


class AgeCount(Stored):
    """The open operations that have passed each age."""

    counts: list[int]
    alert_at: Instant | None


class SeenCommand(Stored):
    seen_at: Instant
    # The command itself, while it waits for a second operator.
    proposal: bytes | None = None
    is_checking: bool = False

    @property
    def state(self) -> proposals.State:
        return "checking" if self.is_checking else "open" if self.proposal else "closed"


class Request(Stored, tag=True):
    """A message of ours that belongs to no operation."""

    purpose: str
    subject: str
    asked_at: Instant
    command: bytes | None = None


class Schedule(Stored):
    next_at: Instant
    # For a daily schedule: the last day that needs nothing more from this row.
    done: str | None = None


class PendingDownload(Stored):
    """A statement's file that the SPI has named, and that the link has not yet read."""

    request: Request
    file_name: str
    entries: int
    due_at: Instant
    # Whether an attempt is with the link.
    awaited: bool = False
    failures: int = 0
    # Why the last attempt failed.
    reason: str = ""


class Trace(Stored):
    """Shows that a record has been handled, for as long as a replay of it could be."""

    expires_at: Instant


class Break(Stored):
    at: Instant
    text: str


class Breaks(Stored):
    """An operation's reconciliation breaks that nobody has resolved, oldest first."""

    found: list[Break] = []


class TreasuryEntry(Stored):
    """An order that the treasury has seen. `at` is None if it took nothing, or has given it back."""

    amount_cents: int
    at: Instant | None
    expires_at: Instant | None
    # The indirect participant whose position it took from.
    participant: str | None = None


class PartyRequest(Stored):
    """A reda message of ours. It is about our own contacts if it names no participant."""

    ispb: str | None
    asked_at: Instant
    answer: str | None = None
    # `register` or `remove`. A row without it is older than this field, or is about our contacts.
    trigger: str = ""


class Liquidity(Stored):
    code: str
    # Negative if it leaves the Conta PI.
    cents: int
    state: str
    due_at: Instant


class Member(Stored):
    # Each with the time of the message that gave it.
    fields: dict[str, tuple[Instant, str]] = {}


class Exchange(Stored):
    seen_at: Instant
    # The client and instruction id, if the core sent it.
    origin: tuple[str, str] | None
    # For a request with no answer yet: when to alert.
    warn_at: Instant | None = None
    failed: bool = False
