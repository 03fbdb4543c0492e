"""The link: a lane's sender and poller on each channel. Of its replicas, the one that owns the outboxes is active."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from cabine.agents.contracts import topics
from cabine.agents.edges.icom.dispatcher import Budget, Dispatcher
from cabine.agents.edges.icom.poller import Poller
from cabine.agents.edges.icom.sender import Sender
from cabine.agents.edges.runner import EdgeRunner
from cabine.pix.brake import LaneState
from cabine.spi.icom import Icom
from cabine.spi.signature import Signer
from cabine.streams.clock import wall_clock
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.layout import Follower

# For each outbox. Enough to fill every POST, and few enough that signing a backlog never holds up an answer.
_MESSAGES_IN_HAND = 120
SHOW_EVERY_S = 5


class Channel(NamedTuple):
    icom: Icom
    budget: Budget


async def run(runner: EdgeRunner, channels: Mapping[str, Channel], signers: Mapping[str, Signer]) -> None:
    # Before anything is sent, the link knows whether the lane is stopped.
    state = await asyncio.to_thread(Follower(runner.publisher.lane, topics.lane_state, LaneState()).__enter__)
    dispatchers = {name: Dispatcher(*channel, lambda: state.latest) for name, channel in channels.items()}
    inputs = {"primary": topics.inbox, "secondary": topics.bulk}
    pollers = {name: Poller(runner, channel.icom, inputs[name]) for name, channel in channels.items()}

    async def follow() -> None:
        while True:
            await asyncio.to_thread(state.follow)

    async def show_state() -> None:
        while True:
            for name in channels:
                view = (
                    {"at": wall_clock(), "host": socket.gethostname()}
                    | pollers[name].state()
                    | dispatchers[name].state()
                )
                await runner.publish((topics.views, f"link/{name}", view))
            await asyncio.sleep(SHOW_EVERY_S)

    @asynccontextmanager
    async def active() -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for poller in pollers.values():
                await stack.enter_async_context(poller)
            tasks = [spawn_or_crash(show_state()), *(spawn_or_crash(each.run()) for each in dispatchers.values())]
            yield
            for poller in pollers.values():
                poller.closing = True
            await cancel(tasks)

    routes = {
        outbox: (dispatchers[name], rank) for name in channels for rank, outbox in enumerate(topics.OUTBOXES[name])
    }
    following = spawn_or_crash(follow())
    await runner.serve("link", routes, Sender(runner, signers, routes).send, _MESSAGES_IN_HAND, active)
    await cancel([following])
