"""The pages of one lane, under /console/{ispb}."""

from lxml import etree
from starlette.responses import RedirectResponse, Response

from cabine.agents.contracts.actions import ACTIONS
from cabine.api.endpoints import CommandWait, Paging
from cabine.api.routing import read_query
from cabine.console import charts, forms
from cabine.console.rendering import Visit, download, render, wording
from cabine.service import commands, lists, operations
from cabine.service.access import Principals, Problem
from cabine.service.overview import overview
from cabine.service.rows import as_csv
from cabine.spi.xml import parse


async def home(visit: Visit) -> Response:
    return visit.render("overview")


async def live(visit: Visit) -> Response:
    """The overview's figures. They are in a frame, so that refreshing them loses nothing typed in the search box."""
    figures = overview(visit.service, visit.who)
    return visit.render("live", figures=figures, charts=charts.draw(figures, wording(visit.request)))


async def search(visit: Visit) -> Response:
    text = visit.request.query_params.get("q", "")[: operations.MAX_SEARCH_LENGTH]
    found = operations.search(visit.service, visit.who, text)
    if len(found["operations"]) == 1:
        [only] = found["operations"]
        return RedirectResponse(f"{visit.home}/operations/{only['operation_id']}", 303)
    return visit.render("search", text=text, **found)


async def operation(visit: Visit) -> Response:
    detail = await operations.detail(visit.service, visit.who, visit.request.path_params["name"])
    return visit.render("operation", **detail)


async def message(visit: Visit) -> Response:
    name = visit.request.path_params["name"]
    xml = await operations.signed_xml(visit.service, visit.who, name)
    if "download" in visit.request.query_params:
        return download(xml, filename=f"{name}.xml")
    return visit.render("message", name=name, xml=etree.tostring(parse(xml), pretty_print=True, encoding="unicode"))


async def list_page(visit: Visit) -> Response:
    name, _, extension = visit.request.path_params["name"].partition(".")
    listing = lists.LISTS.get(name)
    if listing is None:
        raise Problem(404, "not_found", "There is no such list.")
    paging = read_query(visit.request, Paging)
    rows = await lists.page(visit.service, visit.who, name, limit=paging.limit, offset=paging.offset)
    if extension:
        return download(as_csv(listing.columns, rows), filename=f"{name}.csv", media_type="text/csv")
    return visit.render("list", name=name, listing=listing, rows=rows, paging=paging)


async def action_form(visit: Visit) -> Response:
    """Shows an action's form, filled in from the query. Once it is posted, shows what came of it."""
    action = ACTIONS.get(visit.request.path_params["name"])
    if action is None:
        raise Problem(404, "not_found", "There is no such action.")
    form = {"action": action, "inputs": forms.inputs(action)}
    if visit.request.method != "POST":
        return visit.render("action", **form, given=dict(visit.request.query_params))
    given = await forms.read(visit.request)
    try:
        result = await commands.issue(visit.service, visit.who, forms.parse(action, given), CommandWait().wait)
    except Problem as problem:
        return visit.render("action", problem.status, **form, given=given, problem=problem)
    return visit.render("action", **form, result=result)


async def token(principals: Principals, visit: Visit) -> Response:
    await forms.read(visit.request)
    await visit.service.audit(visit.who, "issue-token", subject=None, detail={})
    return visit.render("token", token=principals.issue_token(visit.request.session["subject"]))


async def sign_out(visit: Visit) -> Response:
    await forms.read(visit.request)
    visit.request.session.clear()
    return render(visit.request, "welcome")
