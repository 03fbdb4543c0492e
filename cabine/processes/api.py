"""The `cabine api` process: the API and the console, over every lane of the settings."""

import asyncio
import socket
from contextlib import nullcontext
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route

from cabine.api import openapi, routing
from cabine.api.endpoints import ENDPOINTS
from cabine.config.settings import ApiSettings, Settings
from cabine.config.tls import Tls
from cabine.console.app import console_app
from cabine.errors import UserError
from cabine.processes import probes
from cabine.processes.served_lanes import ServedLanes
from cabine.service import metrics
from cabine.service.access import Principals, Problem
from cabine.service.lane import LaneService
from cabine.streams.edge import spawn_or_crash

READY = "the API is listening"
# Requests in hand, those that wait for an outcome included. Past it the answer is 503.
_MAX_CONCURRENT = 10_000
_SHUTDOWN_TIMEOUT_S = 10


async def run(settings: Settings, stopping: asyncio.Event) -> None:
    api = settings.api
    if api is None:
        raise UserError("the API does not start without an identity provider: add [api] and [api.oidc] to the settings")
    principals = Principals(settings, api)
    tls = Tls("api", ca=None, pair=api.tls, is_server=True) if api.tls else None
    served = ServedLanes(settings, api, principals, tls, stopping)
    server = _server(_app(api, served.services, principals), tls)
    async with served.running():
        try:
            listener = socket.create_server((api.host, api.port), backlog=2048)
        except OSError as error:
            raise UserError(f"cannot listen on {api.host}:{api.port}: {error.strerror}") from None
        probes.watch(metrics=lambda: metrics.collect(served.services, settings.lanes), ready=served.is_ready)
        serving = spawn_or_crash(server.serve([listener]))
        print(f"{READY} on {api.public_url}", flush=True)
        await stopping.wait()
        server.should_exit = True
        await serving


def _app(api: ApiSettings, services: dict[str, LaneService], principals: Principals) -> Starlette:
    document = openapi.document(ENDPOINTS)

    async def describe(request: Request) -> Response:
        return routing.respond(document)

    routes = [
        *(routing.route(endpoint, services, principals) for endpoint in ENDPOINTS),
        Route("/openapi.json", describe),
        Route("/", RedirectResponse("/console/")),
        Mount("/console", console_app(api, services, principals)),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _http_problem})
    app.router.redirect_slashes = False
    return app


def _http_problem(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    response = routing.problem_response(Problem(error.status_code, "no_such_route", "See /openapi.json."))
    response.headers.update(error.headers or {})
    return response


class _Server(uvicorn.Server):
    """Leaves signals to the process's main loop."""

    def capture_signals(self) -> Any:
        return nullcontext()


def _server(app: Starlette, tls: Tls | None) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        # Its paths would hold order ids, which a core may make of anything.
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        limit_concurrency=_MAX_CONCURRENT,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
    )
    config.load()
    config.ssl = tls.context if tls else None
    return _Server(config)
