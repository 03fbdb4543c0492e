"""A Pix that comes in."""

import pytest
from msgspec.structs import replace

from cabine.agents.contracts import topics
from cabine.pix.facts import CreditChecked
from cabine.pix.time import MINUTE, SECOND
from cabine.spi.messages import pibr001
from tests.harness import MemoryLane


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return MemoryLane(request.param, checks_credits=True)


def verdict(lane, name, code):
    lane.publish(topics.operations, name, CreditChecked(code))
    lane.settle()


def test_a_customer_is_credited_only_on_settlement(lane):
    payment = lane.incoming()
    name = payment.end_to_end_id
    lane.receive(payment)
    [check] = lane.opened(topics.credit_checks)
    assert (check.request["receiver_account"], check.request["amount_cents"]) == (
        payment.receiver_account,
        payment.amount_cents,
    )
    assert lane.answers() == []
    verdict(lane, name, None)
    assert (lane.answers(), lane.outcomes()) == ([("ACSP", None)], [])
    lane.status(name, "ACCC")
    [settled] = lane.read("settled")
    assert (settled["direction"], settled["receiver_account"]) == ("incoming", payment.receiver_account)


def test_accepted_and_then_timed_out_is_no_credit(lane):
    payment = lane.incoming()
    lane.receive(payment)
    verdict(lane, payment.end_to_end_id, None)
    lane.status(payment.end_to_end_id, "RJCT", "AB03")
    assert lane.outcomes() == lane.outcomes(rejected_by="spi") == [("rejected", "AB03")]


def test_the_first_verdict_wins_and_our_refusal_is_final_at_once(lane):
    payment = lane.incoming()
    lane.receive(payment)
    for code in ("AC07", None):
        verdict(lane, payment.end_to_end_id, code)
    assert (lane.answers(), lane.outcomes(rejected_by="core")) == ([("RJCT", "AC07")], [("rejected", "AC07")])


def test_a_silent_core_means_ab09_at_the_deadline(lane):
    payment = lane.incoming()
    lane.receive(payment)
    lane.publish(topics.operations, payment.end_to_end_id, CreditChecked("AB09", silence="TimeoutError"))
    verdict(lane, payment.end_to_end_id, None)
    assert (lane.answers(), lane.outcomes(cause="core_silent")) == ([("RJCT", "AB09")], [("rejected", "AB09")])


def test_a_deadline_does_not_overtake_a_verdict_that_is_waiting(lane):
    payment = lane.incoming()
    lane.receive(payment)
    lane.publish(topics.operations, payment.end_to_end_id, CreditChecked(None))
    lane.now += MINUTE
    lane.settle()
    assert lane.answers() == [("ACSP", None)]


@pytest.mark.parametrize("code", [None, "AC03"])
def test_a_repeat_gets_the_first_answer_again_and_no_second_outcome(lane, code):
    payment = lane.incoming()
    data = lane.receive(payment)
    verdict(lane, payment.end_to_end_id, code)
    lane.status(payment.end_to_end_id, "RJCT" if code else "ACCC", code)
    lane.deliver(data)
    lane.settle()
    lane.receive(payment)
    assert lane.answers() == [("RJCT" if code else "ACSP", code)] * 3
    assert (len(lane.outcomes()), len(lane.log[topics.credit_checks]), lane.alerts()) == (1, 1, [])
    assert len(lane.read("archive", definition="pacs.008.spi.1.16")) == 2


def test_another_amount_under_a_known_id_is_parked(lane):
    payment = lane.incoming()
    lane.receive(payment)
    lane.receive(replace(payment, amount_cents=payment.amount_cents + 1))
    assert lane.causes() == ["id_reused"]


def test_a_status_that_overtakes_its_payment_waits_for_it(lane):
    payment = lane.incoming()
    lane.status(payment.end_to_end_id, "ACCC")
    lane.advance(MINUTE)
    assert lane.outcomes() == []
    lane.receive(payment)
    lane.advance(10 * MINUTE)
    assert (lane.outcomes(), lane.parked()) == ([("settled", None)], [])


def test_a_status_whose_payment_never_comes_is_parked(lane):
    lane.status(lane.mint("E"), "ACCC")
    lane.advance(5 * MINUTE - SECOND)
    assert lane.parked() == []
    lane.advance(SECOND)
    assert (lane.causes(), lane.alerts(), lane.outcomes()) == (["unknown_operation"], ["parked"], [])


def test_a_credit_for_a_participant_that_we_do_not_settle_for_is_refused():
    lane = MemoryLane()
    lane.receive(lane.incoming(receiver_ispb="11111111"))
    assert lane.answers() == [("RJCT", "AC03")]


def test_a_code_that_the_version_lacks_is_answered_as_a_plain_refusal():
    lane = MemoryLane(checks_credits=True, setup={"versions": {"pacs.002": "1.17"}})
    payment = lane.incoming()
    lane.receive(payment)
    verdict(lane, payment.end_to_end_id, "AG01")
    assert lane.answers() == [("RJCT", "DS04")]


def test_a_message_for_another_participant_is_parked(lane):
    lane.from_spi(pibr001.TYPE, lambda *head: pibr001.Echo(*head, "x"), recipient="11111111")
    assert (lane.causes(), lane.read("archive")) == (["misaddressed"], [])


def test_a_message_that_we_do_not_act_on_is_archived_and_parked(lane):
    lane.from_spi(pibr001.TYPE, lambda *head: pibr001.Echo(*head, "x"))
    assert (lane.causes(), len(lane.read("archive"))) == (["unsupported_message"], 1)


@pytest.mark.parametrize(
    ("changes", "age_s", "refused_after_s"),
    [({}, 0, 38), ({}, 20, 18), ({}, 300, 4), ({}, -300, 38), ({"priority": "PAGFRD"}, 300, 38)],
    ids=["new", "late", "from a slow clock", "from a fast clock", "PAGFRD"],
)
def test_a_credit_that_the_core_is_never_asked_about_waits_for_all_of_the_spis_time(
    lane, changes, age_s, refused_after_s
):
    lane.receive(lane.incoming(accepted_at=lane.now - age_s * SECOND, **changes))
    lane.advance((refused_after_s - 1) * SECOND)
    assert lane.answers() == []
    lane.advance(SECOND)
    assert lane.outcomes() == lane.outcomes(cause="out_of_time") == [("rejected", "AB09")]
    assert [(each["kind"], each["severity"]) for each in lane.read("alerts")] == [("credit_check_failing", "critical")]


def test_a_verdict_after_a_takeover_is_in_time(lane):
    payment = lane.incoming()
    lane.receive(payment)
    lane.advance(20 * SECOND)
    verdict(lane, payment.end_to_end_id, None)
    assert lane.answers() == [("ACSP", None)]


def test_the_receivers_time_starts_when_the_spi_made_the_message(lane):
    made_at = lane.now
    data = MemoryLane(start=made_at).receive(lane.incoming())
    lane.advance(3 * SECOND)
    lane.deliver(data)
    lane.settle()
    [event] = lane.read("events")
    assert (event["available_at"], event["received_at"]) == (made_at, made_at + 3 * SECOND)


@pytest.mark.parametrize(("late_s", "checks"), [(50, 1), (60, 0)])
def test_the_core_is_not_asked_about_a_credit_that_the_spi_has_surely_given_up(lane, late_s, checks):
    payment = lane.incoming()
    data = MemoryLane(start=lane.now).receive(payment)
    lane.advance(late_s * SECOND)
    lane.deliver(data)
    lane.settle()
    lane.status(payment.end_to_end_id, "RJCT", "AB03")
    assert len(lane.opened(topics.credit_checks)) == checks
    assert (lane.outcomes(), lane.answers(), lane.alerts()) == ([("rejected", "AB03")], [], [])
