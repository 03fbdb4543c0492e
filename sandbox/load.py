"""Open-loop load, timed from when each payment was due until a `read_committed` reader saw its outcome."""

from collections.abc import Callable

from sandbox.spi.switches import Switches
from sandbox.system import Options
from sandbox.traffic import Json, Traffic
from streams.clock import wall_clock

# Charged for every order, and too high for any account of the load to reach.
_DAILY_LIMIT = {"name": "daily limit", "daily_cents": 1_000_000_00}


def options(rate: float, incoming: float) -> Options:
    """ICOM's bucket is lifted only if the load asks for more than it gives."""
    switches = Switches()
    if rate + 0.2 * incoming > switches.bucket_refill_per_second:
        switches.bucket_capacity = switches.bucket_refill_per_second = 1e6
    return Options(switches=switches, settings={"controls": {"rules": [_DAILY_LIMIT]}})


def percentile(values: list[int], share: float) -> int | None:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))] if values else None


def run(
    traffic: Traffic, rate: float, incoming: float, seconds: float, done: Callable[[], None] = lambda: None
) -> Json:
    started_at = wall_clock()
    traffic.flow(rate, incoming, seconds)
    traffic.drain()
    done()
    elapsed_s = max(seconds, (traffic.last_outcome_at - started_at) / 1000)
    return traffic.finish(0) | {
        "rate": round(sum(name in traffic.outcomes for name in traffic.orders) / elapsed_s, 1),
        "incoming_rate": round(sum(name in traffic.outcomes for name in traffic.incoming) / elapsed_s, 1),
        "p50_ms": percentile(traffic.latencies_ms, 0.5),
        "p99_ms": percentile(traffic.latencies_ms, 0.99),
    }
