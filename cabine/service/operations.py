"""Finding an operation, and all that is known of it."""

import asyncio
from collections.abc import Iterable
from contextlib import closing

from cabine.agents.contracts import topics
from cabine.projection import messages
from cabine.projection import operations as stored
from cabine.projection.histories import History
from cabine.service.access import Principal, Problem
from cabine.service.lane import Json, LaneService
from cabine.streams import reading

MAX_SEARCH_LENGTH = 200
_MAX_FOUND = 500
_FETCH_TIMEOUT_S = 10

_SUMMARY = ("operation_id", "kind", "direction", "amount_cents", "status", "client_id", "order_id", "created_at")
_MESSAGE = ("message_id", "definition", "direction", "at")


def _only(names: tuple[str, ...], rows: Iterable[Json]) -> list[Json]:
    return [{name: row[name] for name in names} for row in rows]


def history_of(service: LaneService, operation_id: str) -> History | None:
    found = stored.by_id(service.histories, [operation_id]).get(operation_id)
    return found if found and found.events else None


def find(service: LaneService, who: Principal, operation_id: str) -> History:
    """An operation that the caller may not see is refused as if it did not exist.

    A core sees its own orders, and what came in (for its own participant, if it has one).
    """
    who.require(service.ispb, "view", "client")
    history = history_of(service, operation_id)
    if history is None or _is_another_cores(who, latest := history.latest()) or _is_another_participants(who, latest):
        raise service.absent("that operation")
    return history


def _is_another_cores(who: Principal, operation: Json) -> bool:
    return who.client_id is not None and operation["client_id"] not in (None, who.client_id)


def _is_another_participants(who: Principal, operation: Json) -> bool:
    return who.participant not in (None, operation["payer_ispb"], operation["receiver_ispb"])


def search(service: LaneService, who: Principal, text: str) -> Json:
    """Finds operations and messages by order id, EndToEndId, RtrId, MsgId or PI-ResourceId."""
    who.require(service.ispb, "view")
    text = text.strip()
    message_ids = messages.ids_for(service.database, text)
    names = [text, *sorted(messages.operations_in(service.database, message_ids))][:_MAX_FOUND]
    by_id = [each.latest() for each in stored.by_id(service.histories, names).values() if each.events]
    by_order = [each.latest() for each in stored.by_order_id(service.histories, [text])]
    found = {each["operation_id"]: each for each in [*by_id, *(each for each in by_order if each["order_id"] == text)]}
    return {
        "operations": _only(_SUMMARY, found.values()),
        "messages": _only(_MESSAGE, messages.archived(service.database, message_ids)),
    }


async def detail(service: LaneService, who: Principal, operation_id: str) -> Json:
    """An operation with its history. An outcome has personal data, so an operator's view of one is audited."""
    history = find(service, who, operation_id)
    events = history.rich_events()
    message_ids = list({each["message_id"] for each in events if each["message_id"]})
    of_it = f"payment_id = :id ORDER BY created_at LIMIT {_MAX_FOUND}"
    returns = (each.latest() for each in stored.select(service.histories, of_it, id=operation_id))
    found = {
        "operation_id": operation_id,
        "status": events[-1]["status"],
        "outcome": history.rich_outcome(),
        "events": events,
        "returns": _only(_SUMMARY, (each for each in returns if not _is_another_cores(who, each))),
        "messages": _only(_MESSAGE, messages.archived(service.database, message_ids)),
    }
    if found["outcome"] and who.client_id is None:
        await service.audit(who, "view", subject=operation_id, detail={"what": "operation"})
    return found


async def signed_xml(service: LaneService, who: Principal, message_id: str) -> bytes:
    """Fetches a message from `archive`. It is for operators alone: one message carries many clients' payments."""
    who.require(service.ispb, "view")
    where = next(iter(messages.archived(service.database, [message_id])), None)
    if where is None:
        raise service.absent("that message")
    await service.audit(who, "view", subject=message_id, detail={"what": "message"})
    lane = service.lane
    place = lane.name(topics.archive), where["part"]

    def fetch() -> Json | None:
        if where["position"] < reading.watermarks(lane.cluster, [place])[place][0]:
            raise Problem(404, "not_found", "Kafka no longer keeps that message: look in the archive's export.")
        with closing(lane.reader({place: where["position"]}, wait_ms=10)) as reader:
            for _, message in reader.read(_FETCH_TIMEOUT_S, limit=1):
                return lane.open(topics.archive, reading.record_of(message))
        return None

    found = await asyncio.to_thread(fetch)
    if found is None or found["message_id"] != message_id:
        raise service.absent("that message")
    return bytes(found["xml"])
