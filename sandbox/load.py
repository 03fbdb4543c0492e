"""Open-loop load, timed from when each payment was due until a `read_committed` reader saw its outcome."""

import secrets
from contextlib import closing

from confluent_kafka import Producer

from cabine.sandbox.simulator.switches import Switches
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import admin, commit
from cabine.streams.clock import wall_clock
from cabine.streams.lane import Lane
from cabine.streams.topic import Kind, Topic

# Charged for every order, and too high for any account of the load to reach.
_DAILY_LIMIT = {"name": "daily limit", "daily_cents": 1_000_000_00}
_SCRATCH = Topic[str]("warm-up", Kind.SINGLE, 3_600_000)
# A new JVM is twice as slow for about this many.
_COLD_TRANSACTIONS = 1000


def options(rate: float, incoming: float) -> Options:
    """The sandbox for a load. ICOM's bucket is lifted only if the load asks for more than it gives."""
    switches = Switches()
    if rate + 0.2 * incoming > switches.bucket_refill_per_second:
        switches.bucket_capacity = switches.bucket_refill_per_second = 1e6
    return Options(switches=switches, settings={"controls": {"rules": [_DAILY_LIMIT]}})


def percentile(values: list[int], share: float) -> int | None:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))] if values else None


def latency_figures(traffic: Traffic) -> Json:
    return {"p50_ms": percentile(traffic.latencies_ms, 0.5), "p99_ms": percentile(traffic.latencies_ms, 0.99)}


def warm_broker(lane: Lane, transactions: int = _COLD_TRANSACTIONS) -> None:
    """Runs some transactions, since no bank's broker is new."""
    admin.create(lane, [_SCRATCH], 1)
    producer = Producer(lane.cluster.transactional_producer(lane.group(_SCRATCH.name)) | {"linger.ms": 0})
    producer.list_topics(lane.name(_SCRATCH), 30)
    producer.init_transactions(30)
    outputs = [lane.output(_SCRATCH, str(number), secrets.token_hex(150)) for number in range(50)]
    with closing(lane.reader(dict.fromkeys(lane.places(_SCRATCH)))) as reader:
        for _ in range(transactions):
            producer.begin_transaction()
            for output in outputs:
                commit.produce(producer, output)
            producer.commit_transaction(30)
            list(reader.read(0))


def run(traffic: Traffic, rate: float, incoming: float, seconds: float) -> Json:
    # A load of a few payments does not wait for more transactions than it will make itself.
    warm_broker(traffic.lane, min(_COLD_TRANSACTIONS, int((rate + incoming) * seconds)))
    started_at = wall_clock()
    traffic.flow(rate, incoming, seconds)
    traffic.drain()
    elapsed_s = max(seconds, (traffic.last_outcome_at - started_at) / 1000)
    result = traffic.finish(timeout_s=0)
    rates = {
        "rate": round(sum(name in traffic.outcomes for name in traffic.orders) / elapsed_s, 1),
        "incoming_rate": round(sum(name in traffic.outcomes for name in traffic.incoming) / elapsed_s, 1),
    }
    return result | rates | latency_figures(traffic)
