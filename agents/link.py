"""The link: a lane's sender and reader. Any number of replicas may run; the one that owns the outboxes is active."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from agents import topics
from agents.dispatcher import Dispatcher, Rates
from agents.lane_state import Follower
from agents.outpost import Outpost
from agents.reader import Reader
from agents.sender import Sender
from spi.bucket import Bucket
from spi.icom import Icom
from spi.signature import Signer
from streams.edge import cancel, vital
from streams.processor import wall_clock

# For each outbox. Enough to fill every POST, and few enough that signing a backlog never holds up an answer.
_MESSAGES_IN_HAND = 120
SHOW_EVERY_S = 5


async def run(outpost: Outpost, icom: Icom, signers: Mapping[str, Signer], bucket: Bucket, rates: Rates) -> None:
    follower = Follower(outpost.publisher.lane)
    dispatcher, reader = Dispatcher(icom, bucket, rates, lambda: follower.state), Reader(outpost, icom)

    async def follow() -> None:
        while True:
            await asyncio.to_thread(follower.follow)

    async def show_state() -> None:
        while True:
            state = {"at": wall_clock(), "host": socket.gethostname(), **reader.state(), **dispatcher.state()}
            await outpost.publish((topics.views, "link/primary", state))
            await asyncio.sleep(SHOW_EVERY_S)

    @asynccontextmanager
    async def active() -> AsyncIterator[None]:
        async with reader:
            tasks = [vital(dispatcher.run()), vital(show_state())]
            yield
            await cancel(tasks)

    # Before anything is sent, the link knows whether the lane is stopped.
    await asyncio.to_thread(follower.__enter__)
    following = vital(follow())
    await outpost.serve("link", topics.OUTBOXES, Sender(outpost, signers, dispatcher).send, _MESSAGES_IN_HAND, active)
    await cancel([following])
