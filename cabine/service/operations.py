"""Finding an operation, and all that is known of it."""

import asyncio
from contextlib import closing

from cabine.agents.contracts import topics
from cabine.schemas import contract
from cabine.service.access import Principal
from cabine.service.lane import Json, LaneService
from cabine.streams import reading

MAX_SEARCH_LENGTH = 200
_MAX_FOUND = 500
_FETCH_TIMEOUT_S = 10

_OPERATIONS = (
    "SELECT operation_id, kind, direction, amount_cents, status, client_id, order_id, created_at FROM operations"
)
_OPERATIONS_BY_ANY_ID = f"""
    {_OPERATIONS} WHERE operation_id IN (
        SELECT ?1
        UNION SELECT operation_id FROM operations WHERE order_id = ?1
        UNION SELECT operation_id FROM events WHERE message_id = ?1
        UNION SELECT operation_id FROM events WHERE resource_id = ?1
    ) LIMIT {_MAX_FOUND}
"""
_RETURNS_OF = f"{_OPERATIONS} WHERE kind = 'return' AND end_to_end_id = ? ORDER BY created_at LIMIT {_MAX_FOUND}"
_MESSAGES = "SELECT message_id, definition, direction, at FROM archive"
_MESSAGES_BY_ANY_ID = f"{_MESSAGES} WHERE message_id = ?1 OR resource_id = ?1"
_MESSAGES_OF = f"{_MESSAGES} WHERE message_id IN (SELECT message_id FROM events WHERE operation_id = ?) ORDER BY at"


def outcome(service: LaneService, operation_id: str) -> Json | None:
    """Its record on `settled` or `rejected`, if there is one."""
    row = service.row("SELECT state, data FROM outcomes WHERE operation_id = ? AND data NOT NULL", operation_id)
    return row and contract(row["state"]).decode_rich(row["data"])


def find(service: LaneService, who: Principal, operation_id: str) -> Json:
    """The operation's row. One that the caller may not see is refused as if it did not exist.

    A core sees its own orders, and what came in (for its own participant, if it has one).
    """
    who.require(service.ispb, "view", "client")
    operation = service.row("SELECT * FROM operations WHERE operation_id = ?", operation_id)
    if operation is None or _is_another_cores(who, operation) or _is_another_participants(who, operation):
        raise service.absent("that operation")
    return operation


def _is_another_cores(who: Principal, operation: Json) -> bool:
    return who.client_id is not None and operation["client_id"] not in (None, who.client_id)


def _is_another_participants(who: Principal, operation: Json) -> bool:
    return who.participant not in (None, operation["payer_ispb"], operation["receiver_ispb"])


def search(service: LaneService, who: Principal, text: str) -> Json:
    """Finds operations and messages by order id, EndToEndId, RtrId, MsgId or PI-ResourceId."""
    who.require(service.ispb, "view")
    text = text.strip()
    return {
        "operations": service.rows(_OPERATIONS_BY_ANY_ID, text),
        "messages": service.rows(_MESSAGES_BY_ANY_ID, text),
    }


async def detail(service: LaneService, who: Principal, operation_id: str) -> Json:
    """An operation with its history. An outcome has personal data, so an operator's view of one is audited."""
    operation = find(service, who, operation_id)
    events = [
        contract("events").decode_rich(row["data"])
        for row in service.rows("SELECT data FROM events WHERE operation_id = ? ORDER BY sequence", operation_id)
    ]
    messages = service.rows(_MESSAGES_OF, operation_id)
    published = outcome(service, operation_id)
    if published and who.client_id is None:
        await service.audit(who, "view", subject=operation_id, detail={"what": "operation"})
    return {
        "operation_id": operation_id,
        "status": operation["status"],
        "outcome": published,
        "events": events,
        "returns": [each for each in service.rows(_RETURNS_OF, operation_id) if not _is_another_cores(who, each)],
        "messages": messages,
    }


async def signed_xml(service: LaneService, who: Principal, message_id: str) -> bytes:
    """Fetches a message from `archive`. It is for operators alone: one message carries many clients' payments."""
    who.require(service.ispb, "view")
    where = service.row("SELECT partition, offset FROM archive WHERE message_id = ?", message_id)
    if where is None:
        raise service.absent("that message")
    await service.audit(who, "view", subject=message_id, detail={"what": "message"})

    def fetch() -> bytes:
        lane = service.lane
        starts = {(lane.name(topics.archive), where["partition"]): where["offset"]}
        with closing(lane.reader(starts, wait_ms=10)) as reader:
            for _, message in reader.read(_FETCH_TIMEOUT_S, limit=1):
                return bytes(lane.open(topics.archive, reading.record_of(message))["xml"])
        raise service.absent("that message")

    return await asyncio.to_thread(fetch)
