"""The console's routes, and the session that guards them."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from importlib.resources import files

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from cabine.api.routing import service_for
from cabine.config.settings import ApiSettings
from cabine.console import pages
from cabine.console.rendering import Visit, render
from cabine.console.signin import SignIn
from cabine.service.access import SESSION_S, Principals, Problem
from cabine.service.lane import LaneService

_STYLE = files("cabine.console").joinpath("style.css").read_bytes()
_LANGUAGE_KEPT_S = 10**8


def console_app(api: ApiSettings, services: Mapping[str, LaneService], principals: Principals) -> Starlette:
    sign_in = SignIn(api, principals)

    async def to_first_lane(request: Request) -> Response:
        who = sign_in.operator(request)
        if who is None:
            return await sign_in.begin(request)
        ispbs = [ispb for ispb, roles in who.roles.items() if roles]
        if not ispbs:
            raise Problem(403, "forbidden", "You have no role in any lane.")
        return RedirectResponse(f"/console/{ispbs[0]}/", 303)

    def guarded(path: str, page: Callable[[Visit], Awaitable[Response]]) -> Route:
        """A page of one lane, for operators who are signed in and have a role there."""

        async def serve(request: Request) -> Response:
            who = sign_in.operator(request)
            if who is None:
                return render(request, "welcome", 401)
            visit = Visit(request, service_for(services, who, request.path_params["ispb"]), who)
            with visit.service.answering():
                try:
                    return await page(visit)
                except Problem as problem:
                    return visit.render("problem", problem.status, problem=problem)

        return Route("/{ispb}" + path, serve, methods=["GET", "POST"])

    routes = [
        Route("/", to_first_lane),
        Route("/style.css", Response(_STYLE, media_type="text/css")),
        Route("/sign-in", sign_in.begin),
        Route("/callback", sign_in.finish),
        Route("/language/{name}", _set_language),
        guarded("/", pages.home),
        guarded("/live", pages.live),
        guarded("/search", pages.search),
        guarded("/operations/{name}", pages.operation),
        guarded("/messages/{name}", pages.message),
        guarded("/lists/{name}", pages.list_page),
        guarded("/actions/{name}", pages.action_form),
        guarded("/token", partial(pages.token, principals)),
        guarded("/sign-out", pages.sign_out),
    ]
    sessions = Middleware(
        SessionMiddleware,
        secret_key=api.session_key.read_key().hex(),
        session_cookie="cabine",
        max_age=SESSION_S,
        path="/console",
        https_only=api.public_url.startswith("https"),
    )
    return Starlette(routes=routes, middleware=[sessions], exception_handlers={Problem: _welcome_with_problem})


async def _welcome_with_problem(request: Request, problem: Exception) -> Response:
    assert isinstance(problem, Problem)
    return render(request, "welcome", problem.status, problem=problem)


async def _set_language(request: Request) -> Response:
    back = request.query_params.get("back", "")
    language = "en" if request.path_params["name"] == "en" else "pt"
    response = RedirectResponse(back if back.startswith("/console/") else "/console/", 303)
    response.set_cookie("language", language, max_age=_LANGUAGE_KEPT_S, path="/console")
    return response
