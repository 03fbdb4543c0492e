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
from cabine.agents.stages.setup import order_key
from cabine.config import lanes
from cabine.pix import ids
from cabine.pix.facts import OrderReference
from cabine.pix.lifecycle import Status
from cabine.pix.operation import Operation
from cabine.pix.policy import Timing
from cabine.pix.time import MINUTE, Instant
from cabine.pix.transfers import Payment
from cabine.sandbox import load, people
from cabine.sandbox.configuration import CLIENT_ID
from cabine.sandbox.system import ISPB, Sandbox
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import changelog, commit
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Lane
from cabine.streams.state import NEVER, NoDisk, State
from cabine.streams.topic import CHANGELOG
from cabine.tables.rows import OrderRow


def _seed(lane: Lane, count: int, finished_at: Instant, spread_ms: int) -> None:
    """Writes the rows that settled payments leave behind straight to the changelog, which is ten times quicker."""
    producer, random, encode = Producer(lane.cluster.producer()), Random(5), msgpack.Encoder().encode
    state, samples = State(NoDisk(), 0), [Payment(**people.payment(random, payer_ispb=ISPB)) for _ in range(10_000)]
    for number in range(count):
        at = finished_at - spread_ms * (count - number) // count
        name, order_id = ids.mint_operation_id("E", ISPB, at, random.randbytes(11)), random.randbytes(16).hex()
        transfer = replace(samples[number % len(samples)], end_to_end_id=name, accepted_at=at)
        order = OrderReference(CLIENT_ID, order_id, at, order_id[:26])
        operation = Operation(transfer, "outgoing", ISPB, at, at, order, Status.SETTLED, 4, at, None, [name, name])
        operation.resource_ids, operation.finished_at, operation.settled_at = [order_id, order_id], at, at
        state.put("op", name, encode(operation), at + Timing.retention_ms, 0)
        state.put("order", order_key(CLIENT_ID, order_id), encode(OrderRow(random.randbytes(16), at)), NEVER, 0)
        state.keep()
        if number % 2000 == 1999 or number == count - 1:
            rows = state.finish()
            for output in changelog.outputs(lane, 0, rows, state.sequence):
                commit.produce(producer, output)
            state.sequence += len(rows)
    producer.flush()


@contextmanager
def _lane_with(count: int, finished_at: Instant, spread_ms: int) -> Iterator[tuple[Traffic, float]]:
    """Also gives the seconds that an empty worker took to restore them."""
    options = load.options(10_000, 0)
    options.bare = True
    with Sandbox(options) as sandbox:
        lanes.create(sandbox.settings, ISPB)
        _seed(lanes.attached(sandbox.settings, ISPB), count, finished_at, spread_ms)
        started_s = time.monotonic()
        sandbox.start_cabine(timeout_s=1800)
        with Traffic(sandbox) as traffic:
            yield traffic, round(time.monotonic() - started_s, 1)


def _throughput(count: int, bursts: int) -> Json:
    with _lane_with(count, wall_clock() - MINUTE, 30 * 1440 * MINUTE) as (traffic, restore_s):
        warm(traffic)
        worker, elapsed_ms, rss_mb = psutil.Process(traffic.sandbox.workers[0].pid), 0, []
        for _ in range(bursts):
            elapsed_ms += burst(traffic)
            rss_mb.append(worker.memory_info().rss >> 20)
        figures = {"per_second": round(BURST * bursts * 1000 / elapsed_ms), "rss_mb": rss_mb, "restore_s": restore_s}
        return figures | audited(traffic.finish())


def stored(count: int = 5_000_000) -> Json:
    """The full lane works for longer, to show where its memory levels off."""
    empty, full = _throughput(0, 5), _throughput(count, 35)
    ratio = round(full["per_second"] / empty["per_second"], 2)
    return {"throughput_ratio": ratio, "rss_mb": max(full["rss_mb"]), "stored": count, "empty": empty, "full": full}


def timers(count: int = 1_000_000) -> Json:
    """Every operation's retention ends in one second, just before the worker starts."""
    with _lane_with(count, wall_clock() - Timing.retention_ms, 0) as (traffic, _):
        lane, started_s = traffic.lane, time.monotonic()
        traffic.flow(150, 75)
        forgotten = 0
        with closing(lane.reader(lane.from_now(CHANGELOG), gather=True)) as reader:
            # Each leaves two tombstones, of its operation and then of its order. Some went before this began.
            while forgotten < count * 0.9:
                traffic.run(0.02)
                forgotten += sum(m.value() is None and m.key().startswith(b"order:") for _, m in reader.read(0))  # type: ignore[union-attr]
        figures = {"timers": count, "fired_per_second": round(forgotten / (time.monotonic() - started_s))}
        result = traffic.finish()
        latencies = {f"p{n}_ms": load.percentile(traffic.latencies_ms, n / 100) for n in (50, 99)}
        return latencies | figures | audited(result)
