"""Timers: the tables that exist to send an order, ask the SPI or warn operators when the time comes.

Any table's row can fall due, and `streams/state.py` keeps those timers. An operation with no outcome falls due when it
is time to ask the SPI about it (`pix/inquiry.py`). It then joins `query_queue`, which lets camt.060s out at a set rate.
"""

from cabine.pix.policy import Timing
from cabine.pix.time import DAY, SECOND, Instant
from cabine.pix.transfers import Stored
from cabine.tables.declaration import DeclaredTable

ENDED_AGE_RETENTION_MS = DAY
_URGENT_ROUNDS = 500_000_000


class QueuedQuery(Stored):
    queued_at: Instant


class Place(Stored):
    """An order's place among those that wait for ICOM's budget."""

    is_scheduled: bool
    is_urgent: bool
    round: int

    def rank(self, _: Timing) -> Instant:
        """Its due time. That is always long past, so it only says in which order the rows are taken."""
        return first_rank(is_urgent=self.is_urgent) + self.round * SECOND


def first_rank(*, is_urgent: bool) -> Instant:
    return 0 if is_urgent else _URGENT_ROUNDS * SECOND


class Flood(Stored):
    """The alerts of one cause, in one period."""

    kind: str
    ends_at: Instant
    # How many more may be raised one by one.
    allowed: int
    # Those that were only counted, and the last of them.
    count: int = 0
    text: str = ""
    subject: str | None = None


class Age(Stored, tag=True):
    """How many of the alert's ages an operation has passed, and whether it has since ended."""

    ages_passed: int
    ended: bool
    at: Instant

    def kept_until(self, timing: Timing) -> Instant | None:
        return self.at + min(ENDED_AGE_RETENTION_MS, timing.retention_ms) if self.ended else None


class AgeCount(Stored):
    """The open operations that have passed each age."""

    counts: list[int]
    alert_at: Instant | None


class Schedule(Stored):
    """When the lane next asks about the Conta PI of its own accord."""

    next_at: Instant
    # For a daily schedule: the last day that needs nothing more from this row.
    done: str | None = None


class Timers:
    # By operation.
    query_queue = DeclaredTable("query", QueuedQuery, due_at=lambda row, _: row.queued_at)
    # By operation too: for the primary channel, and for the secondary.
    turns = DeclaredTable("turn", Place, due_at=Place.rank)
    scheduled_turns = DeclaredTable("scheduled-turn", Place, due_at=Place.rank)
    # By the alert's kind and cause.
    floods = DeclaredTable("flood", Flood, due_at=lambda row, _: row.ends_at)
    # All under one routing key, so that the lane has one count.
    ages = DeclaredTable("age", Age, due_at=Age.kept_until)
    age_count = DeclaredTable("ages", AgeCount, due_at=lambda row, _: row.alert_at)
    # By name.
    schedules = DeclaredTable("schedule", Schedule, due_at=lambda row, _: row.next_at)
