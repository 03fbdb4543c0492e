"""The rows of each table, other than an operation's."""

from pix.facts import Evidence, Role
from pix.time import Instant
from pix.transfers import Stored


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


class Request(Stored, tag=True):
    """A message of ours that belongs to no operation."""

    purpose: str
    subject: str
    asked_at: Instant
    command: bytes | None = None


class Schedule(Stored):
    next_at: Instant
    # The last subject that was answered.
    done: str | None = None
