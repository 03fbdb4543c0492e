"""The long-running processes of a lane: the worker and the link."""

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path

import aiohttp
import uvloop
from pythonjsonlogger.json import JsonFormatter

from agents import calls, link, notifier, topics, topology
from agents.antifraud import Antifraud
from agents.credit_check import CreditChecker
from agents.dispatcher import Budget
from agents.downloader import Downloader
from agents.outpost import Outpost
from cabine import credentials, lanes, probes
from cabine.errors import UserError
from cabine.settings import EndpointSettings, IcomSettings, LaneSettings, NotifySettings, Settings
from pix.controls import Hours
from spi.bucket import Bucket
from spi.icom import Icom
from spi.statement import Columns
from streams import generations, layout
from streams.app import App, locked
from streams.edge import Publisher, cancel, vital
from streams.lane import Lane
from streams.layout import Layout
from streams.processor import Processor


def serve(main: Callable[[asyncio.Event], Awaitable[None]], probe_address: str | None = None) -> None:
    """Runs `main` with an event that SIGTERM and Ctrl-C set."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter("{levelname}{name}{message}", style="{", timestamp=True))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("agents", "cabine", "streams"):
        logging.getLogger(package).setLevel(logging.INFO)
    # A batch makes many short-lived objects and no cycles, so the default threshold would collect for nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)

    async def run() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with probes.serving(probe_address):
            await main(stopping)

    uvloop.run(run())


async def worker(
    settings: Settings,
    ispb: str,
    data_dir: Path | None,
    stopping: asyncio.Event,
    make_app: Callable[[Processor], App] = App,
) -> None:
    setup = lanes.stage_setup(ispb, settings.lanes[ispb])
    folder = (data_dir or settings.data_dir).absolute() / ispb
    # The name must be the same after a restart, and differ from every other worker's.
    name = f"{socket.gethostname()}-{sha256(bytes(folder)).hexdigest()[:8]}"

    async def serve_generation(lane: Lane, leaving: asyncio.Event, now: Callable[[], Layout]) -> None:
        app = make_app(Processor(lane))
        topology.build(app, setup)
        app.processor.unread = lambda: (topics.orders, topics.instructions) if now().draining else ()
        probes.watch(probes.worker_metrics(ispb, app), lambda: app.inputs is not None and app.inputs.assigned)
        await app.serve(name, folder, leaving)

    with locked(folder):
        await generations.run(lanes.attached(settings, ispb), name, folder, stopping, serve_generation)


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


async def edges(settings: Settings, ispb: str, stopping: asyncio.Event) -> None:
    lane = settings.lanes[ispb]
    signers = credentials.signers(lane.signing)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        channels = {
            name: link.Channel(await enter(icom_client(ispb, lane, url)), budget)
            for name, (url, budget) in _budgets(lane.icom).items()
        }
        publisher = await enter(Publisher(lanes.attached(settings, ispb)))
        outpost = Outpost(ispb, publisher, stopping)

        def move(now: Layout) -> None:
            """The next generation's topics take an edge's records from the moment that the switch is announced."""
            publisher.lane = (now.following if now.phase == "switching" else now.current)(publisher.lane)

        follower = layout.follower(publisher.lane).__enter__()
        move(follower.latest)
        stack.push_async_callback(cancel, [vital(generations.follow(follower, move))])
        running = [partial(link.run, outpost, channels, signers)]
        if validators := {name: await enter(_service(each)) for name, each in lane.all_validators.items()}:
            check = CreditChecker(outpost, validators).check
            running.append(partial(outpost.serve, "credit-check", [topics.credit_checks], check, calls.CONCURRENCY))
        if lane.antifraud:
            screen = Antifraud(outpost, await enter(_service(lane.antifraud))).check
            running.append(partial(outpost.serve, "antifraud", [topics.fraud_checks], screen, calls.CONCURRENCY))
        if file := lane.conta_pi.statement:
            columns = Columns(file.id_column, file.amount_column, file.side_column, file.credit, file.debit)
            fetch = Downloader(outpost, channels["primary"].icom, file.url, columns).fetch
            running.append(partial(outpost.serve, "downloader", [topics.downloads], fetch, 1))
        if lane.notify:
            notify = _notifier(ispb, lane.notify).notify
            running.append(partial(outpost.serve, "notifier", [topics.alerts], notify, notifier.CONCURRENCY))
        probes.watch(lambda: (), lambda: True)
        await asyncio.gather(*(vital(edge()) for edge in running))
