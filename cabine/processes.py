"""The long-running processes of a lane: the worker and the link."""

import asyncio
import gc
import logging
import signal
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from hashlib import sha256
from pathlib import Path

import aiohttp
import uvloop

from agents import credit_check, link, topology
from agents.outpost import Outpost
from cabine import credentials, lanes
from cabine.settings import EndpointSettings, Settings
from spi.bucket import Bucket
from spi.icom import Icom
from streams.app import App
from streams.edge import Publisher, vital
from streams.processor import Processor


def serve(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Runs `main` with an event that SIGTERM and Ctrl-C set."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    for package in ("agents", "cabine", "streams"):
        logging.getLogger(package).setLevel(logging.INFO)
    # A batch makes many short-lived objects and no cycles, so the default threshold would collect for nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)

    async def run() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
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
    await app.serve(name, folder, stopping)


def https_session(endpoint: EndpointSettings, connections: int) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(ssl=credentials.client_tls(endpoint.ca, endpoint.tls), limit=connections)
    headers = {"Authorization": f"Bearer {endpoint.token.read().decode()}"} if endpoint.token else {}
    return aiohttp.ClientSession(connector=connector, headers=headers, cookie_jar=aiohttp.DummyCookieJar())


async def edges(settings: Settings, ispb: str, stopping: asyncio.Event, make_icom: Callable[..., Icom] = Icom) -> None:
    lane = settings.lanes[ispb]
    signers, tls = credentials.signers(lane.signing), credentials.client_tls(lane.icom.ca, lane.icom.tls)
    bucket = Bucket(lane.icom.bucket_capacity, lane.icom.bucket_refill_per_second, time.monotonic())
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        icom = await enter(aclosing(make_icom(lane.icom.url, ispb, tls, lane.icom.post_timeout.ms / 1000)))
        outpost = Outpost(ispb, await enter(Publisher(lanes.attached(settings, ispb))))
        running = [link.run_link(outpost, icom, signers, bucket, stopping)]
        if lane.credit_check:
            session = await enter(https_session(lane.credit_check, credit_check.CONCURRENCY))
            running.append(link.run_credit_check(outpost, session, lane.credit_check.url, stopping))
        await asyncio.gather(*map(vital, running))
