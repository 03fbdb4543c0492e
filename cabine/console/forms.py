"""The console's forms. An action's form is made from the action's own fields."""

import json
from hmac import compare_digest
from typing import NamedTuple
from urllib.parse import parse_qsl

import msgspec
from msgspec import inspect
from starlette.requests import Request

from cabine.agents.contracts.actions import Action
from cabine.api.routing import read_body, validated
from cabine.service.access import Problem
from cabine.service.lane import Json

# Any other field is typed as JSON.
_INPUT_TYPES = {
    inspect.BoolType: "choice",
    inspect.LiteralType: "choice",
    inspect.DateType: "date",
    inspect.IntType: "number",
    inspect.StrType: "text",
}


class Input(NamedTuple):
    name: str
    required: bool
    type: str
    # Shown only for a choice.
    options: tuple[object, ...]


async def read(request: Request) -> dict[str, str]:
    """The posted fields. Refuses a form that lacks the session's CSRF token."""
    body = await read_body(request)
    fields = dict(parse_qsl(body.decode(errors="replace")))
    if not compare_digest(fields.pop("csrf", "").encode(), request.session["csrf"].encode()):
        raise Problem(403, "forbidden", "The form is from another session. Open it again.")
    return fields


def inputs(action: type[Action]) -> list[Input]:
    described = inspect.type_info(action)
    assert isinstance(described, inspect.StructType)
    return [_input(field) for field in described.fields]


def parse(action: type[Action], given: dict[str, str]) -> Action:
    arguments: Json = {name: value.strip() for name, value in given.items()}
    for name in (each.name for each in inputs(action) if each.type == "json" and each.name in given):
        try:
            arguments[name] = json.loads(given[name])
        except ValueError, RecursionError:
            raise Problem(422, "invalid", f"{name}: it is not JSON.", field=name) from None
    return validated(lambda: msgspec.convert(arguments, action, strict=False))


def _input(field: inspect.Field) -> Input:
    kind = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
    return Input(
        name=field.name,
        required=field.required,
        type=_INPUT_TYPES.get(type(kind), "json"),
        options=kind.values if isinstance(kind, inspect.LiteralType) else (True, False),
    )
