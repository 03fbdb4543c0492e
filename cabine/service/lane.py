"""A lane, as the service sees it: its projection to read and to wait on, and its topics to write."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Self

from aiokafka.errors import KafkaError
from confluent_kafka import KafkaException
from msgspec import msgpack

from cabine.agents.contracts import topics
from cabine.agents.contracts.audit import audited
from cabine.client import OrderSigner
from cabine.config.settings import ApiSettings, Settings
from cabine.projection import queries
from cabine.projection.database import Database, Unavailable
from cabine.projection.histories import Histories
from cabine.projection.projector import Projector, Status, connector
from cabine.service.access import Principal, Problem
from cabine.service.order_finder import OrderFinder
from cabine.service.unprojected import Unprojected
from cabine.streams import reading
from cabine.streams.clock import wall_clock
from cabine.streams.edge import Publisher, Receipt, cancel, spawn_or_crash
from cabine.streams.lane import Lane
from cabine.streams.processor import Emission
from cabine.streams.topic import Output

log = logging.getLogger(__name__)

Json = dict[str, Any]

_KAFKA_TIMEOUT_S = 10
_MAKE_ROOM_EVERY_S = 5
_OPENING_S = 10


def in_doubt() -> Problem:
    """The answer when a write may yet reach Kafka."""
    return Problem(503, "kafka_unavailable", "Kafka may or may not have it. Send the same again.")


class LaneService:
    def __init__(self, settings: Settings, api: ApiSettings, ispb: str, lane: Lane) -> None:
        self.ispb = ispb
        self.signers = {client_id: OrderSigner(settings, ispb, client_id) for client_id in settings.lanes[ispb].clients}
        self.unprojected = Unprojected()
        self._connect = connector(api, settings.data_dir, ispb)
        self.projector = Projector(lane, ispb, self._connect, api.retention.ms)
        # As the projector last reported it. It changes only while a request waits, and never between two queries.
        self.status = Status()
        self._histories: Histories | None = None
        self._failures: asyncio.Queue[Exception] = asyncio.Queue()
        self.order_finder = OrderFinder(self.write, on_failure=self._failures.put_nowait)
        self._waiters: dict[str, set[asyncio.Event]] = {}

    @property
    def lane(self) -> Lane:
        """On the generation and in the format that it has now."""
        return self.projector.lane

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Follows the lane's topics, and keeps a producer open."""
        on_loop = asyncio.get_running_loop().call_soon_threadsafe
        self.projector.on_change = lambda keys: on_loop(self._wake, keys)
        self.projector.on_status = lambda status: on_loop(self._take_status, status)
        self.projector.on_record = lambda record: on_loop(spawn_or_crash, self._publish(record))
        self.projector.on_failure = lambda error: on_loop(self._failures.put_nowait, error)
        self._publisher = Publisher(self.lane)
        async with self._publisher:
            self.projector.start()
            making_room = spawn_or_crash(self._make_room())
            try:
                yield self
            finally:
                await cancel([making_room])
                self.projector.stopping = self.order_finder.stopping = True
                await asyncio.to_thread(self.projector.join)
                self._take_status(Status())

    async def until_tried(self) -> None:
        """Gives the projection a moment to open, so that the first requests are not refused for nothing."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_OPENING_S):
                while self.status.build is None and self._failures.empty() and not self.projector.has_failed_to_open:
                    await asyncio.sleep(0.01)

    async def until_it_fails(self) -> None:
        """Raises the first error after which this service is of no use."""
        raise await self._failures.get()

    async def _publish(self, record: Emission) -> None:
        try:
            await self._publisher.send([self.lane.output(*record)])
        except KafkaError as error:
            self._failures.put_nowait(error)

    def _take_status(self, status: Status) -> None:
        if status.build != self.status.build:
            self.disconnect()
        self.status = status

    def disconnect(self) -> None:
        """Closes the connection that serves requests. The next query makes another."""
        if self._histories:
            self._histories.database.close()
            self._histories = None

    @property
    def histories(self) -> Histories:
        """Raises `Unavailable`, as any query may. It does not wait for a database that is known to be down."""
        if self.status.build is None:
            raise Unavailable("it cannot be reached")
        self._histories = self._histories or Histories(self._connect(serves_requests=True))
        return self._histories

    @property
    def database(self) -> Database:
        return self.histories.database

    @property
    def behind(self) -> bool:
        """Whether what has just been read may be incomplete. Ask after the query."""
        if self.status.may_lack_records:
            return True
        # A shared database may have been emptied a moment ago, or put back as it once was.
        unchanged = "progress WHERE build = :build AND commits >= :commits AND NOT is_behind"
        with self.unless_unavailable():
            database = self.database
            return database.is_shared and not database.count(unchanged, **self.status._asdict())
        return True

    def views(self, kind: str, limit: int = 1000, offset: int = 0) -> list[Json]:
        """What the lane shows of its own state under that kind, such as its holds, oldest first."""
        query = "SELECT name, data FROM views WHERE kind = :kind ORDER BY at, name LIMIT :limit OFFSET :offset"
        found = self.database.rows(query, kind=kind, limit=limit, offset=offset)
        return [msgpack.decode(each["data"]) | {"name": each["name"]} for each in found]

    def view(self, kind: str, name: str) -> Json | None:
        return queries.view(self.database, kind, name)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Turns the database's failure into a 503."""
        try:
            yield
        except Unavailable as error:
            if self.status.build is not None:
                log.warning("a query of lane %s has failed: %s", self.ispb, error)
            self.disconnect()
            raise Problem(503, "database_unavailable", "The projection cannot be read. Send the same again.") from None

    @contextmanager
    def unless_unavailable(self) -> Iterator[None]:
        """Leaves the block if the database fails."""
        with suppress(Problem), self.answering():
            yield

    def absent(self, what: str) -> Problem:
        """A 404, or a 503 while the projection is behind and nothing can be said not to exist."""
        if self.behind:
            return Problem(503, "behind", f"The projection is behind, and does not have {what} yet. Try again.")
        return Problem(404, "not_found", f"This lane does not have {what}.")

    async def write(self, outputs: list[Output], on_enqueued: Callable[[int, Receipt], None] | None = None) -> None:
        """Returns once Kafka has every output."""
        try:
            async with asyncio.timeout(_KAFKA_TIMEOUT_S):
                await self._publisher.send(outputs, on_enqueued)
        except TimeoutError:
            raise in_doubt() from None
        except KafkaError as error:
            # aiokafka retries all that can pass. After any other error its idempotent producer fails for good.
            self._failures.put_nowait(error)
            raise in_doubt() from None

    async def audit(
        self, who: Principal, action: str, *, subject: str | None, detail: Json, result: str = "done"
    ) -> None:
        """Writes an audit record. Await it before showing personal data, so that nothing is seen without one."""
        record = audited(
            self.ispb, wall_clock(), actor=who.name, action=action, subject=subject, result=result, detail=detail
        )
        await self.write([self.lane.output(*record)])

    async def wait[T](self, key: str, look: Callable[[], T | None], timeout_s: float) -> T | None:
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
        # A change may have come together with the timeout.
        return look() if found is None else found

    async def command_result(self, command_id: str, timeout_s: float) -> Json | None:
        """None if it is not known. That is no failure, since the command has been sent, and must not be again."""
        with self.unless_unavailable():
            return await self.wait(f"command/{command_id}", lambda: self.view("command", command_id), timeout_s)
        return None

    async def _make_room(self) -> None:
        """Keeps orders that the lane has read, but that the projection will never show, from piling up."""
        read_up_to: dict[reading.Place, int] = {}
        while True:
            await asyncio.sleep(_MAKE_ROOM_EVERY_S)
            # The offsets are a round old, so that the projection has had time to show what the lane admitted.
            if not self.status.may_lack_records:
                self.unprojected.make_room(read_up_to)
            if self.unprojected.excess:
                try:
                    read_up_to = await asyncio.to_thread(self._orders_read)
                except KafkaException as error:
                    log.warning("cannot tell which orders the lane has read: %s", error.args[0].str())

    def _orders_read(self) -> dict[reading.Place, int]:
        """How far the workers have read each partition of `orders`."""
        lane = self.lane
        return reading.group_offsets(lane.cluster, lane.workers_group, lane.places(topics.orders))

    def _wake(self, keys: set[str]) -> None:
        for key in keys:
            self.unprojected.forget(key)
            for waiter in self._waiters.get(key, ()):
                waiter.set()
