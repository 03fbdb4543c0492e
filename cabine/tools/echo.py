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
from cabine.tables.rows import Request


class Echo(NamedTuple):
    round_trip_ms: int
    # How far our clock must be ahead of the SPI's, or behind it, for the echo's own time to be as it is.
    clock_error_ms: int


def listen(settings: Settings, ispb: str, timeout_s: float) -> Echo | None:
    lane, token = lanes.attached(settings, ispb), secrets.token_hex(16)
    starts = lane.from_now(topics.archive)
    producer = Producer(lane.cluster.producer())
    producer.list_topics(lane.name(topics.general), timeout_s)
    with closing(lane.reader(starts, wait_ms=20)) as reader:
        started_at = wall_clock()
        message_id = ids.mint_message_id(ispb, started_at, secrets.token_bytes(11))
        produce(producer, lane.output(topics.general, message_id, Request("echo", token, started_at)))
        producer.flush(timeout_s)
        while wall_clock() < started_at + timeout_s * 1000:
            for _, message in reader.read(0.1):
                if f"OrgnlData>{token}<".encode() in (message.value() or b""):
                    xml, now = lane.open(topics.archive, reading.record_of(message))["xml"], wall_clock()
                    answered_at = envelope.read(xml).header().created_at
                    return Echo(now - started_at, min(max(answered_at, started_at), now) - answered_at)
    return None
