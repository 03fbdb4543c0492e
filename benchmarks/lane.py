"""A whole lane: busy, quiet, under BCB's capacity test, and idle."""

from itertools import accumulate

from benchmarks.measure import audited, cpu_used, running, warm
from cabine.sandbox import load
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json

_CAPACITY_RATE = 333
_CAPACITY_S = 60
_NETWORK_MS = 50


def _load(rate: float, seconds: float) -> Json:
    """As `cabine load`."""
    with running(load.options(rate=rate, incoming=0)) as traffic:
        result = load.run(traffic, rate=rate, incoming=0, seconds=seconds)
    return {name: result[name] for name in ("rate", "p50_ms", "p99_ms")} | audited(result)


def busy() -> Json:
    return _load(rate=1500, seconds=60)


def quiet() -> Json:
    return _load(rate=20, seconds=60)


def _percentile(counts: dict[str, int], share: float) -> int:
    found = sorted((int(ms), count) for ms, count in counts.items())
    running_total = accumulate(count for _, count in found)
    return next(ms for (ms, _), seen in zip(found, running_total, strict=True) if seen >= share * sum(counts.values()))


def capacity() -> Json:
    """BCB's capacity test. The simulator times each read and answer from when it had the pacs.008 ready for us."""
    options = load.options(rate=_CAPACITY_RATE, incoming=_CAPACITY_RATE)
    options.switches.network_delay_ms = _NETWORK_MS
    with running(options) as traffic:
        warm(traffic)
        result = load.run(traffic, rate=_CAPACITY_RATE, incoming=_CAPACITY_RATE, seconds=_CAPACITY_S)
        waits = traffic.sandbox.control(f"/waits/{traffic.ispb}")
    figures = {"read_p99_ms": _percentile(waits["read"], 0.99), "answer_p95_ms": _percentile(waits["answer"], 0.95)}
    return figures | {name: result[name] for name in ("p50_ms", "p99_ms")} | audited(result)


def idle(seconds: int = 30) -> Json:
    with running(Options(api=True)) as traffic:
        sandbox = traffic.sandbox
        warm(traffic, rate=20, seconds=1)
        traffic.run(3)
        with cpu_used(worker=sandbox.workers[0], link=sandbox.links[0], api=sandbox.api) as used_s:
            traffic.run(seconds)
        used = {name: round(100 * each / seconds, 2) for name, each in used_s.items()}
        return {"core_percent": round(sum(used.values()), 2)} | used | audited(traffic.finish())
