"""The processes that do a lane's network I/O: `cabine link` with ICOM, and `cabine edges` with the bank."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import Any

import aiohttp

from cabine.agents.contracts import topics
from cabine.agents.edges.bank import caller, notifier
from cabine.agents.edges.bank.antifraud import Antifraud
from cabine.agents.edges.bank.credit_check import CreditChecker
from cabine.agents.edges.icom import downloader, link
from cabine.agents.edges.icom.dispatcher import Budget
from cabine.agents.edges.runner import EdgeRunner
from cabine.config import credentials, lanes
from cabine.config.settings import EndpointSettings, IcomSettings, LaneSettings, NotifySettings, Settings
from cabine.errors import UserError
from cabine.pix.controls import Hours
from cabine.processes import probes
from cabine.spi.bucket import Bucket
from cabine.spi.icom import Icom
from cabine.streams import layout
from cabine.streams.edge import Publisher, cancel, spawn_or_crash
from cabine.streams.layout import Layout

_Edges = list[Callable[[], Coroutine[Any, Any, None]]]


@asynccontextmanager
async def _caller(endpoint: EndpointSettings) -> AsyncIterator[caller.HttpCaller]:
    connector = aiohttp.TCPConnector(ssl=credentials.client_tls(endpoint.ca, endpoint.tls), limit=caller.CONNECTIONS)
    headers = {"Authorization": f"Bearer {endpoint.token.read().decode()}"} if endpoint.token else {}
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        yield caller.HttpCaller(session, endpoint.url)


def icom_client(ispb: str, lane: LaneSettings, url: str) -> "aclosing[Icom]":
    tls = credentials.client_tls(lane.icom.ca, lane.icom.tls)
    return aclosing(Icom(url, ispb, tls, lane.icom.post_timeout.ms / 1000))


def _budgets(icom: IcomSettings) -> dict[str, tuple[str, Budget]]:
    """Each channel's URL and buckets."""
    paces = [(hours, Bucket(max(hours.per_second, 10), hours.per_second, 0)) for hours in icom.send_rates]
    budgets = {
        "primary": (
            icom.url,
            Budget([(Hours(), Bucket(icom.bucket_capacity, icom.bucket_refill_per_second, 0))], paces),
        )
    }
    if secondary := icom.secondary:
        *buckets, reports = [
            (each, Bucket(each.capacity, each.refill_per_second, 0))
            for each in (*secondary.buckets, secondary.report_bucket)
        ]
        budgets["secondary"] = secondary.url, Budget(buckets, paces, reports[1])
    return budgets


def _notifier(ispb: str, settings: NotifySettings) -> notifier.Notifier:
    from apprise import Apprise

    apprise = Apprise()
    for secret in settings.urls:
        if not apprise.add(secret.read().decode()):
            raise UserError(f"{secret} does not hold a URL that Apprise knows")
    return notifier.Notifier(ispb, apprise, settings.group_for.ms)


async def _to_icom(stack: AsyncExitStack, runner: EdgeRunner, lane: LaneSettings) -> _Edges:
    channels = {
        name: link.Channel(await stack.enter_async_context(icom_client(runner.ispb, lane, url)), budget)
        for name, (url, budget) in _budgets(lane.icom).items()
    }
    edges: _Edges = [partial(link.run, runner, channels, credentials.signers(lane.signing))]
    if statement := lane.conta_pi.statement:
        # A client of its own, so that a slow download never takes a connection from ICOM's streams.
        arq = await stack.enter_async_context(icom_client(runner.ispb, lane, lane.icom.url))
        fetch = downloader.Downloader(runner, arq, statement.url, statement.columns).fetch
        edges.append(
            partial(runner.serve, "downloader", [topics.downloads], fetch, downloader.CONCURRENCY, urgent=False)
        )
    return edges


async def _to_bank(stack: AsyncExitStack, runner: EdgeRunner, lane: LaneSettings) -> _Edges:
    enter, edges = stack.enter_async_context, _Edges()
    if validators := {name: await enter(_caller(each)) for name, each in lane.all_validators.items()}:
        check = CreditChecker(runner, validators).check
        edges.append(partial(runner.serve, "credit-check", [topics.credit_checks], check, caller.CONCURRENCY))
    if lane.antifraud:
        screen = Antifraud(runner, await enter(_caller(lane.antifraud))).check
        edges.append(partial(runner.serve, "antifraud", [topics.fraud_checks], screen, caller.CONCURRENCY))
    if lane.notify:
        notify = _notifier(runner.ispb, lane.notify).notify
        edges.append(partial(runner.serve, "notifier", [topics.alerts], notify, notifier.CONCURRENCY, urgent=False))
    return edges


async def run(settings: Settings, ispb: str, stopping: asyncio.Event, icom: bool = True, bank: bool = True) -> None:
    async with AsyncExitStack() as stack:
        publisher = await stack.enter_async_context(Publisher(await lanes.started(settings, ispb, stopping)))
        runner, lane = EdgeRunner(ispb, publisher, stopping), settings.lanes[ispb]

        def move(now: Layout) -> None:
            """The next generation's topics take an edge's records from the moment that the switch is announced."""
            publisher.lane = (now.following if now.phase == "switching" else now.current)(publisher.lane)

        follower = await asyncio.to_thread(layout.follower(publisher.lane).__enter__)
        move(follower.latest)

        async def follow() -> None:
            while True:
                await asyncio.to_thread(follower.follow)
                move(follower.latest)

        stack.push_async_callback(cancel, [spawn_or_crash(follow())])
        edges = await _to_icom(stack, runner, lane) if icom else []
        edges += await _to_bank(stack, runner, lane) if bank else []
        probes.watch(tuple, lambda: runner.joined == len(edges))
        await asyncio.gather(stopping.wait(), *(spawn_or_crash(edge()) for edge in edges))
