"""An echo from the SPI, through every part of a running lane."""

import secrets
from contextlib import closing

from confluent_kafka import Producer

from agents import topics
from agents.records import EchoRequested
from cabine import lanes
from cabine.settings import Settings
from schemas import NotAvro
from streams import reading
from streams.commit import produce
from streams.processor import wall_clock


def round_trip_ms(settings: Settings, ispb: str, timeout_s: float) -> int | None:
    lane, token = lanes.attached(settings, ispb), secrets.token_hex(16)
    places = [(lane.name(topics.archive), number) for number in range(lane.partitions_of(topics.archive))]
    ends = reading.watermarks(lane.cluster, lane.group("reader"), places)
    producer, started_at = Producer(lane.cluster.producer()), wall_clock()
    producer.list_topics(lane.name(topics.general), timeout_s)
    deadline = started_at + int(timeout_s * 1000)
    with closing(
        reading.Reader(lane.cluster, lane.group("reader"), {p: high for p, (_, high) in ends.items()})
    ) as reader:
        produce(producer, lane.output(topics.general, token, EchoRequested(token, deadline)))
        producer.flush(timeout_s)
        while wall_clock() < deadline:
            for _, message in reader.read(0.1):
                value = message.value() or b""
                try:
                    if token.encode() in value and topics.archive.decode(value)["definition"].startswith("pibr.002"):
                        return wall_clock() - started_at
                except NotAvro:
                    continue
    return None
