"""Timers: the tables that exist to ask the SPI, or to warn operators, when the time comes.

Any table's row can fall due, and `streams/state.py` keeps those timers. An operation with no outcome falls due when it
is time to ask the SPI about it (`pix/inquiry.py`). It then joins `query_queue`, which lets camt.060s out at a set rate.
"""

from cabine.pix.policy import Timing
from cabine.pix.time import DAY, Instant
from cabine.pix.transfers import Stored
from cabine.tables.declaration import DeclaredTable

ENDED_AGE_RETENTION_MS = DAY


class QueuedQuery(Stored):
    queued_at: Instant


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
    # All under one routing key, so that the lane has one count.
    ages = DeclaredTable("age", Age, due_at=Age.kept_until)
    age_count = DeclaredTable("ages", AgeCount, due_at=lambda row, _: row.alert_at)
    # By name.
    schedules = DeclaredTable("schedule", Schedule, due_at=lambda row, _: row.next_at)
