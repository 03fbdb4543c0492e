"""An instruction is held to the rules of the payment that it reports, or that it leads to."""

from datetime import datetime
from functools import partial

import pytest

from cabine.pix import ids
from cabine.pix.time import DAY, HOUR, from_datetime
from cabine.pix.transfers import Context
from cabine.sandbox import people
from cabine.spi.messages import pain013
from tests.agents.stages.treasury.test_participants import charge, instruct
from tests.harness import INDIRECT, ISPB, MemoryLane

NOW = from_datetime(datetime.fromisoformat("2027-01-27T10:00:00-03:00"))
DUE_DAY_STARTS_AT = from_datetime(datetime.fromisoformat("2027-02-01T00:00:00-03:00"))
WRONG_CPF = "12345678900"


def stamped(stamp):
    return f"E{ISPB}{stamp}00000000001"


def tax(name, category, amount_cents):
    return {"tax": name, "category": category, "amount_cents": amount_cents}


BOOK_TRANSFER = {
    "end_to_end_id": stamped("202701271300"),
    "amount_cents": 7,
    "settled_at": NOW,
    "payer_ispb": ISPB,
    "payer_document": "11111111111",
    "payer_account": "1",
    "receiver_ispb": INDIRECT,
    "receiver_document": "12ABC34501DE35",
    "receiver_account": "2",
}
MANDATE = {
    "recurrence_id": f"RR{ISPB}2027010100000000001",
    "frequency": "MNTH",
    "first_date": "2027-02-01",
    "receiver_name": "Academia",
    "receiver_document": "11222333000181",
    "receiver_ispb": ISPB,
    "payer_document": "12345678909",
    "payer_account": "1",
    "payer_ispb": people.OTHER_BANK,
    "contract": "42",
    "recurrence_created_at": NOW,
}
CANCELLER = {"sender_ispb": ISPB, "requester_document": "11222333000181", "reason": "SLCR"}
VALID = {
    "BookTransfer": BOOK_TRANSFER,
    "Charge": charge(),
    "MandateRequest": MANDATE | {"requested_at": NOW, "expires_at": NOW + DAY},
    "MandateAnswer": MANDATE | {"sender_ispb": ISPB, "accepted": False, "reason": "AP02"},
    "MandateCancellation": MANDATE | CANCELLER | {"cancelled_at": NOW},
    "ChargeCancellation": CANCELLER
    | {
        "recipient_ispb": people.OTHER_BANK,
        "transaction_id": "a" * 26,
        "end_to_end_id": stamped("202702011500"),
        "instant_kind": "DHSR",
        "requested_at": NOW,
    },
}


def given(body, **changes):
    """A lane that has handled the instruction, and its notice."""
    lane = MemoryLane(start=NOW, policy={"has_secondary": True})
    instruct(lane, "a", body, **VALID[body] | changes)
    [notice] = lane.read("notices")
    return lane, notice


@pytest.mark.parametrize(
    ("body", "changes", "field"),
    [
        ("BookTransfer", {"initiation_form": "DICT"}, "pix_key"),
        ("BookTransfer", {"pix_key": "a@example.com"}, "pix_key"),
        ("BookTransfer", {"initiation_form": "DICT", "pix_key": "not a key!!"}, "pix_key"),
        ("BookTransfer", {"amount_cents": 0}, "amount_cents"),
        ("BookTransfer", {"payer_document": WRONG_CPF}, "payer_document"),
        ("BookTransfer", {"receiver_document": "0" * 14}, "receiver_document"),
        ("BookTransfer", {"receiver_account_type": "SLRY"}, "receiver_account_type"),
        ("BookTransfer", {"end_to_end_id": stamped("202719011300")}, "end_to_end_id"),
        ("BookTransfer", {"return_id": "D" + stamped("202702301300")[1:]}, "return_id"),
        ("BookTransfer", {"settled_at": NOW + HOUR}, "settled_at"),
        ("Charge", {"amount_cents": 0}, "amount_cents"),
        ("Charge", {"payer_document": WRONG_CPF}, "payer_document"),
        ("Charge", {"debtor_name": "Filho", "debtor_document": WRONG_CPF}, "debtor_document"),
        ("Charge", {"transaction_id": "a" * 25}, "transaction_id"),
        (
            "Charge",
            {"tax_document": "N1", "taxes": [tax("CBSSPLIT", "INF", 99_90), tax("IBSSPLIT", "INF", 1)]},
            "taxes",
        ),
        ("Charge", {"due_date": "01/02/2027"}, "due_date"),
        ("Charge", {"end_to_end_id": stamped("202701271300")}, "end_to_end_id"),
        ("Charge", {"end_to_end_id": stamped("202701311500")}, "end_to_end_id"),
        ("Charge", {"end_to_end_id": stamped("202702021500")}, "end_to_end_id"),
        ("Charge", {"end_to_end_id": stamped("202719011500")}, "end_to_end_id"),
        ("Charge", {"end_to_end_id": stamped("202702091500"), "attempt": "NTAG"}, "end_to_end_id"),
        ("MandateRequest", {"amount_cents": 0}, "amount_cents"),
        ("MandateRequest", {"receiver_document": WRONG_CPF}, "receiver_document"),
        ("MandateRequest", {"last_date": "2027-01-31"}, "last_date"),
        ("MandateCancellation", {"requester_document": WRONG_CPF}, "requester_document"),
        ("ChargeCancellation", {"requester_document": WRONG_CPF}, "requester_document"),
    ],
    ids=ascii,
)
def test_an_instruction_that_breaks_a_rule_is_refused_without_quoting_it(body, changes, field):
    lane, notice = given(body, **changes)
    assert notice["state"] == "refused"
    assert notice["detail"].startswith(field)
    assert WRONG_CPF not in notice["detail"]
    assert "not a key" not in notice["detail"]
    assert lane.sent("") == []
    assert lane.read("positions") == []


@pytest.mark.parametrize(
    ("body", "changes"),
    [
        *((body, {}) for body in VALID),
        ("BookTransfer", {"initiation_form": "QRDN", "pix_key": "+5561988887777"}),
        ("BookTransfer", {"initiation_form": "AUTO"}),
        # The time in BCB's own example.
        ("Charge", {"end_to_end_id": stamped("202702011559")}),
        ("Charge", {"end_to_end_id": stamped("202702010000")}),
        ("Charge", {"end_to_end_id": stamped("202702020259")}),
        ("Charge", {"end_to_end_id": stamped("202702081500"), "attempt": "NTAG"}),
        ("Charge", {"tax_document": "N1", "taxes": [tax("CBSSPLIT", "INF", 99_90), tax("CBSSPLIT", "COR", 1)]}),
        # What repeats a recurrence's own faults must still go.
        ("MandateAnswer", {"payer_document": WRONG_CPF, "amount_cents": 0}),
        ("MandateCancellation", {"payer_document": WRONG_CPF}),
    ],
    ids=ascii,
)
def test_a_valid_instruction_is_queued(body, changes):
    _, notice = given(body, **changes)
    assert (notice["state"], notice["detail"]) == ("queued", None)


@pytest.mark.parametrize("execute_at", [None, NOW, DUE_DAY_STARTS_AT + 3 * DAY])
def test_a_charges_id_serves_from_the_first_minute_of_its_due_day_to_the_last(execute_at):
    _, notice = given("Charge", execute_at=execute_at)
    assert ids.time_of(notice["id"]) == DUE_DAY_STARTS_AT + 12 * HOUR


def test_a_retrys_id_carries_the_later_day_on_which_it_is_to_be_paid():
    _, notice = given("Charge", attempt="NTAG", execute_at=DUE_DAY_STARTS_AT + 3 * DAY + 23 * HOUR)
    assert notice["id"][9:21] == "202702041500"


@pytest.mark.parametrize("hour", [1, 7, 20])
def test_our_own_payer_side_pays_a_charge_on_its_due_day(hour):
    lane, notice = given("Charge")
    payment = lane.payment(
        end_to_end_id=notice["id"], transaction_id="a" * 26, initiation_form="AUTO", priority="PAGAGD"
    )
    send_at = DUE_DAY_STARTS_AT + hour * HOUR
    lane.order("pay", payment, context=Context(send_at=send_at))
    lane.advance(send_at + 60_000 - lane.now)
    assert [body.transactions[0].end_to_end_id for body in lane.bodies("pacs.008")] == [notice["id"]]


def test_another_participants_charge_reaches_the_core_whatever_our_rules_say():
    lane = MemoryLane(start=NOW, policy={"has_secondary": True})
    theirs = pain013.Charge(**charge(end_to_end_id=lane.mint("E"), payer_document=WRONG_CPF, amount_cents=0))
    lane.from_spi(pain013.TYPE, partial(pain013.Charges, transactions=[theirs]))
    assert [notice["state"] for notice in lane.read("notices")] == ["received"]


@pytest.mark.parametrize(
    ("body", "message", "sent_as"),
    [("BookTransfer", "trck.002", "0012"), ("MandateRequest", "pain.009", "0012"), ("MandateAnswer", "pain.012", "12")],
)
def test_a_branch_leaves_with_four_digits_unless_an_answer_repeats_it(body, message, sent_as):
    lane, _ = given(body, payer_branch="12")
    assert lane.bodies(message)[0].transactions[0].payer_branch == sent_as
