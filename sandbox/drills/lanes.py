"""Scaling a lane, and keeping lanes apart."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from cabine.agents.contracts.actions import Approve
from cabine.config import lanes
from cabine.pix.service_levels import SERVICE_LEVELS
from cabine.pix.transfers import Context, Payment, Return
from cabine.sandbox import history, people
from cabine.sandbox.bank.operators import Operators
from cabine.sandbox.drills.controls import ACCOUNT, left_for_racer, rule_for_racer
from cabine.sandbox.drills.registry import drill, expect_pause_under, flows_again
from cabine.sandbox.load import percentile
from cabine.sandbox.system import ISPB, SECOND_ISPB, Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import rescale
from cabine.streams.clock import wall_clock

# The strictest service level. The drills hold the whole of a payment to it, the simulator's part included.
_TARGETS_MS = SERVICE_LEVELS[0].targets


def _within(measured_ms: int | None, most_ms: int) -> bool:
    """Whether a latency met its target. None, for no outcome at all, does not."""
    return measured_ms is not None and measured_ms <= most_ms


def _options(small: bool) -> Options:
    timing = {"stuck_after": "12s"}
    rule = rule_for_racer(maximum_cents=100_00, daily_cents=1000_00, approvals=1)
    return Options(workers=1 if small else 2, settings={"partitions": 2, "timing": timing} | rule)


def scale(traffic: Traffic, partitions: int) -> None:
    sandbox = traffic.sandbox
    ispb = traffic.ispb
    status, log = traffic.command(
        "cabine", "lanes", "scale", ispb, "--config", sandbox.config, "--partitions", partitions
    )
    found = lanes.current(sandbox.settings, ispb).partitions
    traffic.expect((status, found) == (0, partitions), f"{partitions} partitions, not {found}: {log[-1500:]}")
    traffic.lane = lanes.attached(sandbox.settings, ispb)
    flows_again(traffic, f"scaling to {partitions}")


@contextmanager
def _nothing_is_forgotten(traffic: Traffic) -> Iterator[None]:
    """Leaves a row of each kind, and a timer, and checks afterwards that they all still work."""
    racer = Context(user="racer")
    transfer = Payment(**people.payment(traffic.random))
    paid = traffic.order(transfer)
    credit = traffic.receive(amount_cents=500)
    spent = traffic.pay(context=racer, amount_cents=70_00, **ACCOUNT)
    held = [traffic.pay(context=racer, amount_cents=200_00) for _ in range(10)]
    with Operators(traffic) as operators:
        holds = operators.holds(len(held))
        for name in (paid, credit, spent):
            traffic.outcome(name)
        stuck = [traffic.pay(receiver_account="LOSTANSWER") for _ in range(10)]
        yield
        traffic.client.submit(paid, transfer, wall_clock())
        for name, key in holds.items():
            operators.give(Approve(name), operation_key=key)
        returned = traffic.order(Return(500, credit))
        states = {traffic.outcome(name)["state"] for name in (*held, *stuck, returned)}
        traffic.expect(states == {"settled"}, f"what was held, stuck or returned to settle, not {states}")
        left = left_for_racer(operators)
        traffic.expect(left == 930_00, f"the day's limit to be remembered, but {left} is left")


@drill(_options)
def rescale_(traffic: Traffic, small: bool) -> None:
    """2 to 8 to 3 partitions, with held orders and stuck payments. Nothing is forgotten."""
    with _nothing_is_forgotten(traffic):
        scale(traffic, 8)
        scale(traffic, 3)
    expect_pause_under(traffic, 10, small=small)


@drill(lambda small: _options(small=True))
def rescale_million(traffic: Traffic, small: bool) -> Json:
    """A million operations are imported, which delays no payment. Then 2 to 8 partitions, with a short pause."""
    count = 5000 if small else 1_000_000
    since = len(traffic.latencies_ms)
    if not small:
        traffic.flow(outgoing=50, incoming=25)
    history.store(traffic, count)
    p99_ms = percentile(traffic.latencies_ms[since:], 0.99)
    quick = _within(p99_ms, _TARGETS_MS[95])
    traffic.expect(small or quick, f"payments not to wait for the import, but p99 was {p99_ms} ms")
    scale(traffic, 8)
    expect_pause_under(traffic, 10, small=small)
    return {"stored": count, "p99_while_importing_ms": p99_ms}


@drill(_options)
def rescale_crash(traffic: Traffic, small: bool) -> None:
    """kill -9 of the scaler after each of its steps. Running it again finishes the job."""
    sandbox = traffic.sandbox
    # The short form dies at each step of one change, which leaves the lane paused from one death to the next. The long
    # one finishes a change after each death.
    with _nothing_is_forgotten(traffic), traffic.outage() if small else nullcontext():
        for number, step in enumerate(rescale.STEPS):
            partitions = 3 if small else 3 + number % 3
            status, _ = traffic.command("cabine.sandbox.rigged_scaler", sandbox.config, traffic.ispb, partitions, step)
            traffic.expect(status == -signal.SIGKILL, f"the scaler to die after `{step}`, not to exit with {status}")
            if not small or step == rescale.STEPS[-1]:
                scale(traffic, partitions)


@drill(lambda small: Options(lanes=(ISPB, SECOND_ISPB)))
def noisy_lane(traffic: Traffic, small: bool) -> Json:
    """One lane is flooded while its SPI is down. The other loses nothing, and keeps BCB's service levels."""
    sandbox = traffic.sandbox
    with Traffic(sandbox, sandbox.options.lanes[1], seed=2) as noisy:
        sandbox.switch(down_for=[noisy.ispb])
        noisy.flow(outgoing=300 if small else 1000, incoming=0, seconds=3 if small else 15)
        since = len(traffic.latencies_ms)
        with traffic.alongside(noisy):
            traffic.run(4 if small else 16)
            during = traffic.latencies_ms[since:]
            traffic.expect(not noisy.outcomes, "the flooded lane to be cut off from the SPI")
            sandbox.switch(down_for=[])
            traffic.wait(lambda: len(noisy.outcomes) == len(noisy.orders), "the flooded lane to catch up", 120)
        traffic.problems += noisy.finish()["problems"]
    measured = {percent: percentile(during, percent / 100) for percent in _TARGETS_MS}
    quick = all(_within(measured[percent], most_ms) for percent, most_ms in _TARGETS_MS.items())
    traffic.expect(small or quick, f"BCB's targets: {measured}")
    return {"flood": len(noisy.orders)} | {f"p{percent}_ms": ms for percent, ms in measured.items()}
