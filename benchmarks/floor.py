"""The CPU of Cabine's worker and link for one payment, over that of the library calls that it cannot do without.

The calls are made on what the lane has just written and read, so there are as many and they are as large. Counted
once each: Kafka's records, RocksDB's rows, Avro, the XML and RSA of each message, and HTTP with ten messages a request.
The calls are made in full batches, so the lane is measured with a backlog, when its batches are full too.
"""

import asyncio
import io
import signal
import tempfile
import time
from collections.abc import Iterable
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka import Producer
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.hashes import SHA256

from benchmarks.measure import audited, burst, cpu_used, own_cpu_s, running, warm
from cabine.agents.contracts import topics
from cabine.config import stages
from cabine.processes import edges
from cabine.sandbox import load
from cabine.sandbox.traffic import Json, Traffic
from cabine.schemas import contract
from cabine.spi import envelope, xml
from cabine.spi.body import MAX_PARTS
from cabine.spi.catalog import Catalog
from cabine.streams import admin, commit
from cabine.streams.disk import RocksDisk
from cabine.streams.topic import CHANGELOG, FOR_EVER, Kind, Output, Record, Topic

_BURSTS = 2
_BATCH = 1000
_COPY = Topic[bytes]("floor", Kind.SINGLE, FOR_EVER)
_READ = (topics.orders, topics.inbox, topics.payments_outbox)
_WRITTEN = (topics.events, topics.settled, topics.archive, topics.inbox, topics.payments_outbox, CHANGELOG)
Records = dict[Topic[Any], list[Record]]


def _batches(items: Iterable[Any], size: int) -> Iterable[list[Any]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def _kafka(traffic: Traffic, records: Records) -> float:
    lane = traffic.lane
    admin.create(lane, [_COPY], 1)
    producer = Producer(lane.cluster.transactional_producer("floor"))
    producer.init_transactions(30)
    outputs = [Output(lane.name(_COPY), each.value, each.key, 0, []) for topic in _WRITTEN for each in records[topic]]

    def write() -> None:
        for batch in _batches(outputs, _BATCH):
            producer.begin_transaction()
            for output in batch:
                commit.produce(producer, output)
            producer.commit_transaction()

    return own_cpu_s(write) + own_cpu_s(lambda: list(lane.history(*_READ)))


def _rocksdb(records: Records) -> float:
    with tempfile.TemporaryDirectory() as folder:
        disk = RocksDisk(Path(folder))

        def store() -> None:
            for batch in _batches(records[CHANGELOG], _BATCH):
                for record in batch:
                    disk.get(record.key)
                disk.write({record.key: record.value for record in batch}, 0, 0)
            disk.close()

        return own_cpu_s(store)


def _avro(records: Records) -> float:
    """Decodes the orders and encodes the rest, with times as integers, which is fastavro's quickest."""
    total_s = 0.0
    for topic in (topics.orders, topics.events, topics.settled, topics.archive):
        schema = contract(topic.name).plain
        buffer = io.BytesIO()
        sources = [io.BytesIO((record.value or b"")[10:]) for record in records[topic]]
        started_s = time.process_time()
        decoded = [fastavro.schemaless_reader(source, schema, None) for source in sources]
        if topic is not topics.orders:
            started_s = time.process_time()
            for record in decoded:
                fastavro.schemaless_writer(buffer, schema, record)
        total_s += time.process_time() - started_s
    return total_s


def _xml(catalog: Catalog | None, messages: dict[str, list[bytes]]) -> float:
    def work() -> None:
        for data in messages["outgoing"]:
            sha256(data)
        for data in messages["incoming"]:
            found = envelope.read(data)
            for part in found.root:
                sha256(xml.canonical(part))
            if catalog:
                catalog.validate(found)

    return own_cpu_s(work)


def _rsa(traffic: Traffic, messages: dict[str, list[bytes]]) -> float:
    key = traffic.sandbox.authority.issue("floor").key
    public_key = key.public_key()
    data = bytes(1000)
    scheme = (PKCS1v15(), SHA256())
    signature = key.sign(data, *scheme)
    sign_s = own_cpu_s(lambda: [key.sign(data, *scheme) for _ in messages["outgoing"]])
    verify_s = own_cpu_s(lambda: [public_key.verify(signature, data, *scheme) for _ in messages["incoming"]])
    return sign_s + verify_s


def _http(traffic: Traffic, messages: dict[str, list[bytes]]) -> float:
    """Posts the same messages again, and reads the answers that the simulator repeats."""
    given = traffic.sandbox.settings.lanes[traffic.ispb].icom

    async def exchange() -> None:
        async with edges.icom_client(traffic.ispb, given, given.url, edges.icom_tls(given)) as icom:
            for batch in _batches(messages["outgoing"], MAX_PARTS):
                await icom.post(batch)
            url = icom.start_url
            left = len(messages["incoming"])
            while left > 0 and (delivery := await icom.pull(url)).parts:
                url = delivery.next_url or url
                left -= len(delivery.parts)

    return own_cpu_s(lambda: asyncio.run(exchange()))


def run() -> Json:
    with running(load.options(rate=10_000, incoming=0)) as traffic:
        sandbox = traffic.sandbox
        [worker] = sandbox.workers
        [link] = sandbox.links
        warm(traffic)
        warm_payments = len(traffic.orders)
        with cpu_used(worker=worker, link=link) as used_s:
            for _ in range(_BURSTS):
                burst(traffic)
        count = len(traffic.orders)
        cabine_us = sum(used_s.values()) / (count - warm_payments) * 1e6
        result = audited(traffic.finish())
        for child in (worker, link):
            child.stop(signal.SIGTERM)

        records: Records = {topic: [] for topic in (*_READ, *_WRITTEN)}
        for topic, record in traffic.lane.history(*records):
            records[topic].append(record)
        archive = [topics.archive.decode(record.value or b"") for record in records[topics.archive]]
        messages = {
            way: [each["xml"] for each in archive if each["direction"] == way] for way in ("outgoing", "incoming")
        }
        catalog = stages.setup_of(sandbox.settings, traffic.ispb).catalog
        parts_s = {
            "kafka": _kafka(traffic, records),
            "rocksdb": _rocksdb(records),
            "avro": _avro(records),
            "xml": _xml(catalog, messages),
            "rsa": _rsa(traffic, messages),
            "http": _http(traffic, messages),
        }
    parts_us = {name: round(seconds / count * 1e6, 1) for name, seconds in parts_s.items()}
    floor_us = sum(parts_us.values())
    figures = {"ratio": round(cabine_us / floor_us, 2), "cabine_us": round(cabine_us), "floor_us": round(floor_us)}
    return figures | {"parts_us": parts_us} | result
