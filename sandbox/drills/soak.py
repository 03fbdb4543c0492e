"""Every fault of machines, brokers and networks, and bursts, one after another."""

import signal
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import islice
from random import Random
from typing import Any

from cabine.sandbox.drills import bursts, faults, network
from cabine.sandbox.drills.machines import HOUR_S, YEAR_S, redundant
from cabine.sandbox.drills.registry import count_causes, drill, flows_again
from cabine.sandbox.servers.children import Child
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams.clock import wall_clock


def _mix(traffic: Traffic, random: Random, small: bool) -> dict[str, Callable[[], object]]:
    """Each fault that the soak may pick, by name."""

    def freeze(child_of: Callable[[Traffic], Child]) -> None:
        child = child_of(traffic)
        child.send(signal.SIGSTOP)
        flows_again(traffic, f"the freezing of {child.name}")
        child.send(signal.SIGCONT)
        traffic.run(3)

    def burst(count: int, **changes: Any) -> None:
        count_causes(traffic, bursts.orders_at_once(traffic, count, **changes), timeout_s=300)

    def leap() -> None:
        child = random.choice([faults.owner, faults.active_link])(traffic)
        faults.leap_clock(traffic, child, random.choice([-HOUR_S, 60, HOUR_S, YEAR_S]))

    short_by = 50 if small else 1
    of_one_broker = {
        "kill-broker": lambda: faults.kill_broker(traffic, random.choice(faults.BROKER_ROLES)),
        "frozen-broker": lambda: faults.freeze_broker(traffic, random.choice(faults.BROKER_ROLES)),
    }
    return {
        "failover": lambda: faults.come_back(traffic, faults.lose_worker(traffic)),
        "rolling-restart": partial(faults.restart_all, traffic),
        "kill-link": lambda: faults.kill_and_replace(traffic, faults.active_link(traffic)),
        "kill-edges": lambda: faults.kill_and_replace(traffic, faults.active_edges(traffic)),
        "dead-streams": partial(network.kill_two_links, traffic, apart_s=0 if small else 15),
        "half-open": partial(network.break_connections, traffic, "half-open"),
        "reset": partial(network.break_connections, traffic, "reset"),
        "stall": lambda: network.stall(traffic, random.uniform(1, 8)),
        "cut-from-kafka": partial(network.cut_off, traffic, from_kafka=True),
        "cut-from-icom": partial(network.cut_off, traffic, from_kafka=False),
        "incoming-burst": lambda: bursts.credits_at_once(traffic, 5000 // short_by, random.choice([0, 2000])),
        "payroll": partial(burst, 10_000 // short_by, priority="PAGFRD", **bursts.EMPLOYER),
        "unknown-certificate": lambda: network.sign_with_unknown_certificate(traffic, 2 if small else 10),
        "zombie-worker": partial(freeze, faults.owner),
        "zombie-link": partial(freeze, faults.active_link),
        "disk-full": partial(faults.fill_disk, traffic),
        "clock-jump": leap,
        "slow-core": lambda: faults.slow_core(traffic, delay_ms=random.randrange(8000), seconds=2 if small else 10),
        "kafka-outage": lambda: faults.kafka_outage(traffic, 2 if small else random.randrange(10, 61)),
        **({} if small else of_one_broker),
    }


@drill(lambda small: redundant(brokers=1 if small else 3, rigged=True, separate_edges=True, proxied=True))
def soak(traffic: Traffic, small: bool) -> Json:
    """Thirty minutes of all these faults, in a seeded order, under 300 payments a second and the default timings."""
    random = Random(traffic.seed)
    mix = _mix(traffic, random, small)
    pauses: dict[str, float] = {}
    happened: list[str] = []
    # The causes of the rejections that came during each fault, which say where to look when some are needless.
    rejections: dict[str, Counter[str]] = {}
    duration_ms = 15_000 if small else 30 * 60_000
    rate = 20 if small else 200
    started_at = wall_clock()
    traffic.flow(outgoing=rate, incoming=rate / 2)
    while wall_clock() - started_at < duration_ms and not traffic.problems:
        # Every kind comes once before any comes twice.
        name = random.choice([each for each in mix if happened.count(each) <= len(happened) // len(mix)])
        happened.append(name)
        outcomes_before = len(traffic.outcomes)
        with faults.pause(traffic, pauses, name):
            mix[name]()
            traffic.run(random.uniform(0, 1) if small else random.uniform(5, 20))
        outcomes = islice(traffic.outcomes.values(), outcomes_before, None)
        if causes := Counter(each["cause"] for each in outcomes if each["state"] == "rejected"):
            rejections[f"{len(happened)} {name}"] = causes
    seconds = (wall_clock() - started_at) // 1000
    traffic.drain(600)
    figures = {"seed": traffic.seed, "seconds": seconds, "faults": len(happened)}
    return figures | {"pauses_s": pauses, "rejections": rejections}
