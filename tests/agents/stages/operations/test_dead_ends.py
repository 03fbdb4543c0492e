"""Every queue can be emptied, with one outcome for each order, and "done" is said only when it is so."""

from contextlib import contextmanager
from datetime import date

import pytest
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import (
    Approve,
    Ask,
    AttachOrder,
    Close,
    Dismiss,
    FundParticipant,
    Redrive,
    ReleaseOrphan,
    RemainingLimits,
    ResolveBreak,
    Stop,
)
from cabine.agents.contracts.keys import id_entropy, order_key
from cabine.agents.contracts.records import Booked, GiveBack
from cabine.pix import funnel, ids
from cabine.pix.brake import LaneState
from cabine.pix.controls import Controls, Regulatory, Rule
from cabine.pix.facts import Held, Imported, Received, Screened
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND
from cabine.pix.transfers import Context
from tests.harness import INDIRECT, ISPB, MemoryLane

ACCOUNT = {"payer_document": "00000000191", "payer_branch": "0001", "payer_account": "77"}
CONTROLS = Controls(
    rules=[Rule(name="large", user="maker", maximum_cents=1, approvals=1)],
    regulatory=Regulatory(company_daily_cents=1000_00),
)


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return MemoryLane(request.param, controls=CONTROLS, policy={"has_secondary": True})


def work(lane, action, *arguments):
    """Does an action on the one parked record, with a second operator if it takes one."""
    [parked] = lane.parked()
    words = dict(zip(action.__struct_fields__[-1:], arguments, strict=False))
    return lane.by_two(action(parked_id=parked.id, **words), parked=parked)


def let_days_pass(lane, days):
    """A day at a time, since an open operation would raise an alert every ten minutes."""
    for _ in range(days):
        lane.now += DAY
        lane.settle()


def outcomes(lane):
    return [(name, each["order_id"]) for name in ("settled", "rejected") for each in lane.read(name)]


# An operation that has been forgotten.


@pytest.mark.parametrize("entry", [("BOOK", {}), ("INFO", {"code": "AB03"})], ids=["settled", "rejected"])
def test_asking_about_a_credit_that_has_been_forgotten_makes_no_orphan(lane, entry):
    name, settled_at = lane.credited(amount_cents=5000), lane.now
    let_days_pass(lane, 101)
    lane.command(Ask(name))
    status, fields = entry
    lane.entry(name, 5000, "CRDT", status, **fields or {"settled_at": settled_at})
    assert lane.by_two(ReleaseOrphan(name, "line 7"), operation_key=name)["state"] == "refused"
    assert lane.causes() == ["too_old"]
    work(lane, Dismiss, "the core has it")
    assert (outcomes(lane), lane.parked()) == ([("settled", None)], [])


def test_a_stored_orphan_of_a_forgotten_credit_ends_with_no_second_outcome(lane, monkeypatch):
    name, settled_at = lane.credited(amount_cents=5000), lane.now
    let_days_pass(lane, 101)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(funnel, "_may_be_forgotten", lambda *arguments: False)
        lane.entry(name, 5000, "CRDT", "BOOK", settled_at=settled_at)
    result = lane.by_two(ReleaseOrphan(name, "line 7"), operation_key=name)
    assert (result["status"], result["published"]) == ("settled", False)
    assert outcomes(lane) == [("settled", None)]


def test_an_orphan_that_the_spi_reports_both_ways_is_a_break_and_is_released_as_settled(lane):
    name = lane.mint("E")
    lane.entry(name, 100, "CRDT", "INFO", code="AB03")
    lane.entry(name, 100, "CRDT", "BOOK")
    lane.by_two(ReleaseOrphan(name, "line 7"), operation_key=name)
    assert (list(lane.views("break")), outcomes(lane)) == ([name], [("settled", None)])


# The SPI's word on an order that was never sent.

WAYS_TO_WAIT = {
    "held": lambda lane: ({}, Context(user="maker")),
    "batch": lambda lane: ({}, Context(batch_id="b", batch_size=2)),
    "scheduled": lambda lane: ({"priority": "PAGAGD"}, Context(send_at=lane.now + HOUR)),
}


def waiting_order(lane, way="held", **changes):
    fields, context = WAYS_TO_WAIT[way](lane)
    payment = lane.payment(amount_cents=100, end_to_end_id=lane.mint("E", ISPB), **ACCOUNT | fields | changes)
    return lane.order("a", payment, context=context)


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_an_unsent_order_that_the_spi_has_settled_neither_leaves_nor_expires_until_it_is_resolved(lane, way):
    name = waiting_order(lane, way)
    key = lane.views("hold")[name]["key"]
    lane.entry(name, 100, "DBIT", "BOOK")
    assert lane.command(Approve(name), operation_key=key)["state"] == "refused"
    let_days_pass(lane, 200)
    assert (outcomes(lane), lane.sent("pacs"), lane.views("hold")) == ([], [], {})
    assert {"reconciliation_break", "operations_ageing"} <= set(lane.alerts())
    assert lane.command(ResolveBreak(name, "the other cabine paid it"))["status"] == "settled"
    assert (outcomes(lane), lane.views("break")) == ([("settled", "a")], {})


def test_an_order_at_antifraud_is_disputed_too():
    lane = MemoryLane(policy={"antifraud_deadline_ms": 2 * SECOND, "antifraud_fails_open": True})
    name = lane.order("a", lane.payment(amount_cents=100))
    lane.entry(name, 100, "DBIT", "BOOK")
    lane.advance(HOUR)
    assert (lane.read("events")[-1]["status"], lane.sent("pacs")) == ("disputed", [])


def test_a_disputed_order_that_settles_counts_once_against_its_limit_and_its_position(lane):
    lane.by_two(FundParticipant(INDIRECT, 1000))
    name = waiting_order(lane, "batch", payer_ispb=INDIRECT)
    lane.entry(name, 100, "DBIT", "BOOK")
    lane.command(ResolveBreak(name, "the other cabine paid it"))
    left = lane.command(RemainingLimits(payer_ispb=INDIRECT, **ACCOUNT))["remaining_cents"]
    assert left["company_daily"] == 1000_00 - 100
    assert [each["balance_cents"] for each in lane.read("positions")] == [1000, 900]


@pytest.mark.parametrize(
    "entry",
    [{"amount_cents": 101}, {"side": "CRDT"}, {"payer_document": "12345678909"}],
    ids=lambda each: next(iter(each)),
)
def test_a_disputed_order_is_rejected_if_the_spis_entry_is_another_payment(lane, entry):
    name = waiting_order(lane)
    lane.entry(name, **{"amount_cents": 100, "side": "DBIT", "status": "BOOK"} | entry)
    assert "resolving rejects the order" in lane.views("break")[name]["text"]
    let_days_pass(lane, 101)
    assert outcomes(lane) == []
    assert lane.command(ResolveBreak(name, "the core reused an id"))["status"] == "orphan"
    assert lane.outcomes(order_id="a") == [("rejected", "FF08")]
    assert lane.outcomes(operation_id=name) == []


def test_the_order_that_the_spi_has_paid_is_not_rejected_for_a_disputed_one_with_its_id(lane):
    name = waiting_order(lane)
    lane.entry(name, 40, "DBIT", "BOOK")
    lane.order("paid", lane.payment(amount_cents=40, end_to_end_id=name))
    assert f"40 centavos has the id {name}" in lane.parked()[0].text
    assert "resolve its break first" in work(lane, Dismiss, "x")["reason"]
    lane.command(ResolveBreak(name, "the core reused an id"))
    work(lane, AttachOrder, "line 7")
    assert outcomes(lane) == [("settled", "paid"), ("rejected", "a")]
    assert lane.read("settled")[0]["amount_cents"] == 40


def test_no_later_entry_undoes_the_settlement_of_a_disputed_order(lane):
    name = waiting_order(lane)
    lane.entry(name, 100, "DBIT", "BOOK")
    lane.entry(name, 700, "DBIT", "INFO", code="ED05")
    lane.command(ResolveBreak(name, "seen"))
    assert outcomes(lane) == [("settled", "a")]


def test_a_dispute_with_no_amount_needs_the_spis_entry_or_two_operators(lane):
    name = waiting_order(lane)
    lane.status(name, "ACSC")
    assert "`ask` it first" in lane.command(ResolveBreak(name, "seen"))["reason"]
    lane.advance(13 * HOUR)
    lane.by_two(Close(name, True, "line 7", date(2027, 1, 5)), operation_key=name)
    assert lane.command(ResolveBreak(name, "closed"))["state"] == "done"
    assert outcomes(lane) == [("settled", "a")]


def test_a_second_break_stands_beside_the_first(lane):
    name = lane.paid(amount_cents=100)
    lane.status(name, "RJCT", "AB03")
    first = lane.views("break")[name]
    lane.advance(MINUTE)
    lane.entry(name, 101, "DBIT", "BOOK")
    both = lane.views("break")[name]
    assert both["at"] == first["at"]
    assert first["text"] in both["text"]
    assert "101 centavos" in both["text"]


def test_resolving_is_refused_with_no_break_or_with_one_that_came_after_it(lane):
    name = lane.paid()
    assert "no break" in lane.command(ResolveBreak(name, "x"))["reason"]
    lane.advance(MINUTE)
    lane.status(name, "RJCT", "AB03")
    lane.now -= SECOND
    command_id = lane.give(ResolveBreak(name, "x"))
    lane.advance(SECOND)
    assert "another break" in lane.views("command")[command_id]["reason"]
    assert [lane.command(ResolveBreak(name, "x"))["state"] for _ in range(2)] == ["done", "refused"]


def test_a_break_that_only_the_list_knows_of_can_be_resolved(lane):
    name = lane.mint("E")
    lane.publish(topics.views, f"break/{name}", {"at": lane.now, "text": "from an earlier release"})
    assert lane.command(ResolveBreak(name, "x"), break_is_listed=True)["state"] == "done"
    assert lane.views("break") == {}


# An order whose id is in use.


def orphan_and_order(lane, order_cents=100, status="BOOK", **entry):
    name = lane.mint("E", ISPB)
    lane.entry(name, 100, "DBIT", status, **entry)
    lane.order("a", lane.payment(amount_cents=order_cents, end_to_end_id=name))
    return name


@pytest.mark.parametrize(
    ("entry", "outcome"), [({}, "settled"), ({"status": "INFO", "code": "AC03"}, "rejected")], ids=["BOOK", "INFO"]
)
def test_two_operators_attach_a_parked_order_to_its_orphan_which_gives_one_outcome(lane, entry, outcome):
    name = orphan_and_order(lane, **entry)
    let_days_pass(lane, 101)
    assert "`attach-order`" in lane.by_two(ReleaseOrphan(name, "line 7"), operation_key=name)["reason"]
    assert "parked again" in work(lane, Redrive)["reason"]
    assert "`attach-order`" in work(lane, Dismiss, "x")["reason"]
    [parked] = lane.parked()
    assert work(lane, AttachOrder, "line 7")["published"]
    lane.by_two(AttachOrder(parked.id, "again"), parked=parked)
    lane.command(Dismiss(parked_id=parked.id, reason="too late"), parked=parked)
    assert (outcomes(lane), lane.parked(), lane.sent("pacs")) == ([(outcome, "a")], [], [])
    let_days_pass(lane, 101)
    assert not [key for key in lane.rows() if key.startswith((b"op:", b"order:"))]


def test_an_attached_order_counts_against_its_accounts_limits(lane):
    lane.entry(name := lane.mint("E", ISPB), 100, "DBIT", "BOOK")
    lane.order("a", lane.payment(amount_cents=100, end_to_end_id=name, **ACCOUNT))
    work(lane, AttachOrder, "line 7")
    assert lane.command(RemainingLimits(**ACCOUNT))["remaining_cents"]["company_daily"] == 1000_00 - 100


def test_a_parked_order_that_is_another_payment_is_rejected_under_an_id_of_its_own(lane):
    name = orphan_and_order(lane, order_cents=101)
    assert "`dismiss`" in work(lane, AttachOrder, "line 7")["reason"]
    work(lane, Dismiss, "the core reused an id")
    lane.by_two(ReleaseOrphan(name, "line 7"), operation_key=name)
    assert (outcomes(lane), lane.parked()) == ([("settled", None), ("rejected", "a")], [])
    assert lane.read("rejected")[0]["operation_id"] != name


def test_an_orphan_that_was_released_before_its_order_came_is_not_published_again(lane):
    name = lane.mint("E", ISPB)
    lane.entry(name, 100, "DBIT", "BOOK")
    lane.by_two(ReleaseOrphan(name, "line 7"), operation_key=name)
    lane.order("a", lane.payment(amount_cents=100, end_to_end_id=name))
    let_days_pass(lane, 101)
    assert work(lane, AttachOrder, "line 7")["published"] is False
    assert (outcomes(lane), lane.parked()) == ([("settled", None)], [])
    assert lane.read("events", order_id="a")[-1]["status"] == "settled"


@pytest.mark.parametrize(("published", "expected"), [(False, [("settled", "a")]), (True, [])])
def test_an_order_gets_the_outcome_of_its_imported_operation_unless_that_is_on_the_topics(lane, published, expected):
    payment = lane.payment(end_to_end_id=lane.mint("E", ISPB), payer_ispb=ISPB, accepted_at=lane.now)
    imported = Imported(payment, "outgoing", "settled", lane.now, published=published)
    lane.publish(topics.general, payment.end_to_end_id, imported)
    lane.settle()
    lane.order("a", payment)
    work(lane, AttachOrder, "the previous cabine paid it")
    assert (outcomes(lane), lane.parked(), lane.sent("pacs")) == (expected, [], [])


def test_an_order_whose_minted_id_is_another_orders_is_dismissed_under_a_new_one(lane):
    minted = ids.mint_operation_id("E", ISPB, lane.now, id_entropy(lane.lane.seals, order_key("core", "a")))
    payment = lane.payment()
    lane.order("first", replace(payment, end_to_end_id=minted))
    lane.order("a", payment)
    assert lane.causes() == ["id_collision"]
    assert work(lane, AttachOrder, "x")["state"] == "refused"
    work(lane, Dismiss, "x")
    lane.status(minted, "ACSC")
    assert (outcomes(lane), lane.parked()) == ([("settled", "first"), ("rejected", "a")], [])


# Redriving.


def test_a_redrive_is_refused_if_a_later_stage_parks_the_order(lane):
    lane.order("a")
    key = lane.setup.client_keys["core", "1"]
    lane.submit("a", lane.payment())
    del lane.setup.client_keys["core", "1"]
    lane.settle()
    lane.setup.client_keys["core", "1"] = key
    result = work(lane, Redrive)
    assert "parked again, as order_id_reused" in result["reason"]
    assert [each.id for each in lane.parked()] == [result["parked_id"]]


@pytest.mark.parametrize("message", ["pacs.002", "admi.002"])
def test_a_redrive_is_refused_if_what_it_is_about_is_still_unknown(lane, message):
    if message == "pacs.002":
        lane.status(lane.mint("E"), "ACCC")
    else:
        lane.refuse(lane.mint("M", ISPB))
    lane.advance(6 * MINUTE)
    causes = lane.causes()
    assert work(lane, Redrive)["state"] == "refused"
    assert lane.causes() == causes


# What a fault in a stage has parked.


@contextmanager
def failing_once(lane, stage, kind):
    handle = lane.processor.handlers[stage]

    def fail(key, record):
        if isinstance(record, kind):
            lane.processor.handlers[stage] = handle
            raise RuntimeError
        handle(key, record)

    lane.processor.handlers[stage] = fail
    yield
    assert lane.causes() == ["error"]


def only_a_redrive_empties_the_queue(lane):
    assert "redrive it" in work(lane, Dismiss, "x")["reason"]
    assert work(lane, Redrive)["state"] == "done"


def test_what_a_position_is_owed_cannot_be_dismissed(lane):
    with failing_once(lane, topics.treasury, Booked):
        lane.credited(amount_cents=1000, receiver_ispb=INDIRECT)
    only_a_redrive_empties_the_queue(lane)
    name = lane.order("a", lane.payment(amount_cents=1000, payer_ispb=INDIRECT))
    with failing_once(lane, topics.treasury, GiveBack):
        lane.status(name, "RJCT", "AC03")
    only_a_redrive_empties_the_queue(lane)
    assert [each["balance_cents"] for each in lane.read("positions")] == [1000, 0, 1000]


def test_a_partitions_copy_of_the_controls_cannot_be_dismissed(lane):
    with failing_once(lane, topics.operations, LaneState):
        lane.command(Stop("a theft"))
    only_a_redrive_empties_the_queue(lane)
    for number in range(12):
        lane.order(str(number))
    assert lane.sent("pacs") == []


def test_an_incoming_pix_cannot_be_dismissed(lane):
    with failing_once(lane, topics.operations, Received):
        lane.receive(lane.incoming())
    only_a_redrive_empties_the_queue(lane)
    assert lane.answers() == [("ACSP", None)]


def test_the_verdict_on_one_member_of_a_batch_cannot_be_dismissed(lane):
    with failing_once(lane, topics.operations, Screened):
        for name in "ab":
            lane.order(name, lane.payment(**ACCOUNT), context=Context(batch_id="b", batch_size=2))
    only_a_redrive_empties_the_queue(lane)
    assert sum(len(message.operation_keys) for message in lane.sent("pacs.008")) == 2


def test_a_scheduled_member_that_goes_stale_fails_its_batch(lane):
    context = Context(batch_id="b", batch_size=2, send_at=lane.now + 5 * HOUR)
    lane.order("a", lane.payment(priority="PAGAGD", **ACCOUNT), context=context)
    name = lane.mint("E", ISPB)
    handle = lane.processor.handlers[topics.operations]
    lane.processor.handlers[topics.operations] = lambda key, record: (
        None if key == name and isinstance(record, Held) else handle(key, record)
    )
    lane.order("b", lane.payment(priority="PAGAGD", end_to_end_id=name, **ACCOUNT), context=context)
    lane.advance(6 * HOUR)
    assert sorted(each["cause"] for each in lane.read("rejected")) == ["batch", "stale"]
