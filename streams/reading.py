"""Reading topics outside any group: for restores, tools and projections."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from cabine.streams.cluster import Cluster
from cabine.streams.topic import Record

TIMEOUT_S = 30

# A topic's full name, and a partition.
Place = tuple[str, int]


def record_of(message: Message) -> Record:
    try:
        headers: Any = message.headers() or ()
    except UnicodeDecodeError, SystemError:
        # A header whose name is not UTF-8. No signature or seal of ours is among such headers.
        headers = ()
    return Record(message.partition() or 0, message.offset() or 0, message.key() or b"", message.value(), headers)


def failure_of(message: Message) -> KafkaError | None:
    """The message's error, if any. Raises one that the consumer cannot go on after: librdkafka mends the others."""
    error = message.error()
    if error and (error.fatal() or error.code() in _LASTING):
        raise KafkaException(error)
    return error


_LEADER_MOVING = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    # librdkafka's word for a partition that has no leader just now.
    KafkaError._NOENT,
)
_LASTING = (
    # As when a static member is fenced. On a polled message, `fatal()` is false even for this.
    KafkaError._FATAL,
    KafkaError._AUTO_OFFSET_RESET,
    KafkaError.OFFSET_OUT_OF_RANGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
)


def watermarks(cluster: Cluster, places: list[Place]) -> dict[Place, tuple[int, int]]:
    """The first offset and the high watermark, which unlike the last stable offset counts open transactions."""
    deadline_s = time.monotonic() + TIMEOUT_S

    def offsets(admin: AdminClient, which: OffsetSpec) -> dict[Place, int]:
        asked = {TopicPartition(*place): which for place in places}
        found = admin.list_offsets(asked, isolation_level=IsolationLevel.READ_UNCOMMITTED, request_timeout=TIMEOUT_S)
        return {(each.topic, each.partition): result.result().offset for each, result in found.items()}

    while places:
        # A new client each time: one that has found no leader does not ask again for seconds.
        admin = AdminClient(cluster.client())
        try:
            lows = offsets(admin, OffsetSpec.earliest())  # type: ignore[no-untyped-call]
            highs = offsets(admin, OffsetSpec.latest())  # type: ignore[no-untyped-call]
            return {place: (lows[place], highs[place]) for place in places}
        except KafkaException as error:
            if error.args[0].code() not in _LEADER_MOVING or time.monotonic() > deadline_s:
                raise
            time.sleep(0.1)
    return {}


def find_leaders(consumer: Consumer, topics: Iterable[str]) -> None:
    """Looks up the topics' leaders. Without them, librdkafka takes up to a second to start reading a partition."""
    for topic in topics:
        # It would find them by itself, so a broker that does not answer is not waited for.
        with suppress(KafkaException):
            consumer.list_topics(topic, 0.1)


def _committed(consumer: Consumer, places: Iterable[Place]) -> dict[Place, int]:
    found = consumer.committed([TopicPartition(*place) for place in places], TIMEOUT_S)
    return {(each.topic, each.partition): each.offset for each in found}


def group_offsets(cluster: Cluster, group: str, places: Iterable[Place]) -> dict[Place, int]:
    """The group's committed offsets. A negative one means that it has none."""
    with closing(Consumer(cluster.consumer(group))) as consumer:
        return _committed(consumer, places)


def lag(cluster: Cluster, group: str, places: list[Place]) -> dict[Place, int]:
    """How many offsets a group is behind by."""
    ends = watermarks(cluster, places)
    committed = group_offsets(cluster, group, places)
    return {place: high - max(low, committed[place]) for place, (low, high) in ends.items()}


def wait_for_group(cluster: Cluster, group: str, ends: Mapping[Place, int]) -> None:
    """Returns once the group has committed up to `ends`."""
    # Reading uncommitted spares the broker holding each answer back until no transaction is open.
    with closing(Consumer(cluster.consumer(group) | {"isolation.level": "read_uncommitted"})) as consumer:
        while ends and any(offset < ends[place] for place, offset in _committed(consumer, ends).items()):
            time.sleep(0.2)


class Reader:
    """Follows partitions from given offsets. An offset of None is the beginning."""

    def __init__(
        self,
        cluster: Cluster,
        group: str,
        starts: Mapping[Place, int | None],
        wait_ms: int = 250,
        gather: bool = False,
        committed: bool = True,
    ) -> None:
        """With `gather`, the broker keeps a few records back for up to `wait_ms`, which saves it requests."""
        self._cluster = cluster
        self._group = group
        self._settings = {
            "fetch.wait.max.ms": wait_ms,
            "fetch.min.bytes": 256 * 1024 if gather else 1,
            "enable.partition.eof": True,
            "isolation.level": "read_committed" if committed else "read_uncommitted",
        }
        self._starts = starts
        # The next offset of each partition, transaction markers included.
        self.positions = {place: start or 0 for place, start in starts.items()}
        self._connect()

    def _connect(self) -> None:
        self._renewals = self._cluster.renewals
        self._consumer = Consumer(self._cluster.consumer(self._group) | self._settings)
        find_leaders(self._consumer, {topic for topic, _ in self._starts})
        offsets = {place: self.positions[place] or start for place, start in self._starts.items()}
        self._consumer.assign(
            [
                TopicPartition(*place, OFFSET_BEGINNING if offset is None else offset)
                for place, offset in offsets.items()
            ]
        )

    def read(self, timeout_s: float, limit: int = 5000) -> Iterator[tuple[str, Message]]:
        """Waits for a first record, then takes only what has already come."""
        if self._renewals != self._cluster.renewals:
            # librdkafka cannot change a client's certificates.
            self._consumer.close()
            self._connect()
        for _ in range(limit):
            message = self._consumer.poll(timeout_s)
            if message is None:
                return
            timeout_s = 0
            error = failure_of(message)
            topic = message.topic() or ""
            offset = message.offset() or 0
            if error is None:
                self.positions[topic, message.partition() or 0] = offset + 1
                yield topic, message
            elif error.code() == KafkaError._PARTITION_EOF:
                self.positions[topic, message.partition() or 0] = offset

    def reached(self, ends: Mapping[Place, tuple[int, int]]) -> bool:
        return all(self.positions[place] >= high for place, (_, high) in ends.items())

    def close(self) -> None:
        self._consumer.close()
