"""Whether a link, active or in reserve, could work now. One that could not hands over to one that can."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cabine.agents.edges.runner import EdgeRunner
from cabine.spi.icom import IcomError
from cabine.spi.signature import SigningUnavailable

_TRY_AFTER_S = 3
_TRIAL_TIMEOUT_S = 3
_UNFIT_AFTER_S = 6


@dataclass
class Check:
    """Something that a link must be able to do. It is tried whenever real work has not shown it lately."""

    runner: EdgeRunner
    # The kind of alert, and what the link then cannot do.
    kind: str
    what: str
    trial: Callable[[], Awaitable[object]]
    # When a trial or real work last succeeded, on the monotonic clock.
    worked_at_s: Callable[[], float]

    passes: bool = False
    _failing_since_s: float | None = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            await self.look()

    async def look(self) -> None:
        started_s = time.monotonic()
        why = await self._try() if started_s - self.worked_at_s() > _TRY_AFTER_S else None
        if why is None or self.worked_at_s() > started_s:
            self.passes = True
            self._failing_since_s = None
            return
        self._failing_since_s = self._failing_since_s or started_s
        if time.monotonic() - self._failing_since_s >= _UNFIT_AFTER_S:
            self.passes = False
            await self.runner.alert(self.kind, f"The link on {socket.gethostname()} cannot {self.what}: {why}.")

    async def _try(self) -> str | None:
        """Why the trial failed, if it did."""
        try:
            async with asyncio.timeout(_TRIAL_TIMEOUT_S):
                await self.trial()
        except TimeoutError:
            return f"no answer in {_TRIAL_TIMEOUT_S} s"
        except (IcomError, SigningUnavailable) as error:
            return str(error)
        return None
