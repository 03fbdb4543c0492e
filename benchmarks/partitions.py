"""What eight partitions cost a payment, in time and in CPU, beside one. Two workers, unless it says one."""

from benchmarks.measure import BURST, audited, burst, cpu_used, running, warm
from cabine.sandbox import load
from cabine.sandbox.drills.registry import flows_again
from cabine.sandbox.traffic import Json

_RATE = 300
_SECONDS = 15


def _costs(partitions: int, workers: int) -> Json:
    options = load.options(rate=10_000, incoming=0)
    options.workers = workers
    options.settings["partitions"] = partitions
    with running(options) as traffic:
        sandbox = traffic.sandbox
        flows_again(traffic, "the start")
        load.warm_broker(traffic.lane)
        warm(traffic)
        traffic.flow(outgoing=_RATE, incoming=0, seconds=_SECONDS)
        traffic.drain()
        latencies = load.latency_figures(traffic)
        # Under a backlog, since a lane that keeps up spends whatever CPU there is on more commits.
        with cpu_used(**{each.name: each for each in (*sandbox.workers, *sandbox.links)}) as used_s:
            burst(traffic)
        return latencies | {"cpu_us": round(sum(used_s.values()) / BURST * 1e6)} | audited(traffic.finish())


def run() -> Json:
    one = _costs(partitions=1, workers=2)
    eight = _costs(partitions=8, workers=2)
    ratios = {"p50_ratio": eight["p50_ms"] / one["p50_ms"], "cpu_ratio": eight["cpu_us"] / one["cpu_us"]}
    figures = {"one": one, "eight": eight, "eight_on_one_worker": _costs(partitions=8, workers=1)}
    return {name: round(ratio, 2) for name, ratio in ratios.items()} | figures
