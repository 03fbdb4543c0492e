"""Faust's app, agents and tables, on a transport that is exactly-once.

Stock Faust writes RocksDB before it commits, acknowledges an event whose agent raised, and keeps its windows' timers
in memory. So its consumer, store and recovery are replaced here, by one loop: take a batch, let the agents handle it,
commit. Any failure of Kafka or the disk ends the process, and the next one starts from what was committed.
"""

import asyncio
import fcntl
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NoReturn, cast

import faust
from faust.transport import base
from faust.types import TP, Message, StreamT
from mode import Service

from cabine.streams.commit import Committer
from cabine.streams.errors import Misconfigured, crash
from cabine.streams.inputs import Inputs
from cabine.streams.processor import AnyTopic, Processor, RecordsByInput
from cabine.streams.table import Table

# A hung commit would keep the partitions for ever, since heartbeats go on. The process ends instead.
COMMIT_WATCHDOG_S = 30
_IDLE_POLL_S = 0.25


class _Batches(faust.Schema):  # type: ignore[type-arg]
    """One Faust event carries a partition's whole batch, which is half the cost of one for each record."""

    def loads_value(self, app: Any, message: Message, **kwargs: Any) -> Any:
        return message.value


class _Consumer(base.Consumer):
    app: App
    logger = Table.logger

    async def subscribe(self, topics: Iterable[str]) -> None:
        """Faust calls this once every agent is listening."""
        self.app.agents_started.set()

    @Service.task
    async def _work(self) -> None:
        app = self.app
        await app.agents_started.wait()
        try:
            await self._loop_until_stopped(app)
        except Exception as error:
            crash(error)
        app.finished.set()

    async def _loop_until_stopped(self, app: App) -> None:
        processor = app.processor
        kafka_thread = ThreadPoolExecutor(1, "kafka")

        def blocking[R](function: Callable[..., R], *arguments: Any) -> asyncio.Future[R]:
            return self.loop.run_in_executor(kafka_thread, function, *arguments)

        partitions = range(processor.lane.partitions)
        await app.topics.on_partitions_assigned(
            {TP(processor.lane.name(topic), number) for topic in processor.handlers for number in partitions}
        )
        app.flow_control.resume()
        committer = app.committer = await blocking(Committer, processor, app.worker_name, app.after_step)
        inputs = app.inputs = await blocking(Inputs, processor, app.worker_name, app.data_dir)
        wait_s = 0.0
        while not app.stopping.is_set():
            batch = await blocking(inputs.take, wait_s)
            while batch:
                await self._deliver(batch)
                batch = processor.handed_over()
            if processor.touched or processor.outputs:
                async with asyncio.timeout(COMMIT_WATCHDOG_S):
                    await blocking(committer.commit, inputs)
            tick_at = processor.tick()
            wait_s = 0 if processor.outputs else min(_IDLE_POLL_S, max(0, tick_at - processor.clock()) / 1000)
        await blocking(inputs.close)

    async def _deliver(self, batch: RecordsByInput) -> None:
        """Gives each agent its part of the batch, and waits until all have handled theirs."""
        app = self.app
        app.undelivered = len(batch)
        app.delivered = self.loop.create_future()
        for (topic, partition), items in batch.items():
            name = app.processor.lane.name(topic)
            message = Message(
                topic=name,
                partition=partition,
                offset=0,
                timestamp=0,
                timestamp_type=0,
                headers=None,
                key=None,
                value=cast(bytes, items),
                checksum=None,
                serialized_key_size=0,
                serialized_value_size=0,
                generation_id=0,
            )
            await self.callback(message)
        await app.delivered

    # Faust's own flow control, acknowledgements and commits are left with nothing to do.
    async def on_stop(self) -> None: ...

    def assignment(self) -> set[TP]:
        return set()

    async def commit(self, *args: Any, **kwargs: Any) -> bool:
        return False

    def _unused(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError

    _commit = _getmany = _new_topicpartition = _seek = _to_message = create_topic = earliest_offsets = _unused
    highwater = highwaters = key_partition = position = seek_to_committed = seek_wait = topic_partitions = _unused


class _Transport(base.Transport):
    """Its producer is Faust's base class, which cannot send: a stage emits through the processor alone."""

    Consumer = _Consumer
    driver_version = "cabine"


class _Tables(faust.tables.TableManager):
    """Without Faust's recovery, which can start a worker on an empty table."""

    logger = Table.logger

    async def on_start(self) -> None: ...

    async def wait_until_tables_registered(self) -> None: ...

    async def wait_until_recovery_completed(self) -> bool:
        return False


class App(faust.App):
    logger = Table.logger
    worker_name: str
    data_dir: Path
    stopping: asyncio.Event
    committer: Committer
    inputs: Inputs | None = None
    delivered: asyncio.Future[None]

    def __init__(self, processor: Processor, after_step: Callable[[str], None] = lambda step: None) -> None:
        super().__init__(
            processor.lane.prefix,
            TableManager=_Tables,
            topic_allow_declare=False,
            topic_disable_leader=True,
            key_serializer="raw",
            value_serializer="raw",
            broker_commit_interval=86_400,
            # Faust's web server would show every table to anyone.
            web_enabled=False,
        )
        self.processor = processor
        self.after_step = after_step
        self.transport = _Transport(self.conf.broker, self)
        self.agents_started = asyncio.Event()
        self.finished = asyncio.Event()
        self.undelivered = 0

    def table[Row](
        self,
        name: str,
        row_type: type[Row],
        due_at: Callable[[Row], int | None],
        is_finished: Callable[[Row], bool] | None = None,
    ) -> Table[Row]:
        table = Table(self, self.processor, name, row_type, due_at, is_finished)
        self.tables.add(table)
        return table

    def table_named(self, name: str) -> Table[Any]:
        return cast(Table[Any], self.tables[name])

    def stage(self, topic: AnyTopic, handler: Callable[[str, Any], None], share: float = 1) -> None:
        """A Faust agent that calls `handler(key, value)` for each record. Earlier stages are served first."""
        self.processor.handlers[topic] = handler
        self.processor.shares[topic] = share
        schema = _Batches(key_serializer="raw", value_serializer="raw", allow_empty=True)
        channel = self.topic(self.processor.lane.name(topic), schema=schema, acks=False, allow_empty=True)

        @self.agent(channel, name=topic.name)
        async def agent(stream: StreamT[Any]) -> None:
            async for event in stream.events():
                try:
                    self.processor.run(topic, event.message.partition, event.value)
                except Exception as error:
                    crash(error)
                self.undelivered -= 1
                if not self.undelivered:
                    self.delivered.set_result(None)

    async def serve(self, worker_name: str, data_dir: Path, stopping: asyncio.Event) -> None:
        """Works until `stopping` is set. Faust's own runner is not used: it opens a debugger on SIGUSR2."""
        self.worker_name = worker_name
        self.data_dir = data_dir
        self.stopping = stopping
        self.conf.datadir = self.conf.tabledir = data_dir
        await self.start()
        await self.finished.wait()
        await self.stop()


def locked(folder: Path) -> IO[str]:
    """Two workers on one folder would have one name, and fence each other in turn."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = (folder / "lock").open("w")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise Misconfigured(f"another worker is using {folder}: give this one its own with --data-dir") from None
    return lock
