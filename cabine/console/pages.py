"""The console's pages."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from hmac import compare_digest
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl

import jinja2
import msgspec
from lxml import etree
from msgspec import inspect
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from cabine.agents.contracts.actions import ACTIONS, Action
from cabine.api.endpoints import Deadline, Paging
from cabine.api.routing import lane_of, read_body, validated
from cabine.config.settings import ApiSettings
from cabine.console import charts
from cabine.console.signin import SignIn
from cabine.console.wording import Wording
from cabine.service import commands, lists, operations, overview
from cabine.service.access import SESSION_S, Principal, Principals, Problem
from cabine.service.lane import Json, LaneService
from cabine.spi.xml import parse

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; frame-src 'self'; "
    "frame-ancestors 'self'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("cabine.console"), autoescape=True, trim_blocks=True)
_TEMPLATES.globals.update(LISTS=lists.LISTS, ACTIONS=ACTIONS)
_STYLE = files("cabine.console").joinpath("style.css").read_bytes()


def _wording(request: Request) -> Wording:
    wanted = request.cookies.get("language") or request.headers.get("accept-language", "pt")
    return Wording("en" if wanted.startswith("en") else "pt")


def _render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    page = _TEMPLATES.get_template(f"{template}.html").render(_=_wording(request), request=request, **values)
    return HTMLResponse(page, status, _HEADERS)


@dataclass
class Visit:
    request: Request
    service: LaneService
    who: Principal

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        service = self.service
        lane = {"ispb": service.ispb, "home": f"/console/{service.ispb}", "behind": service.projector.behind}
        lane["stopped"] = overview.stopped(service)
        return _render(self.request, template, status, who=self.who, **lane, **values)

    async def form(self) -> dict[str, str]:
        fields = dict(parse_qsl((await read_body(self.request)).decode(errors="replace")))
        if not compare_digest(fields.pop("csrf", "").encode(), self.request.session["csrf"].encode()):
            raise Problem(403, "forbidden", "The form is from another session. Open it again.")
        return fields


def _inputs(action: type[Action]) -> list[Json]:
    """The form's fields, from the action's own."""
    described = inspect.type_info(action)
    assert isinstance(described, inspect.StructType)
    kinds = {inspect.BoolType: "choice", inspect.DateType: "date", inspect.IntType: "number", inspect.StrType: "text"}
    found = []
    for field in described.fields:
        kind = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
        options = kind.values if isinstance(kind, inspect.LiteralType) else (True, False)
        input_type = "choice" if isinstance(kind, inspect.LiteralType) else kinds.get(type(kind), "json")
        found.append({"name": field.name, "required": field.required, "type": input_type, "options": options})
    return found


class Console:
    def __init__(self, api: ApiSettings, services: Mapping[str, LaneService], principals: Principals) -> None:
        self._services, self._principals, self._signin = services, principals, SignIn(api, principals)
        pages: dict[str, Callable[[Visit], Awaitable[Response]]] = {
            "/": self._overview,
            "/live": self._live,
            "/search": self._search,
            "/operations/{name}": self._operation,
            "/messages/{name}": self._message,
            "/lists/{name}": self._list,
            "/actions/{name}": self._action,
            "/token": self._token,
            "/sign-out": self._sign_out,
        }
        routes = [
            Route("/", self._home),
            Route("/style.css", Response(_STYLE, media_type="text/css")),
            Route("/sign-in", self._signin.begin),
            Route("/callback", self._signin.finish),
            Route("/language/{name}", self._language),
            *(Route("/{ispb}" + path, self._guarded(page), methods=["GET", "POST"]) for path, page in pages.items()),
        ]
        cookie = {"session_cookie": "cabine", "max_age": SESSION_S, "path": "/console"}
        secure, key = api.public_url.startswith("https"), api.session_key.read_key().hex()
        sessions = Middleware(SessionMiddleware, key, https_only=secure, **cookie)  # type: ignore[arg-type]
        self.app = Starlette(routes=routes, middleware=[sessions], exception_handlers={Problem: self._problem})

    def _guarded(self, page: Callable[[Visit], Awaitable[Response]]) -> Callable[[Request], Awaitable[Response]]:
        async def serve(request: Request) -> Response:
            who = self._signin.operator(request)
            if who is None:
                return _render(request, "welcome", 401)
            visit = Visit(request, lane_of(self._services, who, request.path_params["ispb"]), who)
            try:
                return await page(visit)
            except Problem as problem:
                return visit.render("problem", problem.status, problem=problem)

        return serve

    async def _problem(self, request: Request, problem: Exception) -> Response:
        assert isinstance(problem, Problem)
        return _render(request, "welcome", problem.status, problem=problem)

    async def _home(self, request: Request) -> Response:
        who = self._signin.operator(request)
        if who is None:
            return await self._signin.begin(request)
        if not (lanes := [ispb for ispb, roles in who.roles.items() if roles]):
            raise Problem(403, "forbidden", "You have no role in any lane.")
        return RedirectResponse(f"/console/{lanes[0]}/", 303)

    async def _language(self, request: Request) -> Response:
        back = request.query_params.get("back", "")
        response = RedirectResponse(back if back.startswith("/console/") else "/console/", 303)
        response.set_cookie("language", "en" if request.path_params["name"] == "en" else "pt", 10**8, path="/console")
        return response

    async def _sign_out(self, visit: Visit) -> Response:
        await visit.form()
        visit.request.session.clear()
        return _render(visit.request, "welcome")

    async def _token(self, visit: Visit) -> Response:
        await visit.form()
        await visit.service.audit(visit.who, "issue-token", None, "done", {})
        return visit.render("token", token=self._principals.issue_token(visit.request.session["subject"]))

    async def _overview(self, visit: Visit) -> Response:
        return visit.render("overview")

    async def _live(self, visit: Visit) -> Response:
        """Framed by the overview, so that its refreshing loses nothing typed in the search box."""
        figures = overview.overview(visit.service, visit.who)
        return visit.render("live", figures=figures, charts=charts.draw(figures, _wording(visit.request)))

    async def _search(self, visit: Visit) -> Response:
        text = visit.request.query_params.get("q", "")[:200]
        found = operations.search(visit.service, visit.who, text)
        if len(found["operations"]) == 1:
            return RedirectResponse(
                f"/console/{visit.service.ispb}/operations/{found['operations'][0]['operation_id']}", 303
            )
        return visit.render("search", text=text, **found)

    async def _operation(self, visit: Visit) -> Response:
        return visit.render(
            "operation", **await operations.detail(visit.service, visit.who, visit.request.path_params["name"])
        )

    async def _message(self, visit: Visit) -> Response:
        name = visit.request.path_params["name"]
        xml = await operations.signed_xml(visit.service, visit.who, name)
        if "download" in visit.request.query_params:
            return Response(xml, headers=_HEADERS | {"Content-Disposition": f'attachment; filename="{name}.xml"'})
        return visit.render("message", name=name, xml=etree.tostring(parse(xml), pretty_print=True, encoding="unicode"))

    async def _list(self, visit: Visit) -> Response:
        name, _, suffix = visit.request.path_params["name"].partition(".")
        if name not in lists.LISTS:
            raise Problem(404, "not_found", "There is no such list.")
        paging = validated(lambda: msgspec.convert(dict(visit.request.query_params), Paging, strict=False))
        rows = await lists.page(visit.service, visit.who, name, paging.limit, paging.offset)
        if suffix:
            attachment = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
            return Response(lists.as_csv(name, rows), headers=_HEADERS | attachment, media_type="text/csv")
        return visit.render("list", name=name, listing=lists.LISTS[name], rows=rows, paging=paging)

    async def _action(self, visit: Visit) -> Response:
        action = ACTIONS.get(visit.request.path_params["name"])
        if action is None:
            raise Problem(404, "not_found", "There is no such action.")
        inputs, given, status = _inputs(action), dict(visit.request.query_params), 200
        outcome: Json = {}
        if visit.request.method == "POST":
            given = await visit.form()
            try:
                outcome = {
                    "result": await commands.give(
                        visit.service, visit.who, _parse(action, inputs, given), Deadline().wait
                    )
                }
            except Problem as problem:
                status, outcome = problem.status, {"problem": problem}
        return visit.render("action", status, action=action, inputs=inputs, given=given, **outcome)


def _parse(action: type[Action], inputs: list[Json], given: dict[str, str]) -> Action:
    arguments: Json = {name: value.strip() for name, value in given.items()}
    for name in (each["name"] for each in inputs if each["type"] == "json" and each["name"] in given):
        try:
            arguments[name] = json.loads(given[name])
        except (ValueError, RecursionError):
            raise Problem(422, "invalid", f"{name}: it is not JSON.", name) from None
    return validated(lambda: msgspec.convert(arguments, action, strict=False))
