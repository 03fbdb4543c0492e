import pytest

from cabine.agents.contracts import topics
from cabine.pix.facts import CreditChecked
from cabine.pix.time import DAY, MINUTE, SECOND
from cabine.pix.transfers import Return
from cabine.sandbox.people import OTHER_BANK
from tests.harness import ISPB, MemoryLane

SAQUE = {"purpose": "OTHR", "cash_cents": 1000, "cash_agent_type": "AGTEC", "cash_facilitator_ispb": OTHER_BANK}


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return MemoryLane(request.param)


def returned_to_us(lane, payment, cents, payer_ispb=OTHER_BANK):
    transfer = Return(cents, payment, lane.mint("D"), payer_ispb, ISPB)
    lane.receive(transfer)
    return transfer


def returnable(lane, payment):
    event = lane.read("events", operation_id=payment)[-1]
    assert event["status"] == "settled"
    return event["returnable_cents"]


def test_a_return_goes_out_with_the_parties_reversed_and_its_payment_stays_settled(lane):
    payment = lane.credited(amount_cents=1000, payer_account="111", receiver_account="222")
    name = lane.order("r", Return(300, payment, return_reason="BE08"))
    assert [body.transactions for body in lane.bodies("pacs.004")] == [
        [Return(300, payment, name, ISPB, OTHER_BANK, "BE08")]
    ]
    lane.status(name, "ACSC", payment=payment)
    [settled] = lane.read("settled", kind="return")
    assert (settled["operation_id"], settled["end_to_end_id"], settled["direction"]) == (name, payment, "outgoing")
    assert (settled["payer_account"], settled["receiver_account"]) == ("222", "111")
    assert (returnable(lane, payment), len(lane.read("settled", kind="payment"))) == (700, 1)


def test_returns_are_capped_with_pending_ones_counted_and_failed_ones_given_back(lane):
    payment = lane.credited(amount_cents=1000)
    first = lane.order("first", Return(600, payment))
    lane.order("too much", Return(401, payment))
    lane.order("the rest", Return(400, payment))
    assert (lane.outcomes(kind="return"), returnable(lane, payment)) == ([("rejected", "AM09")], 0)
    for _ in range(2):
        lane.status(first, "RJCT", "AC07", payment=payment)
    assert returnable(lane, payment) == 600


def test_only_a_settled_payment_that_we_received_can_be_returned(lane):
    lane.receive(unsettled := lane.incoming())
    for number, name in enumerate([lane.mint("E"), unsettled.end_to_end_id, lane.paid()]):
        lane.order(str(number), Return(1, name))
    assert (lane.outcomes(kind="return"), lane.sent("pacs.004")) == ([("rejected", "DS04")] * 3, [])


def test_a_return_cannot_be_returned(lane):
    transfer = returned_to_us(lane, payment := lane.paid(), 1)
    lane.status(transfer.return_id, "ACCC", payment=payment)
    lane.order("r", Return(1, transfer.return_id))
    assert lane.outcomes(order_id="r") == [("rejected", "AG13")]


def test_the_window_is_90_days_except_for_cash(lane):
    payment, saque = lane.credited(), lane.credited(amount_cents=1000, **SAQUE)
    lane.advance(90 * DAY)
    lane.order("in time", Return(1, payment))
    lane.order("not cash", Return(1, payment, return_reason="SL02"))
    lane.advance(1)
    lane.order("late", Return(1, payment))
    lane.order("cash", Return(1, saque, return_reason="SL02"))
    assert sorted((each["order_id"], each["code"]) for each in lane.read("rejected")) == [
        ("late", "DT05"),
        ("not cash", "SL02"),
    ]


def test_an_incoming_return_passes_the_credit_check_and_is_credited_once():
    lane = MemoryLane(checks_credits=True)
    payment = lane.paid(amount_cents=1000, payer_account="111")
    transfer = returned_to_us(lane, payment, 600)
    [check] = lane.opened(topics.credit_checks)
    assert (check.request["kind"], check.request["receiver_account"]) == ("return", "111")
    returned_to_us(lane, payment, 600)
    lane.publish(topics.operations, f"{payment}/{transfer.return_id}", CreditChecked(None))
    lane.status(transfer.return_id, "ACCC", payment=payment)
    lane.receive(transfer)
    assert lane.answers() == [("RJCT", "AM09"), ("ACSP", None), ("ACSP", None)]
    assert (lane.outcomes(kind="return"), returnable(lane, payment)) == ([("settled", None), ("rejected", "AM09")], 400)


def test_a_return_from_a_bank_that_we_did_not_pay_is_refused(lane):
    returned_to_us(lane, lane.paid(), 1, payer_ispb="11111111")
    assert lane.answers() == [("RJCT", "DS04")]


@pytest.mark.parametrize(("status", "answer"), [(("ACSC",), ("ACSP", None)), (("RJCT", "AB03"), ("RJCT", "DS04"))])
def test_a_return_that_overtakes_its_payments_outcome_waits_for_it(lane, status, answer):
    payment = lane.order("a")
    returned_to_us(lane, payment, 1)
    assert (lane.answers(), len(lane.sent("camt.060"))) == ([], 1)
    lane.status(payment, *status)
    assert lane.answers() == [answer]


def test_a_return_whose_payment_never_shows_gets_rjct_and_an_outcome(lane):
    returned_to_us(lane, lane.mint("E"), 1)
    lane.advance(5 * SECOND)
    assert (lane.answers(), lane.outcomes(), lane.parked()) == ([("RJCT", "DS04")], [("rejected", "DS04")], [])


def test_a_stuck_return_is_asked_about_by_its_own_id(lane):
    name = lane.order("r", Return(1, payment := lane.credited()))
    lane.advance(50 * MINUTE)
    assert [question.operation_id for question in lane.bodies("camt.060")] == [name]
    lane.entry(payment, 1, "DBIT", "BOOK", source="PACS.004", instruction_id=name)
    assert lane.outcomes(kind="return") == [("settled", None)]
