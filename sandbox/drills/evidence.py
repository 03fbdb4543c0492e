"""Faults in what the SPI tells us, which timers and camt.060 must mend."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from cabine.pix.transfers import Return
from cabine.sandbox.drills.faults import lose_its_disk
from cabine.sandbox.drills.registry import drill, flows_again
from cabine.sandbox.simulator.switches import Switches
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams.clock import wall_clock


def hurried(stuck_after: str = "2s", limit_s: int = 8, **more: Any) -> Callable[[bool], Options]:
    """A lane that soon asks about an operation. The short form also cuts the SPI's 40 seconds to `limit_s`."""

    def options(small: bool) -> Options:
        timing = {"stuck_after": stuck_after, "query_backoff": "1s", "query_timeout": "5s"}
        switches = Switches(late_answer_ms=(limit_s + 2) * 1000 if small else 60_000)
        if small:
            switches.limit_ms = limit_s * 1000
            timing |= {"spi_limit": f"{limit_s}s", "priority_send_within": f"{limit_s * 750}ms"}
        settings = {"timing": timing | {"send_within": f"{limit_s if small else 30}s"}}
        return Options(settings=settings | more, switches=switches)

    return options


def _each_kind(traffic: Traffic, script: str, rounds: int, incoming: bool = True) -> list[str]:
    """Makes payments and returns, out and in, whose fate the simulator takes from `script`. Returns their names."""
    names = []
    originals = [(traffic.receive(), traffic.pay()) for _ in range(rounds)]
    for received, paid in originals:
        traffic.outcome(received)
        names += [traffic.pay(receiver_account=script), traffic.pay(receiver_account=script, priority="PAGFRD")]
        names.append(traffic.order(Return(1, received, description=script)))
        if incoming:
            names.append(traffic.receive(payer_account=script))
            names += traffic.originate([_return_to_us(traffic, paid, 1) | {"description": script}])
    return names


def _return_to_us(traffic: Traffic, order_id: str, amount_cents: int) -> Json:
    return traffic.incoming_return(traffic.outcome(order_id)["operation_id"], amount_cents)


def _expect_ends(traffic: Traffic, names: list[str], state: str, event: str) -> list[Json]:
    """Checks that each operation ends in `state`, and has `event`. Returns all their events."""
    traffic.wait(lambda: all(name in traffic.outcomes for name in names), "an outcome for each", 150)
    outcomes = [traffic.outcome(name, 0) for name in names]
    traffic.expect(all(each["state"] == state for each in outcomes), f"each to be {state}")
    operation_ids = {each["operation_id"] for each in outcomes}
    events: list[Json] = []

    def each_has_the_event() -> bool:
        # It may come after the outcome, when two answers race.
        events[:] = [each for each in traffic.read("events") if each["operation_id"] in operation_ids]
        return {each["operation_id"] for each in events if each["event"] == event} == operation_ids

    traffic.wait(each_has_the_event, f"`{event}` for each", 15)
    return events


@drill(hurried(limit_s=20))
def lost_answer(traffic: Traffic, small: bool) -> None:
    """The SPI decides, and its pacs.002 never comes. camt.054 closes each."""
    rounds = 2 if small else 50
    settled = _each_kind(traffic, "LOSTANSWER", rounds)
    rejected = _each_kind(traffic, "LOSTREJECTION", rounds)
    _expect_ends(traffic, settled, state="settled", event="query_answered")
    _expect_ends(traffic, rejected, state="rejected", event="query_answered")


@drill(hurried())
def never_arrived(traffic: Traffic, small: bool) -> None:
    """ICOM says 201, and the SPI never sees the order. "No such entry" closes it, but only once it cannot settle."""
    names = _each_kind(traffic, "NEVERARRIVES", 2 if small else 50, incoming=False)
    events = _expect_ends(traffic, names, state="rejected", event="not_found")
    traffic.expect(all(traffic.outcomes[name]["cause"] == "not_found" for name in names), "the cause `not_found`")
    asked = Counter(each["operation_id"] for each in events if each["event"] == "query_not_found")
    traffic.expect(min(asked.values(), default=0) > 1, 'an early "no such entry" to close nothing')


@drill(hurried(stuck_after="10m"))
def late_answer(traffic: Traffic, small: bool) -> None:
    """The SPI's ACSC comes long after its time limit. No clock has rejected anything meanwhile."""
    names = _each_kind(traffic, "LATEANSWER", 2 if small else 50)
    events = _expect_ends(traffic, names, state="settled", event="settled_by_spi")
    answers = [each for each in events if each["event"] == "settled_by_spi"]
    waits_s = [(each["finished_at"] - each["created_at"]).total_seconds() for each in answers]
    traffic.expect(min(waits_s, default=0) * 1000 > traffic.sandbox.options.switches.limit_ms, "each answer to be late")


@drill(hurried(limit_s=20, partitions=2))
def racing_evidence(traffic: Traffic, small: bool) -> None:
    """A pacs.002 and a camt.054 come together, and give one `settled`."""
    names = _each_kind(traffic, "RACING", 4 if small else 100)
    _expect_ends(traffic, names, state="settled", event="query_answered")
    traffic.expect(not traffic.read("alerts"), "no alert")


@drill(hurried(stuck_after="5s", limit_s=20, partitions=2))
def restart_while_waiting(traffic: Traffic, small: bool) -> None:
    """The worker dies and loses its disk while timers run. They fire afterwards, with no traffic."""
    [worker] = traffic.sandbox.workers
    traffic.drain()
    names = _each_kind(traffic, "LOSTANSWER", 2 if small else 30)
    traffic.run(1)
    worker.stop()
    traffic.expect(not any(name in traffic.outcomes for name in names[-5:]), "operations to be waiting at the kill")
    lose_its_disk(traffic, worker)
    worker.start()
    _expect_ends(traffic, names, state="settled", event="query_answered")


@drill(lambda small: Options(workers=2, settings={"partitions": 4}))
def racing_returns(traffic: Traffic, small: bool) -> None:
    """Two returns at once would together exceed their payment. One passes, whichever way they go."""
    count = 10 if small else 200
    originals = [(traffic.receive(amount_cents=1000), traffic.pay(amount_cents=1000)) for _ in range(count)]
    pairs = []
    for received, paid in originals:
        traffic.outcome(received)
        pairs.append([traffic.order(Return(600, received)) for _ in range(2)])
        pairs.append(traffic.originate([_return_to_us(traffic, paid, 600) for _ in range(2)]))
    for pair in pairs:
        ends = {(outcome["state"], outcome.get("code")) for outcome in map(traffic.outcome, pair)}
        traffic.expect(ends == {("settled", None), ("rejected", "AM09")}, f"one of {pair} to settle, not {ends}")


@drill(hurried(stuck_after="10s"))
def spi_outage(traffic: Traffic, small: bool) -> Json:
    """ICOM is down for longer than a payment lives. The backlog is closed by asking, while new payments go on."""
    with traffic.outage():
        traffic.sandbox.switch(down=True)
        traffic.run(9 if small else 45)
        traffic.sandbox.switch(down=False)
    flows_again(traffic, "the outage")
    live = []
    for _ in range(20):
        started_at = wall_clock()
        traffic.expect(traffic.outcome(traffic.pay())["state"] == "settled", "a live payment to settle")
        live.append(wall_clock() - started_at)
    traffic.drain(300)
    causes = Counter(each["cause"] for each in traffic.outcomes.values())
    traffic.expect(causes["not_found"], "payments that never left to be closed by asking")
    traffic.expect(any(each["kind"] == "icom_unreachable" for each in traffic.read("alerts")), "an alert")
    return {"closed_by_asking": causes["not_found"], "slowest_live_payment_ms": max(live)}
