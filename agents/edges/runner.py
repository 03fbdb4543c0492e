"""What every edge is given: a way to write to its lane, and to raise alerts without flooding it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from cabine.agents.contracts import alerts, keys, topics
from cabine.agents.contracts.records import Raised
from cabine.pix.time import MINUTE, Instant
from cabine.streams.clock import wall_clock
from cabine.streams.duty import Duty
from cabine.streams.edge import Edge, Publisher
from cabine.streams.parking import Parked
from cabine.streams.topic import Topic

log = logging.getLogger(__name__)


class EdgeRunner:
    def __init__(self, ispb: str, publisher: Publisher, stopping: asyncio.Event, writer: str) -> None:
        """`writer` is the role in whose name its edges seal."""
        self.ispb = ispb
        self.publisher = publisher
        self.publish = partial(publisher.publish, writer=writer)
        self._stopping = stopping
        self._edges: list[Edge[Any]] = []
        self._alerted_at: dict[str, Instant] = {}

    async def serve[T](
        self,
        role: str,
        topics: Iterable[Topic[T]],
        handler: Callable[[Topic[T], str, T], Awaitable[None]],
        *,
        concurrency: int,
        duty: Duty | None = None,
        first_from: Instant | None = None,
        urgent: bool = True,
    ) -> None:
        """Runs an edge until the process is told to stop. `role` names its consumer group."""
        edge = Edge(
            publisher=self.publisher,
            role=role,
            topics=list(topics),
            handler=handler,
            concurrency=concurrency,
            on_parked=self._on_parked,
            duty=duty,
            first_from=first_from,
            urgent=urgent,
        )
        self._edges.append(edge)
        await edge.run(self._stopping)

    @property
    def ready(self) -> int:
        """How many of the edges are in their groups, active or in reserve, and fit to work."""
        return sum(edge.joined and (edge.duty is None or edge.duty.is_fit) for edge in self._edges)

    async def alert(self, kind: str, text: str, subject: str | None = None) -> None:
        """Raises an alert, at most once a minute for each kind: an outage fails every request in the same way."""
        now = wall_clock()
        if abs(now - self._alerted_at.get(kind, 0)) >= MINUTE:
            self._alerted_at[kind] = now
            log.warning("%s: %s", kind, text)
            await self.publish(alerts.alert(self.ispb, now, kind, text, subject))

    async def _on_parked(self, parked: Parked) -> None:
        """The worker raises the alert, and counts it with the others of its cause."""
        raised = Raised("parked", alerts.about_parked(parked), parked.id)
        if self.publisher.lane.format == 1:
            await self.alert(raised.kind, raised.text, raised.subject)
        else:
            await self.publish((topics.operations, keys.flood_key(raised.kind, parked.cause), raised))


def backoff_s(failures: int) -> float:
    """The wait before the next attempt. It doubles from 50 ms, up to 2 s."""
    return min(0.05 * 2.0 ** min(failures, 10), 2.0)
