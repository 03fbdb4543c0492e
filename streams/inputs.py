"""A worker's place in its group: which partitions it owns, and the records waiting on them.

Rebalances happen only inside `take`, when no transaction is open. A worker keeps a copy of every partition, since a
rebalance may give it any, and joins the group only once those are current.
"""

import logging
import struct
import time
from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from streams import admin, changelog, disk, reading
from streams.errors import Misconfigured
from streams.processor import AnyTopic, Batch, HandOver, Processor
from streams.standby import Standby
from streams.state import State
from streams.topic import Kind, Record

log = logging.getLogger(__name__)

_BATCH_BYTES = 1024 * 1024
# A commit costs the same whatever it holds, so a backlog of cheap records is taken in batches up to this much larger.
_MOST_STRETCH, _STRETCH_TO_S = 4, 0.1
# Past its share of this, a partition is not fetched until half has gone. librdkafka drops what it had fetched ahead,
# and takes up to a second to resume, so the other half must last that long.
_WAITING_BYTES = 96 * _BATCH_BYTES
# Counted for each record on top of its size, so that a batch also has at most about 1,000 records.
_RECORD_BYTES = 1024
_LEAVING_S = 2


@dataclass
class _Input:
    topic: AnyTopic
    place: reading.Place
    # The lane's partition that handles it. An outside topic may have another count.
    owner: int
    label: str
    waiting: deque[Record] = field(default_factory=deque)
    waiting_bytes: int = 0
    paused: bool = False


def label_of(topic: AnyTopic, topic_id: str, partition: int) -> str:
    """An input's key in the state's positions. A topic that is made anew has another id, and is read from its start."""
    return f"{topic.name} {topic_id} {partition}"


class Inputs:
    def __init__(self, processor: Processor, worker: str, data_dir: Path) -> None:
        self._processor, self._lane = processor, processor.lane
        self._inputs: dict[reading.Place, _Input] = {}
        self.disks = disk.open_all(self._lane, data_dir)
        self._failures: list[Exception] = []
        self._standby = Standby(self._lane, self.disks, self._failures.append)
        # The generation under which the partitions were assigned. Committing under it fences a former owner.
        self.membership = b""
        self.offsets: dict[reading.Place, int] = {}
        self.touched: set[int] = set()
        self.assigned = False
        self._taken_at_s, self._taken_bytes = 0.0, 0
        # By topic and partition.
        self.handled: Counter[tuple[str, int]] = Counter()

        # The group divides one topic's partitions, and the same numbers of all the others follow. Outside topics are
        # subscribed to only so that a change in their partition count causes a rebalance.
        topics = list(processor.handlers)
        self._anchor = self._lane.name(next(topic for topic in topics if topic.kind is Kind.STAGE))
        outside = [self._lane.name(topic) for topic in topics if topic.kind is Kind.OUTSIDE]
        settings = {"group.instance.id": worker, "group.protocol": "classic", "partition.assignment.strategy": "range"}
        group = self._lane.workers_group
        self._consumer = Consumer(self._lane.cluster.consumer(group) | settings | {"queued.max.messages.kbytes": 16384})
        self._to_join = [self._anchor, *outside]

    def take(self, timeout_s: float) -> Batch:
        """The next batch. Stages are served in the order of their declaration, so later ones wait while those lag."""
        if self._failures:
            raise self._failures[0]
        if self._to_join:
            if not self._standby.caught_up.wait(timeout_s):
                return {}
            self._consumer.subscribe(self._to_join, self._assigned, self._revoked, self._revoked)
            self._to_join = []
        unread = self._processor.unread()
        bytes_in_time = self._taken_bytes * _STRETCH_TO_S / (time.monotonic() - self._taken_at_s)
        room = most = int(min(max(bytes_in_time, _BATCH_BYTES), _MOST_STRETCH * _BATCH_BYTES))
        self._fetch(
            0 if any(each.waiting and each.topic not in unread for each in self._inputs.values()) else timeout_s
        )
        batch: Batch = {}
        for topic in self._processor.handlers:
            waiting = [each for each in self._inputs.values() if each.topic is topic and each.waiting]
            if waiting and topic not in unread:
                # Every partition gives at least one record, so none is ever starved.
                share = max(min(room, most * self._processor.shares.get(topic, 1)), 1) / len(waiting)
                for each in waiting:
                    room -= self._move(each, share, batch.setdefault((topic, each.owner), []))
        self._taken_at_s, self._taken_bytes = time.monotonic(), most - room
        return batch

    def waiting(self) -> dict[tuple[str, int], int]:
        """The records that are fetched and not yet handled."""
        return {(each.topic.name, each.place[1]): len(each.waiting) for each in list(self._inputs.values())}

    def close(self) -> None:
        # A static member that only closes stays in the group, and its partitions would wait out its session.
        self._consumer.unsubscribe()
        deadline_s = time.monotonic() + _LEAVING_S
        while self._consumer.memberid() and time.monotonic() < deadline_s:
            self._consumer.poll(0.01)
        self._consumer.close()
        self._standby.stop()
        for each in self.disks.values():
            each.close()

    def _fetch(self, timeout_s: float) -> None:
        for _ in range(10_000):
            message = self._consumer.poll(timeout_s)
            if message is None:
                return
            timeout_s = 0
            if message.error() and (error := reading.failure_of(message)):
                log.warning("Kafka: %s", error.str())
                continue
            record = reading.record_of(message)
            each = self._inputs[message.topic() or "", record.partition]
            each.waiting.append(record)
            each.waiting_bytes += _RECORD_BYTES + len(record.value or b"")
            if each.waiting_bytes > self._most_bytes and not each.paused:
                each.paused = True
                self._consumer.pause([TopicPartition(*each.place)])

    def _move(self, each: _Input, room: float, items: list[Record | HandOver]) -> int:
        taken, before = 0, len(items)
        while each.waiting and taken < room:
            record = each.waiting.popleft()
            items.append(record)
            taken += _RECORD_BYTES + len(record.value or b"")
        each.waiting_bytes -= taken
        self.handled[each.topic.name, each.place[1]] += len(items) - before
        self.offsets[each.place] = self._processor.states[each.owner].positions[each.label] = record.offset + 1
        self.touched.add(each.owner)
        if each.paused and each.waiting_bytes < self._most_bytes // 2:
            each.paused = False
            self._consumer.resume([TopicPartition(*each.place)])
        return taken

    def _revoked(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._inputs, self.offsets, self.touched = {}, {}, set()
        self.assigned = False
        self._processor.own({})

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.membership = consumer.consumer_group_metadata()
        _require_generation(self.membership)
        lane, topics = self._lane, list(self._processor.handlers)
        owned = {each.partition for each in partitions if each.topic == self._anchor}
        found = admin.describe(lane.cluster, [lane.name(topic) for topic in topics])
        inputs = [
            _Input(topic, (name, number), number % lane.partitions, label_of(topic, found[name].id, number))
            for topic in topics
            for name in [lane.name(topic)]
            for number in range(found[name].partitions)
            if number % lane.partitions in owned
        ]
        committed = self._stable_offsets(inputs)

        self._standby.stop()
        others = {number: each for number, each in self.disks.items() if number not in owned}
        self._standby = Standby(lane, others, self._failures.append)
        disks = {number: self.disks[number] for number in owned}
        with closing(changelog.Restorer(lane, disks)) as restorer:
            tampered = restorer.finish() if owned else {}
        states = {number: State(each, each.checkpoint.sequence) for number, each in disks.items()}
        for each in inputs:
            if committed[each.place] > 0 and not states[each.owner].positions:
                raise Misconfigured(f"{each.place[0]} has been read before, but the lane's changelog is empty")

        starts = [TopicPartition(*e.place, states[e.owner].positions.get(e.label, OFFSET_BEGINNING)) for e in inputs]
        reading.find_leaders(consumer, found)
        consumer.assign(starts)
        # librdkafka remembers a pause across assignments.
        consumer.resume(starts)
        self._inputs = {each.place: each for each in inputs}
        self._most_bytes = max(2 * _BATCH_BYTES, _WAITING_BYTES // max(1, len(owned)))
        self._processor.own(states)
        for number, keys in tampered.items():
            self.mend(number, keys)
        self.assigned = True
        log.info("owns partitions %s", sorted(owned))

    def mend(self, number: int, keys: set[bytes]) -> None:
        """Has the next commit write the true rows after the foreign ones, so that compaction keeps the true ones."""
        if not keys:
            return
        state = self._processor.states[number]
        state.written.update({key: state.disk.get(key) for key in keys if key and key != b"#checkpoint"})
        anchor = self._inputs[self._anchor, number]
        self.offsets[anchor.place] = state.positions.get(anchor.label, 0)
        self.touched.add(number)
        self._processor.on_tampering(f"{len(keys)} rows of partition {number} were written by someone else")

    def _stable_offsets(self, inputs: list[_Input]) -> dict[reading.Place, int]:
        """Waits out a former owner's open transaction, which `committed` reports per partition without raising."""
        while inputs:
            found = self._consumer.committed([TopicPartition(*each.place) for each in inputs], 60)
            if not any(each.error for each in found):
                return {(each.topic, each.partition): each.offset for each in found}
            time.sleep(0.1)
        return {}


def _require_generation(membership: bytes) -> None:
    """The broker does not fence a commit under generation -1. The layout is private, so an unknown one fails too."""
    magic = b"CGMDv2:"
    if not membership.startswith(magic) or struct.unpack_from("i", membership, len(magic))[0] < 0:
        raise RuntimeError("the group's generation is unknown, so commits would not be fenced")
