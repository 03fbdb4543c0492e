"""Seals a compacted topic's latest records again, under the active key, while its own writers go on."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import islice

from confluent_kafka import KafkaError, Message, Producer

from cabine.streams import reading
from cabine.streams.commit import produce
from cabine.streams.lane import Lane
from cabine.streams.processor import AnyTopic
from cabine.streams.seal import BrokenSeal, UnknownKey
from cabine.streams.topic import FENCE_KEY, Output, Record
from cabine.streams.transactions import Transactor

_RECORDS_PER_TRANSACTION = 2000


def reseal(lane: Lane, topic: AnyTopic, transactor: Transactor, renew: Callable[[bytes], bytes] = bytes) -> int:
    """Returns how many records it wrote. `renew` seals again what a value holds.

    A copy must never follow a newer record of its key. So it is committed only if none has been written before it.
    """
    name = lane.name(topic)
    # By key: the latest record, if it must be sealed again; or why it cannot be.
    stale: dict[bytes, Output | UnknownKey] = {}
    count = 0
    with closing(lane.reader({(name, 0): None}, wait_ms=10)) as reader:
        while True:
            ends = lane.ends(topic)
            while not reader.reached(ends):
                for _, message in reader.read(1):
                    _note(lane, topic, reading.record_of(message), renew, stale)
            copies = []
            for each in islice(stale.values(), _RECORDS_PER_TRANSACTION):
                if isinstance(each, UnknownKey):
                    raise each
                copies.append(each)
            if not copies:
                return count
            if transactor.run(partial(_commit_unless_overtaken, lane, copies, reader.positions[name, 0])):
                count += len(copies)


def _note(
    lane: Lane,
    topic: AnyTopic,
    record: Record,
    renew: Callable[[bytes], bytes],
    stale: dict[bytes, Output | UnknownKey],
) -> None:
    name = lane.name(topic)
    if record.key == FENCE_KEY:
        return
    try:
        _, signer = lane.seals.check(name, record, topic.is_history)
    except BrokenSeal:
        return
    except UnknownKey as error:
        # A later record of its key may yet replace it.
        stale[record.key] = error
        return
    stale.pop(record.key, None)
    if record.value is None:
        return
    value = renew(record.value)
    if signer.key_id != lane.seals.active or value != record.value:
        seal = lane.seals.seal(name, 0, record.key, value, writer=signer.writer)
        stale[record.key] = Output(name, value, record.key, 0, seal)


def _commit_unless_overtaken(lane: Lane, copies: list[Output], read_up_to: int, producer: Producer) -> bool:
    offsets: dict[bytes, int] = {}

    def note_offset(error: KafkaError | None, message: Message) -> None:
        offsets[message.key() or b""] = message.offset() or 0

    producer.begin_transaction()
    for copy in copies:
        produce(producer, copy, note_offset)
    producer.flush()
    place = copies[0].topic, 0
    is_overtaken = False
    with closing(reading.Reader(lane.cluster, lane.group("reader"), {place: read_up_to}, committed=False)) as reader:
        while not reader.reached({place: (0, max(offsets.values()))}):
            for _, message in reader.read(1):
                is_overtaken |= (message.offset() or 0) < offsets.get(message.key() or b"", 0)
    if is_overtaken:
        producer.abort_transaction(60)
    else:
        producer.commit_transaction(60)
    return not is_overtaken
