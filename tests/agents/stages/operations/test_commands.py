"""Operators' commands, and what we ask the SPI outside an operation's own life."""

import pytest
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Ask, CheckBalance, Close, Confirm, Dismiss, Redrive, ResolveBreak, Withdraw
from cabine.pix import validation
from cabine.pix.time import DAY, HOUR, MINUTE
from tests.harness import ISPB, MemoryLane


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return MemoryLane(request.param)


def last_result(lane):
    return list(lane.views("command").values())[-1]


def dismiss(lane):
    [parked] = lane.parked()
    return lane.command(Dismiss(parked_id=parked.id, reason="not wanted"), parked=parked)


def test_a_command_is_obeyed_once_and_only_under_the_lanes_seal(lane):
    lane.command(CheckBalance())
    genuine = lane.last_command
    lane.write(genuine)
    lane.write(replace(genuine, value=genuine.value.replace(b"first", b"other")))
    lane.advance(2 * DAY)
    lane.write(genuine)
    lane.settle()
    assert (len(lane.sent("camt.060")), lane.causes()) == (1, ["broken_seal"])
    assert "too late" in last_result(lane)["reason"]
    assert [(each["actor"], each["action"], each["result"]) for each in lane.read("audit")] == [
        # The SPI never answered the first, and the second is the replay.
        ("first", "check-balance", "refused"),
        ("first", "check-balance", "refused"),
    ]


def test_a_proposal_can_be_withdrawn_and_lapses_in_a_day(lane):
    name = lane.order("a")
    lane.advance(13 * HOUR)
    first, second = (lane.command(Close(name, False, "x"), operation_key=name)["proposal_id"] for _ in range(2))
    lane.command(Withdraw(first), "second")
    assert list(lane.views("proposal")) == [second]
    lane.advance(DAY)
    assert [lane.command(Confirm(each), "second")["state"] for each in (first, second)] == ["refused"] * 2
    assert (lane.views("proposal"), lane.outcomes()) == ({}, [])


def test_dismissing_an_authentic_unsent_order_rejects_it(lane, monkeypatch):
    with monkeypatch.context() as bug:
        bug.setattr(validation, "completed", None)
        lane.order("a")
    assert dismiss(lane)["state"] == "done"
    assert (lane.parked(), lane.outcomes(order_id="a", cause="dismissed"), lane.sent("pacs")) == (
        [],
        [("rejected", None)],
        [],
    )


@pytest.mark.parametrize("second", [{}, {"key_id": "unknown"}], ids=["another body", "unauthenticated"])
def test_dismissing_what_only_borrows_an_order_id_publishes_nothing(lane, second):
    lane.order("a")
    lane.order("a", **second)
    dismiss(lane)
    assert (lane.parked(), lane.outcomes()) == ([], [])


def test_an_order_that_may_have_been_sent_cannot_be_dismissed(lane):
    lane.entry(name := lane.mint("E", ISPB), 100, "DBIT", "BOOK")
    lane.order("a", lane.payment(amount_cents=100, end_to_end_id=name))
    assert "only the SPI can end it" in dismiss(lane)["reason"]
    assert (lane.causes(), lane.outcomes()) == (["matches_orphan"], [])


def test_a_redrive_does_not_launder_a_forged_record(lane):
    lane.write(replace(lane.lane.output(topics.operations, "x", {}), headers=[]))
    lane.settle()
    [parked] = lane.parked()
    assert (lane.command(Redrive(parked_id=parked.id), parked=parked)["state"], lane.causes()) == (
        "refused",
        ["broken_seal"],
    )


def test_redriven_evidence_finds_the_payment_that_has_since_come(lane):
    payment = lane.incoming()
    lane.status(payment.end_to_end_id, "ACCC")
    lane.advance(6 * MINUTE)
    lane.receive(payment)
    [parked] = lane.parked()
    lane.command(Redrive(parked_id=parked.id), parked=parked)
    assert (lane.parked(), lane.outcomes()) == ([], [("settled", None)])


def test_a_break_stays_in_its_queue_until_it_is_resolved(lane):
    lane.status(name := lane.paid(), "RJCT", "AB03")
    assert list(lane.views("break")) == [name]
    lane.command(ResolveBreak(name, "corrected in the core"))
    assert (lane.views("break"), lane.outcomes()) == ({}, [("settled", None)])


def test_asking_now_reports_each_kind_of_answer_and_only_the_funnel_acts(lane):
    name, other = lane.order("a", lane.payment(amount_cents=100)), lane.order("b", lane.payment(amount_cents=100))
    lane.advance(5 * MINUTE)
    replies = {
        "not_found": lane.no_such_entry,
        "error": lambda: lane.entry(other, 100, "DBIT", "INFO"),
        "timed_out": lambda: lane.advance(2 * MINUTE),
        "found": lambda: lane.entry(name, 100, "DBIT", "BOOK"),
    }
    for answer, reply in replies.items():
        assert (lane.command(Ask(name)), lane.outcomes()) == (None, [])
        reply()
        assert last_result(lane)["answer"] == answer
    assert (last_result(lane)["status"], lane.outcomes(order_id="a")) == ("BOOK", [("settled", None)])
    assert lane.command(Ask("E" + "1" * 8 + "202719" + "0" * 17))["answer"] == "invalid_id"
