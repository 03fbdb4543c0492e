"""A worker's place in its group: which partitions it owns, and the records waiting on them.

Rebalances happen only inside `take`, when no transaction is open. A worker keeps a copy of every partition, since a
rebalance may give it any, and joins the group only once those are current.

While a lane is being upgraded, the workers of the earlier release do all the work, for as long as there is one. So
neither release is ever sent a record by the other that it does not know.

A position also passes the transaction markers and aborted records that follow an input's last record. Otherwise
retention would delete them unread, and nobody could tell afterwards that they had not been records.
"""

import logging
import struct
import time
from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from cabine.streams import changelog, disk, members, positions, reading
from cabine.streams.errors import Misconfigured
from cabine.streams.processor import HandOver, Processor, RecordsByInput
from cabine.streams.seal import FORMAT_VERSION
from cabine.streams.standby import Standby
from cabine.streams.state import State
from cabine.streams.topic import Kind, Record

log = logging.getLogger(__name__)

_BATCH_BYTES = 1024 * 1024
# A commit costs the same whatever it holds, so a backlog of cheap records is taken in batches up to this much larger.
_MOST_STRETCH = 4
# A batch is stretched only as far as it can still be handled in this time, at the pace of the last one.
_STRETCH_TO_S = 0.1
# Past its share of this, a partition is not fetched until half has gone. librdkafka drops what it had fetched ahead,
# and takes up to a second to resume, so the other half must last that long.
_WAITING_BYTES = 96 * _BATCH_BYTES
# Counted for each record on top of its size, so that a batch also has at most about 1,000 records.
_RECORD_BYTES = 1024
_LEAVING_S = 2
# A position that has only passed markers waits this long for a commit to join, before it causes one of its own.
_STORE_MARKERS_AFTER_S = 1


@dataclass
class _Input:
    source: positions.Source
    # The lane's partition that handles it. An outside topic may have another count.
    owner: int
    # The next offset to handle.
    position: int
    # The end of the partition when it was last reached, and since when. Every record before it has been fetched.
    end: int = 0
    end_reached_at_s: float = 0
    waiting: deque[Record] = field(default_factory=deque)
    waiting_bytes: int = 0
    paused: bool = False


class Inputs:
    def __init__(self, processor: Processor, worker: str, data_dir: Path) -> None:
        self._processor = processor
        self._lane = processor.lane
        self._inputs: dict[reading.Place, _Input] = {}
        self.disks = disk.open_all(self._lane, data_dir)
        self._failures: list[Exception] = []
        self._standby = Standby(self._lane, self.disks, self._failures.append)
        # The generation under which the partitions were assigned. Committing under it fences a former owner.
        self.membership = b""
        # What the next commit must carry: the inputs' new offsets, and the rows of these partitions.
        self.offsets: dict[reading.Place, int] = {}
        self.touched: set[int] = set()
        self.assigned = False
        # Whether it is leaving the work to a worker of an earlier release.
        self._is_yielding = False
        # When the last batch was taken, and its size.
        self._taken_at_s = 0.0
        self._taken_bytes = 0
        # By topic and partition.
        self.handled: Counter[tuple[str, int]] = Counter()

        # The group divides one topic's partitions, and the same numbers of all the others follow. Outside topics are
        # subscribed to only so that a change in their partition count causes a rebalance.
        topics = list(processor.handlers)
        self._anchor = self._lane.name(next(topic for topic in topics if topic.kind is Kind.STAGE))
        outside = [self._lane.name(topic) for topic in topics if topic.kind is Kind.OUTSIDE]
        # The broker may keep a static member's first client id, so a new one makes it a new member.
        member = f"{worker}.{self._lane.cluster.client_id}"
        settings = {"group.instance.id": member, "group.protocol": "classic", "partition.assignment.strategy": "range"}
        group = self._lane.workers_group
        fetching = {"queued.max.messages.kbytes": 16384, "enable.partition.eof": True}
        self._consumer = Consumer(self._lane.cluster.consumer(group) | settings | fetching)
        self._subscription = [self._anchor, *outside]
        self._is_subscribed = False

    def take(self, timeout_s: float) -> RecordsByInput:
        """The next batch. Stages are served in the order of their declaration, so later ones wait while those lag."""
        if self._failures:
            raise self._failures[0]
        if self._is_yielding and self._is_subscribed:
            self._leave()
        if not (self._is_subscribed or self._join(timeout_s)):
            return {}
        unread = self._processor.unread()
        bytes_in_time = self._taken_bytes * _STRETCH_TO_S / (time.monotonic() - self._taken_at_s)
        batch_bytes = int(min(max(bytes_in_time, _BATCH_BYTES), _MOST_STRETCH * _BATCH_BYTES))
        room = batch_bytes
        has_work = any(each.waiting and each.source.topic not in unread for each in self._inputs.values())
        self._fetch(0 if has_work else timeout_s)
        batch: RecordsByInput = {}
        for topic in self._processor.handlers:
            waiting = [each for each in self._inputs.values() if each.source.topic is topic and each.waiting]
            if waiting and topic not in unread:
                # Every partition gives at least one record, so none is ever starved.
                share = max(min(room, batch_bytes * self._processor.shares.get(topic, 1)), 1) / len(waiting)
                for each in waiting:
                    room -= self._move(each, share, batch.setdefault((topic, each.owner), []))
        self._pass_markers()
        self._taken_at_s = time.monotonic()
        self._taken_bytes = batch_bytes - room
        return batch

    def waiting(self) -> dict[tuple[str, int], int]:
        """The records that are fetched and not yet handled."""
        inputs = list(self._inputs.values())
        return {(each.source.topic.name, each.source.partition): len(each.waiting) for each in inputs}

    @property
    def is_warm(self) -> bool:
        """Whether it works, or could take over at once."""
        return self.assigned or self._is_yielding

    def close(self) -> None:
        self._leave()
        self._consumer.close()
        self._standby.stop()
        for each in self.disks.values():
            each.close()

    def _join(self, timeout_s: float) -> bool:
        """Joins the group, if it is time to."""
        if not self._standby.caught_up.wait(timeout_s):
            return False
        if self._must_yield():
            time.sleep(timeout_s)
            return False
        self._consumer.subscribe(
            self._subscription, on_assign=self._assigned, on_revoke=self._revoked, on_lost=self._revoked
        )
        self._is_subscribed = True
        return True

    def _leave(self) -> None:
        # A static member that only closes stays in the group, and its partitions would wait out its session.
        self._consumer.unsubscribe()
        self._is_subscribed = False
        deadline_s = time.monotonic() + _LEAVING_S
        while self._consumer.memberid() and time.monotonic() < deadline_s:
            self._consumer.poll(0.01)

    def _must_yield(self) -> bool:
        """Looks for a worker of an earlier release in the group. There can be none once the format is switched."""
        lane = self._lane
        found = members.of(lane.cluster, [lane.workers_group]) if lane.format < FORMAT_VERSION else []
        is_yielding = any(each.format < FORMAT_VERSION for each in found)
        if is_yielding and not self._is_yielding:
            log.info("owns partitions [], while a worker of an earlier release runs")
        self._is_yielding = is_yielding
        return is_yielding

    def _fetch(self, timeout_s: float) -> None:
        """Queues what the consumer has behind each input, and pauses an input that has too much waiting."""
        for _ in range(10_000):
            message = self._consumer.poll(timeout_s)
            if message is None:
                return
            timeout_s = 0
            if error := message.error():
                self._note(error, message)
                continue
            record = reading.record_of(message)
            each = self._inputs[message.topic() or "", record.partition]
            each.waiting.append(record)
            each.waiting_bytes += _RECORD_BYTES + len(record.value or b"")
            if each.waiting_bytes > self._most_bytes and not each.paused:
                each.paused = True
                self._consumer.pause([TopicPartition(*each.source.place)])

    def _note(self, error: KafkaError, message: Message) -> None:
        """Takes what the consumer gives that is not a record."""
        name = message.topic() or ""
        partition = message.partition() or 0
        if error.code() == KafkaError._PARTITION_EOF:
            # It comes behind every record before it, and never passes a transaction that is still open.
            each = self._inputs[name, partition]
            each.end = message.offset() or 0
            each.end_reached_at_s = time.monotonic()
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise Misconfigured(
                f"{name}[{partition}] does not have the offset that was to be read next: Kafka has deleted or lost it"
            )
        else:
            reading.failure_of(message)
            log.warning("Kafka: %s", error.str())

    def _pass_markers(self) -> None:
        """Moves each input whose records are all handled to the end of its partition."""
        overdue_s = time.monotonic() - _STORE_MARKERS_AFTER_S
        for each in self._inputs.values():
            only_markers_left = each.end > each.position and not each.waiting
            if only_markers_left and (each.owner in self.touched or each.end_reached_at_s <= overdue_s):
                self._advance(each, each.end)

    def _advance(self, each: _Input, position: int) -> None:
        """Has the next commit store the position."""
        each.position = position
        self.offsets[each.source.place] = position
        self._processor.states[each.owner].positions[each.source.label] = position
        self.touched.add(each.owner)

    def _move(self, each: _Input, room: float, items: list[Record | HandOver]) -> int:
        """Moves an input's waiting records to `items` until they fill `room` bytes. Returns the bytes moved."""
        taken = 0
        before = len(items)
        while each.waiting and taken < room:
            record = each.waiting.popleft()
            items.append(record)
            taken += _RECORD_BYTES + len(record.value or b"")
        each.waiting_bytes -= taken
        self.handled[each.source.topic.name, each.source.partition] += len(items) - before
        self._advance(each, record.offset + 1)
        if each.paused and each.waiting_bytes < self._most_bytes // 2:
            each.paused = False
            self._consumer.resume([TopicPartition(*each.source.place)])
        return taken

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._inputs = {}
        self.offsets = {}
        self.touched = set()
        self.assigned = False
        self._processor.own({})

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Restores the state of the partitions that are now ours, and reads each input from its stored position."""
        self.membership = consumer.consumer_group_metadata()
        _require_generation(self.membership)
        lane = self._lane
        topics = list(self._processor.handlers)
        owned = set() if self._must_yield() else {each.partition for each in partitions if each.topic == self._anchor}
        owners = {source: source.partition % lane.partitions for source in positions.sources(lane, topics)}
        sources = [source for source, owner in owners.items() if owner in owned]
        committed = self._stable_offsets(sources)

        self._standby.stop()
        others = {number: each for number, each in self.disks.items() if number not in owned}
        self._standby = Standby(lane, others, self._failures.append)
        disks = {number: self.disks[number] for number in owned}
        with closing(changelog.Restorer(lane, disks)) as restorer:
            tampered = restorer.finish() if owned else {}
        states = {number: State(each, each.checkpoint.sequence) for number, each in disks.items()}
        for source in sources:
            if committed[source.place] > 0 and not states[owners[source]].positions:
                raise Misconfigured(f"{source.place[0]} has been read before, but the lane's changelog is empty")

        stored = {source: states[owners[source]].positions.get(source.label, 0) for source in sources}
        inputs = [
            _Input(source, owner=owners[source], position=start)
            for source, start in positions.starts(lane, stored).items()
        ]
        starts = [TopicPartition(*each.source.place, each.position) for each in inputs]
        reading.find_leaders(consumer, map(lane.name, topics))
        consumer.assign(starts)
        # librdkafka remembers a pause across assignments.
        consumer.resume(starts)
        self._inputs = {each.source.place: each for each in inputs}
        self._most_bytes = max(2 * _BATCH_BYTES, _WAITING_BYTES // max(1, len(owned)))
        self._processor.own(states)
        for each in inputs:
            # It has passed expired offsets, or the group's offset is missing, as it is in a new generation.
            if each.position > max(committed[each.source.place], 0):
                self._advance(each, each.position)
        for number, keys in tampered.items():
            self.mend(number, keys)
        self.assigned = True
        log.info("owns partitions %s", sorted(owned))

    def mend(self, number: int, keys: set[bytes]) -> None:
        """Has the next commit write the true rows after the foreign ones, so that compaction keeps the true ones."""
        if not keys:
            return
        state = self._processor.states[number]
        state.written.update({key: state.disk.get(key) for key in keys if key and key != disk.CHECKPOINT_KEY})
        anchor = self._inputs[self._anchor, number]
        self._advance(anchor, anchor.position)
        self._processor.on_tampering(f"{len(keys)} rows of partition {number} were written by someone else")

    def _stable_offsets(self, sources: list[positions.Source]) -> dict[reading.Place, int]:
        """Waits out a former owner's open transaction, which `committed` reports per partition without raising."""
        while sources:
            found = self._consumer.committed([TopicPartition(*source.place) for source in sources], 60)
            if not any(each.error for each in found):
                return {(each.topic, each.partition): each.offset for each in found}
            time.sleep(0.1)
        return {}


def _require_generation(membership: bytes) -> None:
    """Raises unless the group's metadata has a generation, since the broker does not fence a commit under -1.

    The metadata's layout is private to librdkafka, so an unknown one fails too.
    """
    magic = b"CGMDv2:"
    if not membership.startswith(magic) or struct.unpack_from("i", membership, len(magic))[0] < 0:
        raise RuntimeError("the group's generation is unknown, so commits would not be fenced")
