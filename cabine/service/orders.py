"""A core's orders: submitting them, and what became of each."""

import asyncio
from typing import NamedTuple

from cabine.agents.contracts.keys import body_digest, order_digest, order_key
from cabine.pix.transfers import Context, Transfer
from cabine.projection import operations
from cabine.projection.histories import History
from cabine.schemas import orders
from cabine.service.access import Principal, Problem
from cabine.service.lane import Json, LaneService, in_doubt
from cabine.streams.clock import wall_clock

_MANY_ORDERS = 100
_HOLD_S = 5
_LOOK_EVERY_S = 0.05


class Submission(NamedTuple):
    """An order as a core sent it, before it is signed."""

    order_id: str
    transfer: Transfer
    context: Context | None
    # Where it stands in the request, for errors.
    field: str


class _Operation(NamedTuple):
    latest: Json
    history: History


async def submit(service: LaneService, who: Principal, submissions: list[Submission], wait_s: float) -> list[Json]:
    """Sends the orders, and gives their results once Kafka has them all. If any conflicts, none is sent."""
    client_id = _client_id(service, who)
    if len(submissions) > _MANY_ORDERS:
        await _let_the_lane_catch_up(service)
    known = await _known(service, client_id, submissions)
    now = wall_clock()
    unprojected = service.unprojected
    digests: dict[str, str] = {}
    # The order key of each output.
    keys = []
    outputs = []
    for order in submissions:
        if order.order_id in known:
            _require_same(service, order, known[order.order_id].latest["order_digest"])
            continue
        key = order_key(client_id, order.order_id)
        claim = unprojected.find(key)
        earlier_digest = claim.digest if claim else digests.get(key)
        if earlier_digest:
            _require_same(service, order, earlier_digest)
        digests[key] = earlier_digest or _digest(service, order, key_id=service.lane.seals.active)
        output = service.signers[client_id].signed(order.order_id, order.transfer, now, order.context)
        if len(output.value or b"") > orders.MAX_ORDER_BYTES:
            raise Problem(413, "too_large", f"An order has at most {orders.MAX_ORDER_BYTES} bytes.", field=order.field)
        keys.append(key)
        outputs.append(output)
    if not unprojected.has_room_for(digests):
        raise Problem(503, "overloaded", "The lane has too many orders waiting. Nothing was sent.")
    with unprojected.claiming(digests):
        await service.write(outputs, on_enqueued=lambda index, receipt: unprojected.follow(keys[index], receipt))
    if wait_s <= 0:
        known = _operations(service, client_id, [each.order_id for each in submissions])
        return [_standing(service, each.order_id, known.get(each.order_id), sent=each) for each in submissions]
    return await asyncio.gather(
        *(_result(service, client_id, each.order_id, wait_s, sent=each) for each in submissions)
    )


async def _known(service: LaneService, client_id: str, submissions: list[Submission]) -> dict[str, _Operation]:
    """The orders that the projection has. While it is behind, the lane is asked whether any other conflicts."""
    order_ids = [each.order_id for each in submissions]
    known = _operations(service, client_id, order_ids)
    unknown = {order_key(client_id, each.order_id): each for each in submissions if each.order_id not in known}
    # A worker of format 1 cannot be asked. It parks an order whose id was used for another.
    if not unknown or not service.behind or service.lane.format == 1:
        return known
    digests = {key: body_digest(orders.body(each.transfer, each.context)) for key, each in unknown.items()}
    for key in await service.order_finder.used_for_others(service.lane, digests):
        raise _conflict(unknown[key])
    # Another request may have been projected meanwhile, and its claim forgotten.
    return _operations(service, client_id, order_ids)


async def _let_the_lane_catch_up(service: LaneService) -> None:
    """Holds a large request for a while, since an order's time runs from its signing and not from its reading."""
    for _ in range(int(_HOLD_S / _LOOK_EVERY_S)):
        if not service.unprojected.is_backed_up:
            return
        await asyncio.sleep(_LOOK_EVERY_S)


async def look_up(service: LaneService, who: Principal, order_id: str, wait_s: float) -> Json:
    """An order's result. It is said to be submitted only if Kafka has it."""
    client_id = _client_id(service, who)
    result = await _result(service, client_id, order_id, wait_s, sent=None)
    if result["operation_id"] is None:
        claim = service.unprojected.find(order_key(client_id, order_id))
        if claim is None:
            raise service.absent("that order")
        if claim.place is None:
            raise in_doubt()
    return result


async def _result(service: LaneService, client_id: str, order_id: str, wait_s: float, sent: Submission | None) -> Json:
    """Waits for the order's outcome, and says how the order stands when that comes or the time is up."""
    operation = None

    def find_outcome() -> bytes | None:
        nonlocal operation
        operation = _operations(service, client_id, [order_id]).get(order_id)
        return operation.history.outcome if operation and operation.latest["finished_at"] else None

    await service.wait(order_key(client_id, order_id), find_outcome, wait_s)
    return _standing(service, order_id, operation, sent)


def _standing(service: LaneService, order_id: str, operation: _Operation | None, sent: Submission | None) -> Json:
    if operation is None:
        return {"order_id": order_id, "operation_id": None, "status": "submitted", "outcome": None}
    latest = operation.latest
    if sent is not None:
        # Another replica, or the core itself over Kafka, may have got there first.
        _require_same(service, sent, latest["order_digest"])
    outcome = operation.history.rich_outcome() if latest["finished_at"] else None
    # The previous cabine made an imported operation: its order's body is not known, and no outcome is published.
    is_imported = not latest["order_digest"]
    outcome_is_on_its_way = latest["finished_at"] and not outcome and not is_imported
    status = "submitted" if outcome_is_on_its_way else latest["status"]
    return {"order_id": order_id, "operation_id": latest["operation_id"], "status": status, "outcome": outcome}


def _client_id(service: LaneService, who: Principal) -> str:
    who.require(service.ispb, "client")
    assert who.client_id is not None
    return who.client_id


def _operations(service: LaneService, client_id: str, order_ids: list[str]) -> dict[str, _Operation]:
    """By order id. Of an id that was used again once the lane had forgotten it, the later."""
    found = (_Operation(each.latest(), each) for each in operations.by_order_id(service.histories, order_ids))
    return {each.latest["order_id"]: each for each in found if each.latest["client_id"] == client_id}


def _digest(service: LaneService, order: Submission, key_id: str) -> str:
    return order_digest(service.lane.seals, orders.body(order.transfer, order.context), key_id)


def _require_same(service: LaneService, order: Submission, digest: str | None) -> None:
    """Refuses an order unless it has that digest. Without a digest, nothing shows that it is the same."""
    if not digest or _digest(service, order, key_id=digest.partition(":")[0]) != digest:
        raise _conflict(order)


def _conflict(order: Submission) -> Problem:
    return Problem(
        409, "conflict", f"The order id {order.order_id} has been used for another order.", field=order.field
    )
