"""The console's main tasks, in a real Chromium. Set SCREENSHOTS to a folder to keep a picture of every page."""

import os
import re
import shutil
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from cabine.agents.contracts.actions import ACTIONS
from cabine.console.wording import PORTUGUESE
from cabine.pix import codes
from cabine.pix.lifecycle import Status, Trigger
from cabine.schemas import contract
from cabine.service.lists import LISTS
from tests.conftest import needs

SCRIPT = "<script>document.title='hacked'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=needs(found and Path(found), "Chromium on the PATH"))


@pytest.fixture(scope="module")
def sign_in(browser, bank):
    fetched = []

    def sign_in(operator, locale="en-GB"):
        page = browser.new_context(
            locale=locale, viewport={"width": 1440, "height": 930}, base_url=bank.sandbox.api_url
        ).new_page()
        page.set_default_timeout(10_000)
        page.on("request", lambda request: fetched.append(request.url))
        page.goto("/")
        page.get_by_role("button", name=operator, exact=True).click()
        page.wait_for_url(f"**/console/{bank.ispb}/")
        return page

    yield sign_in
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in fetched)


def visit_every_page(page, bank, label, *more):
    for path in ("", "search?q=nothing", *(f"lists/{name}" for name in LISTS), *more):
        assert page.goto(f"/console/{bank.ispb}/{path}").status == 200, path
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/{label}-{re.sub(r'[^a-z-]', '', path[:26]) or 'overview'}.png")


def test_every_page_opens_empty_in_portuguese(sign_in, bank):
    page = sign_in("operator", "pt-BR")
    expect(page.get_by_role("heading", name="Visão geral")).to_be_visible()
    visit_every_page(page, bank, "empty", *(f"actions/{name}" for name in ACTIONS))
    page.get_by_role("link", name="English").click()
    expect(page.get_by_role("link", name="Parked records")).to_be_visible()


def test_an_operator_finds_a_payment_and_its_text_stays_text(sign_in, bank):
    page = sign_in("viewer")
    result = bank.pay(payer_name=SCRIPT, order_id="<b>bold</b>", amount_cents=123_45)
    page.get_by_role("searchbox").fill("<b>bold</b>")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=result["operation_id"])).to_be_visible()
    for text in (SCRIPT, "R$\xa0123.45", "settled by spi"):
        expect(page.get_by_text(text).first).to_be_visible()
    expect(page.get_by_role("link", name="Ask", exact=True)).to_have_count(0)
    page.get_by_role("link", name=re.compile(f"^M{bank.ispb}")).first.click()
    expect(page.locator("pre")).to_contain_text("ds:SignatureValue")
    page.get_by_role("link", name="Latest outcomes").click()
    expect(page.get_by_role("cell", name=SCRIPT)).to_be_visible()
    assert page.locator("main script, main img, main b").count() == 0


def test_every_page_opens_full(sign_in, bank):
    traffic = bank.traffic
    for script in ("REJECTAC03", "REJECTAC03", "REJECTAC07", "NEVERARRIVES"):
        traffic.pay(receiver_account=script)
    traffic.flow(60, 40, 2)
    traffic.run(2.5)
    paid = bank.pay()["operation_id"]
    bank.contradict(paid)
    orphan = bank.orphan()
    bank.sandbox.control(f"/raw/{bank.ispb}", b"garbage")
    traffic.pay(amount_cents=20_000_00)
    for name in ("held", "orphans", "parked", "breaks"):
        bank.rows(name)
    operator = bank.operator()
    operator.post("/actions/release-orphan", json={"operation_id": orphan, "statement": "line 7"})
    page = sign_in("operator")
    shown = page.frame_locator("iframe")
    expect(shown.get_by_text("Unknown or invalid branch or account")).to_be_visible()
    assert shown.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [True, True]
    message = operator.get(f"/operations/{paid}").json()["messages"][0]["message_id"]
    visit_every_page(page, bank, "full", f"operations/{paid}", f"messages/{message}")


def act(page, listing, action, **fields):
    page.get_by_role("link", name=listing, exact=True).click()
    # The parked records' page also offers its rows' actions for many at once.
    scope = page.get_by_role("table") if listing == "Parked records" else page
    scope.get_by_role("link", name=action, exact=True).first.click()
    for label, value in fields.items():
        page.get_by_label(label).fill(value)
    page.get_by_role("button", name=action).click()


def test_operators_work_their_queues(sign_in, bank):
    first, second = sign_in("operator"), sign_in("second-operator")
    act(first, "Parked records", "Redrive")
    act(first, "Parked records", "Dismiss", Reason="a test message")
    act(first, "Breaks", "Resolve break", Reason="checked")
    act(first, "Open operations", "Ask")
    expect(first.get_by_role("status")).to_contain_text("not found")
    act(first, "Proposals", "Confirm")
    expect(first.get_by_role("alert")).to_contain_text("cannot confirm")
    act(second, "Proposals", "Confirm")
    expect(second.get_by_role("status")).to_contain_text("settled")
    act(first, "Held orders", "Approve")
    act(first, "Controls and brake", "Stop", Reason="a drill")
    expect(first.get_by_text("The lane is stopped")).to_be_visible()
    act(first, "Controls and brake", "Set controls")
    act(second, "Proposals", "Confirm")
    bank.rows(
        "controls", lambda rows: (rows[0]["source"], rows[0]["controls"]["rules"][0]["name"]) == ("operators", "large")
    )
    for name in ("held", "parked", "breaks", "proposals", "orphans"):
        bank.rows(name, lambda rows: not rows)


def test_the_console_gives_a_token_and_refuses_a_forged_form_or_a_stranger(sign_in, bank):
    page = sign_in("operator")
    home = f"/console/{bank.ispb}"
    page.get_by_role("button", name="API token").click()
    assert bank.client(page.locator("pre").inner_text().partition("=")[2]).get("/overview").status_code == 200
    assert page.request.post(f"{home}/actions/check-balance", form={"csrf": "guess"}).status == 403
    assert page.request.get("/console/11111111/lists/parked").status == 403
    page.get_by_role("button", name="Sign out").click()
    assert page.goto(f"{home}/lists/outcomes").status == 401

    with httpx.Client(base_url=bank.sandbox.api_url, follow_redirects=True, trust_env=False) as stranger:
        assert stranger.post(stranger.get("/console/sign-in").url, data={"sub": "stranger"}).status_code == 403
        assert stranger.get("/console/callback?code=x&state=y").status_code == 401


def test_everything_that_the_console_says_has_its_portuguese():
    templates = "".join(path.read_text() for path in Path("cabine/console/templates").iterdir())
    sentences = {text for _, text in re.findall(r"""_\((["'])(.+?)\1\)""", templates)} | set(codes.MEANINGS.values())
    sentences |= {each.title for each in LISTS.values()} | {each.__doc__ for each in ACTIONS.values()}
    names = {*Status, *Trigger, *ACTIONS, *(column for each in LISTS.values() for column in each.columns)}
    names |= {field for action in ACTIONS.values() for field in action.__struct_fields__}
    names |= {field["name"] for name in ("settled", "rejected", "events") for field in contract(name).schema["fields"]}
    names -= {"event_id", "sequence", "previous_status", "status_class", "order_digest"}
    words = {re.sub("[_-]", " ", name.removesuffix("_cents")) for name in names}
    assert sorted((sentences | words) - set(PORTUGUESE)) == []
