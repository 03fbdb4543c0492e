"""A worker's place in its group: when it joins, which partitions it owns, and which it keeps a copy of.

The group says who its members are, and gives the generation that fences a former owner. Its own assignment is not
used, since it knows nothing of copies: each member names its copies as it joins, and `placement.py` does the rest.

While a lane is being upgraded, the workers of the earlier release do all the work, for as long as there is one. So
neither release is ever sent a record by the other that it does not know.
"""

import logging
import struct
import time
from collections.abc import Callable
from math import inf
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, TopicPartition

from cabine.streams import members, placement
from cabine.streams.copies import Copies
from cabine.streams.lane import Lane
from cabine.streams.seal import FORMAT_VERSION
from cabine.streams.topic import CHANGELOG

log = logging.getLogger(__name__)

_LEAVING_S = 2
_LOOK_FOR_OLDER_EVERY_S = 1
# A group that was not found settled should rebalance within this. If it does not, the worker joins it again.
_UNSETTLED_S = 3
# A worker leaves the group for a moment to change its copies. The others must not act on the plan that lacks it.
_PLAN_HOLDS_S = 3


class Membership:
    def __init__(
        self,
        lane: Lane,
        worker: str,
        data_dir: Path,
        topics: list[str],
        on_owned: Callable[[Consumer, set[int]], None],
        on_revoked: Callable[[], None],
    ) -> None:
        """A change in the partition count of any of `topics` causes a rebalance. The callbacks run inside a poll."""
        self._lane = lane
        self._worker = worker
        self._topics = topics
        self._on_owned = on_owned
        self._on_revoked = on_revoked
        self._failures: list[Exception] = []
        self._consumer: Consumer | None = None
        # The generation under which the partitions were assigned. Committing under it fences a former owner.
        self.metadata = b""
        # Whether it owns partitions, or has its share of copies and could take them over at once.
        self.is_warm = False
        # Whether it is leaving the work to a worker of an earlier release.
        self._is_yielding = False
        self._look_for_older_at_s = 0.0
        self._rejoin_at_s = inf
        self.copies = Copies(lane, data_dir, self._failures.append)
        # An empty partition costs nothing to have, which spares a new lane's workers a second rebalance.
        empty = {number for (_, number), (_, high) in lane.ends(CHANGELOG).items() if not high}
        # The copies that it named as it joined, and those that it should have.
        self._named: set[int] = set()
        self._wanted = set(range(lane.partitions)) if lane.format == 1 else self.copies.on_disk() | empty
        self.copies.keep(self._wanted)

    def consumer(self, timeout_s: float) -> Consumer | None:
        """The consumer to poll, if the worker is in its group. It joins, and joins again, whenever it is time to."""
        if self._failures:
            raise self._failures[0]
        is_time_to_rejoin = time.monotonic() > self._rejoin_at_s and self.copies.standby.caught_up.is_set()
        if self._consumer and (self._is_yielding or is_time_to_rejoin):
            self._leave()
            self.copies.keep(self._wanted)
        if self._consumer is None and self.copies.standby.caught_up.wait(timeout_s):
            if time.monotonic() >= self._look_for_older_at_s:
                self._yield_to_older(self._members() if self._lane.format < FORMAT_VERSION else [])
            if self._is_yielding:
                time.sleep(timeout_s)
            else:
                self._join()
        return self._consumer

    def close(self) -> None:
        self._leave()
        self.copies.close()

    def _join(self) -> None:
        cluster = self._lane.cluster
        self._named = set(self._wanted)
        self._instance_id = members.instance_id(self._worker, cluster, self._named)
        settings = {
            "group.instance.id": self._instance_id,
            "group.protocol": "classic",
            "partition.assignment.strategy": "range",
            "queued.max.messages.kbytes": 16384,
            "enable.partition.eof": True,
        }
        self._consumer = Consumer(cluster.consumer(self._lane.workers_group) | settings)
        self._consumer.subscribe(self._topics, on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._revoked)

    def _leave(self) -> None:
        if (consumer := self._consumer) is None:
            return
        # A static member that only closes stays in the group, and its partitions would wait out its session.
        consumer.unsubscribe()
        deadline_s = time.monotonic() + _LEAVING_S
        while consumer.memberid() and time.monotonic() < deadline_s:
            consumer.poll(0.01)
        consumer.close()
        self._consumer = None
        self._revoked(consumer, [])

    def _members(self) -> list[members.Member]:
        """With none, it owns nothing. It looks again whenever it is assigned, so that is always safe."""
        try:
            return members.of(self._lane.cluster, [self._lane.workers_group])
        except KafkaException as error:
            log.warning("cannot list the workers: %s", error.args[0].str())
            return []

    def _yield_to_older(self, found: list[members.Member]) -> None:
        is_yielding = any(each.format < FORMAT_VERSION for each in found)
        if is_yielding and not self._is_yielding:
            log.info("owns partitions [], while a worker of an earlier release runs")
        self.is_warm = self._is_yielding = is_yielding
        self._look_for_older_at_s = time.monotonic() + _LOOK_FOR_OLDER_EVERY_S

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.is_warm = self._is_yielding
        self._rejoin_at_s = inf
        self._on_revoked()

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Works out what it owns from the group's members.

        A settled group is on this generation or a later one. On this one, every member sees the same list. On a later
        one, whatever this worker commits is refused.
        """
        self.metadata = consumer.consumer_group_metadata()
        _require_generation(self.metadata)
        lane = self._lane
        found = self._members()
        self._yield_to_older(found)
        copies = {each.instance_id: each.copies for each in found if each.is_settled}
        if self._is_yielding or self._instance_id not in copies:
            self._rejoin_at_s = time.monotonic() + _UNSETTLED_S
            self.copies.keep(self.copies.disks.keys())
            self._on_owned(consumer, set())
            return
        owned = placement.owners(copies)[self._instance_id]
        if lane.format > 1:
            self._wanted = placement.to_keep(self._instance_id, copies, lane.partitions, lane.standbys)
        self.copies.keep(self._wanted | self._named, owned)
        self._on_owned(consumer, owned)
        if self._wanted != self._named:
            is_urgent = not owned or not self._wanted <= set().union(*copies.values())
            self._rejoin_at_s = time.monotonic() + (0 if is_urgent else _PLAN_HOLDS_S)
        self.is_warm = bool(owned) or self._wanted <= self._named
        if missing := self._wanted - self._named:
            log.info("restores partitions %s", sorted(missing))
        if self.is_warm:
            log.info("owns partitions %s", sorted(owned))


def _require_generation(metadata: bytes) -> None:
    """Raises unless the group's metadata has a generation, since the broker does not fence a commit under -1.

    The metadata's layout is private to librdkafka, so an unknown one fails too.
    """
    magic = b"CGMDv2:"
    if not metadata.startswith(magic) or struct.unpack_from("i", metadata, len(magic))[0] < 0:
        raise RuntimeError("the group's generation is unknown, so commits would not be fenced")
