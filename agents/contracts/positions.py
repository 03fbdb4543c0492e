"""A line of a participant's statement, on `positions`."""

from typing import Any

from cabine.agents.contracts import topics
from cabine.agents.contracts.event_ids import event_id
from cabine.pix.time import Instant
from cabine.streams.topic import Topic


def position_line(
    *, lane: str, participant: str, at: Instant, kind: str, reference: str, cents: int, balance_cents: int | None
) -> tuple[Topic[dict[str, Any]], str, dict[str, Any]]:
    """The arguments with which to emit it."""
    record = {
        "event_id": event_id(f"{participant} {kind} {reference} {cents}".encode()),
        "lane": lane,
        "participant": participant,
        "occurred_at": at,
        "kind": kind,
        "reference": reference,
        "amount_cents": cents,
        "balance_cents": balance_cents,
    }
    return topics.positions, participant, record
