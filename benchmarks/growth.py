"""What stored operations cost: in throughput, in memory, and when they all fall due."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from random import Random

import psutil
from confluent_kafka import Producer
from msgspec import msgpack
from msgspec.structs import replace

from benchmarks.measure import BURST, audited, burst, warm
from cabine.agents.contracts.keys import order_key
from cabine.config import lanes
from cabine.pix import ids
from cabine.pix.facts import OrderReference
from cabine.pix.lifecycle import Status
from cabine.pix.operation import Operation
from cabine.pix.policy import Timing
from cabine.pix.time import DAY, MINUTE, Instant
from cabine.pix.transfers import Payment
from cabine.sandbox import load, people
from cabine.sandbox.configuration import CLIENT_ID
from cabine.sandbox.system import ISPB, Sandbox
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import changelog, commit
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Lane
from cabine.streams.rows import row_key
from cabine.streams.state import NoDisk, State
from cabine.streams.topic import CHANGELOG
from cabine.tables.inbound_dedup import OrderRow

# As many as one tick packs.
_ROWS_PER_PACK = 500


def _seed(lane: Lane, count: int, finished_at: Instant, spread_ms: int) -> None:
    """Writes the rows that settled payments leave behind straight to the changelog, which is ten times quicker."""
    producer = Producer(lane.cluster.producer())
    random = Random(5)
    encode = msgpack.Encoder().encode
    state = State(NoDisk(), 0)
    samples = [Payment(**people.payment(random, payer_ispb=ISPB)) for _ in range(10_000)]
    for number in range(count):
        at = finished_at - spread_ms * (count - number) // count
        name = ids.mint_operation_id("E", ISPB, at, random.randbytes(11))
        order_id = random.randbytes(16).hex()
        transfer = replace(samples[number % len(samples)], end_to_end_id=name, accepted_at=at)
        operation = Operation(
            transfer,
            direction="outgoing",
            settler_ispb=ISPB,
            created_at=at,
            changed_at=at,
            order=OrderReference(client_id=CLIENT_ID, order_id=order_id, issued_at=at, digest=order_id[:26]),
            status=Status.SETTLED,
            sequence=4,
            settled_at=at,
            finished_at=at,
        )
        operation.condense()
        row = OrderRow(body_digest=random.randbytes(16), issued_at=at, forgotten=True, ended_at=at)
        for table, key, value in (("op", name, operation), ("order", order_key(CLIENT_ID, order_id), row)):
            state.pack(row_key(table, key), encode(value), expires_at=at + Timing.retention_ms)
        if (number + 1) % _ROWS_PER_PACK == 0 or number == count - 1:
            rows = state.finish()
            for output in changelog.outputs(lane, 0, rows, state.sequence):
                commit.produce(producer, output)
            state.sequence += len(rows)
    producer.flush()


@contextmanager
def _lane_with(count: int, finished_at: Instant, spread_ms: int) -> Iterator[tuple[Traffic, float]]:
    """A running lane with so many operations stored, and the seconds that an empty worker took to restore them."""
    options = load.options(rate=10_000, incoming=0)
    options.bare = True
    with Sandbox(options) as sandbox:
        lanes.create(sandbox.settings, ISPB)
        _seed(lanes.attached(sandbox.settings, ISPB), count, finished_at, spread_ms)
        started_s = time.monotonic()
        sandbox.start_cabine(timeout_s=1800)
        with Traffic(sandbox) as traffic:
            yield traffic, round(time.monotonic() - started_s, 1)


def _throughput(count: int, bursts: int) -> Json:
    with _lane_with(count, finished_at=wall_clock() - MINUTE, spread_ms=30 * DAY) as (traffic, restore_s):
        warm(traffic)
        worker = psutil.Process(traffic.sandbox.workers[0].pid)
        elapsed_ms = 0
        rss_mb = []
        for _ in range(bursts):
            elapsed_ms += burst(traffic)
            rss_mb.append(worker.memory_info().rss >> 20)
        figures = {"per_second": round(BURST * bursts * 1000 / elapsed_ms), "rss_mb": rss_mb, "restore_s": restore_s}
        return figures | audited(traffic.finish())


def stored(count: int = 5_000_000) -> Json:
    """Compares an empty lane with a full one, which works for longer, to show where its memory levels off."""
    empty = _throughput(count=0, bursts=5)
    full = _throughput(count=count, bursts=35)
    ratio = round(full["per_second"] / empty["per_second"], 2)
    return {"throughput_ratio": ratio, "rss_mb": max(full["rss_mb"]), "stored": count, "empty": empty, "full": full}


def timers(count: int = 1_000_000) -> Json:
    """Every operation's retention ends in one second, just before the worker starts."""
    with _lane_with(count, finished_at=wall_clock() - Timing.retention_ms, spread_ms=0) as (traffic, _):
        lane = traffic.lane
        started_s = time.monotonic()
        traffic.flow(outgoing=150, incoming=75)
        forgotten = 0
        with closing(lane.reader(lane.from_now(CHANGELOG), gather=True)) as reader:
            # Some went before this began.
            while forgotten < count * 0.9:
                traffic.run(0.02)
                deleted = (message.key() or b"" for _, message in reader.read(0) if message.value() is None)
                forgotten += _ROWS_PER_PACK * sum(key.startswith(b"pack.op:") for key in deleted)
        figures = {"timers": count, "fired_per_second": round(forgotten / (time.monotonic() - started_s))}
        result = traffic.finish()
        return load.latency_figures(traffic) | figures | audited(result)
