"""The treasury's tables: the brake, what has left the lane, and the indirect participants."""

from cabine.pix.brake import LaneState, Outflow
from cabine.pix.participants import Participant, Position
from cabine.pix.time import Instant
from cabine.pix.transfers import Stored
from cabine.tables.declaration import DeclaredTable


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


class Treasury:
    """All under one routing key, but for `lane_state`, of which every partition has a copy."""

    lane_state = DeclaredTable("state", LaneState)
    outflow = DeclaredTable("outflow", Outflow)
    # By operation.
    drawn = DeclaredTable("drawn", TreasuryEntry, due_at=lambda row, _: row.expires_at)
    # By ISPB.
    participants = DeclaredTable("participant", Participant, due_at=lambda row, _: row.answer_by)
    positions = DeclaredTable("position", Position)
    # By our MsgId.
    party_requests = DeclaredTable("reda", PartyRequest, due_at=lambda row, timing: row.asked_at + timing.retention_ms)
