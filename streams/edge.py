"""Edges do a lane's network I/O: concurrently, outside transactions, and at least once."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any, Self

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.range import RangePartitionAssignor
from aiokafka.errors import KafkaError, KafkaTimeoutError
from aiokafka.structs import OffsetAndMetadata, RecordMetadata

from cabine.streams import aiokafka_fixes, parking  # noqa: F401
from cabine.streams.clock import wall_clock
from cabine.streams.cluster import HEARTBEAT_MS, MAX_BATCH_BYTES, SESSION_TIMEOUT_MS
from cabine.streams.duty import Assignor, Duty, Shift
from cabine.streams.errors import crash
from cabine.streams.lane import Lane, partition_of
from cabine.streams.parking import PARKED, Parked
from cabine.streams.seal import NewerFormat, without_generation
from cabine.streams.topic import Output, Record, Topic

log = logging.getLogger(__name__)

_COMMIT_EVERY_S = 0.5
_PRODUCE_TIMEOUT_MS = 3000
_FROM_THE_START = OffsetAndMetadata(0, "")

# Done once Kafka has the record.
Receipt = asyncio.Future[RecordMetadata]


def spawn_or_crash(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """A task whose failure ends the process."""

    def check(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            crash(error)

    task = asyncio.create_task(work)
    task.add_done_callback(check)
    return task


async def cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    pending = list(tasks)
    for task in pending:
        task.cancel()
    await asyncio.gather(*pending, return_exceptions=True)


class Publisher:
    """Writes sealed records outside any transaction."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self._producer = AIOKafkaProducer(
            **lane.cluster.aiokafka(_PRODUCE_TIMEOUT_MS),
            enable_idempotence=True,
            compression_type="lz4",
            max_batch_size=512 * 1024,
            max_request_size=MAX_BATCH_BYTES,
            partitioner=lambda key, partitions, available: partition_of(key, len(partitions)),
        )
        # It would give up on a partition that has had no leader for one request's timeout, and then fail for good.
        self._producer._message_accumulator._batch_ttl = inf

    async def __aenter__(self) -> Self:
        await self._producer.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        # It would wait for ever for a Kafka that is down. Whatever it still holds was acknowledged to nobody.
        await asyncio.wait([asyncio.create_task(self._producer.stop())], timeout=5)

    def forget_other_generations(self) -> None:
        """aiokafka would ask about their deleted topics for ever, and log an error each time."""
        client = self._producer.client
        current = f"{self.lane.prefix}.g{self.lane.generation}."
        client.set_topics(
            [name for name in client._topics if name.startswith(current) or name == without_generation(name)]
        )

    async def publish(self, *records: tuple[Topic[Any], str, Any], writer: str | None = None) -> None:
        """Writes each topic, key and value, and returns once Kafka has them all."""
        await self.send([self.lane.output(*record, writer=writer) for record in records])

    async def send(self, outputs: list[Output], on_enqueued: Callable[[int, Receipt], None] | None = None) -> None:
        """Writes the outputs, and returns once Kafka has them all.

        `on_enqueued` gets the index of each that the producer takes. Those go even if this is cancelled.
        """
        receipts = []
        for index, output in enumerate(outputs):
            receipt = await self._enqueue(output)
            receipts.append(receipt)
            if on_enqueued:
                on_enqueued(index, receipt)
        for receipt in receipts:
            # One receipt can serve a whole batch, so a caller that is cancelled must not cancel it.
            await asyncio.shield(receipt)

    async def _enqueue(self, output: Output) -> Any:
        partition = None if output.partition < 0 else output.partition
        headers = list(output.headers)
        while True:
            # This timeout means only that the partition's batch is still full. The record has not been taken.
            with suppress(KafkaTimeoutError):
                return await self._producer.send(output.topic, output.value, output.key, partition, headers=headers)


@dataclass
class _Partition:
    slots: asyncio.Semaphore
    # Records in the order of their offsets. An offset is committed once all up to it are done.
    started: deque[tuple[int, asyncio.Task[None]]] = field(default_factory=deque)
    unfinished: int = 0
    # The records before this one are passed.
    first_offset: int = 0
    # Where the next owner is to begin, once that is known; and what Kafka has of it.
    next_offset: int | None = None
    committed: OffsetAndMetadata | None = None


@dataclass
class Edge[T](ConsumerRebalanceListener):
    """Calls `handler` for each record of `topics`, `concurrency` at a time for each partition."""

    publisher: Publisher
    role: str
    topics: list[Topic[T]]
    handler: Callable[[Topic[T], str, T], Awaitable[None]]
    concurrency: int
    on_parked: Callable[[Parked], Awaitable[None]]
    # With one, a single replica gets every partition.
    duty: Duty | None = None
    # When the edge runs for the first time, it passes the records that are older than this.
    first_from: int | None = None
    # An edge that no payment waits for speaks to Kafka less often when it is idle.
    urgent: bool = True
    joined: bool = False

    async def run(self, stopping: asyncio.Event) -> None:
        lane = self.publisher.lane
        self._by_name = {lane.name(topic): topic for topic in self.topics}
        self._partitions: dict[TopicPartition, _Partition] = {}
        self._seeking = asyncio.Lock()
        shift = self._shift = Shift(self.duty) if self.duty else None
        consumer = self._consumer = AIOKafkaConsumer(
            # A request to join must outlast a dead member's session.
            **lane.cluster.aiokafka(SESSION_TIMEOUT_MS + 1000),
            group_id=lane.group(self.role),
            isolation_level="read_committed",
            enable_auto_commit=False,
            # Passes whatever has expired. The stage that is waiting for it has a timer.
            auto_offset_reset="earliest",
            partition_assignment_strategy=(Assignor(shift.claim) if shift else RangePartitionAssignor,),
            session_timeout_ms=SESSION_TIMEOUT_MS,
            heartbeat_interval_ms=HEARTBEAT_MS if self.urgent else SESSION_TIMEOUT_MS // 3,
            fetch_max_wait_ms=500 if self.urgent else 3000,
            # How often its fetcher looks round when nothing has woken it.
            consumer_timeout_ms=2000,
            # A coordinator that has just started may wait all of this for a member that is gone.
            rebalance_timeout_ms=SESSION_TIMEOUT_MS,
            max_partition_fetch_bytes=256 * 1024,
        )
        consumer.subscribe(list(self._by_name), listener=self)
        async with consumer:
            committing = spawn_or_crash(self._commit_often())
            working = [spawn_or_crash(shift.run())] if shift else []
            while not stopping.is_set():
                if self.publisher.lane.counts != lane.counts:
                    # A topic has grown. aiokafka would not look for seconds.
                    lane = self.publisher.lane
                    consumer._client.force_metadata_update()
                paused = consumer.paused()
                fetched = await consumer.getmany(timeout_ms=20 if paused else 1000)
                # aiokafka fetches while its listener is still finding where to begin.
                async with self._seeking:
                    for place, messages in fetched.items():
                        self._start(place, messages)
                for place, partition in self._partitions.items():
                    full = partition.unfinished > 2 * self.concurrency
                    if full and place in consumer.assignment():
                        consumer.pause(place)
                    elif place in paused & consumer.assignment():
                        consumer.resume(place)
            await cancel([committing])
            partitions = self._partitions
            await self.on_partitions_revoked(set())
            if shift:
                shift.end(for_good=True)
                await asyncio.gather(*working)
                await self._commit(partitions)

    async def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._partitions = {place: _Partition(asyncio.Semaphore(self.concurrency)) for place in assigned}
        self.joined = True
        log.info("%s has joined, and is %s", self.role, "active" if assigned else "in reserve")
        if assigned:
            # In reserve it hears of no leader's move. It would keep asking a former leader where to start, and fetch
            # nothing from that broker meanwhile.
            self._consumer._client.force_metadata_update()
            try:
                async with self._seeking:
                    await self._take_over()
            except KafkaError as error:
                # aiokafka would only log it.
                crash(error)
        elif self._shift:
            self._shift.end()

    @property
    def _coordinator(self) -> Any:
        return self._consumer._coordinator

    async def _take_over(self) -> None:
        """Reads what the last owner committed, where more than the consumer needs it."""
        if self._shift is None and self.first_from is None:
            return
        found = await self._coordinator.fetch_committed_offsets(self._partitions)
        if not self._partitions:
            return  # The process is stopping.
        for place, partition in self._partitions.items():
            partition.committed = found.get(place)
            if place not in found and self.first_from is not None:
                partition.next_offset = partition.first_offset = await self._offset_at(place, self.first_from)
                self._consumer.seek(place, partition.next_offset)
            elif partition.next_offset is None:
                partition.next_offset = found.get(place, _FROM_THE_START).offset
        if self._shift:
            self._shift.begin(
                self._coordinator.generation, found.get(min(self._partitions), _FROM_THE_START).metadata or ""
            )

    async def _offset_at(self, place: TopicPartition, instant: int) -> int:
        end = (await self._consumer.end_offsets([place]))[place]
        first = (await self._consumer.offsets_for_times({place: instant}))[place]
        return int(first.offset if first else end)

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Gives work under way a moment to finish. The rest is cancelled, and done again by the next owner."""
        partitions = self._partitions
        self._partitions = {}
        tasks = [task for partition in partitions.values() for _, task in partition.started]
        if tasks:
            await asyncio.wait(tasks, timeout=1)
        await cancel(tasks)
        await self._commit(partitions)

    def _start(self, place: TopicPartition, messages: list[Any]) -> None:
        partition = self._partitions.get(place)
        if partition is None:
            return  # Revoked meanwhile. The next owner starts from the committed offset.
        for message in (each for each in messages if each.offset >= partition.first_offset):
            record = Record(place.partition, message.offset, message.key or b"", message.value, message.headers)
            partition.unfinished += 1
            partition.started.append((record.offset, spawn_or_crash(self._handle(place.topic, record, partition))))

    async def _handle(self, name: str, record: Record, partition: _Partition) -> None:
        topic = self._by_name[name]
        async with partition.slots:
            try:
                value = self.publisher.lane.open(topic, record)
                await self.handler(topic, record.key.decode(), value)
            except KafkaError, NewerFormat:
                raise
            except Exception as error:
                parked = parking.describe(topic.name, name, record, error, wall_clock())
                await self.publisher.publish((PARKED, parked.id, parked))
                await self.on_parked(parked)
        partition.unfinished -= 1

    async def _commit_often(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_EVERY_S)
            if self._shift and self._shift.look_for_news():
                self._coordinator.request_rejoin()
            await self._commit(self._partitions)

    async def _commit(self, partitions: dict[TopicPartition, _Partition]) -> None:
        offsets = {}
        for place, partition in partitions.items():
            started = partition.started
            while started:
                offset, task = started[0]
                succeeded = task.done() and not task.cancelled() and not task.exception()
                if not succeeded:
                    break
                started.popleft()
                partition.next_offset = offset + 1
            if partition.next_offset is None:
                continue
            note = self._shift.note if self._shift and place == min(partitions) else ""
            if (latest := OffsetAndMetadata(partition.next_offset, note)) != partition.committed:
                offsets[place] = latest
        if offsets:
            # A commit that fails only means that some work is done twice.
            with suppress(KafkaError):
                await self._consumer.commit(offsets)
                for place, latest in offsets.items():
                    partitions[place].committed = latest
