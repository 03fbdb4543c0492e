"""The OpenAPI document, made from the same endpoints that are served."""

import re
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec

from cabine.api import models
from cabine.api.routing import JSON_MEDIA_TYPE, PREFIX, PROBLEM_MEDIA_TYPE, Endpoint
from cabine.service.lane import Json

_PROBLEM_STATUSES = (400, 401, 403, 404, 409, 413, 422, 503)


def document(endpoints: list[Endpoint]) -> Json:
    kinds = [models.ProblemDetails, *models.OUTCOMES]
    kinds += [kind for each in endpoints for kind in (each.body, each.returns) if not isinstance(kind, str | None)]
    references, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, references, strict=True))
    paths: Json = {}
    for endpoint in endpoints:
        path = PREFIX + endpoint.path.replace(":path", "")
        paths.setdefault(path, {})[endpoint.method.lower()] = _operation(endpoint, path, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Cabine", "version": version("cabine")},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(endpoint: Endpoint, path: str, schemas: dict[Any, Json]) -> Json:
    def content(kind: Any, media_type: str = JSON_MEDIA_TYPE) -> Json:
        return {kind: {}} if isinstance(kind, str) else {media_type: {"schema": schemas[kind]}}

    contents = dict.fromkeys(endpoint.statuses, content(endpoint.returns))
    contents |= dict.fromkeys(_PROBLEM_STATUSES, content(models.ProblemDetails, PROBLEM_MEDIA_TYPE))
    operation: Json = {
        "operationId": "-".join([endpoint.method.lower(), *re.findall(r"/([\w.-]+)", endpoint.path)]),
        "summary": endpoint.summary,
        "parameters": _parameters(path, endpoint.query),
        "responses": {
            str(status): {"description": HTTPStatus(status).phrase, "content": each}
            for status, each in contents.items()
        },
    }
    if endpoint.body:
        operation["requestBody"] = {"required": True, "content": content(endpoint.body)}
    return operation


def _parameters(path: str, query_model: Any) -> list[Json]:
    _, components = msgspec.json.schema_components([query_model])
    [query] = components.values()
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)}", path)
    ]
    in_query = [
        {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
        for name, schema in query["properties"].items()
    ]
    return in_path + in_query
