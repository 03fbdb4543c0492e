"""An echo from the SPI, through every part of a running lane."""

import secrets
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import Producer

from cabine.agents.contracts import topics
from cabine.config import lanes
from cabine.config.settings import Settings
from cabine.pix import ids
from cabine.spi import envelope
from cabine.streams import reading
from cabine.streams.clock import wall_clock
from cabine.streams.commit import produce
from cabine.tables.general import Request


class Echo(NamedTuple):
    round_trip_ms: int
    # How far our clock must be ahead of the SPI's, or behind it, for the echo's own time to be as it is.
    clock_error_ms: int


def listen(settings: Settings, ispb: str, timeout_s: float) -> Echo | None:
    """Has the lane send an echo, and watches its archive for the answer. Returns None if none comes in time."""
    lane = lanes.attached(settings, ispb)
    token = secrets.token_hex(16)
    starts = lane.from_now(topics.archive)
    producer = Producer(lane.cluster.producer())
    producer.list_topics(lane.name(topics.general), timeout_s)
    with closing(lane.reader(starts, wait_ms=20)) as reader:
        started_at = wall_clock()
        message_id = ids.mint_message_id(ispb, started_at, secrets.token_bytes(11))
        request = Request(purpose="echo", subject=token, asked_at=started_at)
        produce(producer, lane.output(topics.general, message_id, request))
        producer.flush(timeout_s)
        while wall_clock() < started_at + timeout_s * 1000:
            for _, message in reader.read(0.1):
                if f"OrgnlData>{token}<".encode() in (message.value() or b""):
                    xml = lane.open(topics.archive, reading.record_of(message))["xml"]
                    now = wall_clock()
                    answered_at = envelope.read(xml).header().created_at
                    nearest_possible = min(max(answered_at, started_at), now)
                    return Echo(round_trip_ms=now - started_at, clock_error_ms=nearest_possible - answered_at)
    return None
