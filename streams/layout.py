"""Which generation of its stage topics a lane is on, and how far a change of partition count has got."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Generic, Literal, Self

from msgspec import Struct

from cabine.streams import reading
from cabine.streams.lane import Lane
from cabine.streams.seal import BrokenSeal
from cabine.streams.topic import FOR_EVER, Kind, T, Topic, internal


class Progress(Struct, array_like=True):
    """How much of one old changelog partition has been copied."""

    next_offset: int = 0
    sequence: int = 0
    positions: dict[str, int] = {}


class Layout(Struct, array_like=True):
    version: int
    generation: int
    partitions: int
    # While `copying`, the old generation works and workers warm up the next. While `switching`, none works.
    phase: Literal["running", "copying", "switching"] = "running"
    next_generation: int = 0
    next_partitions: int = 0
    copied: dict[int, Progress] = {}
    # The last sequence number of each new changelog partition.
    sequences: dict[int, int] = {}
    changed_at: int = 0
    # Whether workers leave orders unread.
    draining: bool = False
    # By an input's label: an operator has given up whatever was unread before this offset, which Kafka had deleted.
    skipped: dict[str, int] = {}

    def current(self, lane: Lane) -> Lane:
        return replace(lane, generation=self.generation, partitions=self.partitions)

    def following(self, lane: Lane) -> Lane:
        """The lane as it will be in the next generation."""
        return replace(lane, generation=self.next_generation, partitions=self.next_partitions)


class StandbyReport(Struct, array_like=True):
    """A worker's word on how much of the next generation's changelog it has on disk. `version` is the time."""

    version: int
    generation: int
    records: int


LAYOUT: Topic[Layout] = internal("layout", Kind.COMPACTED, FOR_EVER, Layout)
STANDBY_REPORTS: Topic[StandbyReport] = internal("warmth", Kind.SINGLE, 3_600_000, StandbyReport)


class Follower(AbstractContextManager["Follower[T]"], Generic[T]):
    """The latest value of each key of a one-partition topic. It is up to date once entered, and its calls block.

    The highest `version` wins, so a replayed record changes nothing.
    """

    def __init__(self, lane: Lane, topic: Topic[T], default: T) -> None:
        self._lane = lane
        self._topic = topic
        self._default = default
        self.by_key: dict[bytes, T] = {}

    @property
    def latest(self) -> T:
        return self.by_key.get(b"state", self._default)

    def __enter__(self) -> Self:
        ends = self._lane.ends(self._topic)
        self._reader = self._lane.reader(dict.fromkeys(ends))
        while not self._reader.reached(ends):
            self.follow()
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.close()

    def follow(self, timeout_s: float = 0.5) -> None:
        for _, message in self._reader.read(timeout_s):
            record = reading.record_of(message)
            try:
                value = self._lane.open(self._topic, record)
            except BrokenSeal:
                continue
            known = self.by_key.get(record.key)
            if known is None or value.version > known.version:  # type: ignore[attr-defined]
                self.by_key[record.key] = value


def follower(lane: Lane) -> Follower[Layout]:
    """Follows the lane's layout. Until it is first scaled or drained, that is what its settings say."""
    return Follower(lane, LAYOUT, default=Layout(version=0, generation=lane.generation, partitions=lane.partitions))
