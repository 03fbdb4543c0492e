"""More payments at once than the core, or ICOM's budget, can take at once."""

import secrets
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import httpx

from cabine.agents.contracts import topics
from cabine.pix import documents
from cabine.pix.time import SECOND
from cabine.pix.transfers import Payment
from cabine.sandbox import people
from cabine.sandbox.drills.registry import all_settle, count_causes, drill
from cabine.sandbox.flow import Flow
from cabine.sandbox.load import percentile
from cabine.sandbox.simulator.switches import Switches
from cabine.sandbox.system import Options
from cabine.sandbox.traffic import Json, Traffic
from cabine.streams import commit, reading
from cabine.streams.clock import wall_clock

EMPLOYER: Json = {"payer_document": documents.with_check_digits("999999990001"), "payer_account": "500"}
_CUSTOMER: Json = {"payer_document": documents.with_check_digits("999999992"), "payer_account": "501"}
_ORDERS = 60_000
# The short forms have so many times fewer orders, and so many times less of ICOM's bucket.
_SHORT_BY = 50
_ORDERS_PER_REQUEST = 1000
_OUTCOME_WITHIN_S = 45
_IN_FULL = 0.95


def credits_at_once(traffic: Traffic, count: int, core_delay_ms: int) -> float:
    """Has so many credits come at one instant. Returns how long the last took, in seconds."""
    traffic.sandbox.control("/core", {"delay_ms": core_delay_ms})
    due_at = wall_clock() + SECOND
    names = traffic.originate([traffic.incoming_payment(due_at, {}) for _ in range(count)])
    causes = count_causes(traffic, names)
    traffic.sandbox.control("/core", {"delay_ms": 0})
    traffic.expect(causes == {"settled": count}, f"each credit to settle, not {dict(causes)}")
    return _slowest_s(traffic, names)


@drill(lambda small: Options(most_open_files=1024))
def incoming_burst(traffic: Traffic, small: bool) -> Json:
    """5,000 credits at once, to a core that answers at once and then to one that takes 2 s. 1,024 open files."""
    count = 1000 if small else 5000
    figures = {
        "quick_core_s": credits_at_once(traffic, count, core_delay_ms=0),
        "slow_core_s": credits_at_once(traffic, count, core_delay_ms=2000),
    }
    all_settle(traffic)
    return figures


def orders_at_once(traffic: Traffic, count: int, **changes: Any) -> list[str]:
    """Writes so many orders to Kafka, all issued at one instant. They are signed beforehand, while traffic flows."""
    prefix = secrets.token_hex(3)
    payments = {f"{prefix}-{n}": Payment(**people.payment(traffic.random, **changes)) for n in range(count)}
    sample_started_at = wall_clock()
    for name, payment in list(payments.items())[: count // 50]:
        traffic.client.signed(name, payment, sample_started_at)
    # With twice the time that signing should take.
    issued_at = wall_clock() + 100 * (wall_clock() - sample_started_at) + SECOND
    outputs = []
    for name, payment in payments.items():
        outputs.append(traffic.client.signed(name, payment, issued_at))
        if len(outputs) % 2000 == 0:
            traffic.run(0.001)
    traffic.until(lambda: wall_clock() >= issued_at)
    for (name, payment), output in zip(payments.items(), outputs, strict=True):
        traffic.expect_order(name, payment.amount_cents, issued_at)
        commit.produce(traffic.client.producer, output)
    return list(payments)


def _orders_by_api(traffic: Traffic, count: int) -> list[str]:
    """Posts so many orders to `/batches`, a thousand at a time, as fast as it takes them."""
    sandbox = traffic.sandbox
    orders = [people.payment(traffic.random, order_id=f"api-{number}") for number in range(count)]

    def post() -> None:
        headers = {"Authorization": f"Bearer {sandbox.api_key(traffic.ispb)}"}
        with httpx.Client(base_url=sandbox.api_url, headers=headers, trust_env=False, timeout=60) as client:
            for start in range(0, count, _ORDERS_PER_REQUEST):
                part = orders[start : start + _ORDERS_PER_REQUEST]
                sent.append((wall_clock(), part))
                client.post(f"/v1/lanes/{traffic.ispb}/batches?wait=0", json={"payments": part}).raise_for_status()

    def is_done() -> bool:
        was_done = posting.done()
        while sent:
            sent_at, part = sent.pop(0)
            for order in part:
                traffic.expect_order(order["order_id"], order["amount_cents"], sent_at)
        return was_done

    sent: list[tuple[int, list[Json]]] = []
    with ThreadPoolExecutor(1) as pool:
        posting = pool.submit(post)
        traffic.until(is_done, 600)
        posting.result()
    return [order["order_id"] for order in orders]


def _slowest_s(traffic: Traffic, names: list[str]) -> float:
    return max(traffic.latency_ms_of.get(name, 0) for name in names) / SECOND


def _wait_until_read(traffic: Traffic) -> None:
    """Waits until the workers have read all that `orders` has now."""
    lane = traffic.lane
    traffic.client.flush()
    ends = lane.ends(topics.orders)

    def is_read() -> bool:
        traffic.run(0.25)
        offsets = reading.group_offsets(lane.cluster, lane.workers_group, list(ends))
        return all(offsets.get(place, 0) >= end for place, (_, end) in ends.items() if end)

    traffic.wait(is_read, "the burst to be read", 120)


def _options(small: bool, **more: Any) -> Options:
    """The short form has a bucket that fewer orders overload."""
    switches = Switches()
    if small:
        switches.bucket_capacity /= _SHORT_BY
        switches.bucket_refill_per_second /= _SHORT_BY
    return Options(switches=switches, **more)


@contextmanager
def _customer_pays_each_second(traffic: Traffic) -> Iterator[list[str]]:
    """The list that it gives has that customer's orders so far."""
    names: list[str] = []
    flow = Flow(per_second=1)
    on_tick = traffic.on_tick

    def pay() -> None:
        names.extend(traffic.pay(due_at, **_CUSTOMER) for due_at, _ in flow.due_by(wall_clock()))
        on_tick()

    traffic.on_tick = pay
    yield names
    traffic.on_tick = on_tick


def _expect_sent_or_refused_at_once(traffic: Traffic, names: list[str], *, small: bool) -> Counter[str]:
    causes = count_causes(traffic, names, timeout_s=120)
    traffic.expect(causes.keys() <= {"settled", "overloaded"}, f"each to settle or be `overloaded`, not {dict(causes)}")
    slowest_s = _slowest_s(traffic, names)
    traffic.expect(small or slowest_s <= _OUTCOME_WITHIN_S, f"each outcome within 45 s, not {slowest_s} s")
    return causes


@drill(_options)
def payroll(traffic: Traffic, small: bool) -> Json:
    """60,000 PAGFRD from one payer, and then as many PAGPRI. Another customer, who pays each second, barely notices."""
    traffic.drain()
    figures: Json = {}
    after_reading = []
    with _customer_pays_each_second(traffic) as ordinary:
        for priority in ("PAGFRD", "PAGPRI"):
            count = _ORDERS if not small else 200 if priority == "PAGFRD" else _ORDERS // _SHORT_BY
            names = orders_at_once(traffic, count, priority=priority, **EMPLOYER)
            started_at = wall_clock()
            _wait_until_read(traffic)
            read_in_s = (wall_clock() - started_at) / SECOND
            first = len(ordinary)
            if priority == "PAGFRD":
                causes = count_causes(traffic, names, timeout_s=300)
                traffic.expect(causes == {"settled": count}, f"the payroll to settle, not {dict(causes)}")
            else:
                causes = _expect_sent_or_refused_at_once(traffic, names, small=small)
            after_reading += ordinary[first:]
            figures[priority] = {"read_in_s": read_in_s, "slowest_s": _slowest_s(traffic, names), **causes}
    causes = count_causes(traffic, ordinary)
    traffic.expect(causes.keys() == {"settled"}, f"each of the customer's payments to settle, not {dict(causes)}")
    p99_ms = percentile([traffic.latency_ms_of.get(name, 0) for name in after_reading], 0.99)
    traffic.expect(p99_ms and (small or p99_ms <= SECOND), f"the customer's p99 to be at most 1 s, not {p99_ms} ms")
    return figures | {"ordinary": len(ordinary), "ordinary_p99_ms": p99_ms}


@drill(lambda small: _options(small, api=True))
def overload(traffic: Traffic, small: bool) -> Json:
    """60,000 PAGPRI at once from many payers, by Kafka and then by `/batches`. What cannot leave is refused at once."""
    traffic.drain()
    switches = traffic.sandbox.options.switches
    count = _ORDERS // _SHORT_BY if small else _ORDERS
    credits_a_second = 2 if small else 10
    # All but the answers' tenth of the bucket, and what refills it in a PAGPRI's 30 seconds, less the answers' own.
    payments_share = 0.9 * switches.bucket_capacity + 30 * (switches.bucket_refill_per_second - 0.2 * credits_a_second)
    figures: Json = {}
    for way in ("kafka",) if small else ("kafka", "batches"):
        traffic.flow(outgoing=0, incoming=credits_a_second)
        names = orders_at_once(traffic, count) if way == "kafka" else _orders_by_api(traffic, count)
        causes = _expect_sent_or_refused_at_once(traffic, names, small=small)
        figures[way] = {"slowest_s": _slowest_s(traffic, names), **causes}
        if way == "kafka":
            used = figures[way]["budget_used"] = round(causes["settled"] / payments_share, 3)
            traffic.expect(causes["overloaded"], "more orders than the budget allows")
            traffic.expect(small or used >= _IN_FULL, f"the payments' share of the budget to be used, not {used} of it")
        # The bucket fills again.
        traffic.drain()
        traffic.run(0 if small else switches.bucket_capacity / switches.bucket_refill_per_second)
    credits = count_causes(traffic, traffic.incoming)
    traffic.expect(credits.keys() == {"settled"}, f"every credit to be answered meanwhile, not {dict(credits)}")
    traffic.expect(not traffic.sandbox.counts().get("POST 429"), "ICOM's bucket never to be overdrawn")
    return figures
