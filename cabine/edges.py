"""The processes that do a lane's network I/O: `cabine link` with ICOM, and `cabine edges` with the bank."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import Any

import aiohttp

from agents import calls, downloader, link, notifier, topics
from agents.antifraud import Antifraud
from agents.credit_check import CreditChecker
from agents.dispatcher import Budget
from agents.outpost import Outpost
from cabine import credentials, lanes, probes
from cabine.errors import UserError
from cabine.settings import EndpointSettings, IcomSettings, LaneSettings, NotifySettings, Settings
from pix.controls import Hours
from spi.bucket import Bucket
from spi.icom import Icom
from streams import layout
from streams.edge import Publisher, cancel, vital
from streams.layout import Layout

_Edges = list[Callable[[], Coroutine[Any, Any, None]]]


@asynccontextmanager
async def _service(endpoint: EndpointSettings) -> AsyncIterator[calls.Service]:
    connector = aiohttp.TCPConnector(ssl=credentials.client_tls(endpoint.ca, endpoint.tls), limit=calls.CONNECTIONS)
    headers = {"Authorization": f"Bearer {endpoint.token.read().decode()}"} if endpoint.token else {}
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        yield calls.Service(session, endpoint.url)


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


async def _to_icom(stack: AsyncExitStack, outpost: Outpost, lane: LaneSettings) -> _Edges:
    channels = {
        name: link.Channel(await stack.enter_async_context(icom_client(outpost.ispb, lane, url)), budget)
        for name, (url, budget) in _budgets(lane.icom).items()
    }
    edges: _Edges = [partial(link.run, outpost, channels, credentials.signers(lane.signing))]
    if statement := lane.conta_pi.statement:
        # A client of its own, so that a slow download never takes a connection from ICOM's streams.
        arq = await stack.enter_async_context(icom_client(outpost.ispb, lane, lane.icom.url))
        fetch = downloader.Downloader(outpost, arq, statement.url, statement.columns).fetch
        edges.append(
            partial(outpost.serve, "downloader", [topics.downloads], fetch, downloader.CONCURRENCY, urgent=False)
        )
    return edges


async def _to_bank(stack: AsyncExitStack, outpost: Outpost, lane: LaneSettings) -> _Edges:
    enter, edges = stack.enter_async_context, _Edges()
    if validators := {name: await enter(_service(each)) for name, each in lane.all_validators.items()}:
        check = CreditChecker(outpost, validators).check
        edges.append(partial(outpost.serve, "credit-check", [topics.credit_checks], check, calls.CONCURRENCY))
    if lane.antifraud:
        screen = Antifraud(outpost, await enter(_service(lane.antifraud))).check
        edges.append(partial(outpost.serve, "antifraud", [topics.fraud_checks], screen, calls.CONCURRENCY))
    if lane.notify:
        notify = _notifier(outpost.ispb, lane.notify).notify
        edges.append(partial(outpost.serve, "notifier", [topics.alerts], notify, notifier.CONCURRENCY, urgent=False))
    return edges


async def run(settings: Settings, ispb: str, stopping: asyncio.Event, icom: bool = True, bank: bool = True) -> None:
    async with AsyncExitStack() as stack:
        publisher = await stack.enter_async_context(Publisher(await lanes.started(settings, ispb, stopping)))
        outpost, lane = Outpost(ispb, publisher, stopping), settings.lanes[ispb]

        def move(now: Layout) -> None:
            """The next generation's topics take an edge's records from the moment that the switch is announced."""
            publisher.lane = (now.following if now.phase == "switching" else now.current)(publisher.lane)

        follower = await asyncio.to_thread(layout.follower(publisher.lane).__enter__)
        move(follower.latest)

        async def follow() -> None:
            while True:
                await asyncio.to_thread(follower.follow)
                move(follower.latest)

        stack.push_async_callback(cancel, [vital(follow())])
        edges = await _to_icom(stack, outpost, lane) if icom else []
        edges += await _to_bank(stack, outpost, lane) if bank else []
        probes.watch(tuple, lambda: outpost.joined == len(edges))
        await asyncio.gather(stopping.wait(), *(vital(edge()) for edge in edges))
