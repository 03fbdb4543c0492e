"""Which generation of its stage topics a lane is on, which format it writes, and how far a change has got."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Literal, Self

from msgspec import Struct

from cabine.streams import reading
from cabine.streams.errors import Misconfigured
from cabine.streams.lane import Lane
from cabine.streams.seal import BrokenSeal, UnknownKey, key_id_of
from cabine.streams.topic import FENCE_KEY, FOR_EVER, Kind, Topic, internal

_STATE = b"state"


class Progress(Struct, array_like=True):
    """How much of one old changelog partition has been copied."""

    next_offset: int = 0
    sequence: int = 0
    positions: dict[str, int] = {}
    # The rows whose last record the lane did not write. Their owner has yet to write them again.
    foreign: list[bytes] = []


class Layout(Struct, array_like=True):
    version: int
    generation: int
    partitions: int
    # While `copying`, the old generation works and workers warm up the next. While `switching`, none works.
    phase: Literal["running", "copying", "switching"] = "running"
    next_generation: int = 0
    next_partitions: int = 0
    copied: dict[int, Progress] = {}
    # The last sequence number that the copy has given each new changelog partition.
    sequences: dict[int, int] = {}
    changed_at: int = 0
    # Whether workers leave orders unread.
    draining: bool = False
    # By an input's label: an operator has given up whatever was unread before this offset, which Kafka had deleted.
    skipped: dict[str, int] = {}
    # What every process writes, whatever its release could.
    format: int = 1
    # The seal key that the copy to the next generation is under.
    next_key: str = ""
    # The root keys that every role was given, while the lane was in format 1.
    shared_keys: list[str] = []
    # By root key: since when no process has sealed with it. It is set once no row needs it either.
    rotated_at: dict[str, int] = {}
    # By the schema registry's id: a schema's fingerprint, for a process that starts while the registry is down.
    schema_ids: dict[int, bytes] = {}
    # By root key. Under a wrong secret, all that the lane sealed with that key would pass for forged.
    key_fingerprints: dict[str, bytes] = {}
    # The workers that ran when the next generation was announced. They share its partitions out to warm.
    next_workers: list[str] = []
    # By short name: the partition count of each topic that has been given more.
    counts: dict[str, int] = {}
    # As in `Lane`.
    first_counts: dict[str, int] = {}
    spread: int = 0

    def current(self, lane: Lane) -> Lane:
        for key_id, fingerprint in lane.seals.fingerprints().items():
            if self.key_fingerprints.get(key_id, fingerprint) != fingerprint:
                raise Misconfigured(
                    f"the seal key `{key_id}` is not the secret that {lane.prefix} has had under that id"
                )
        seals = lane.seals.in_format(self.format)
        counts = lane.counts | {name: max(count, lane.counts.get(name, 0)) for name, count in self.counts.items()}
        return replace(
            lane,
            generation=self.generation,
            partitions=self.partitions,
            seals=seals,
            counts=counts,
            first_counts=self.first_counts,
            spread=self.spread,
        )

    def following(self, lane: Lane) -> Lane:
        """The lane as it will be in the next generation."""
        return replace(self.current(lane), generation=self.next_generation, partitions=self.next_partitions)


class StandbyReport(Struct, array_like=True):
    """A worker's word on how much of the next generation's changelog it has on disk. `version` is the time."""

    version: int
    generation: int
    records: int
    # Those that it restores. A release of format 1 restores them all.
    partitions: list[int] | None = None


LAYOUT: Topic[Layout] = internal("layout", Kind.COMPACTED, FOR_EVER, Layout)
STANDBY_REPORTS: Topic[StandbyReport] = internal("warmth", Kind.SINGLE, 3_600_000, StandbyReport)


class Follower[T](AbstractContextManager["Follower[T]"]):
    """The latest value of each key of a one-partition topic. It is up to date once entered, and its calls block.

    The highest `version` wins, so a replayed record changes nothing. It raises `Misconfigured` rather than give a value
    that may not be the latest: where a key's last record is under a seal key that it lacks, or none bears the seal.
    """

    def __init__(self, lane: Lane, topic: Topic[T], default: T, *, from_now: bool = False) -> None:
        self._lane = lane
        self._topic = topic
        self._default = default
        self._from_now = from_now
        self.by_key: dict[bytes, T] = {}
        self._doubts: dict[bytes, Misconfigured] = {}

    @property
    def latest(self) -> T:
        return self.by_key.get(_STATE, self._default)

    def __enter__(self) -> Self:
        ends = self._lane.ends(self._topic)
        starts = {place: high if self._from_now else None for place, (_, high) in ends.items()}
        self._reader = self._lane.reader(starts)
        try:
            while not self._reader.reached(ends):
                self._read(0.5)
            self._raise_doubts()
        except BaseException:
            self._reader.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.close()

    def follow(self, timeout_s: float = 0.5) -> None:
        self._read(timeout_s)
        self._raise_doubts()

    def _raise_doubts(self) -> None:
        for doubt in self._doubts.values():
            raise doubt

    def _read(self, timeout_s: float) -> None:
        for name, message in self._reader.read(timeout_s):
            record = reading.record_of(message)
            known = self.by_key.get(record.key)
            try:
                if record.key == FENCE_KEY:
                    continue
                value = self._lane.open(self._topic, record)
            except UnknownKey as error:
                self._doubts[record.key] = error
            except BrokenSeal:
                if record.key == _STATE and known is None and (key_id := key_id_of(record)):
                    text = (
                        f"{name} was not sealed under the key that this process has as `{key_id}`: is it the right one?"
                    )
                    self._doubts[record.key] = Misconfigured(text)
            else:
                self._doubts.pop(record.key, None)
                if known is None or value.version > known.version:  # type: ignore[attr-defined]
                    self.by_key[record.key] = value


def follower(lane: Lane) -> Follower[Layout]:
    """Follows the lane's layout. One that began in format 1 may have none, and is then as its settings say."""
    return Follower(lane, LAYOUT, default=Layout(version=0, generation=lane.generation, partitions=lane.partitions))


def read(lane: Lane) -> Layout:
    with follower(lane) as found:
        return found.latest
