"""A topic's records, decoded for people."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from typing import Any

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.config.settings import Settings
from cabine.errors import UserError
from cabine.pix.time import to_datetime
from cabine.schemas import NotAvro, contract
from cabine.streams import reading
from cabine.streams.lane import Lane
from cabine.streams.parking import PARKED
from cabine.streams.processor import AnyTopic
from cabine.streams.seal import BrokenSeal
from cabine.streams.topic import Kind, Record

_NAMES = [topic.name for topic in (*topics.PUBLIC, PARKED)]


def spell(value: date | bytes) -> str:
    """The text for a value that JSON has no type for."""
    return value.isoformat() if isinstance(value, date) else value.decode(errors="replace")


def records(
    settings: Settings, ispb: str, name: str, *, last: int | None, follow: bool, verify: bool
) -> Iterator[dict[str, Any]]:
    """All of a topic's records, or each partition's `last` ones, and with `follow` those that come later.

    With `verify`, one that does not bear the lane's seal is given as `unsealed`, with its place.
    """
    short = name.removeprefix(lanes.prefix(ispb) + ".")
    if short not in _NAMES:
        raise UserError(f"choose one of these topics: {', '.join(_NAMES)}")
    topic = topics.BY_NAME[short]
    if verify and topic.kind is Kind.OUTSIDE:
        raise UserError(f"the lane does not write `{short}`, so it has no seals to verify")
    lane = lanes.for_reading(settings, ispb, topic, with_keys=verify)

    def shown(record: Record) -> dict[str, Any]:
        return (verify and _why_unsealed(lane, topic, record)) or _decoded(short, record)

    ends = lane.ends(topic)
    # A transaction's marker takes an offset too, so the last n records lie within about twice as many.
    starts = {place: low if last is None else max(low, high - 2 * last - 100) for place, (low, high) in ends.items()}
    recent: dict[int, deque[Record]] = {number: deque(maxlen=last) for _, number in ends}
    with closing(lane.reader(starts, wait_ms=250 if follow else 10)) as reader:
        while True:
            caught_up = reader.reached(ends)
            # Which records are the last is known only at the end.
            if caught_up or last is None:
                for waiting in recent.values():
                    while waiting:
                        yield shown(waiting.popleft())
            if caught_up and not follow:
                return
            for _, message in reader.read(1):
                record = reading.record_of(message)
                if caught_up:
                    yield shown(record)
                else:
                    recent[record.partition].append(record)


def _why_unsealed(lane: Lane, topic: AnyTopic, record: Record) -> dict[str, Any] | None:
    try:
        lane.seals.check(lane.name(topic), record, is_history=True)
    except BrokenSeal as error:
        return {"unsealed": str(error), "partition": record.partition, "offset": record.offset}
    return None


def _decoded(topic: str, record: Record) -> dict[str, Any]:
    try:
        if topic != PARKED.name:
            return contract(topic).decode_rich(record.value or b"")
        if record.value is None:
            return {"id": record.key, "resolved": True}
        parked = PARKED.decode(record.value)
    except (NotAvro, ValueError) as error:
        return {"unreadable": str(error), "partition": record.partition, "offset": record.offset}
    return {
        "id": parked.id,
        "parked_at": to_datetime(parked.parked_at),
        "cause": parked.cause,
        "text": parked.text,
        "topic": parked.topic_name,
        "partition": parked.record.partition,
        "offset": parked.record.offset,
    }
