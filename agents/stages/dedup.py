"""Absorbs the repeats of what a core sends under an id of its own: orders and instructions."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from cabine.agents.base.task import Task
from cabine.agents.contracts import keys
from cabine.pix.time import Instant
from cabine.streams.lane import Refused
from cabine.tables.inbound_dedup import OrderRow

if TYPE_CHECKING:
    from cabine.streams.table import Table


def is_too_old(task: Task, issued_at: Instant) -> bool:
    """Whether the lane may have forgotten an earlier copy."""
    return abs(task.now - issued_at) >= task.timing.retention_ms


def is_first_copy(task: Task, seen: Table[OrderRow], key: str, body: bytes, issued_at: Instant) -> bool:
    """Remembers a record in `seen`. Refuses one that is too old to tell, or whose id was used for another body."""
    if is_too_old(task, issued_at):
        raise Refused(
            "too_old", f"issued_at is further from now than {seen.name}s are remembered; it is in milliseconds"
        )
    digest = keys.body_digest(body)
    row = seen.find(key)
    if row is None:
        seen[key] = OrderRow(digest, issued_at)
        return True
    if row.body_digest != digest:
        raise Refused("order_id_reused", f"the client has already used this {seen.name} id, for another body")
    if issued_at > row.issued_at:
        seen[key] = replace(row, issued_at=issued_at)
    return False
