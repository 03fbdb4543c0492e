"""What a payment costs in CPU and in bytes, half of them each way, at the mean rates of three sizes of bank."""

from collections import Counter

from benchmarks.measure import audited, bytes_in, cpu_used, running
from cabine.agents.contracts import topics
from cabine.pix.time import DAY
from cabine.sandbox import load
from cabine.sandbox.traffic import Json
from cabine.streams.topic import Kind

# Payments a second, and for how long.
_RUNS = {12: 60, 350: 30, 1500: 20}


def _costs(rate: float, seconds: float) -> Json:
    with running(load.options(rate=rate / 2, incoming=rate / 2)) as traffic:
        sandbox = traffic.sandbox
        lane = traffic.lane
        [worker] = sandbox.workers
        load.warm_broker(lane)
        with cpu_used(worker=worker, link=sandbox.links[0], broker=sandbox.kafka.brokers[0]) as used_s:
            traffic.flow(outgoing=rate / 2, incoming=rate / 2, seconds=seconds)
            traffic.drain()
        totals = Counter({f"{name}_us": round(each * 1e6) for name, each in used_s.items()})
        result = audited(traffic.finish())

        for topic in topics.ALL:
            kept = "compacted" if topic.kind in (Kind.CHANGELOG, Kind.COMPACTED) else f"{topic.retention_ms // DAY}d"
            totals[f"kafka_{kept}_bytes"] += bytes_in(sandbox.kafka.folder, f"kafka-0/{lane.name(topic)}-*/*.log")
    return {name: round(total / result["settled"]) for name, total in totals.items() if total >= result["settled"]}


def run() -> Json:
    return {f"at_{rate}_a_second": _costs(rate, seconds) for rate, seconds in _RUNS.items()}
