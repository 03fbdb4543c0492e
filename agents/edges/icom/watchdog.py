"""Finds out when the link's connections to ICOM have gone silent, and replaces them.

Silence alone shows nothing, since BCB does not say how long a poll may last. So when nothing has been read for a
while, the link sends a pibr.001, whose echo must come on a stream. If that does not come either, the connections are
given up, and each stream repeats its last GET on a new one. That acknowledges only what has been stored.
"""

import asyncio
import logging

from cabine.agents.edges.icom.echoes import Echoes
from cabine.agents.edges.icom.poller import Poller
from cabine.spi.icom import Icom, IcomError
from cabine.spi.signature import SigningUnavailable
from cabine.streams.edge import cancel

log = logging.getLogger(__name__)

_QUIET_S = 3
# For the echo. Each time that new connections do not help it is longer, since giving up a poll can cost a slot.
_WAITS_S = (3, 12, 60)
_LOOK_EVERY_S = 0.25


class Watchdog:
    def __init__(self, icom: Icom, poller: Poller, echoes: Echoes) -> None:
        self._icom = icom
        self._poller = poller
        self._echoes = echoes

    async def run(self) -> None:
        """Begins with an echo, so that a link that works soon has something to show for it."""
        misses = 0
        while True:
            read_at = self._poller.read_at
            if await self._echo_is_lost(_WAITS_S[min(misses, len(_WAITS_S) - 1)]):
                log.warning("ICOM has been silent for %.0f s: reconnecting", self._poller.silent_for_s)
                await self._icom.reconnect()
                misses += 1
            await asyncio.sleep(_LOOK_EVERY_S)
            while (left_s := _QUIET_S - self._poller.silent_for_s) > 0:
                await asyncio.sleep(left_s)
            if self._poller.read_at != read_at:
                misses = 0

    async def _echo_is_lost(self, wait_s: float) -> bool:
        """Whether nothing was read in that time, though ICOM took the pibr.001 or did not answer it at all."""
        read_at = self._poller.read_at
        try:
            async with asyncio.timeout(_QUIET_S):
                message_id, xml = await self._echoes.sign()
        except SigningUnavailable, TimeoutError:
            await asyncio.sleep(_QUIET_S)
            return False
        posting = asyncio.create_task(self._echoes.post(self._icom, message_id, xml))
        try:
            for _ in range(int(wait_s / _LOOK_EVERY_S)):
                await asyncio.sleep(_LOOK_EVERY_S)
                if self._poller.read_at != read_at or not self._poller.silent_for_s:
                    return False
            error = posting.exception() if posting.done() else None
            if isinstance(error, IcomError) and not error.may_have_arrived:
                # ICOM has refused it, or cannot be connected to, and new connections would do no better.
                await asyncio.sleep(error.retry_after_s or 0)
                return False
            return True
        finally:
            await cancel([posting])
