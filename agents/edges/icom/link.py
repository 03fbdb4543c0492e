"""The link: a lane's sender and poller on each channel. Of its replicas, the one that owns the outboxes is active."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec import json

from cabine.agents.contracts import topics
from cabine.agents.edges import metrics
from cabine.agents.edges.icom.dispatcher import Channel, Dispatcher
from cabine.agents.edges.icom.echoes import Echoes
from cabine.agents.edges.icom.fitness import Check
from cabine.agents.edges.icom.poller import Poller
from cabine.agents.edges.icom.sender import Route, Sender
from cabine.agents.edges.icom.signing import Signing
from cabine.agents.edges.icom.slots import Slots
from cabine.agents.edges.icom.watchdog import Watchdog
from cabine.agents.edges.runner import EdgeRunner
from cabine.pix.brake import LaneState
from cabine.spi.signature import Signer
from cabine.streams.clock import wall_clock
from cabine.streams.edge import cancel, spawn_or_crash
from cabine.streams.layout import Follower

# For each outbox. Enough to fill every POST, and few enough that signing a backlog never holds up an answer.
_MESSAGES_IN_HAND = 120
# How often the active link publishes its state, for the console's overview.
_SHOW_EVERY_S = 2
# A link that has read nothing for this long is not reading. It is longer than a takeover, or a change of connections.
NOT_READING_AFTER_S = 12
_INPUT_BY_CHANNEL = {"primary": topics.inbox, "secondary": topics.bulk}


class _Link:
    """What only the active replica does. It is the edge's `Duty`."""

    def __init__(
        self,
        runner: EdgeRunner,
        channels: Sequence[Channel],
        signing: Signing,
        echoes: Echoes,
        lane_state: Callable[[], LaneState],
    ) -> None:
        self._runner = runner
        self._channels = channels
        self._echoes = echoes
        self._pollers: dict[str, Poller] = {}
        self.dispatchers = {channel.name: Dispatcher(channel, lane_state) for channel in channels}
        icom = self._primary = channels[0].icom
        self.checks = [
            Check(runner, "signing_failing", "sign", echoes.sign, lambda: signing.signed_at_s),
            Check(runner, "icom_unreachable", "reach ICOM", icom.ping, lambda: icom.answered_at_s),
        ]

    @property
    def is_fit(self) -> bool:
        return all(check.passes for check in self.checks)

    def note(self) -> str:
        return json.encode({name: poller.slots for name, poller in self._pollers.items()}).decode()

    @asynccontextmanager
    async def active(self, last_note: str) -> AsyncIterator[None]:
        left_behind = json.decode(last_note or "{}", type=dict[str, Slots])
        async with AsyncExitStack() as stack:
            for channel in self._channels:
                slots = left_behind.get(channel.name, Slots()).inherited()
                poller = Poller(self._runner, channel, _INPUT_BY_CHANNEL[channel.name], slots, self._echoes)
                self._pollers[channel.name] = poller
                await stack.enter_async_context(poller)
            watchdog = Watchdog(self._primary, self._pollers["primary"], self._echoes)
            tasks = [spawn_or_crash(watchdog.run()), spawn_or_crash(self._report())]
            tasks += [spawn_or_crash(dispatcher.run()) for dispatcher in self.dispatchers.values()]
            yield
            # All at once, or each channel would wait out its long polls in turn.
            for poller in self._pollers.values():
                poller.begin_closing()
            await cancel(tasks)

    async def _report(self) -> None:
        """Publishes the link's state, and alerts if it reads nothing."""
        primary = self._pollers["primary"]
        # Until it has had time for a first read, the last link's report stands.
        while primary.read_at is None and primary.silent_for_s < _SHOW_EVERY_S:
            await asyncio.sleep(0.1)
        while True:
            for name, poller in self._pollers.items():
                view = {
                    "at": wall_clock(),
                    "host": socket.gethostname(),
                    "streams": poller.working_streams,
                    "read_at": poller.read_at,
                    "is_fit": self.is_fit,
                    **self.dispatchers[name].state(),
                }
                await self._runner.publish((topics.views, f"link/{name}", view))
            if primary.silent_for_s >= NOT_READING_AFTER_S:
                why = primary.failure or "not even an echo comes"
                await self._runner.alert("link_not_reading", f"The link reads nothing from ICOM: {why}.")
            await asyncio.sleep(_SHOW_EVERY_S)


async def run(
    runner: EdgeRunner, channels: Sequence[Channel], signers: Mapping[str, Signer], echo_version: str
) -> None:
    """Runs the link until the process is told to stop. The primary channel is first."""
    # Before anything is sent, the link knows whether the lane is stopped.
    lane_state = Follower(runner.publisher.lane, topics.lane_state, LaneState())
    await asyncio.to_thread(lane_state.__enter__)

    async def follow_lane_state() -> None:
        while True:
            await asyncio.to_thread(lane_state.follow)

    signing = Signing(signers)
    link = _Link(runner, channels, signing, Echoes(runner.ispb, signing, echo_version), lambda: lane_state.latest)
    routes = {}
    for channel in channels:
        metrics.TOKENS.labels(channel.ispb, channel.name).set_function(channel.budget.tokens)
        for rank, outbox in enumerate(topics.OUTBOXES[channel.name]):
            routes[outbox] = Route(link.dispatchers[channel.name], rank)
    sender = Sender(runner, signing, routes)

    await asyncio.gather(*(check.look() for check in link.checks))
    tasks = [spawn_or_crash(follow_lane_state()), *(spawn_or_crash(check.run()) for check in link.checks)]
    await runner.serve("link", routes.keys(), sender.send, concurrency=_MESSAGES_IN_HAND, duty=link)
    await cancel(tasks)
