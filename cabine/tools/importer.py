"""Loads the operations of the cabine that this one replaces, from an order file with a few more columns."""

from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.delivery import Delivery
from cabine.pix import brasilia, ids, validation
from cabine.pix.facts import Imported, OrderReference
from cabine.pix.policy import Timing
from cabine.pix.time import DAY, Instant, to_datetime
from cabine.pix.transfers import Payment, Return, key_of
from cabine.streams import reading
from cabine.streams.lane import Lane
from cabine.tools.order_files import cells, order_file, sheets

# The columns that an order file lacks, or that mean something else there.
_OWN_COLUMNS = ("operation_id", "direction", "status", "created_at", "accounting_date", "client_id", "order_id")
_STATUSES: dict[str, Any] = {"settled": "settled", "rejected": "rejected", "open": None}


def _fact(row: dict[str, Any], period: range) -> Imported:
    """A row's operation, taken as the other cabine sent it: its key is not respelt, and only its shape is checked."""
    fields = {column: cells.read(column, cell) for column, cell in row.items()}
    own = {name: fields.pop(name, "") for name in _OWN_COLUMNS}
    operation_id = own["operation_id"]
    status = own["status"].lower()
    direction: Any = own["direction"].lower()
    parties = {name: fields.get(name, "") for name in ("payer_ispb", "receiver_ispb")}
    if "return_reason" in fields:
        fields = {name: value for name, value in fields.items() if name not in parties}
    transfer = order_file.transfer(fields)
    first_letter = "D" if isinstance(transfer, Return) else "E"
    if not (ids.OPERATION_ID.fullmatch(operation_id) and operation_id.startswith(first_letter)):
        raise ValueError("operation_id must be a payment's EndToEndId, or a return's RtrId")
    if status not in _STATUSES or direction not in ("outgoing", "incoming"):
        raise ValueError("status must be settled, rejected or open, and direction outgoing or incoming")
    if not all(parties.values()) or bool(own["client_id"]) != bool(own["order_id"]):
        raise ValueError("it needs payer_ispb and receiver_ispb, and both or neither of client_id and order_id")
    created_at = own["created_at"]
    if created_at == "":
        raise ValueError("created_at is empty")
    if created_at not in period:
        raise ValueError("created_at is in the future, or older than the lane's retention")
    for name, day in (("created_at", brasilia.day_of(created_at)), ("accounting_date", own["accounting_date"])):
        if day and cells.is_day_first(row[name]) and _is_month_first(day, operation_id):
            raise ValueError(f"{name} was written month first, going by the date in operation_id. Put the day first")
    if isinstance(transfer, Payment):
        transfer = replace(transfer, end_to_end_id=operation_id, accepted_at=transfer.accepted_at or created_at)
    else:
        transfer = replace(transfer, return_id=operation_id, **parties)
    if fault := validation.shape_fault(transfer):
        raise ValueError(fault.detail)
    order = OrderReference(client_id=own["client_id"], order_id=own["order_id"], issued_at=created_at)
    return Imported(
        transfer=transfer,
        direction=direction,
        outcome=_STATUSES[status],
        created_at=created_at,
        accounting_date=str(own["accounting_date"]) or None,
        order=order if own["order_id"] else None,
    )


def _is_month_first(day: date, operation_id: str) -> bool:
    """Whether the day is far from that of the operation's id, and would be near it with day and month swapped."""
    minted_at = ids.time_of(operation_id)
    if minted_at is None or day.day > 12:
        return False
    minted_on = to_datetime(minted_at).date()
    swapped = day.replace(month=day.day, day=day.month)
    return abs(swapped - minted_on) <= timedelta(days=1) < abs(day - minted_on)


def read(path: Path, ours: Iterable[str], now: Instant, retention_ms: int = Timing.retention_ms) -> list[Imported]:
    """The file's operations, all of ISPBs in `ours`. Payments come first, so that each return finds its own."""
    ours = set(ours)

    def parse(row: dict[str, Any]) -> tuple[str, Imported]:
        fact = _fact(row, range(now - retention_ms + DAY, now + 1))
        side = "payer_ispb" if fact.direction == "outgoing" else "receiver_ispb"
        if getattr(fact.transfer, side) not in ours:
            raise ValueError(f"{side} is not one for which this lane settles")
        return fact.transfer.operation_id, fact

    facts = order_file.collect(path, sheets.rows(path, "operation_id", (*_OWN_COLUMNS, *order_file.COLUMNS)), parse)
    return sorted(facts.values(), key=lambda fact: isinstance(fact.transfer, Return))


def load(lane: Lane, facts: Iterable[Imported], wait: bool = False) -> int:
    """Writes the operations to the lane. Returns how many, once Kafka has them or, with `wait`, the workers do."""
    delivery = Delivery(lane.cluster, lane.name(topics.general))
    count = 0
    for fact in facts:
        delivery.send(lane.output(topics.general, key_of(fact.transfer), fact))
        count += 1
    delivery.flush()
    if wait:
        reading.wait_for_group(lane.cluster, lane.workers_group, delivery.ends)
    return count
