"""A lane: a set of topics, groups and keys that shares nothing with any other."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from zlib import crc32

from cabine.streams.cluster import Cluster
from cabine.streams.reading import Place, Reader, record_of, watermarks
from cabine.streams.seal import LANE, BrokenSeal, Seals, without_generation
from cabine.streams.topic import FENCE_KEY, MAX_RECORD_BYTES, Kind, Output, Record, Topic

# A record under such a key goes to every partition, and each may keep a row under it.
EVERYWHERE = "*/"


class Refused(Exception):
    """Parks the record at hand, under a one-word cause. The text must hold no personal data."""

    def __init__(self, cause: str, text: str) -> None:
        super().__init__(text)
        self.cause = cause


def partition_of(key: bytes, partitions: int) -> int:
    """A key's partition, by what precedes its first slash. That holds for records, rows and timers alike."""
    return crc32(key.partition(b"/")[0]) % partitions if partitions > 1 else 0


@dataclass(frozen=True)
class Lane:
    prefix: str
    cluster: Cluster
    seals: Seals
    partitions: int = 1
    generation: int = 1
    # The partition counts of topics that are not tied to the lane's, as found in Kafka.
    counts: dict[str, int] = field(default_factory=dict)
    # Some topics grow together, and keep each key on the partition where it began. These are their counts before
    # they first grew, and the count that a new key goes by, which is 0 until they have.
    first_counts: Mapping[str, int] = field(default_factory=dict)
    spread: int = 0
    # How many workers, besides its owner, keep a copy of each partition.
    standbys: int = 1
    # By short name: for how long a topic keeps its records, where the settings say.
    retention_ms: Mapping[str, int] = field(default_factory=dict)
    # The topics, by their short names, that are written only in transactions.
    transactional: frozenset[str] = frozenset()
    # As `may_write(writer, topic, value)`: whether a writer that has a key for the topic may put that record there.
    may_write: Callable[[str, Topic[Any], object], bool] = lambda writer, topic, value: False

    @property
    def format(self) -> int:
        """The format that the lane writes."""
        return self.seals.format

    def name(self, topic: Topic[Any]) -> str:
        """The topic's full name in Kafka."""
        if topic.kind in (Kind.STAGE, Kind.CHANGELOG):
            return f"{self.prefix}.g{self.generation}.{topic.name}"
        return f"{self.prefix}.{topic.name}"

    @property
    def workers_group(self) -> str:
        return self.group(f"g{self.generation}.workers")

    def group(self, role: str) -> str:
        return f"{self.prefix}.{role}"

    def partitions_of(self, topic: Topic[Any]) -> int:
        if topic.kind in (Kind.SINGLE, Kind.COMPACTED):
            return 1
        return self.counts.get(topic.name, self.partitions)

    def partition_under(self, spread: int, topic: Topic[Any], key: str) -> int | None:
        """The partition of a key that began under that `spread`. None, for the usual one, if nothing has grown."""
        count = spread or self.first_counts.get(topic.name)
        return partition_of(key.encode(), count) if count else None

    def retention_of(self, topic: Topic[Any]) -> int:
        return self.retention_ms.get(topic.name, topic.retention_ms)

    def places(self, *topics: Topic[Any]) -> list[Place]:
        """Every partition of these topics."""
        return [(self.name(topic), number) for topic in topics for number in range(self.partitions_of(topic))]

    def ends(self, *topics: Topic[Any]) -> dict[Place, tuple[int, int]]:
        """Each partition's first offset and high watermark."""
        return watermarks(self.cluster, self.places(*topics))

    def from_now(self, topic: Topic[Any]) -> dict[Place, int]:
        """Where a reader starts, to see only what is written from now on."""
        return {place: high for place, (_, high) in self.ends(topic).items()}

    def reader(self, starts: Mapping[Place, int | None], wait_ms: int = 250, gather: bool = False) -> Reader:
        return Reader(self.cluster, self.group("reader"), starts, wait_ms, gather)

    def history(self, *topics: Topic[Any]) -> Iterator[tuple[Topic[Any], Record]]:
        """Every committed record that the topics hold now."""
        ends = self.ends(*topics)
        by_name = {self.name(topic): topic for topic in topics}
        with closing(self.reader(dict.fromkeys(ends), wait_ms=10)) as reader:
            while not reader.reached(ends):
                yield from ((by_name[name], record_of(message)) for name, message in reader.read(1))

    @cached_property
    def _routes(self) -> Callable[[Topic[Any]], tuple[str, int, Callable[[Any], bytes]]]:
        """Each topic's name, partition count and encoder."""

        def route(topic: Topic[Any]) -> tuple[str, int, Callable[[Any], bytes]]:
            older = topic.encode_format_1 if self.format == 1 else None
            return self.name(topic), self.partitions_of(topic), older or topic.encode

        return cache(route)

    def output[T](
        self, topic: Topic[T], key: str, value: T | None, partition: int | None = None, writer: str | None = None
    ) -> Output:
        """Encodes, routes and seals. No value is a tombstone."""
        name, partitions, encode = self._routes(topic)
        raw_key = key.encode()
        raw_value = None if value is None else encode(value)
        if len(raw_key) + len(raw_value or b"") > MAX_RECORD_BYTES:
            raise too_large()
        if partition is None:
            partition = partition_of(raw_key, partitions) if partitions > 1 else 0
        seal = self.seals.seal(name, partition, raw_key, raw_value, 0, writer)
        return Output(name, raw_value, raw_key, partition, seal)

    def open[T](self, topic: Topic[T], record: Record, name: str | None = None) -> T:
        """Checks the seal, and decodes. `name` is the topic's name where the record was, if not its present one."""
        # Whoever can check a topic's seals can also make them, so they must count for no other topic.
        if name and without_generation(name) != without_generation(self.name(topic)):
            raise BrokenSeal("the record is sealed for another topic")
        _, signer = self.seals.check(name or self._routes(topic)[0], record, topic.is_history)
        value = topic.decode(record.value or b"")
        if signer.writer != LANE and not self.may_write(signer.writer, topic, value):
            raise BrokenSeal(f"it is sealed by the {signer.writer}, which may not write such a record")
        return value

    def fence(self, topic: Topic[Any]) -> list[Output]:
        """The record that stops a release of format 1 which reads this topic, once the lane has left that format."""
        name = self.name(topic)
        return [] if self.format == 1 else [Output(name, b"-", FENCE_KEY, 0, self.seals.fence(name, FENCE_KEY, b"-"))]


def too_large() -> Refused:
    """Parks a record whose output is too large: Kafka would refuse the whole transaction, after every restart too."""
    return Refused("too_large", f"it would write a record of more than {MAX_RECORD_BYTES} bytes")
