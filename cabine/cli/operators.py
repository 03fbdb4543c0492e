"""`cabine ops`: the operators' command line. It is a client of the API, and reads its actions and lists from there."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from cabine.cli.common import FILE, command, report
from cabine.errors import UserError

_READS = {"find": "search?q={}", "show": "operations/{}", "xml": "messages/{}", "overview": "overview"}


@command("ops")
@click.argument("words", nargs=-1)
@click.option("--api", envvar="CABINE_API", default="http://127.0.0.1:8080", show_default=True, show_envvar=True)
@click.option("--lane", "ispb", envvar="CABINE_LANE", metavar="ISPB", show_envvar=True)
@click.option("--token", envvar="CABINE_TOKEN", show_envvar=True, help="From the console's “API token”.")
@click.option("--ca", type=FILE, help="The authority of the API's certificate. Default: the system's.")
def ops(words: tuple[str, ...], api: str, ispb: str | None, token: str | None, ca: Path | None) -> None:
    """Work a lane through the API.

    \b
    cabine ops                         every list and action
    cabine ops find ID | show OPERATION_ID | xml MSG_ID | overview
    cabine ops parked                  a list; parked.csv gives CSV
    cabine ops dismiss parked_id=... reason="a test record"
    """
    import httpx

    from cabine.config.tls import Tls

    headers = {"Authorization": f"Bearer {token}"} if token else {}
    tls = Tls("--ca", ca, pair=None).context
    try:
        with httpx.Client(base_url=api, headers=headers, verify=tls, timeout=70) as client:
            document = client.get("/openapi.json").raise_for_status().json()
            if not words:
                return _describe(document)
            if ispb is None:
                raise UserError("name the lane with --lane or CABINE_LANE")
            method, path, body = _request(document, words[0], words[1:])
            response = client.request(method, f"/v1/lanes/{quote(ispb)}/{path}", json=body)
    except httpx.HTTPError as error:
        raise UserError(f"the API at {api}: {error}") from None
    if response.is_error:
        raise UserError(response.json()["detail"])
    if response.headers.get("Cabine-Behind"):
        click.echo("The projection is behind: this may be incomplete.", err=True)
    if response.headers["Content-Type"] != "application/json":
        return click.echo(response.content, nl=False)
    return report(response.json(), _in_words(response.json()))


def _routes(document: dict[str, Any], group: str) -> dict[str, Any]:
    """The OpenAPI document's lists or actions, by name."""
    found = ((path.partition(f"/{group}/")[2], methods) for path, methods in document["paths"].items())
    return {name: next(iter(methods.values())) for name, methods in found if name}


def _fields(document: dict[str, Any], route: dict[str, Any]) -> dict[str, Any]:
    """The schema of each of an action's fields."""
    name = route["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
    return dict(document["components"]["schemas"][name]["properties"])


def _describe(document: dict[str, Any]) -> None:
    lists = [name for name in _routes(document, "lists") if "." not in name]
    actions = _routes(document, "actions")
    lines = [
        f"{name} {' '.join(f'{field}=' for field in _fields(document, route))}\n    {route['summary']}"
        for name, route in actions.items()
    ]
    report({"lists": lists, "actions": list(actions)}, "\n".join([f"Lists: {', '.join(lists)}\n", *lines]))


def _request(document: dict[str, Any], name: str, rest: tuple[str, ...]) -> tuple[str, str, Any]:
    """The method, path and body that a command line's words stand for."""
    if name in _READS:
        return "GET", _READS[name].format(quote(" ".join(rest), safe="")), None
    if name in _routes(document, "lists"):
        return "GET", f"lists/{name}?{'&'.join(rest)}", None
    route = _routes(document, "actions").get(name)
    if route is None:
        raise UserError(f"there is no list or action called {name}: `cabine ops` names them all")
    return "POST", f"actions/{name}", _body(_fields(document, route), rest)


def _body(fields: dict[str, Any], words: tuple[str, ...]) -> dict[str, Any]:
    """An action's body, from words such as `field=value`. A value without a name is for the first field."""
    body = {}
    first_field = next(iter(fields), "")
    for word in words:
        field, value = word.split("=", 1) if "=" in word else (first_field, word)
        schema = fields.get(field, {"type": "string"})
        is_text = any(each.get("type") == "string" or "enum" in each for each in schema.get("anyOf", [schema]))
        body[field] = value if is_text else _json_value(field, value)
    return body


def _json_value(field: str, value: str) -> Any:
    try:
        return json.loads(Path(value.removeprefix("@")).read_bytes() if value.startswith("@") else value)
    except OSError, ValueError:
        raise UserError(f"{field} must be JSON, such as 100 or true, or @ and a file of it") from None


def _in_words(result: dict[str, Any]) -> str:
    def lines(record: dict[str, Any], indent: str) -> list[str]:
        found = []
        for name, value in record.items():
            if isinstance(value, list) and all(isinstance(each, dict) for each in value):
                found.append(f"{indent}{name}: {len(value)}")
                found += [f"{indent}  " + "  ".join(lines(each, "")) for each in value]
            elif isinstance(value, dict) and record is result:
                found += [f"{name}:", *lines(value, "  ")]
            elif value is not None:
                # As JSON, so that control characters in a user's text cannot drive the terminal.
                found.append(f"{indent}{name}={json.dumps(value, ensure_ascii=False)}")
        return found

    return "\n".join(lines(result, ""))


COMMANDS = (ops,)
