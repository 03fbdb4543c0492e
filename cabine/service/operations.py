"""Finding an operation, and all that is known of it."""

import asyncio
from contextlib import closing

from cabine.agents.contracts import topics
from cabine.schemas import contract
from cabine.service.access import Principal
from cabine.service.lane import Json, LaneService
from cabine.streams import reading

_MAX_FOUND = 500
_SUMMARY = "operation_id, kind, direction, amount_cents, status, client_id, order_id, created_at"


def outcome(service: LaneService, operation_id: str) -> Json | None:
    row = service.row("SELECT state, data FROM outcomes WHERE operation_id = ? AND data NOT NULL", operation_id)
    return row and contract(row["state"]).decode_rich(row["data"])


def find(service: LaneService, who: Principal, operation_id: str) -> Json:
    """A core sees its own orders, and what came in (for its own participant, if it has one).

    To it, no other operation exists.
    """
    who.require(service.ispb, "view", "client")
    row = service.row("SELECT * FROM operations WHERE operation_id = ?", operation_id)
    if row is None or not visible(who, row) or who.participant not in (None, row["payer_ispb"], row["receiver_ispb"]):
        raise service.absent("that operation")
    return row


def visible(who: Principal, operation: Json) -> bool:
    return who.client_id is None or operation["client_id"] in (None, who.client_id)


def search(service: LaneService, who: Principal, text: str) -> Json:
    """By order id, EndToEndId, RtrId, MsgId or PI-ResourceId."""
    who.require(service.ispb, "view")
    text = text.strip()
    operations = service.rows(
        f"SELECT {_SUMMARY} FROM operations WHERE operation_id IN (SELECT ?1 "
        "UNION SELECT operation_id FROM operations WHERE order_id = ?1 "
        "UNION SELECT operation_id FROM events WHERE message_id = ?1 "
        "UNION SELECT operation_id FROM events WHERE resource_id = ?1) LIMIT ?2",
        text,
        _MAX_FOUND,
    )
    messages = "SELECT message_id, definition, direction, at FROM archive WHERE message_id = ?1 OR resource_id = ?1"
    return {"operations": operations, "messages": service.rows(messages, text)}


async def detail(service: LaneService, who: Principal, operation_id: str) -> Json:
    operation = find(service, who, operation_id)
    events = [
        contract("events").decode_rich(row["data"])
        for row in service.rows("SELECT data FROM events WHERE operation_id = ? ORDER BY sequence", operation_id)
    ]
    messages = service.rows(
        "SELECT message_id, definition, direction, at FROM archive "
        "WHERE message_id IN (SELECT message_id FROM events WHERE operation_id = ?) ORDER BY at",
        operation_id,
    )
    returns = (
        f"SELECT {_SUMMARY} FROM operations WHERE kind = 'return' AND end_to_end_id = ? ORDER BY created_at LIMIT ?"
    )
    ended = outcome(service, operation_id)
    if ended and who.client_id is None:
        await service.audit(who, "view", operation_id, "done", {"what": "operation"})
    return {
        "operation_id": operation_id,
        "status": operation["status"],
        "outcome": ended,
        "events": events,
        "returns": [each for each in service.rows(returns, operation_id, _MAX_FOUND) if visible(who, each)],
        "messages": messages,
    }


async def signed_xml(service: LaneService, who: Principal, message_id: str) -> bytes:
    """For operators alone: one message carries the payments of many clients."""
    who.require(service.ispb, "view")
    where = service.row("SELECT partition, offset FROM archive WHERE message_id = ?", message_id)
    if where is None:
        raise service.absent("that message")
    await service.audit(who, "view", message_id, "done", {"what": "message"})

    def fetch() -> bytes:
        lane = service.lane
        starts = {(lane.name(topics.archive), where["partition"]): where["offset"]}
        with closing(lane.reader(starts, wait_ms=10)) as reader:
            for _, message in reader.read(10, 1):
                return bytes(lane.open(topics.archive, reading.record_of(message))["xml"])
        raise service.absent("that message")

    return await asyncio.to_thread(fetch)
