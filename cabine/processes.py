"""The long-running processes of a lane: the worker and the link."""

import asyncio
import gc
import logging
import signal
import socket
import time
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
from agents.downloader import Downloader
from agents.outpost import Outpost
from cabine import credentials, lanes, probes
from cabine.errors import UserError
from cabine.settings import EndpointSettings, LaneSettings, NotifySettings, Settings
from spi.bucket import Bucket
from spi.icom import Icom
from spi.statement import Columns
from streams.app import App
from streams.edge import Publisher, vital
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
    app = make_app(Processor(lanes.attached(settings, ispb)))
    topology.build(app, setup)
    folder = (data_dir or settings.data_dir).absolute() / ispb
    # The name must be the same after a restart, and differ from every other worker's.
    name = f"{socket.gethostname()}-{sha256(bytes(folder)).hexdigest()[:8]}"
    probes.watch(probes.worker_metrics(ispb, app), lambda: app.inputs is not None and app.inputs.assigned)
    await app.serve(name, folder, stopping)


@asynccontextmanager
async def _service(endpoint: EndpointSettings) -> AsyncIterator[calls.Service]:
    connector = aiohttp.TCPConnector(ssl=credentials.client_tls(endpoint.ca, endpoint.tls), limit=calls.CONNECTIONS)
    headers = {"Authorization": f"Bearer {endpoint.token.read().decode()}"} if endpoint.token else {}
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar()
    ) as session:
        yield calls.Service(session, endpoint.url)


def icom_client(ispb: str, lane: LaneSettings, make_icom: Callable[..., Icom] = Icom) -> "aclosing[Icom]":
    tls = credentials.client_tls(lane.icom.ca, lane.icom.tls)
    return aclosing(make_icom(lane.icom.url, ispb, tls, lane.icom.post_timeout.ms / 1000))


def _notifier(ispb: str, settings: NotifySettings) -> notifier.Notifier:
    from apprise import Apprise

    apprise = Apprise()
    for secret in settings.urls:
        if not apprise.add(secret.read().decode()):
            raise UserError(f"{secret} does not hold a URL that Apprise knows")
    return notifier.Notifier(ispb, apprise, settings.group_for.ms)


async def edges(settings: Settings, ispb: str, stopping: asyncio.Event, make_icom: Callable[..., Icom] = Icom) -> None:
    lane = settings.lanes[ispb]
    signers = credentials.signers(lane.signing)
    bucket = Bucket(lane.icom.bucket_capacity, lane.icom.bucket_refill_per_second, time.monotonic())
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        icom = await enter(icom_client(ispb, lane, make_icom))
        outpost = Outpost(ispb, await enter(Publisher(lanes.attached(settings, ispb))), stopping)
        rates = [(hours, Bucket(max(hours.per_second, 10), hours.per_second, 0)) for hours in lane.icom.send_rates]
        running = [partial(link.run, outpost, icom, signers, bucket, rates)]
        if validators := {name: await enter(_service(each)) for name, each in lane.all_validators.items()}:
            check = CreditChecker(outpost, validators).check
            running.append(partial(outpost.serve, "credit-check", [topics.credit_checks], check, calls.CONCURRENCY))
        if lane.antifraud:
            screen = Antifraud(outpost, await enter(_service(lane.antifraud))).check
            running.append(partial(outpost.serve, "antifraud", [topics.fraud_checks], screen, calls.CONCURRENCY))
        if file := lane.conta_pi.statement:
            columns = Columns(file.id_column, file.amount_column, file.side_column, file.credit, file.debit)
            fetch = Downloader(outpost, icom, file.url, columns).fetch
            running.append(partial(outpost.serve, "downloader", [topics.downloads], fetch, 1))
        if lane.notify:
            notify = _notifier(ispb, lane.notify).notify
            running.append(partial(outpost.serve, "notifier", [topics.alerts], notify, notifier.CONCURRENCY))
        probes.watch(lambda: (), lambda: True)
        await asyncio.gather(*(vital(edge()) for edge in running))
