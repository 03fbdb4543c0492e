"""A topic's records, decoded for people."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from typing import Any

from cabine.agents.contracts import topics
from cabine.config import lanes, registry
from cabine.config.settings import Settings
from cabine.errors import UserError
from cabine.pix.time import to_datetime
from cabine.schemas import NotAvro, contract
from cabine.streams import admin, reading
from cabine.streams.parking import PARKED
from cabine.streams.topic import Record

_NAMES = [topic.name for topic in (*topics.PUBLIC, PARKED)]


def spell(value: date | bytes) -> str:
    """The text for a value that JSON has no type for."""
    return value.isoformat() if isinstance(value, date) else value.decode(errors="replace")


def records(settings: Settings, ispb: str, topic: str, last: int | None, follow: bool) -> Iterator[dict[str, Any]]:
    """All of a topic's records, or each partition's `last` ones, and with `follow` those that come later."""
    prefix = lanes.prefix(ispb)
    cluster = lanes.cluster(settings)
    registry.connect(settings, prefix)
    short = topic.removeprefix(prefix + ".")
    if short not in _NAMES:
        raise UserError(f"choose one of these topics: {', '.join(_NAMES)}")
    name = f"{prefix}.{short}"
    places = [(name, number) for number in range(admin.describe(cluster, [name])[name].partitions)]
    ends = reading.watermarks(cluster, places)
    # A transaction's marker takes an offset too, so the last n records lie within about twice as many.
    starts = {place: low if last is None else max(low, high - 2 * last - 100) for place, (low, high) in ends.items()}
    recent: dict[int, deque[Record]] = {number: deque(maxlen=last) for _, number in places}
    with closing(reading.Reader(cluster, f"{prefix}.reader", starts, wait_ms=250 if follow else 10)) as reader:
        while True:
            caught_up = reader.reached(ends)
            # Which records are the last is known only at the end.
            if caught_up or last is None:
                for waiting in recent.values():
                    while waiting:
                        yield _decoded(short, waiting.popleft())
            if caught_up and not follow:
                return
            for _, message in reader.read(1):
                record = reading.record_of(message)
                if caught_up:
                    yield _decoded(short, record)
                else:
                    recent[record.partition].append(record)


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
