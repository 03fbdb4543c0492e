"""Declaring a route once, for both Starlette and the OpenAPI document."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from cabine.api import models
from cabine.service.access import Principal, Principals, Problem
from cabine.service.lane import Json, LaneService

T = TypeVar("T")

MAX_BODY_BYTES = 4 * 1024 * 1024
PREFIX = "/v1/lanes/{ispb}"
_PROBLEM = "application/problem+json"
_PROBLEM_STATUSES = (400, 401, 403, 404, 409, 413, 422, 503)


class NoParameters(msgspec.Struct):
    pass


@dataclass
class Call:
    service: LaneService
    who: Principal
    path: Mapping[str, str]
    query: Any
    body: Any


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    summary: str
    handler: Callable[[Call], Awaitable[Response]]
    # The model of its JSON, or the media type of anything else.
    returns: Any
    body: Any = None
    query: Any = NoParameters
    statuses: tuple[int, ...] = (200,)


def _number(text: str) -> int | float:
    """To JSON Schema, 1.0 is an integer. It is read exactly, never by way of a float."""
    number = Decimal(text) if len(text) < 30 and (1 <= abs(float(text)) < 1e19 or not text.strip("-0.")) else None
    return int(number) if number is not None and number == number.to_integral_value() else float(text)


_decode = msgspec.json.Decoder(float_hook=_number).decode


def respond(content: Any, status: int = 200, media_type: str = "application/json") -> Response:
    return Response(msgspec.json.encode(content), status, media_type=media_type)


def problem_response(problem: Problem) -> Response:
    title = HTTPStatus(problem.status).phrase
    details = models.ProblemDetails(f"urn:cabine:{problem.name}", title, problem.status, str(problem), problem.field)
    response = respond(details, problem.status, _PROBLEM)
    response.headers.update({401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(problem.status, {}))
    return response


def validated(parse: Callable[[], T]) -> T:
    try:
        return parse()
    except msgspec.ValidationError as error:
        text, _, place = str(error).partition(" - at `$")
        named = re.search(r"field `(.*)`", text)
        field = ".".join(filter(None, [place.strip(".`"), named and named[1]]))
        raise Problem(422, "invalid", f"{field or 'The request'}: {text}.", field or None) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Problem(400, "malformed", "The body is not JSON in UTF-8.") from None


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Problem(413, "too_large", f"A request has at most {MAX_BODY_BYTES} bytes.")
    return bytes(body)


def lane_of(services: Mapping[str, LaneService], who: Principal, ispb: str) -> LaneService:
    if not who.roles.get(ispb):
        raise Problem(403, "forbidden", "You have no role in that lane.")
    return services[ispb]


def route(endpoint: Endpoint, services: Mapping[str, LaneService], principals: Principals) -> Route:
    def decode(raw: bytes) -> Any:
        return msgspec.convert(_decode(raw), endpoint.body or Any)

    async def serve(request: Request) -> Response:
        try:
            who = principals.bearer(request.headers.get("authorization", ""))
            service = lane_of(services, who, request.path_params["ispb"])
            query = validated(lambda: msgspec.convert(dict(request.query_params), endpoint.query, strict=False))
            raw = await read_body(request) if endpoint.body else b"null"
            response = await endpoint.handler(
                Call(service, who, request.path_params, query, validated(lambda: decode(raw)))
            )
        except Problem as problem:
            return problem_response(problem)
        response.headers["Cache-Control"] = "no-store"
        if service.projector.behind:
            response.headers["Cabine-Behind"] = "true"
        return response

    return Route(PREFIX + endpoint.path, serve, methods=[endpoint.method])


def openapi(endpoints: list[Endpoint]) -> Json:
    kinds = [models.ProblemDetails, *models.OUTCOMES]
    kinds += [kind for each in endpoints for kind in (each.body, each.returns) if not isinstance(kind, str | None)]
    references, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, references, strict=True))

    def content(kind: Any, media_type: str = "application/json") -> Json:
        return {kind: {}} if isinstance(kind, str) else {media_type: {"schema": schemas[kind]}}

    paths: Json = {}
    for each in endpoints:
        path = PREFIX + each.path.replace(":path", "")
        [query] = msgspec.json.schema_components([each.query])[1].values()
        parameters = [
            {"name": n, "in": "path", "required": True, "schema": {"type": "string"}}
            for n in re.findall(r"{(\w+)}", path)
        ]
        parameters += [
            {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
            for name, schema in query["properties"].items()
        ]
        responses = {status: content(each.returns) for status in each.statuses}
        responses |= dict.fromkeys(_PROBLEM_STATUSES, content(models.ProblemDetails, _PROBLEM))
        paths.setdefault(path, {})[each.method.lower()] = {
            "operationId": "-".join([each.method.lower(), *re.findall(r"/([\w.-]+)", each.path)]),
            "summary": each.summary,
            "parameters": parameters,
            "responses": {str(s): {"description": HTTPStatus(s).phrase, "content": c} for s, c in responses.items()},
        } | ({"requestBody": {"required": True, "content": content(each.body)}} if each.body else {})
    return {
        "openapi": "3.1.0",
        "info": {"title": "Cabine", "version": version("cabine")},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }
