"""Faults of the machines under a lane that has two workers and two links, as in production."""

import signal
from dataclasses import replace
from typing import Any

from cabine.pix.transfers import Return
from cabine.sandbox import history
from cabine.sandbox.drills import faults
from cabine.sandbox.drills.registry import all_settle, drill, expect_pause_under, flows_again, usual_rate
from cabine.sandbox.load import percentile
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams.clock import wall_clock

HOUR_S = 3600
YEAR_S = 365 * 86_400


def redundant(**more: Any) -> Options:
    """Two workers and two links. There is one partition, so that a pause of its owner is a pause of all."""
    return replace(Options(workers=2, links=2), **more)


@drill(lambda small: redundant(links=1))
def failover(traffic: Traffic, small: bool) -> Json:
    """With a million operations stored, the worker and its disk go. Its standby takes over."""
    count = 3000 if small else 1_000_000
    traffic.flow(outgoing=20, incoming=10)
    history.store(traffic, count)
    traffic.flow(outgoing=usual_rate(small), incoming=usual_rate(small) / 2)
    traffic.run(1 if small else 5)
    worker = faults.lose_worker(traffic)
    started_at = wall_clock()
    faults.come_back(traffic, worker)
    rebuilt_in_s = (wall_clock() - started_at) / 1000
    flows_again(traffic, "the empty worker's return")
    all_settle(traffic)
    expect_pause_under(traffic, 10, small=small)
    return {"stored": count, "rebuilt_in_s": rebuilt_in_s}


@drill(lambda small: redundant(separate_edges=True))
def crash_defaults(traffic: Traffic, small: bool) -> Json:
    """kill -9 of the worker, the edges and the link in turn, each with a standby. Nothing at all is refused."""
    rate = 20 if small else 75
    traffic.flow(outgoing=rate, incoming=rate)
    pauses: dict[str, float] = {}
    victims = {"worker": faults.owner, "edges": faults.active_edges, "link": faults.active_link}
    for _ in range(1 if small else 3):
        for name, victim_of in victims.items():
            with faults.pause(traffic, pauses, name):
                faults.kill_and_replace(traffic, victim_of(traffic))
                traffic.run(0 if small else 5)
    all_settle(traffic)
    return {"pauses_s": pauses}


@drill(lambda small: redundant())
def rolling_restart(traffic: Traffic, small: bool) -> Json:
    """SIGTERM and a restart of each worker and each link in turn. No seventh ICOM stream is asked for."""
    for _ in range(1 if small else 3):
        faults.restart_all(traffic)
    all_settle(traffic)
    counts = traffic.sandbox.counts()
    traffic.expect(counts["refused_streams"] == 0, "no seventh stream")
    expect_pause_under(traffic, 5, small=small)
    return {"most_streams": counts["most_streams"]}


@drill(lambda small: redundant(brokers=3, workers=1 if small else 2, links=1 if small else 2))
def kill_broker(traffic: Traffic, small: bool) -> Json:
    """Of three brokers, kill -9 of the changelog's leader and of each coordinator in turn. Then one freezes."""
    pauses: dict[str, float] = {}
    for role in faults.BROKER_ROLES[2:] if small else faults.BROKER_ROLES:
        with faults.pause(traffic, pauses, role):
            faults.kill_broker(traffic, role)
    longest_s = traffic.longest_pause_ms / 1000
    expect_pause_under(traffic, 10, small=small)
    slowest_s = max(traffic.latencies_ms) / 1000
    frozen: dict[str, float] = {}
    for role in () if small else faults.BROKER_ROLES:
        with faults.pause(traffic, frozen, role):
            faults.freeze_broker(traffic, role)
    return {
        "longest_pause_s": longest_s,
        "pauses_s": pauses,
        "slowest_after_a_kill_s": slowest_s,
        "frozen_pause_s": max(frozen.values(), default=None),
    }


@drill(lambda small: Options(brokers=1) if small else redundant(brokers=3))
def kafka_outage(traffic: Traffic, small: bool) -> None:
    """kill -9 of every broker, for a minute. Payments flow again with nobody's help."""
    faults.kafka_outage(traffic, 3 if small else 60)
    traffic.drain(300)


@drill(lambda small: redundant(links=1))
def disk_full(traffic: Traffic, small: bool) -> None:
    """A worker's disk takes no more. Its standby takes over, and it comes back on the same disk once there is room."""
    for _ in range(1 if small else 3):
        filled = faults.fill_disk(traffic)
    [other] = set(traffic.sandbox.workers) - {filled}
    other.stop(signal.SIGTERM)
    flows_again(traffic, "the disk that was full took all the work")
    all_settle(traffic)


@drill(lambda small: redundant(rigged=True))
def clock_jump(traffic: Traffic, small: bool) -> None:
    """The clock of a worker, or of the link, leaps by an hour or a year. It stops, and its replica takes over."""
    leaps = [(faults.owner, YEAR_S), (faults.active_link, -HOUR_S)]
    if not small:
        leaps += [(faults.owner, -HOUR_S), (faults.owner, HOUR_S), (faults.active_link, HOUR_S)]
    credit = traffic.receive(amount_cents=500)
    for whose, leap_s in leaps:
        faults.leap_clock(traffic, whose(traffic), leap_s)
    # A year on, its row would have expired.
    traffic.order(Return(500, credit))
    all_settle(traffic)


@drill(lambda small: Options(settings={"timing": {"credit_deadline": "2s" if small else "5s"}}))
def slow_core(traffic: Traffic, small: bool) -> Json:
    """The core's credit check is slow, and then too slow. Only the credits that it misses are refused."""
    deadline_ms = 2000 if small else 5000
    seconds = 2 if small else 20
    faults.slow_core(traffic, delay_ms=deadline_ms // 2 - 500, seconds=seconds)
    all_settle(traffic)
    traffic.flow(outgoing=usual_rate(small), incoming=0)
    since = len(traffic.latencies_ms)
    traffic.sandbox.control("/core", {"delay_ms": 2 * deadline_ms})
    late = traffic.originate([traffic.incoming_payment(wall_clock(), {}) for _ in range(20 if small else 1000)])
    codes = {traffic.outcome(name).get("code") for name in late}
    faults.slow_core(traffic, delay_ms=2 * deadline_ms, seconds=seconds)
    flows_again(traffic, "the core's recovery")
    traffic.drain()
    traffic.expect(codes == {"AB09"}, f"AB09 for each credit that the core missed, not {codes}")
    states = {traffic.outcome(name)["state"] for name in traffic.orders}
    traffic.expect(states == {"settled"}, "every order to settle meanwhile")
    return {"p50_ms": percentile(traffic.latencies_ms[since:], 0.5)}
