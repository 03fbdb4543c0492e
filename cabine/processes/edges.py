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
from cabine.agents.edges.icom.dispatcher import Budget, ScheduledBucket
from cabine.agents.edges.runner import EdgeRunner
from cabine.config import credentials, lanes
from cabine.config.settings import (
    BucketSettings,
    EndpointSettings,
    IcomSettings,
    LaneSettings,
    NotifySettings,
    Settings,
)
from cabine.errors import UserError
from cabine.pix.controls import Hours
from cabine.processes import probes
from cabine.spi.bucket import TRANSACTIONS_PER_MESSAGE, Bucket
from cabine.spi.icom import Icom
from cabine.streams import layout
from cabine.streams.edge import Publisher, cancel, spawn_or_crash

# Each runs one edge, until the process is told to stop.
_Edges = list[Callable[[], Coroutine[Any, Any, None]]]


@asynccontextmanager
async def _caller(endpoint: EndpointSettings) -> AsyncIterator[caller.HttpCaller]:
    connector = aiohttp.TCPConnector(ssl=credentials.client_tls(endpoint.ca, endpoint.tls), limit=caller.CONNECTIONS)
    headers = {"Authorization": f"Bearer {endpoint.token.read().decode()}"} if endpoint.token else {}
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        yield caller.HttpCaller(session, endpoint.url)


def icom_client(ispb: str, lane_settings: LaneSettings, url: str) -> "aclosing[Icom]":
    icom = lane_settings.icom
    tls = credentials.client_tls(icom.ca, icom.tls)
    return aclosing(Icom(url=url, ispb=ispb, tls=tls, timeout_s=icom.post_timeout.ms / 1000))


def _bucket(given: BucketSettings) -> Bucket:
    return Bucket(capacity=given.capacity, refill_per_second=given.refill_per_second, now_s=0)


def _budgets(icom: IcomSettings) -> dict[str, tuple[str, Budget]]:
    """Each channel's URL and buckets. The channels share the institution's own send rates."""
    send_rates = []
    for rate in icom.send_rates:
        capacity = max(rate.per_second, TRANSACTIONS_PER_MESSAGE)
        send_rates.append(ScheduledBucket(rate, Bucket(capacity=capacity, refill_per_second=rate.per_second, now_s=0)))
    primary = Bucket(capacity=icom.bucket_capacity, refill_per_second=icom.bucket_refill_per_second, now_s=0)
    budgets = {"primary": (icom.url, Budget(buckets=[ScheduledBucket(Hours(), primary)], send_rates=send_rates))}
    if secondary := icom.secondary:
        budget = Budget(
            buckets=[ScheduledBucket(hours=each, bucket=_bucket(each)) for each in secondary.buckets],
            send_rates=send_rates,
            report_bucket=_bucket(secondary.report_bucket),
        )
        budgets["secondary"] = secondary.url, budget
    return budgets


def _notifier(ispb: str, settings: NotifySettings) -> notifier.Notifier:
    from apprise import Apprise

    apprise = Apprise()
    for secret in settings.urls:
        if not apprise.add(secret.read().decode()):
            raise UserError(f"{secret} does not hold a URL that Apprise knows")
    return notifier.Notifier(ispb, apprise, settings.group_for.ms)


async def _to_icom(stack: AsyncExitStack, runner: EdgeRunner, lane_settings: LaneSettings) -> _Edges:
    """The link, and the downloader if the lane fetches statements."""

    async def connect(url: str) -> Icom:
        return await stack.enter_async_context(icom_client(runner.ispb, lane_settings, url))

    budgets = _budgets(lane_settings.icom)
    channels = {name: link.Channel(await connect(url), budget) for name, (url, budget) in budgets.items()}
    edges: _Edges = [partial(link.run, runner, channels, credentials.signers(lane_settings.signing))]
    if statement := lane_settings.conta_pi.statement:
        # A client of its own, so that a slow download never takes a connection from ICOM's streams.
        arq = await connect(lane_settings.icom.url)
        fetch = downloader.Downloader(runner, arq, statement.url, statement.columns).fetch
        serve = partial(runner.serve, concurrency=downloader.CONCURRENCY, urgent=False)
        edges.append(partial(serve, "downloader", [topics.downloads], fetch))
    return edges


async def _to_bank(stack: AsyncExitStack, runner: EdgeRunner, lane_settings: LaneSettings) -> _Edges:
    """The credit check, antifraud and the notifier, as far as the lane has them."""

    async def connect(endpoint: EndpointSettings) -> caller.HttpCaller:
        return await stack.enter_async_context(_caller(endpoint))

    edges: _Edges = []
    serve = partial(runner.serve, concurrency=caller.CONCURRENCY)
    if validators := {name: await connect(each) for name, each in lane_settings.all_validators.items()}:
        check = CreditChecker(runner, validators).check
        edges.append(partial(serve, "credit-check", [topics.credit_checks], check))
    if lane_settings.antifraud:
        screen = Antifraud(runner, await connect(lane_settings.antifraud)).check
        edges.append(partial(serve, "antifraud", [topics.fraud_checks], screen))
    if lane_settings.notify:
        notify = _notifier(runner.ispb, lane_settings.notify).notify
        serve = partial(runner.serve, concurrency=notifier.CONCURRENCY, urgent=False)
        edges.append(partial(serve, "notifier", [topics.alerts], notify))
    return edges


async def _follow_generations(stack: AsyncExitStack, publisher: Publisher) -> None:
    """Keeps the publisher on the lane's generation. It moves to the next as soon as a switch is announced."""
    follower = await asyncio.to_thread(layout.follower(publisher.lane).__enter__)

    def move() -> None:
        latest = follower.latest
        is_switching = latest.phase == "switching"
        publisher.lane = latest.following(publisher.lane) if is_switching else latest.current(publisher.lane)

    async def follow() -> None:
        while True:
            await asyncio.to_thread(follower.follow)
            move()

    move()
    stack.push_async_callback(cancel, [spawn_or_crash(follow())])


async def run(settings: Settings, ispb: str, stopping: asyncio.Event, *, icom: bool = True, bank: bool = True) -> None:
    """Runs the edges that talk to BCB, those that talk to the bank, or both."""
    lane = await lanes.started(settings, ispb, stopping)
    async with AsyncExitStack() as stack:
        publisher = await stack.enter_async_context(Publisher(lane))
        await _follow_generations(stack, publisher)
        runner = EdgeRunner(ispb, publisher, stopping)
        edges: _Edges = []
        if icom:
            edges += await _to_icom(stack, runner, settings.lanes[ispb])
        if bank:
            edges += await _to_bank(stack, runner, settings.lanes[ispb])
        probes.watch(metrics=lambda: (), ready=lambda: runner.joined == len(edges))
        await asyncio.gather(stopping.wait(), *(spawn_or_crash(edge()) for edge in edges))
