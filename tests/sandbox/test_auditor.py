"""The auditor must fail on each fault that is planted in a real run."""

import copy
import time
from dataclasses import replace

import pytest

from cabine.agents.contracts import topics
from cabine.sandbox import auditor
from cabine.sandbox.system import Options, Sandbox
from cabine.sandbox.traffic import Traffic
from cabine.streams import commit


@pytest.fixture(scope="module")
def traffic(kafka, new_ispb):
    with Sandbox(Options((new_ispb(),)), kafka) as sandbox, Traffic(sandbox) as running:
        running.pay(receiver_account="REJECTAC03")
        running.flow(10, 10, 0.5)
        running.drain()
        yield running


@pytest.fixture(scope="module")
def record(traffic):
    ledger = traffic.sandbox.control(f"/ledger/{traffic.ispb}")
    return {"orders": traffic.orders, "ledger": ledger} | {
        name: traffic.read(name) for name in ("settled", "rejected", "events")
    }


def first(records, direction):
    return next(
        each for each in records if each["direction"] == direction and each.get("state", "settled") == "settled"
    )


def test_the_run_as_it_was_is_clean(record):
    assert auditor.audit(**record) == auditor.Audit(orders=6, incoming=5, settled=10, rejected=1)


@pytest.mark.parametrize("direction", ["outgoing", "incoming"])
@pytest.mark.parametrize(
    ("plant", "lost", "duplicated", "balanced"),
    [
        (lambda run, one: run["settled"].remove(one), 1, 0, False),
        (lambda run, one: run["settled"].append(one), 0, 1, False),
        (lambda run, one: run["rejected"].append(one), 0, 1, True),
        (lambda run, one: one.update(amount_cents=one["amount_cents"] + 1), 0, 0, False),
        (lambda run, one: (run["settled"].remove(one), run["rejected"].append(one)), 0, 0, False),
        (lambda run, one: one.update(accounting_date="1999-01-01"), 0, 0, True),
        (lambda run, one: run["events"].remove(first(run["events"], one["direction"])), 0, 0, True),
    ],
    ids=["loss", "duplicate", "both outcomes", "wrong amount", "wrong outcome", "wrong date", "missing event"],
)
def test_it_fails_on_a_planted_fault(record, direction, plant, lost, duplicated, balanced):
    run = copy.deepcopy(record)
    plant(run, first(run["settled"], direction))
    result = auditor.audit(**run)
    assert result.problems
    assert (result.lost, result.duplicated, result.balance_difference_cents == 0) == (lost, duplicated, balanced)


def test_it_fails_on_an_order_that_the_spi_paid_twice(record):
    run = copy.deepcopy(record)
    run["ledger"]["entries"].append(first(run["ledger"]["entries"], "outgoing") | {"id": "another"})
    assert auditor.audit(**run).duplicated == 1


def test_it_counts_a_needless_rejection_and_no_other(traffic):
    def needless(**changes):
        ledger = traffic.ledger()
        records = {name: traffic.read(name) for name in ("settled", "rejected", "events")}
        conditions = replace(traffic.conditions(ledger), **changes)
        return auditor.audit(traffic.orders, ledger, **records, conditions=conditions).needless_causes

    traffic.outcome(traffic.receive(receiver_account="SILENT"))
    assert needless() == {}
    # As if the core had been able to answer.
    assert needless(delays_ms={}) == {"incoming core_silent AB09": 1}

    # As if the lane had taken 31 seconds to read it.
    issued_s = time.time() - 31
    traffic.outcome(traffic.pay(due_at=int(issued_s * 1000)))
    assert needless() == {"outgoing stale AB11": 1}
    assert traffic.finish()["needlessly_rejected"] == 1
    assert needless(outages=[(issued_s + 5, issued_s + 6)]) == {}
    assert needless(outages=[(issued_s - 6, issued_s - 5)]) == {"outgoing stale AB11": 1}
    for tokens, found in ((750, {}), (500, {"outgoing stale AB11": 1})):
        assert needless(tokens_spent={str(int(issued_s) + second): tokens for second in range(30)}) == found


def test_it_sees_a_duplicate_written_to_kafka(traffic, record):
    again = first(record["settled"], "outgoing") | {"finished_at": 0, "settled_at": 0, "accounting_date": 0}
    commit.produce(traffic.client.producer, traffic.lane.output(topics.settled, "", again))
    traffic.client.flush()
    assert traffic.finish()["duplicated"] == 1
