"""The processes that do a lane's network I/O: `cabine link` with ICOM, and `cabine edges` with the bank."""

import asyncio
import resource
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, aclosing
from functools import partial
from typing import Any

import aiohttp

from cabine.agents.contracts import topics
from cabine.agents.edges.bank import caller, notifier
from cabine.agents.edges.bank.antifraud import Antifraud
from cabine.agents.edges.bank.credit_check import CreditChecker
from cabine.agents.edges.icom import downloader, link
from cabine.agents.edges.icom.dispatcher import Budget, Channel
from cabine.agents.edges.runner import EdgeRunner
from cabine.config import credentials, lanes
from cabine.config.renewable import Renewable
from cabine.config.settings import (
    EndpointSettings,
    IcomSettings,
    LaneSettings,
    NotifySettings,
    Settings,
)
from cabine.config.settings.values import Duration
from cabine.config.tls import Tls
from cabine.errors import UserError
from cabine.processes import certificates, probes
from cabine.spi.bucket import Schedule
from cabine.spi.icom import Icom
from cabine.spi.messages import pibr001
from cabine.streams import layout
from cabine.streams.clock import wall_clock
from cabine.streams.edge import Publisher, cancel, spawn_or_crash
from cabine.streams.lane import Lane

# Each runs one edge, until the process is told to stop.
_Edges = list[Callable[[], Coroutine[Any, Any, None]]]
# Kept for Kafka, ICOM, the probes and the notifier.
_OTHER_FILES = 200


def _connections_each(services: int) -> int:
    """How many connections each of the bank's services may have, within the process's limit of open files."""
    most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, min(caller.CONNECTIONS, (most_files - _OTHER_FILES) // max(1, services)))


def _session(endpoint: EndpointSettings, tls: Tls) -> aiohttp.ClientSession:
    """Its caller limits its connections."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls.context, limit=0),
        headers={"Authorization": f"Bearer {endpoint.token.read().decode()}"} if endpoint.token else {},
        cookie_jar=aiohttp.DummyCookieJar(),
        trace_configs=[caller.tracing()],
    )


def icom_tls(icom: IcomSettings) -> Tls:
    return Tls("icom", icom.ca, icom.tls, icom.crls)


def icom_client(ispb: str, icom: IcomSettings, url: str, tls: Tls) -> aclosing[Icom]:
    return aclosing(Icom(url=url, ispb=ispb, tls=tls, timeout_s=icom.post_timeout.ms / 1000))


def _notifier(ispb: str, settings: NotifySettings) -> notifier.Notifier:
    from apprise import Apprise

    destinations = [Apprise() for _ in settings.urls]
    for apprise, secret in zip(destinations, settings.urls, strict=True):
        if not apprise.add(secret.read().decode()):
            raise UserError(f"{secret} does not hold a URL that Apprise knows")
    return notifier.Notifier(ispb, destinations, settings.group_for.ms)


async def _to_icom(
    stack: AsyncExitStack, runner: EdgeRunner, lane_settings: LaneSettings, renewables: list[Renewable]
) -> _Edges:
    """The link, and the downloader if the lane fetches statements."""
    icom = lane_settings.icom
    tls = icom_tls(icom)
    signers = credentials.Signers(lane_settings.signing)
    renewables += tls, signers

    async def connect(url: str) -> Icom:
        client = await stack.enter_async_context(icom_client(runner.ispb, icom, url, tls))
        stack.push_async_callback(cancel, [spawn_or_crash(client.follow_changes())])
        return client

    rates = icom.rates
    own = Schedule(rates.own)
    budget = Budget(Schedule(rates.primary), own, reports=Schedule(()))
    channels = [Channel(runner.ispb, "primary", await connect(icom.url), budget)]
    if icom.secondary:
        budget = Budget(Schedule(rates.secondary), own, reports=Schedule(rates.reports))
        channels.append(Channel(runner.ispb, "secondary", await connect(icom.secondary.url), budget))
    echo_version = icom.versions.get(pibr001.TYPE.name, pibr001.TYPE.versions[-1])
    edges: _Edges = [partial(link.run, runner, channels, signers.by_id, echo_version)]
    if statement := lane_settings.conta_pi.statement:
        # A client of its own, so that a slow download never takes a connection from ICOM's streams.
        arq = await connect(icom.url)
        fetch = downloader.Downloader(runner, arq, statement.url, statement.columns).fetch
        serve = partial(runner.serve, concurrency=downloader.CONCURRENCY, urgent=False)
        edges.append(partial(serve, "downloader", [topics.downloads], fetch))
    return edges


async def _to_bank(
    stack: AsyncExitStack, runner: EdgeRunner, lane_settings: LaneSettings, renewables: list[Renewable]
) -> _Edges:
    """The credit check, antifraud and the notifier, as far as the lane has them."""
    antifraud = lane_settings.antifraud
    connections = _connections_each(len(lane_settings.all_validators) + (antifraud is not None))

    async def connect(name: str, endpoint: EndpointSettings, deadline: Duration | None) -> caller.HttpCaller:
        tls = Tls(name.replace(" ", "_"), endpoint.ca, endpoint.tls)
        renewables.append(tls)
        return caller.HttpCaller(
            await stack.enter_async_context(_session(endpoint, tls)),
            endpoint.url,
            ispb=runner.ispb,
            service=name,
            deadline_ms=deadline.ms if deadline else lane_settings.timing.resolved().credit_deadline_ms,
            connections=connections,
        )

    edges: _Edges = []
    serve = partial(runner.serve, concurrency=caller.CONCURRENCY)
    validators = {name: await connect(name, each, each.deadline) for name, each in lane_settings.all_validators.items()}
    if validators:
        check = CreditChecker(runner, validators).check
        edges.append(partial(serve, "credit-check", [topics.credit_checks], check))
    if antifraud:
        screen = Antifraud(runner, await connect("antifraud", antifraud, antifraud.deadline)).check
        edges.append(partial(serve, "antifraud", [topics.fraud_checks], screen))
    if lane_settings.notify:
        notify = _notifier(runner.ispb, lane_settings.notify).notify
        serve = partial(runner.serve, concurrency=notifier.CONCURRENCY, urgent=False, first_from=wall_clock())
        edges.append(partial(serve, "notifier", [topics.alerts], notify))
    return edges


async def _follow_generations(stack: AsyncExitStack, publisher: Publisher) -> None:
    """Keeps the publisher on the lane's generation and format. It moves on as soon as a switch is announced."""
    follower = await asyncio.to_thread(layout.follower(publisher.lane).__enter__)

    def move() -> None:
        latest = follower.latest
        is_switching = latest.phase == "switching"
        publisher.lane = latest.following(publisher.lane) if is_switching else latest.current(publisher.lane)
        if not is_switching:
            publisher.forget_other_generations()

    async def follow() -> None:
        while True:
            before = follower.latest
            await asyncio.to_thread(follower.follow)
            if follower.latest is not before:
                move()

    move()
    stack.push_async_callback(cancel, [spawn_or_crash(follow())])


def _refuse_a_new_root(lane: Lane) -> None:
    """A root key can pay. The edges may have one only because format 1 needs it, and until it is retired."""
    found = lanes.layout_of(lane)
    if found.format > 1 and not set(lane.seals.keys) <= set(found.shared_keys):
        raise UserError("the edges must not have a root key: set `seal.roles.edges`, from `cabine keys derive`")


async def run(settings: Settings, ispb: str, stopping: asyncio.Event, *, icom: bool = True, bank: bool = True) -> None:
    """Runs the edges that talk to BCB, those that talk to the bank, or both."""
    roles = [role for role, is_wanted in (("link", icom), ("edges", bank)) if is_wanted]
    lane = await lanes.started(settings, ispb, stopping, roles)
    if not icom and "edges" not in settings.lanes[ispb].seal.roles:
        await asyncio.to_thread(_refuse_a_new_root, lane)
    async with AsyncExitStack() as stack:
        publisher = await stack.enter_async_context(Publisher(lane))
        await _follow_generations(stack, publisher)
        runners = {role: EdgeRunner(ispb, publisher, stopping, writer=role) for role in roles}
        edges: _Edges = []
        renewables: list[Renewable] = []
        for role, runner in runners.items():
            connect = _to_icom if role == "link" else _to_bank
            edges += await connect(stack, runner, settings.lanes[ispb], renewables)
        await stack.enter_async_context(certificates.watching(ispb, lambda: publisher.lane, renewables))
        probes.watch(metrics=lambda: (), ready=lambda: sum(each.ready for each in runners.values()) == len(edges))
        await asyncio.gather(stopping.wait(), *(spawn_or_crash(edge()) for edge in edges))
