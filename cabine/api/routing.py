"""Serves an endpoint: authenticates the caller, validates the request, and turns problems into responses."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from http import HTTPStatus
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cabine.api import models
from cabine.service.access import Principal, Principals, Problem
from cabine.service.lane import LaneService

MAX_BODY_BYTES = 4 * 1024 * 1024
PREFIX = "/v1/lanes/{ispb}"
JSON_MEDIA_TYPE = "application/json"
PROBLEM_MEDIA_TYPE = "application/problem+json"
_PROBLEM_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class NoParameters(msgspec.Struct):
    pass


@dataclass
class Call:
    """A request that has been authenticated and validated."""

    service: LaneService
    who: Principal
    path: Mapping[str, str]
    query: Any
    body: Any


@dataclass(frozen=True)
class Endpoint:
    """A route, declared once for both Starlette and the OpenAPI document."""

    method: str
    path: str
    _: KW_ONLY
    summary: str
    handler: Callable[[Call], Awaitable[Response]]
    # The model of its JSON, or the media type of anything else.
    returns: Any
    body: Any = None
    query: Any = NoParameters
    statuses: tuple[int, ...] = (200,)


def route(endpoint: Endpoint, services: Mapping[str, LaneService], principals: Principals) -> Route:
    async def serve(request: Request) -> Response:
        try:
            who = principals.bearer(request.headers.get("authorization", ""))
            service = service_for(services, who, request.path_params["ispb"])
            query = read_query(request, endpoint.query)
            body = await _read_json(request, endpoint.body) if endpoint.body else None
            with service.answering():
                response = await endpoint.handler(Call(service, who, path=request.path_params, query=query, body=body))
        except Problem as problem:
            return problem_response(problem)
        response.headers["Cache-Control"] = "no-store"
        if service.behind:
            response.headers["Cabine-Behind"] = "true"
        return response

    return Route(PREFIX + endpoint.path, serve, methods=[endpoint.method])


def service_for(services: Mapping[str, LaneService], who: Principal, ispb: str) -> LaneService:
    """The lane's service, for someone with a role in it. An unknown lane is refused alike."""
    if not who.roles.get(ispb):
        raise Problem(403, "forbidden", "You have no role in that lane.")
    if ispb not in services:
        raise Problem(503, "lane_unavailable", "This lane cannot be served just now. The API's log says why.")
    return services[ispb]


def respond(content: Any, status: int = 200, media_type: str = JSON_MEDIA_TYPE) -> Response:
    return Response(msgspec.json.encode(content), status, media_type=media_type)


def problem_response(problem: Problem) -> Response:
    details = models.ProblemDetails(
        type=f"urn:cabine:{problem.name}",
        title=HTTPStatus(problem.status).phrase,
        status=problem.status,
        detail=str(problem),
        field=problem.field,
    )
    response = respond(details, problem.status, PROBLEM_MEDIA_TYPE)
    response.headers.update(_PROBLEM_HEADERS.get(problem.status, {}))
    return response


def validated[T](parse: Callable[[], T]) -> T:
    """Calls `parse`, and turns msgspec's errors into problems that name the field at fault."""
    try:
        return parse()
    except msgspec.ValidationError as error:
        # As in: Object contains unknown field `usr` - at `$.context`
        text, _, place = str(error).partition(" - at `$")
        named = re.search(r"field `(.*)`", text)
        field = ".".join(filter(None, [place.strip(".`"), named and named[1]]))
        raise Problem(422, "invalid", f"{field or 'The request'}: {text}.", field=field or None) from None
    except msgspec.DecodeError, UnicodeError, RecursionError:
        raise Problem(400, "malformed", "The body is not JSON in UTF-8.") from None


def read_query[T](request: Request, model: type[T]) -> T:
    return validated(lambda: msgspec.convert(dict(request.query_params), model, strict=False))


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Problem(413, "too_large", f"A request has at most {MAX_BODY_BYTES} bytes.")
    return bytes(body)


async def _read_json[T](request: Request, model: type[T]) -> T:
    body = await read_body(request)
    return validated(lambda: msgspec.convert(_DECODER.decode(body), model))


def _number(text: str) -> int | float:
    """Reads a number such as 1.0, which JSON Schema calls an integer, exactly and never by way of a float."""
    # The bounds keep a huge exponent from being expanded.
    may_be_integer = len(text) < 30 and (1 <= abs(float(text)) < 1e19 or not text.strip("-0."))
    if may_be_integer and (exact := Decimal(text)) == exact.to_integral_value():
        return int(exact)
    return float(text)


_DECODER = msgspec.json.Decoder(float_hook=_number)
