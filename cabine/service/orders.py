"""A core's orders: submitting them, and what became of each."""

import asyncio
from typing import NamedTuple

from cabine.agents.stages.intake import order_digest
from cabine.agents.stages.setup import order_key
from cabine.pix.transfers import Context, Transfer
from cabine.schemas import orders
from cabine.service import operations
from cabine.service.access import Principal, Problem
from cabine.service.lane import Json, LaneService, in_doubt
from cabine.streams.clock import wall_clock


class Submission(NamedTuple):
    order_id: str
    transfer: Transfer
    context: Context | None
    # Where it stands in the request, for errors.
    field: str


def _client(service: LaneService, who: Principal) -> str:
    who.require(service.ispb, "client")
    assert who.client_id is not None
    return who.client_id


def _operation(service: LaneService, client_id: str, order_id: str) -> Json | None:
    return service.row("SELECT * FROM operations WHERE order_id = ? AND client_id = ?", order_id, client_id)


def _imported(operation: Json) -> bool:
    """The previous cabine made it, so its order's body is not known, and no outcome is published for it."""
    return not operation["order_digest"]


def _check_same(service: LaneService, order: Submission, digest: str | None) -> None:
    """Without a digest, nothing shows that it is the same."""
    body = orders.body(order.transfer, order.context)
    if not digest or order_digest(service.lane.seals, body, digest.partition(":")[0]) != digest:
        raise Problem(409, "conflict", f"The order id {order.order_id} has been used for another order.", order.field)


async def submit(service: LaneService, who: Principal, batch: list[Submission], wait_s: float) -> list[Json]:
    """Returns once Kafka has every order. If any conflicts, none is sent."""
    client_id, seals, now = _client(service, who), service.lane.seals, wall_clock()
    unprojected = service.unprojected
    digests: dict[str, str] = {}
    keys, outputs = [], []
    for order in batch:
        key, known = order_key(client_id, order.order_id), _operation(service, client_id, order.order_id)
        claim = unprojected.find(key)
        claimed_digest = claim.digest if claim else digests.get(key)
        digest = known["order_digest"] if known else claimed_digest
        if known or digest:
            _check_same(service, order, digest)
        if not known:
            digests[key] = digest or order_digest(seals, orders.body(order.transfer, order.context), seals.active)
            output = service.signers[client_id].signed(order.order_id, order.transfer, now, order.context)
            if len(output.value or b"") > orders.MAX_ORDER_BYTES:
                raise Problem(413, "too_large", f"An order has at most {orders.MAX_ORDER_BYTES} bytes.", order.field)
            keys.append(key)
            outputs.append(output)
    if not unprojected.has_room_for(digests):
        raise Problem(503, "overloaded", "The lane has too many orders waiting. Nothing was sent.")
    with unprojected.claiming(digests):
        await service.write(outputs, on_enqueued=lambda index, receipt: unprojected.follow(keys[index], receipt))
    return await asyncio.gather(*(_result(service, client_id, order.order_id, wait_s, order) for order in batch))


async def look_up(service: LaneService, who: Principal, order_id: str, wait_s: float) -> Json:
    client_id = _client(service, who)
    result = await _result(service, client_id, order_id, wait_s, None)
    if result["operation_id"] is None:
        claim = service.unprojected.find(order_key(client_id, order_id))
        if claim is None:
            raise service.absent("that order")
        if claim.place is None:
            raise in_doubt()
    return result


async def _result(service: LaneService, client_id: str, order_id: str, wait_s: float, order: Submission | None) -> Json:
    operation: Json | None = None

    def outcome() -> Json | None:
        nonlocal operation
        operation = _operation(service, client_id, order_id)
        return operation and operation["finished_at"] and operations.outcome(service, operation["operation_id"])

    found = await service.wait(order_key(client_id, order_id), outcome, wait_s)
    if operation is None:
        return {"order_id": order_id, "operation_id": None, "status": "submitted", "outcome": None}
    if order is not None:
        # Another replica, or the core itself over Kafka, may have got there first.
        _check_same(service, order, operation["order_digest"])
    awaited = operation["finished_at"] and not found and not _imported(operation)
    status = "submitted" if awaited else operation["status"]
    return {"order_id": order_id, "operation_id": operation["operation_id"], "status": status, "outcome": found}
