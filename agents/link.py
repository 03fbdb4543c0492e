"""The link: a lane's sender and reader on each channel. Of its replicas, the one that owns the outboxes is active."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from agents import topics
from agents.dispatcher import Budget, Dispatcher
from agents.outpost import Outpost
from agents.reader import Reader
from agents.sender import Sender
from pix.brake import LaneState
from spi.icom import Icom
from spi.signature import Signer
from streams.clock import wall_clock
from streams.edge import cancel, vital
from streams.layout import Follower

# For each outbox. Enough to fill every POST, and few enough that signing a backlog never holds up an answer.
_MESSAGES_IN_HAND = 120
SHOW_EVERY_S = 5


class Channel(NamedTuple):
    icom: Icom
    budget: Budget


async def run(outpost: Outpost, channels: Mapping[str, Channel], signers: Mapping[str, Signer]) -> None:
    # Before anything is sent, the link knows whether the lane is stopped.
    state = await asyncio.to_thread(Follower(outpost.publisher.lane, topics.lane_state, LaneState()).__enter__)
    dispatchers = {name: Dispatcher(*channel, lambda: state.latest) for name, channel in channels.items()}
    inputs = {"primary": topics.inbox, "secondary": topics.bulk}
    readers = {name: Reader(outpost, channel.icom, inputs[name]) for name, channel in channels.items()}

    async def follow() -> None:
        while True:
            await asyncio.to_thread(state.follow)

    async def show_state() -> None:
        while True:
            for name in channels:
                view = (
                    {"at": wall_clock(), "host": socket.gethostname()}
                    | readers[name].state()
                    | dispatchers[name].state()
                )
                await outpost.publish((topics.views, f"link/{name}", view))
            await asyncio.sleep(SHOW_EVERY_S)

    @asynccontextmanager
    async def active() -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for reader in readers.values():
                await stack.enter_async_context(reader)
            tasks = [vital(show_state()), *(vital(each.run()) for each in dispatchers.values())]
            yield
            for reader in readers.values():
                reader.closing = True
            await cancel(tasks)

    routes = {
        outbox: (dispatchers[name], rank) for name in channels for rank, outbox in enumerate(topics.OUTBOXES[name])
    }
    following = vital(follow())
    await outpost.serve("link", routes, Sender(outpost, signers, routes).send, _MESSAGES_IN_HAND, active)
    await cancel([following])
