"""What every page of the console has: its language, its security headers and the frame around it."""

from dataclasses import dataclass
from typing import Any

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from cabine.agents.contracts.actions import ACTIONS
from cabine.console.wording import Wording
from cabine.service import overview
from cabine.service.access import Principal
from cabine.service.lane import LaneService
from cabine.service.lists import LISTS

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; frame-src 'self'; "
    "frame-ancestors 'self'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("cabine.console"), autoescape=True, trim_blocks=True)
_TEMPLATES.globals.update(LISTS=LISTS, ACTIONS=ACTIONS)


def wording(request: Request) -> Wording:
    wanted = request.cookies.get("language") or request.headers.get("accept-language", "pt")
    return Wording("en" if wanted.startswith("en") else "pt")


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    page = _TEMPLATES.get_template(f"{template}.html").render(_=wording(request), request=request, **values)
    return HTMLResponse(page, status, _HEADERS)


def download(content: str | bytes, *, filename: str, media_type: str | None = None) -> Response:
    headers = _HEADERS | {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(content, headers=headers, media_type=media_type)


@dataclass
class Visit:
    """A signed-in operator's request for a page of one lane."""

    request: Request
    service: LaneService
    who: Principal

    @property
    def home(self) -> str:
        return f"/console/{self.service.ispb}"

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        # A lane can still be stopped while its database is down.
        is_stopped = False
        with self.service.unless_unavailable():
            is_stopped = overview.is_stopped(self.service)
        return render(
            self.request,
            template,
            status,
            who=self.who,
            ispb=self.service.ispb,
            home=self.home,
            behind=self.service.behind,
            stopped=is_stopped,
            **values,
        )
