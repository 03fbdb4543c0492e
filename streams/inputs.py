"""The records that wait on a worker's partitions, and which of them make the next batch.

Rebalances happen only inside `take`, when no transaction is open.

A position also passes the transaction markers and aborted records that follow an input's last record. Otherwise
retention would delete them unread, and nobody could tell afterwards that they had not been records.
"""

import logging
import time
from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from cabine.streams import changelog, disk, positions, reading
from cabine.streams.errors import Misconfigured
from cabine.streams.membership import Membership
from cabine.streams.processor import AnyTopic, HandOver, Processor, RecordsByInput
from cabine.streams.state import State
from cabine.streams.topic import Kind, Record

log = logging.getLogger(__name__)

_BATCH_BYTES = 1024 * 1024
# A commit costs the same whatever it holds, so a backlog of cheap records is taken in batches up to this much larger.
_MOST_STRETCH = 4
# A batch is stretched only as far as it can still be handled in this time, at the pace of the last one.
_STRETCH_TO_S = 0.1
# What a stage may take before the others have had their turn: two that are both behind each have a deadline to meet.
_FIRST_SHARE = 0.5
# Past its share of this, a partition is not fetched until half has gone. librdkafka drops what it had fetched ahead,
# and takes up to a second to resume, so the other half must last that long.
_WAITING_BYTES = 96 * _BATCH_BYTES
# Counted for each record on top of its size, so that a batch also has at most about 1,000 records.
_RECORD_BYTES = 1024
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
        # What the next commit must carry: the inputs' new offsets.
        self.offsets: dict[reading.Place, int] = {}
        # When the last batch was taken, and its size.
        self._taken_at_s = 0.0
        self._taken_bytes = 0
        # By topic and partition.
        self.handled: Counter[tuple[str, int]] = Counter()

        # Outside topics are subscribed to only so that a change in their partition count causes a rebalance.
        topics = list(processor.handlers)
        self._anchor = self._lane.name(next(topic for topic in topics if topic.kind is Kind.STAGE))
        outside = [self._lane.name(topic) for topic in topics if topic.kind is Kind.OUTSIDE]
        self.membership = Membership(
            self._lane, worker, data_dir, [self._anchor, *outside], on_owned=self._own, on_revoked=self._revoked
        )
        self.disks = self.membership.copies.disks

    def take(self, timeout_s: float) -> RecordsByInput:
        """The next batch. Stages are served in the order of their declaration, and background ones last."""
        if (consumer := self.membership.consumer(timeout_s)) is None:
            return {}
        self._consumer = consumer
        unread = self._processor.unread()
        bytes_in_time = self._taken_bytes * _STRETCH_TO_S / (time.monotonic() - self._taken_at_s)
        batch_bytes = int(min(max(bytes_in_time, _BATCH_BYTES), _MOST_STRETCH * _BATCH_BYTES))
        room = batch_bytes
        has_work = any(each.waiting and each.source.topic not in unread for each in self._inputs.values())
        self._fetch(0 if has_work else timeout_s)
        batch: RecordsByInput = {}
        waiting: dict[AnyTopic, list[_Input]] = {}
        for each in self._inputs.values():
            if each.waiting and each.source.topic not in unread:
                waiting.setdefault(each.source.topic, []).append(each)
        shares = {topic: self._processor.shares.get(topic, 1) for topic in self._processor.handlers if topic in waiting}
        urgent = [topic for topic, share in shares.items() if share == 1]
        # Every partition gives at least one record, so none is ever starved.
        for topic in urgent:
            room -= self._fill(batch, waiting[topic], max(1, min(room, batch_bytes * _FIRST_SHARE)))
        for topic in urgent:
            room -= self._fill(batch, waiting[topic], room)
        for topic, share in shares.items():
            if share < 1:
                room -= self._fill(batch, waiting[topic], max(1, min(room, batch_bytes * share)))
        self._pass_markers()
        self._taken_at_s = time.monotonic()
        self._taken_bytes = batch_bytes - room
        return batch

    def offsets_to_commit(self) -> dict[reading.Place, int]:
        """Includes one for each partition that was only handed a record.

        A partition's next owner waits for the open transactions that have one of its offsets, and for no other.
        """
        unclaimed = self._processor.touched - {self._inputs[place].owner for place in self.offsets}
        anchors = (self._inputs[self._anchor, number] for number in unclaimed)
        return self.offsets | {each.source.place: each.position for each in anchors}

    def waiting(self) -> dict[tuple[str, int], int]:
        """The records that are fetched and not yet handled."""
        inputs = list(self._inputs.values())
        return {(each.source.topic.name, each.source.partition): len(each.waiting) for each in inputs}

    def close(self) -> None:
        self.membership.close()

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
            if only_markers_left and (each.owner in self._processor.touched or each.end_reached_at_s <= overdue_s):
                self._advance(each, each.end)

    def _advance(self, each: _Input, position: int) -> None:
        """Has the next commit store the position."""
        each.position = position
        self.offsets[each.source.place] = position
        self._processor.states[each.owner].positions[each.source.label] = position
        self._processor.touched.add(each.owner)

    def _fill(self, batch: RecordsByInput, inputs: list[_Input], room: float) -> int:
        """Shares `room` bytes among the partitions of one topic. Returns the bytes taken."""
        left = [each for each in inputs if each.waiting and room > 0]
        return sum(
            self._move(each, room / len(left), batch.setdefault((each.source.topic, each.owner), [])) for each in left
        )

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

    def _revoked(self) -> None:
        self._inputs = {}
        self.offsets = {}
        self._processor.own({})

    def _own(self, consumer: Consumer, owned: set[int]) -> None:
        """Restores the state of the partitions that are now ours, and reads each input from its stored position."""
        if not owned:
            consumer.assign([])
            return
        lane = self._lane
        topics = list(self._processor.handlers)
        owners = {source: source.partition % lane.partitions for source in positions.sources(lane, topics)}
        sources = [source for source, owner in owners.items() if owner in owned]
        committed = _stable_offsets(consumer, sources)

        disks = {number: self.disks[number] for number in owned}
        with closing(changelog.Restorer(lane, disks)) as restorer:
            tampered = restorer.finish()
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
        self._most_bytes = max(2 * _BATCH_BYTES, _WAITING_BYTES // len(owned))
        self._processor.own(states)
        for each in inputs:
            # It has passed expired offsets, or the group's offset is missing, as it is in a new generation.
            if each.position > max(committed[each.source.place], 0):
                self._advance(each, each.position)
        for number, keys in tampered.items():
            self.mend(number, keys)

    def mend(self, number: int, keys: set[bytes]) -> None:
        """Has the next commit write the true rows after the foreign ones, so that compaction keeps the true ones."""
        if not keys:
            return
        state = self._processor.states[number]
        for key in filterfalse(disk.is_local, keys):
            state.write_again(key)
        anchor = self._inputs[self._anchor, number]
        self._advance(anchor, anchor.position)
        self._processor.on_tampering(f"{len(keys)} rows of partition {number} were written by someone else")


def _stable_offsets(consumer: Consumer, sources: list[positions.Source]) -> dict[reading.Place, int]:
    """Waits out a former owner's open transaction, which `committed` reports per partition without raising."""
    while True:
        found = consumer.committed([TopicPartition(*source.place) for source in sources], 60)
        if not any(each.error for each in found):
            return {(each.topic, each.partition): each.offset for each in found}
        time.sleep(0.1)
