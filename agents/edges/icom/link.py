"""The link: a lane's sender and poller on each channel. Of its replicas, the one that owns the outboxes is active."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from cabine.agents.contracts import topics
from cabine.agents.edges.icom.dispatcher import Budget, Dispatcher
from cabine.agents.edges.icom.poller import Poller
from cabine.agents.edges.icom.sender import Route, Sender
from cabine.agents.edges.runner import EdgeRunner
from cabine.pix.brake import LaneState
from cabine.spi.icom import Icom
from cabine.spi.signature import Signer
from cabine.streams.clock import wall_clock
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.layout import Follower

# For each outbox. Enough to fill every POST, and few enough that signing a backlog never holds up an answer.
_MESSAGES_IN_HAND = 120
# How often the active link publishes its state, for the console's overview.
SHOW_EVERY_S = 5
_INPUT_BY_CHANNEL = {"primary": topics.inbox, "secondary": topics.bulk}


class Channel(NamedTuple):
    icom: Icom
    budget: Budget


async def run(runner: EdgeRunner, channels: Mapping[str, Channel], signers: Mapping[str, Signer]) -> None:
    """Runs the link until the process is told to stop. `signers` is by certificate id."""
    # Before anything is sent, the link knows whether the lane is stopped.
    lane_state = Follower(runner.publisher.lane, topics.lane_state, LaneState())
    await asyncio.to_thread(lane_state.__enter__)

    dispatchers: dict[str, Dispatcher] = {}
    pollers: dict[str, Poller] = {}
    routes = {}
    for name, channel in channels.items():
        dispatchers[name] = Dispatcher(channel.icom, channel.budget, lambda: lane_state.latest)
        pollers[name] = Poller(runner, channel.icom, _INPUT_BY_CHANNEL[name])
        for rank, outbox in enumerate(topics.OUTBOXES[name]):
            routes[outbox] = Route(dispatchers[name], rank)

    async def follow_lane_state() -> None:
        while True:
            await asyncio.to_thread(lane_state.follow)

    async def show_state() -> None:
        while True:
            for name in channels:
                view = {
                    "at": wall_clock(),
                    "host": socket.gethostname(),
                    **pollers[name].state(),
                    **dispatchers[name].state(),
                }
                await runner.publish((topics.views, f"link/{name}", view))
            await asyncio.sleep(SHOW_EVERY_S)

    @asynccontextmanager
    async def while_active() -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for poller in pollers.values():
                await stack.enter_async_context(poller)
            tasks = [spawn_or_crash(show_state())]
            tasks += [spawn_or_crash(dispatcher.run()) for dispatcher in dispatchers.values()]
            yield
            # All at once, or each channel would wait out its long polls in turn.
            for poller in pollers.values():
                poller.begin_closing()
            await cancel(tasks)

    following = spawn_or_crash(follow_lane_state())
    sender = Sender(runner, signers, routes)
    await runner.serve("link", routes.keys(), sender.send, concurrency=_MESSAGES_IN_HAND, while_active=while_active)
    await cancel([following])
