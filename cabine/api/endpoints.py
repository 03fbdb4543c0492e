"""Every route of the API, under /v1/lanes/{ispb}."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response

from cabine.agents.contracts.actions import ACTIONS
from cabine.api import models
from cabine.api.routing import Call, Endpoint, respond
from cabine.service import commands, lists, operations, orders, overview
from cabine.service.lane import Json
from cabine.service.rows import as_csv, with_instants_as_text

_Seconds = Annotated[float, Meta(ge=0, le=60, description="How many seconds to wait for the result.")]


class OrderWait(Struct):
    wait: _Seconds = 0


class CommandWait(Struct):
    wait: _Seconds = 10


class Search(Struct):
    q: Annotated[str, Meta(max_length=operations.MAX_SEARCH_LENGTH)]


class Paging(Struct):
    limit: Annotated[int, Meta(ge=1, le=lists.MAX_ROWS)] = 100
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0


async def _submit(call: Call) -> Response:
    [result] = await orders.submit(call.service, call.who, [models.submission(call.body)], call.query.wait)
    return respond(result, 200 if result["outcome"] else 202)


async def _submit_many(call: Call) -> Response:
    submissions = [
        models.submission(order, field_prefix=f"{name}[{index}].")
        for name in ("payments", "returns")
        for index, order in enumerate(getattr(call.body, name))
    ]
    results = await orders.submit(call.service, call.who, submissions, call.query.wait)
    return respond({"results": results}, 200 if all(result["outcome"] for result in results) else 202)


async def _order(call: Call) -> Response:
    return respond(await orders.look_up(call.service, call.who, call.path["order_id"], call.query.wait))


async def _operation(call: Call) -> Response:
    found = await operations.detail(call.service, call.who, call.path["operation_id"])
    return respond(found | {name: with_instants_as_text(found[name]) for name in ("returns", "messages")})


async def _search(call: Call) -> Response:
    found = operations.search(call.service, call.who, call.query.q)
    return respond({name: with_instants_as_text(rows) for name, rows in found.items()})


async def _message(call: Call) -> Response:
    xml = await operations.signed_xml(call.service, call.who, call.path["message_id"])
    return Response(xml, media_type="application/xml")


async def _overview(call: Call) -> Response:
    return respond(overview.overview(call.service, call.who))


async def _act(call: Call) -> Response:
    result = await commands.issue(call.service, call.who, call.body, call.query.wait)
    return respond(result, 202 if result["state"] == "pending" else 200)


async def _page(name: str, call: Call) -> list[Json]:
    return await lists.page(call.service, call.who, name, limit=call.query.limit, offset=call.query.offset)


async def _list_as_json(name: str, call: Call) -> Response:
    return respond({"rows": with_instants_as_text(await _page(name, call))})


async def _list_as_csv(name: str, call: Call) -> Response:
    return Response(as_csv(lists.LISTS[name].columns, await _page(name, call)), media_type="text/csv")


_get = partial(Endpoint, "GET")
_post = partial(Endpoint, "POST", query=OrderWait, statuses=(200, 202))

ENDPOINTS = [
    _post(
        "/payments", summary="Make a payment.", handler=_submit, body=models.PaymentOrder, returns=models.OrderResult
    ),
    _post(
        "/returns",
        summary="Return all or part of a payment.",
        handler=_submit,
        body=models.ReturnOrder,
        returns=models.OrderResult,
    ),
    _post(
        "/batches",
        summary="Submit many orders. If one conflicts, none is sent.",
        handler=_submit_many,
        body=models.ManyOrders,
        returns=models.BatchResult,
    ),
    _get(
        "/orders/{order_id:path}",
        summary="What became of one of your orders.",
        handler=_order,
        query=OrderWait,
        returns=models.OrderResult,
    ),
    _get(
        "/operations/{operation_id}",
        summary="An operation, by EndToEndId or RtrId.",
        handler=_operation,
        returns=models.OperationDetail,
    ),
    _get(
        "/search",
        summary="Find operations and messages by any of their ids.",
        handler=_search,
        query=Search,
        returns=models.Found,
    ),
    _get(
        "/messages/{message_id}",
        summary="A signed message, from the archive.",
        handler=_message,
        returns="application/xml",
    ),
    _get("/overview", summary="The lane's last half hour.", handler=_overview, returns=dict[str, Any]),
    *(
        _post(
            f"/actions/{name}",
            summary=action.__doc__ or "",
            handler=_act,
            query=CommandWait,
            body=action,
            returns=models.CommandResult,
        )
        for name, action in ACTIONS.items()
    ),
    *(
        _get(
            f"/lists/{name}{suffix}",
            summary=listing.title,
            handler=partial(handler, name),
            query=Paging,
            returns=returns,
        )
        for name, listing in lists.LISTS.items()
        for suffix, handler, returns in (("", _list_as_json, models.Page), (".csv", _list_as_csv, "text/csv"))
    ),
]
