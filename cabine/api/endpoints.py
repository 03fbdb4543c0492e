"""Every route of the API, under /v1/lanes/{ispb}."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response

from cabine.agents.contracts.actions import ACTIONS
from cabine.api import models
from cabine.api.routing import Call, Endpoint, respond
from cabine.service import commands, lists, operations, orders, overview

_Seconds = Annotated[float, Meta(ge=0, le=60, description="How many seconds to wait for the result.")]


class Wait(Struct):
    wait: _Seconds = 0


class Deadline(Struct):
    wait: _Seconds = 10


class Search(Struct):
    q: Annotated[str, Meta(max_length=200)]


class Paging(Struct):
    limit: Annotated[int, Meta(ge=1, le=lists.MAX_ROWS)] = 100
    offset: Annotated[int, Meta(ge=0, le=10**9)] = 0


async def _submit(call: Call) -> Response:
    [result] = await orders.submit(call.service, call.who, [models.submission(call.body)], call.query.wait)
    return respond(result, 200 if result["outcome"] else 202)


async def _submit_batch(call: Call) -> Response:
    batch = [
        models.submission(order, f"{name}[{index}].")
        for name in ("payments", "returns")
        for index, order in enumerate(getattr(call.body, name))
    ]
    results = await orders.submit(call.service, call.who, batch, call.query.wait)
    return respond({"results": results}, 200 if all(result["outcome"] for result in results) else 202)


async def _order(call: Call) -> Response:
    return respond(await orders.look_up(call.service, call.who, call.path["order_id"], call.query.wait))


async def _operation(call: Call) -> Response:
    found = await operations.detail(call.service, call.who, call.path["operation_id"])
    return respond(
        found | {name: list(map(lists.with_instants_as_text, found[name])) for name in ("returns", "messages")}
    )


async def _search(call: Call) -> Response:
    found = operations.search(call.service, call.who, call.query.q)
    return respond({name: list(map(lists.with_instants_as_text, rows)) for name, rows in found.items()})


async def _message(call: Call) -> Response:
    xml = await operations.signed_xml(call.service, call.who, call.path["message_id"])
    return Response(xml, media_type="application/xml")


async def _overview(call: Call) -> Response:
    return respond(overview.overview(call.service, call.who))


async def _act(call: Call) -> Response:
    result = await commands.give(call.service, call.who, call.body, call.query.wait)
    return respond(result, 202 if result["state"] == "pending" else 200)


async def _list(name: str, as_csv: bool, call: Call) -> Response:
    rows = await lists.page(call.service, call.who, name, call.query.limit, call.query.offset)
    if as_csv:
        return Response(lists.as_csv(name, rows), media_type="text/csv")
    return respond({"rows": list(map(lists.with_instants_as_text, rows))})


_accepting = partial(Endpoint, "POST", query=Wait, statuses=(200, 202))

ENDPOINTS = [
    _accepting("/payments", "Make a payment.", _submit, models.OrderResult, models.PaymentOrder),
    _accepting("/returns", "Return all or part of a payment.", _submit, models.OrderResult, models.ReturnOrder),
    _accepting(
        "/batches",
        "Submit many orders. If one conflicts, none is sent.",
        _submit_batch,
        models.BatchResult,
        models.Batch,
    ),
    Endpoint(
        "GET", "/orders/{order_id:path}", "What became of one of your orders.", _order, models.OrderResult, query=Wait
    ),
    Endpoint(
        "GET", "/operations/{operation_id}", "An operation, by EndToEndId or RtrId.", _operation, models.OperationDetail
    ),
    Endpoint(
        "GET", "/search", "Find operations and messages by any of their ids.", _search, models.Found, query=Search
    ),
    Endpoint("GET", "/messages/{message_id}", "A signed message, from the archive.", _message, "application/xml"),
    Endpoint("GET", "/overview", "The lane's last half hour.", _overview, dict[str, Any]),
    *(
        _accepting(f"/actions/{name}", action.__doc__ or "", _act, models.CommandResult, action, query=Deadline)
        for name, action in ACTIONS.items()
    ),
    *(
        Endpoint(
            "GET", f"/lists/{name}{suffix}", listing.title, partial(_list, name, bool(suffix)), returns, query=Paging
        )
        for name, listing in lists.LISTS.items()
        for suffix, returns in (("", models.Page), (".csv", "text/csv"))
    ),
]
