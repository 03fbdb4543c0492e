"""Loads the operations of the cabine that this one replaces, from an order file with a few more columns."""

from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from agents import topics
from cabine import order_file, sheets
from cabine.delivery import Delivery
from pix import ids, rules
from pix.facts import Imported, OrderReference
from pix.policy import Timing
from pix.time import DAY, Instant
from pix.transfers import Payment, Return, key_of
from streams import reading
from streams.lane import Lane

_OWN = ("operation_id", "direction", "status", "created_at", "accounting_date", "client_id", "order_id")
_STATUSES: dict[str, Any] = {"settled": "settled", "rejected": "rejected", "open": None}


def _fact(cells: dict[str, Any], period: range) -> Imported:
    own = {name: str(cells.pop(name, "")) for name in _OWN}
    operation_id, status = own["operation_id"], own["status"].lower()
    direction: Any = own["direction"].lower()
    parties = {name: order_file.cell(name, cells.get(name, "")) for name in ("payer_ispb", "receiver_ispb")}
    if "return_reason" in cells:
        cells = {name: cell for name, cell in cells.items() if name not in parties}
    transfer = order_file.transfer(cells)
    if not ids.OPERATION_ID.fullmatch(operation_id) or operation_id[0] != "ED"[isinstance(transfer, Return)]:
        raise ValueError("operation_id must be a payment's EndToEndId, or a return's RtrId")
    if status not in _STATUSES or direction not in ("outgoing", "incoming"):
        raise ValueError("status must be settled, rejected or open, and direction outgoing or incoming")
    if not all(parties.values()) or bool(own["client_id"]) != bool(own["order_id"]):
        raise ValueError("it needs payer_ispb and receiver_ispb, and both or neither of client_id and order_id")
    created_at = order_file.cell("created_at", own["created_at"])
    if created_at not in period:
        raise ValueError("created_at is in the future, or older than the lane's retention")
    if isinstance(transfer, Payment):
        transfer = replace(transfer, end_to_end_id=operation_id, accepted_at=transfer.accepted_at or created_at)
    else:
        transfer = replace(transfer, return_id=operation_id, **parties)
    if fault := rules.shape_fault(transfer):
        raise ValueError(fault.detail)
    try:
        day = str(date.fromisoformat(own["accounting_date"][:10])) if own["accounting_date"] else None
    except ValueError:
        raise ValueError("accounting_date must be written as 2027-01-31") from None
    order = OrderReference(own["client_id"], own["order_id"], created_at) if own["order_id"] else None
    return Imported(transfer, direction, _STATUSES[status], created_at, day, order)


def read(path: Path, ours: Iterable[str], now: Instant, retention_ms: int = Timing.retention_ms) -> list[Imported]:
    """Payments come first, so that each return finds its own."""
    ours = set(ours)

    def parse(cells: dict[str, Any]) -> tuple[str, Imported]:
        fact = _fact(cells, range(now - retention_ms + DAY, now + 1))
        side = "payer_ispb" if fact.direction == "outgoing" else "receiver_ispb"
        if getattr(fact.transfer, side) not in ours:
            raise ValueError(f"{side} is not one for which this lane settles")
        return fact.transfer.operation_id, fact

    facts = order_file.collect(path, sheets.rows(path, "operation_id", (*_OWN, *order_file.COLUMNS)), parse)
    return sorted(facts.values(), key=lambda fact: isinstance(fact.transfer, Return))


def load(lane: Lane, facts: Iterable[Imported], wait: bool = False) -> int:
    """Returns how many, once Kafka has them or, with `wait`, once the workers have read them."""
    delivery, count = Delivery(lane.cluster, lane.name(topics.general)), 0
    for fact in facts:
        delivery.send(lane.output(topics.general, key_of(fact.transfer), fact))
        count += 1
    delivery.flush()
    if wait:
        reading.wait_for_group(lane.cluster, lane.workers_group, delivery.ends)
    return count
