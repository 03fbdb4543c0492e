"""The calls to the bank's services, and the notifier, against servers on loopback."""

import asyncio
import socket
import time
from collections import Counter
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from apprise import Apprise

from cabine.agents.contracts import alerts
from cabine.agents.edges.bank import caller, notifier
from cabine.pix.time import DAY, MINUTE
from cabine.streams.clock import wall_clock


@asynccontextmanager
async def serving(handler):
    app = web.Application()
    app.add_routes([web.post("/{name}", handler)])
    async with Server(app, host="127.0.0.1") as server:
        yield f"127.0.0.1:{server.port}"


def call_all(handler, count, *, deadline_ms, connections, useless_in_ms=MINUTE):
    """What each of so many calls at once returns, and why attempts failed."""
    failures = []

    async def on_failure(why):
        failures.append(why)
        return True

    async def run():
        connector = aiohttp.TCPConnector(limit=0)
        async with (
            serving(handler) as address,
            aiohttp.ClientSession(connector=connector, trace_configs=[caller.tracing()]) as session,
        ):
            options = {"ispb": "1", "service": "core", "deadline_ms": deadline_ms, "connections": connections}
            core = caller.HttpCaller(session, f"http://{address}/check", **options)
            useless_at = wall_clock() + useless_in_ms
            calls = (core.call({}, answer_type=int, useless_at=useless_at, on_failure=on_failure) for _ in range(count))
            return await asyncio.gather(*calls)

    return asyncio.run(run()), failures


def test_time_spent_waiting_for_a_connection_is_not_the_services():
    peers = set()

    async def slow(request):
        peers.add(request.transport.get_extra_info("peername"))
        await asyncio.sleep(0.2)
        return web.json_response(1)

    assert call_all(slow, 24, deadline_ms=2000, connections=2) == ([1] * 24, [])
    assert len(peers) == 2


def test_a_silent_service_has_its_deadline_and_no_call_outlasts_its_use():
    async def silent(request):
        await asyncio.sleep(1)

    assert call_all(silent, 1, deadline_ms=100, connections=1) == ([None], ["TimeoutError"])
    assert call_all(silent, 3, deadline_ms=30_000, connections=1, useless_in_ms=100) == ([None] * 3, [])


def test_a_service_that_never_finishes_a_handshake_fails_every_call_in_its_own_time():
    async def on_failure(why):
        return True

    async def run():
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), trace_configs=[caller.tracing()]
        ) as session:
            url = f"https://127.0.0.1:{mute.getsockname()[1]}/"
            core = caller.HttpCaller(session, url, ispb="1", service="core", deadline_ms=1000, connections=1000)
            # Thirty-two at a time, they would take ten seconds.
            useless_at = wall_clock() + 8000
            await asyncio.gather(
                *(core.call({}, answer_type=int, useless_at=useless_at, on_failure=on_failure) for _ in range(320))
            )
            return wall_clock() < useless_at

    with socket.create_server(("127.0.0.1", 0), backlog=1000) as mute:
        assert asyncio.run(run())


def test_a_deadline_that_passed_while_we_were_frozen_is_not_the_services():
    asked = []

    async def freezing(request):
        asked.append(request)
        if len(asked) == 1:
            time.sleep(2.2)
            await asyncio.sleep(0.1)
        return web.json_response(1)

    assert call_all(freezing, 1, deadline_ms=1000, connections=1) == ([1], [])


def test_a_failing_url_is_tried_again_alone_and_old_alerts_are_not_news(monkeypatch):
    monkeypatch.setattr(notifier, "_ATTEMPTS", 2)
    received = Counter()
    titles = set()

    async def hook(request):
        received[request.match_info["name"]] += 1
        titles.add((await request.json())["title"])
        return web.Response(status=500 if request.match_info["name"] == "broken" else 200)

    async def run():
        async with serving(hook) as address:
            destinations = [Apprise(f"json://{address}/{name}") for name in ("broken", "working")]
            # A critical alert does not wait out the hour.
            notify = notifier.Notifier("1", destinations, group_ms=60 * MINUTE).notify
            old = alerts.alert("1", wall_clock() - 2 * DAY, "orphan", "Old.")
            new = alerts.alert("1", wall_clock(), "parked", "New.", count=7)
            await asyncio.gather(notify(*old), notify(*new))

    asyncio.run(run())
    assert received == {"broken": 2, "working": 1}
    assert titles == {"Cabine 1: parked (7)"}
