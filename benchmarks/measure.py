"""What the benchmarks share."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from cabine.sandbox.flow import Flow
from cabine.sandbox.servers.children import Child
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Json, Traffic

BURST = 20_000


def cpu_s(child: Child) -> float:
    """User and system time, of every thread."""
    return sum(psutil.Process(child.pid).cpu_times()[:2])


@contextmanager
def cpu_used(**children: Child) -> Iterator[dict[str, float]]:
    """When the block ends, the dictionary has the seconds that each used in it."""
    before_s = {name: cpu_s(child) for name, child in children.items()}
    used_s: dict[str, float] = {}
    yield used_s
    used_s.update({name: cpu_s(child) - before_s[name] for name, child in children.items()})


def bytes_in(folder: Path, pattern: str) -> int:
    size = 0
    for file in folder.glob(pattern):
        # Kafka and RocksDB delete files as they compact.
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


def own_cpu_s(work: Callable[[], object]) -> float:
    """The CPU that this process spends on the work."""
    started_s = time.process_time()
    work()
    return time.process_time() - started_s


def each_us(work: Callable[[], object], times: int) -> float:
    """This process's CPU for one call, once warm: the best of five rounds."""

    def one_round() -> None:
        for _ in range(times):
            work()

    return min(own_cpu_s(one_round) for _ in range(5)) / times * 1e6


@contextmanager
def running(options: Options) -> Iterator[Traffic]:
    with Sandbox(options) as sandbox, Traffic(sandbox) as traffic:
        yield traffic


def warm(traffic: Traffic, rate: float = 500, seconds: float = 5) -> None:
    """Makes payments that are audited and not timed, since a new JVM is twice as slow at first."""
    traffic.flow(outgoing=rate, incoming=0, seconds=seconds)
    traffic.drain()
    traffic.latencies_ms.clear()


def burst(traffic: Traffic) -> int:
    """The milliseconds that a burst takes. It comes faster than the lane can work, and is too short to go stale."""
    traffic.outgoing = flow = Flow(per_second=4000, limit=BURST)
    traffic.drain()
    return traffic.last_outcome_at - flow.started_at


def audited(result: Json) -> Json:
    """The audit's counts. A failed audit ends the benchmark."""
    if result["problems"]:
        raise SystemExit(f"The audit failed: {result['problems']}")
    return {name: result[name] for name in ("settled", "rejected", "lost", "duplicated", "xsd")}
