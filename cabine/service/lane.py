"""A lane, as the service sees it: its projection to read and to wait on, and its topics to write."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, Self, TypeVar

from aiokafka.errors import KafkaError
from msgspec import msgpack

from agents.audit import audited
from cabine.client import OrderSigner
from cabine.projection import database
from cabine.projection.projector import Projector
from cabine.service.access import Principal, Problem
from cabine.settings import ApiSettings, Settings
from streams.clock import wall_clock
from streams.edge import Publisher, vital
from streams.errors import crash
from streams.lane import Lane
from streams.topic import Output

T = TypeVar("T")
Json = dict[str, Any]

_KAFKA_TIMEOUT_S = 10


class LaneService:
    def __init__(self, settings: Settings, api: ApiSettings, ispb: str, lane: Lane) -> None:
        self.ispb, self.settings, self.lane = ispb, settings.lanes[ispb], lane
        self.signers = {name: OrderSigner(settings, ispb, name) for name in self.settings.clients}
        # The digests of orders that this process has taken, until the projection has them too.
        self.submitted: dict[str, str] = {}
        self.projector = Projector(self.lane, ispb, settings.data_dir, api.retention.ms)
        self.database = database.connect(self.projector.path)
        self._publisher = Publisher(self.lane)
        self._waiters: dict[str, set[asyncio.Event]] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        soon = asyncio.get_running_loop().call_soon_threadsafe
        self.projector.on_change = lambda keys: soon(self._wake, keys)
        self.projector.on_alert = lambda alert: soon(vital, self._publisher.publish(alert))
        async with self._publisher:
            with closing(self.database):
                self.projector.start()
                try:
                    yield self
                finally:
                    self.projector.stopping = True
                    await asyncio.to_thread(self.projector.join)

    def rows(self, query: str, *arguments: object) -> list[Json]:
        return [dict(row) for row in self.database.execute(query, arguments)]

    def row(self, query: str, *arguments: object) -> Json | None:
        found = self.database.execute(query, arguments).fetchall()
        return dict(found[0]) if found else None

    def views(self, kind: str, limit: int = 1000, offset: int = 0) -> list[Json]:
        found = self.rows(
            "SELECT name, data FROM views WHERE kind = ? ORDER BY at LIMIT ? OFFSET ?", kind, limit, offset
        )
        return [msgpack.decode(each["data"]) | {"name": each["name"]} for each in found]

    def view(self, kind: str, name: str) -> Json | None:
        found = self.row("SELECT data FROM views WHERE kind = ? AND name = ?", kind, name)
        return found and msgpack.decode(found["data"])

    def absent(self, what: str) -> Problem:
        """Nothing can be said not to exist while the projection is behind."""
        if self.projector.behind:
            return Problem(503, "behind", f"The projection is behind, and does not have {what} yet. Try again.")
        return Problem(404, "not_found", f"This lane does not have {what}.")

    async def write(self, outputs: list[Output]) -> None:
        try:
            async with asyncio.timeout(_KAFKA_TIMEOUT_S):
                await self._publisher.send(outputs)
        except TimeoutError:
            raise Problem(503, "kafka_unavailable", "Kafka may or may not have it. Send the same again.") from None
        except KafkaError as error:
            # aiokafka retries all that can pass. After any other error its idempotent producer fails for good.
            crash(error)

    async def audit(self, who: Principal, action: str, subject: str | None, result: str, detail: Json) -> None:
        """Awaited before personal data is shown, so that nothing is seen without a record."""
        await self.write(
            [self.lane.output(*audited(self.ispb, wall_clock(), who.name, action, subject, result, detail))]
        )

    async def wait(self, key: str, look: Callable[[], T | None], timeout_s: float) -> T | None:
        """Calls `look` each time that the projection changes under `key`, until it finds something."""
        found = look()
        if found is not None or timeout_s <= 0:
            return found
        changed = asyncio.Event()
        self._waiters.setdefault(key, set()).add(changed)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while found is None:
                        await changed.wait()
                        changed.clear()
                        found = look()
        finally:
            self._waiters[key].discard(changed)
            if not self._waiters[key]:
                del self._waiters[key]
        return found

    def _wake(self, keys: set[str]) -> None:
        for key in keys:
            self.submitted.pop(key, None)
            for waiter in self._waiters.get(key, ()):
                waiter.set()
