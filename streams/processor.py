"""Runs stages' handlers over records, with no I/O: savepoints, parking, timers, and what is emitted.

A record for a stage on any partition that this worker owns is handed over in memory, and handled later in the same
transaction, which saves a transaction for each hop. After a rebalance it may overtake one that went through Kafka, so
a stage must take the records of other partitions in any order.
"""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct, msgpack

from cabine.streams import parking
from cabine.streams.clock import wall_clock
from cabine.streams.errors import DiskFailure
from cabine.streams.lane import EVERYWHERE, Lane, Refused, partition_of
from cabine.streams.parking import PARKED, Parked
from cabine.streams.rows import NEVER, due_of, row_key
from cabine.streams.seal import NewerFormat
from cabine.streams.state import State
from cabine.streams.topic import Due, Kind, Output, Record, Retry, Tick, Topic

_TIMERS_PER_TICK = 500
_PACED_TICK_MS = 200

AnyTopic = Topic[Any]


Emission = tuple[AnyTopic, str, Any]


class Declined(Exception):
    """Undoes the record at hand and, instead of parking it, calls `instead`."""

    def __init__(self, instead: Callable[[], None]) -> None:
        self.instead = instead


class HandOver(Struct):
    key: str
    value: Any


RecordsByInput = dict[tuple[AnyTopic, int], list[Record | HandOver]]


class Pace(NamedTuple):
    """How fast a table's due rows are taken, on each partition."""

    every_ms: int
    # Given the time since the last tick, how many this one may take. It runs on the tick's partition.
    limit: Callable[[int], int]

    @classmethod
    def per_second(cls, rate: float) -> Pace:
        return cls(
            every_ms=max(_PACED_TICK_MS, int(1000 / rate) + 1),
            limit=lambda elapsed_ms: min(_TIMERS_PER_TICK, max(1, int(rate * min(elapsed_ms, 1000) / 1000))),
        )


@dataclass
class _Timers:
    stage: AnyTopic
    handler: Callable[[str, int], None]
    pace: Pace | None
    # By partition: whether a tick is on its way, and when the last one was handled.
    in_flight: set[int] = field(default_factory=set)
    ticked_at: dict[int, int] = field(default_factory=dict)


@dataclass
class _Chore:
    """Work that a partition does a step at a time, between its records."""

    stage: AnyTopic
    is_left: Callable[[State], bool]
    step: Callable[[], None]
    in_flight: set[int] = field(default_factory=set)


class Processor:
    """A transaction is made of rounds: the records taken from Kafka, then those that they handed over, and so on."""

    state: State

    def __init__(
        self, lane: Lane, clock: Callable[[], int] = wall_clock, entropy: Callable[[int], bytes] = os.urandom
    ) -> None:
        self.lane = lane
        self.clock = clock
        self.entropy = entropy
        self.now = clock()
        self.partition = 0
        self.handlers: dict[AnyTopic, Callable[[str, Any], None]] = {}
        self.on_parked: Callable[[Parked], None] = lambda parked: None
        # Told of the end of each redrive: its token, and the record if it was parked again.
        self.on_retried: Callable[[bytes, Parked | None], None] = lambda token, parked: None
        # Whether the record at hand is being redriven. If so it must not be left waiting, since someone waits to hear.
        self.is_retrying = False
        self._last_parked: Parked | None = None
        self.on_tampering: Callable[[str], None] = lambda text: None
        # The share of a batch that a stage may fill, where it is not the whole; and the inputs to leave alone for now.
        self.shares: dict[AnyTopic, float] = {}
        self.unread: Callable[[], Collection[AnyTopic]] = tuple
        # Records that a worker sends itself whenever it takes their partition.
        self.start_records: list[Emission] = []
        self.states: dict[int, State] = {}
        # The partitions that records are handed over to; and those whose rows the open transaction must carry.
        self.neighbours: Collection[int] = ()
        self.touched: set[int] = set()
        self.outputs: list[Output] = []
        self._handed: list[tuple[AnyTopic, int, HandOver]] = []
        self._timers: dict[str, _Timers] = {}
        self._chores: dict[str, _Chore] = {}
        # Called after a round that has handed nothing over, so that what handlers have gathered in memory can be.
        self.on_drained: Callable[[], None] = lambda: None
        self._undo_actions: list[Callable[[], None]] = []

    def emit[T](self, topic: Topic[T], key: str, value: T | None, partition: int | None = None) -> None:
        """Adds a record to the transaction. It must not be changed afterwards. No value is a tombstone.

        `partition` overrides the key's, on a topic that is no stage's.
        """
        lane = self.lane
        if topic.kind is not Kind.STAGE:
            self.outputs.append(lane.output(topic, key, value, partition))
        elif lane.partitions == 1:
            self._handed.append((topic, 0, HandOver(key, value)))
        elif key.startswith(EVERYWHERE):
            self._handed.append((topic, self.partition, HandOver(key, value)))
            others = (number for number in range(lane.partitions) if number != self.partition)
            self.outputs += [lane.output(topic, key, value, number) for number in others]
        elif self.is_near(number := partition_of(key.encode(), lane.partitions)):
            self._handed.append((topic, number, HandOver(key, value)))
        else:
            self.outputs.append(lane.output(topic, key, value, number))

    def is_near(self, partition: int) -> bool:
        """Whether a record reaches that partition without a trip through Kafka."""
        return partition == self.partition or partition in self.neighbours

    def enqueue[T](self, stage: Topic[T], key: str, value: T) -> None:
        """Emits through the stage's topic even on this partition, so that the record waits for that stage's turn."""
        self.outputs.append(self.lane.output(stage, key, value))

    def hand_over(self, stage: AnyTopic, partition: int, key: str, value: object) -> None:
        """Emits to a stage on a partition that this worker owns, even between two rounds."""
        self._handed.append((stage, partition, HandOver(key, value)))

    def on_undo(self, action: Callable[[], None]) -> None:
        """Has `action` called if the record at hand fails, for a change that no savepoint knows of."""
        self._undo_actions.append(action)

    def belongs_here(self, key: str) -> bool:
        """Whether the key is of the partition at hand."""
        partitions = self.lane.partitions
        return partitions == 1 or key.startswith(EVERYWHERE) or partition_of(key.encode(), partitions) == self.partition

    def park[T](self, topic: Topic[T], key: str, value: T, why: Refused) -> Parked:
        """Parks a record that a stage has been holding. To park the one at hand, raise `Refused`."""
        return self._park(topic, HandOver(key, value), why)

    def redrive(self, parked: Parked, topic: AnyTopic, token: bytes) -> None:
        """Gives a parked record another try. It passes every check again, its seal's included."""
        if parked.truncated:
            raise Refused("truncated", "only the start of the record was kept")
        self.emit(PARKED, parked.id, None)
        if topic.kind is Kind.OUTSIDE:
            self._handed.append((topic, self.partition, HandOver("", Retry(token, msgpack.encode(parked.record)))))
            return
        key, value = parked.record.key.decode(), self.lane.open(topic, parked.record, parked.topic_name)
        if topic.kind is Kind.STAGE:
            self.emit(topic, key, Retry(token, topic.encode(value)))
        else:
            # An edge reads it, which raises an alert of its own if it must park it again.
            self.emit(topic, key, value)
            self.on_retried(token, None)

    def add_timers(self, table: str, stage: AnyTopic, handler: Callable[[str, int], None], pace: Pace | None) -> None:
        self._timers[table] = _Timers(stage, handler, pace)

    def add_chore(self, name: str, stage: AnyTopic, is_left: Callable[[State], bool], step: Callable[[], None]) -> None:
        """Has `stage` call `step` once in each transaction, on each partition of which `is_left` is true."""
        self._chores[name] = _Chore(stage, is_left, step)

    def own(self, states: dict[int, State]) -> None:
        """Starts on these partitions, in place of any others."""
        self.states = states
        self.neighbours = states.keys()
        self.touched.clear()
        for timers in self._timers.values():
            timers.in_flight.clear()
        for chore in self._chores.values():
            chore.in_flight.clear()
        self.outputs += [
            output for each in self.start_records if (output := self.lane.output(*each)).partition in states
        ]

    def run(self, topic: AnyTopic, partition: int, items: Iterable[Record | HandOver]) -> None:
        """Each item runs under a savepoint: an exception undoes its writes and emits, and parks it."""
        self.partition = partition
        self.now = self.clock()
        self.state = self.states[partition]
        self.touched.add(partition)
        for item in items:
            self._run_one(topic, item)

    def _run_one(self, topic: AnyTopic, item: Record | HandOver) -> None:
        error = self._attempt(self._handle, topic, item)
        if isinstance(error, Declined):
            error = self._attempt(lambda _, instead: instead(), topic, error.instead)
        if error:
            self._park(topic, item, error)
        self.state.keep()

    def _attempt(self, work: Callable[[AnyTopic, Any], None], topic: AnyTopic, subject: Any) -> Exception | None:
        """Does the work. If it fails, undoes it and returns the error."""
        outputs = len(self.outputs)
        handed = len(self._handed)
        undo_actions = len(self._undo_actions)
        try:
            work(topic, subject)
        except DiskFailure, NewerFormat, MemoryError:
            raise
        except Exception as error:
            self.state.undo()
            del self.outputs[outputs:]
            del self._handed[handed:]
            while len(self._undo_actions) > undo_actions:
                self._undo_actions.pop()()
            return error
        return None

    def handed_over(self) -> RecordsByInput:
        """The next round of the transaction. It may commit once a round is empty."""
        if not self._handed:
            self.on_drained()
        self._undo_actions.clear()
        batch: RecordsByInput = {}
        for topic, partition, item in self._handed:
            batch.setdefault((topic, partition), []).append(item)
        self._handed = []
        return batch

    def tick(self) -> int:
        """Emits a tick for each table with timers due, and returns when to call again."""
        now = self.clock()
        again_at = NEVER
        for table, timers in self._timers.items():
            for partition, state in self.states.items():
                if partition in timers.in_flight:
                    continue
                due_at = state.next_due_at(table)
                if timers.pace and (last := timers.ticked_at.get(partition, 0)) <= now:
                    due_at = max(due_at, last + timers.pace.every_ms)
                if due_at <= now:
                    timers.in_flight.add(partition)
                    self.outputs.append(self.lane.output(timers.stage, "", Tick(table, now), partition))
                else:
                    again_at = min(again_at, due_at)
        for name, chore in self._chores.items():
            for partition, state in self.states.items():
                if partition not in chore.in_flight and chore.is_left(state):
                    chore.in_flight.add(partition)
                    self.outputs.append(self.lane.output(chore.stage, "", Tick(name, now), partition))
        return again_at

    def _handle(self, topic: AnyTopic, item: Record | HandOver) -> None:
        if isinstance(item, HandOver):
            key, value = item.key, item.value
        elif topic.kind is Kind.OUTSIDE:
            key, value = "", item
        else:
            value = self.lane.open(topic, item)
            key = item.key.decode()
        if type(value) is Tick and (chore := self._chores.get(value.table)):
            chore.in_flight.discard(self.partition)
            chore.step()
        elif type(value) is Tick:
            self._close_timers(topic, value)
        elif type(value) is Retry:
            self._retry(topic, key, value)
        elif type(value) is not Due:
            self.handlers[topic](key, value)
        elif self._is_due(value.table, key, value.as_of):
            self._timers[value.table].handler(key, value.as_of)

    def _retry(self, topic: AnyTopic, key: str, retry: Retry) -> None:
        """Handles a redriven record, and says what came of it. If it is only passed on, the next stage will say."""
        value = msgpack.decode(retry.value, type=Record) if topic.kind is Kind.OUTSIDE else topic.decode(retry.value)
        outputs = len(self.outputs)
        handed = len(self._handed)
        self.is_retrying = True
        self._last_parked = None
        self._run_one(topic, HandOver(key, value))
        self.is_retrying = False
        emitted = len(self.outputs) - outputs + len(self._handed) - handed
        if emitted == 1 and len(self._handed) > handed:
            stage, _, passed_on = self._handed.pop()
            self.emit(stage, passed_on.key, Retry(retry.token, stage.encode(passed_on.value)))
        elif emitted == 1 and (elsewhere := self._stage_named(self.outputs[-1].topic)):
            output = self.outputs.pop()
            self.emit(elsewhere, output.key.decode(), Retry(retry.token, output.value or b""))
        else:
            self.on_retried(retry.token, self._last_parked)

    def _stage_named(self, name: str) -> AnyTopic | None:
        return next(
            (topic for topic in self.handlers if topic.kind is Kind.STAGE and self.lane.name(topic) == name), None
        )

    def _close_timers(self, stage: AnyTopic, tick: Tick) -> None:
        """Emits a `Due` for each row whose time has come, up to the limit of one tick."""
        timers = self._timers[tick.table]
        limit = _TIMERS_PER_TICK
        timers.in_flight.discard(self.partition)
        if timers.pace:
            limit = timers.pace.limit(abs(self.now - timers.ticked_at.get(self.partition, 0)))
            timers.ticked_at[self.partition] = self.now
        due = Due(tick.table, min(tick.as_of, self.now))
        for key in self.state.close_timers(tick.table, due.as_of, limit):
            if self._is_due(tick.table, key, due.as_of):
                self.hand_over(stage, self.partition, key, due)

    def _is_due(self, table: str, key: str, as_of: int) -> bool:
        """A row whose time has moved gets its timer again."""
        row = self.state.get(row_key(table, key))
        due_at = due_of(row) if row else NEVER
        if due_at > as_of:
            self.state.arm(table, key, due_at)
        return due_at <= as_of

    def _park(self, topic: AnyTopic, item: Record | HandOver, error: Exception) -> Parked:
        name = self.lane.name(topic)
        if isinstance(item, Record):
            record = item
        elif topic.kind is Kind.OUTSIDE:
            record = item.value
        else:
            key, value = item.key.encode(), topic.encode(item.value)
            record = Record(self.partition, -1, key, value, self.lane.seals.seal(name, self.partition, key, value))
        parked = parking.describe(topic.name, name, record, error, self.now)
        self.emit(PARKED, parked.id, parked)
        self._last_parked = parked
        self.on_parked(parked)
        return parked
