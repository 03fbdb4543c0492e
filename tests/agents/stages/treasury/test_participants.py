"""Indirect participants, the directory, and the messages that move no money."""

from functools import partial

import pytest

from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.actions import (
    AdjustParticipant,
    FundParticipant,
    RegisterParticipant,
    RemoveParticipant,
    RequestLiquidity,
    UpdateContacts,
)
from cabine.agents.contracts.records import GiveBack
from cabine.pix import documents, participants
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND
from cabine.sandbox import people
from cabine.schemas import contract, orders
from cabine.spi import envelope
from cabine.spi.messages import admi004, camt014, camt025, pain013, pain014, reda016, reda017, reda041
from cabine.spi.signature import Signer
from cabine.streams.topic import Output
from tests.harness import INDIRECT, ISPB, MemoryLane, issued

NEW = "12345678"


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return MemoryLane(request.param, policy={"has_secondary": True})


def standing(lane):
    return lane.views("participant")[NEW]["standing"]


def answer(lane, name, status, **fields):
    request_id = lane.sent(name)[-1].message_id
    lane.from_spi(reda016.TYPE, partial(reda016.PartyStatus, request_id=request_id, status=status, **fields))


def register(lane):
    lane.by_two(RegisterParticipant(NEW, documents.with_check_digits(NEW + "0001")))


def last_status(lane, order_id, **changes):
    lane.order(order_id, lane.payment(**changes))
    last = lane.read("events", order_id=order_id)[-1]
    return last["cause"] or last["status"]


def test_a_participant_pays_only_between_its_registration_and_its_removal(lane):
    register(lane)
    lane.refuse(lane.sent("reda.014")[-1].message_id)
    assert standing(lane) == "unregistered"
    register(lane)
    answer(lane, "reda.014", "QUED")
    assert (standing(lane), last_status(lane, "early", payer_ispb=NEW)) == ("queued", "invalid_order")
    answer(lane, "reda.014", "COMP")
    lane.by_two(FundParticipant(NEW, 1000_00))
    assert (standing(lane), last_status(lane, "in time", payer_ispb=NEW)) == ("active", "queued")
    lane.from_spi(reda017.TYPE, partial(reda017.Deadline, ispb=NEW, deadline_at=lane.now + HOUR))
    assert lane.views("participant")[NEW]["deadline_at"] == lane.now + HOUR
    lane.by_two(RemoveParticipant(NEW))
    answer(lane, "reda.031", "COMP")
    assert (standing(lane), last_status(lane, "late", payer_ispb=NEW)) == ("removed", "invalid_order")


def activate(lane):
    register(lane)
    answer(lane, "reda.014", "COMP")
    lane.by_two(FundParticipant(NEW, 100))


@pytest.mark.parametrize(("first_answer", "waits_ms"), [(None, HOUR), ("QUED", 25 * HOUR)])
def test_a_registration_with_no_answer_alerts_can_be_made_again_and_takes_a_late_answer(lane, first_answer, waits_ms):
    register(lane)
    if first_answer:
        answer(lane, "reda.014", first_answer)
    lane.advance(waits_ms - SECOND)
    assert "participant_unanswered" not in lane.alerts()
    lane.advance(SECOND)
    assert (standing(lane), lane.alerts()[-1]) == ("unregistered", "participant_unanswered")
    register(lane)
    lane.advance(HOUR)
    answer(lane, "reda.014", "COMP")
    assert (standing(lane), len(lane.sent("reda.014"))) == ("active", 2)


@pytest.mark.parametrize("late_answer", [{"status": "COMP"}, {"status": "REJT", "reason": "IND3"}], ids=str)
def test_a_removal_with_no_answer_alerts_and_leaves_the_participant_unable_to_pay(lane, late_answer):
    activate(lane)
    lane.by_two(RemoveParticipant(NEW))
    lane.advance(HOUR)
    assert (standing(lane), lane.alerts()[-1]) == ("active", "participant_unanswered")
    assert last_status(lane, "a", payer_ispb=NEW, amount_cents=1) == "suspended"
    answer(lane, "reda.031", **late_answer)
    assert standing(lane) == "removed"


@pytest.mark.parametrize("second_answer", [{"status": "REJT", "reason": "IND2"}, {"status": "COMP"}], ids=str)
def test_a_late_success_counts_though_the_request_has_been_made_again(lane, second_answer):
    register(lane)
    lane.advance(HOUR)
    register(lane)
    first_id = lane.sent("reda.014")[0].message_id
    lane.from_spi(reda016.TYPE, partial(reda016.PartyStatus, request_id=first_id, status="COMP"))
    answer(lane, "reda.014", **second_answer)
    assert standing(lane) == "active"


def test_a_wait_that_was_stored_with_no_timer_gets_one_when_a_worker_starts(lane, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(participants, "WAITS_MS", {})
        register(lane)
        lane.advance(DAY)
    assert standing(lane) == "registering"
    lane.restart()
    lane.advance(HOUR)
    assert standing(lane) == "unregistered"


def test_the_participant_that_the_spi_names_is_the_one_that_is_registered(lane):
    register(lane)
    answer(lane, "reda.014", "COMP", ispb="87654321", settler_ispb=ISPB)
    named = lane.views("participant")["87654321"]
    assert (standing(lane), named["standing"], named["suspended"]) == ("unregistered", "active", True)


@pytest.mark.parametrize("removed", [False, True])
def test_the_funds_of_a_participant_that_was_refused_or_removed_can_be_withdrawn(lane, removed):
    if removed:
        activate(lane)
        lane.by_two(RemoveParticipant(NEW))
        answer(lane, "reda.031", "COMP")
    register(lane)
    lane.by_two(FundParticipant(NEW, 100))
    answer(lane, "reda.014", "REJT", reason="IND2")
    assert lane.by_two(FundParticipant(NEW, 1))["state"] == "refused"
    assert lane.by_two(FundParticipant(NEW, 200 if removed else 100, withdrawal=True))["balance_cents"] == 0


def test_a_position_and_a_cap_hold_to_the_centavo_and_a_failure_gives_both_back(lane):
    lane.by_two(FundParticipant(INDIRECT, 100_00))
    lane.by_two(AdjustParticipant(INDIRECT, False, 80_00))
    pay = partial(last_status, lane, payer_ispb=INDIRECT)
    assert [pay("a", amount_cents=80_00), pay("b", amount_cents=1)] == ["queued", "position"]
    for _ in range(2):
        lane.status(lane.read("events", order_id="a")[0]["operation_id"], "RJCT", "AC03")
    lane.by_two(AdjustParticipant(INDIRECT, False))
    assert [pay("c", amount_cents=100_01), pay("d", amount_cents=100_00)] == ["position", "queued"]
    lane.credited(receiver_ispb=INDIRECT, amount_cents=5)
    assert [each["balance_cents"] for each in lane.read("positions")] == [100_00, 20_00, 100_00, 0, 5]
    assert lane.by_two(FundParticipant(INDIRECT, 6, withdrawal=True))["state"] == "refused"


def test_the_requests_to_the_register_pass_their_xsds(lane, catalog):
    register(lane)
    lane.by_two(RemoveParticipant(INDIRECT))
    phone, email = "+55-6100000000", "pix@example.com"
    director = {"director_name": "Diretor", "director_cpf": "12345678909", "director_phone": phone}
    lane.by_two(UpdateContacts(phone=phone, email=email, director_email=email, keyword="chave123", **director))
    assert len(lane.sent("reda")) == 3
    for message in lane.sent("reda"):
        catalog.validate(envelope.read(Signer(*issued(ISPB)).sign(message.unsigned)))


def test_the_directory_keeps_the_latest_news_and_a_notice_is_audited(lane, example):
    member = envelope.read(next(example("pibr.001_msg.xml").parents[2].rglob("camt.014*.xml")).read_bytes()).body()
    lane.from_spi(camt014.TYPE, lambda *head: member)
    lane.advance(SECOND)
    changes = [reda041.Change("NOME", member.legal_name, "Novo Nome")]
    lane.from_spi(reda041.TYPE, partial(reda041.Changes, ispb=member.ispb, changes=changes))
    lane.from_spi(admi004.TYPE, lambda *head: admi004.Notice("Manutenção"))
    shown = lane.views("member")[member.ispb]
    assert (shown["legal_name"], shown["cnpj"]) == ("Novo Nome", member.cnpj)
    assert (lane.alerts(), [each["action"] for each in lane.read("audit")]) == (["spi_notice"], ["notice"])


def write(lane, topic, client, record):
    value = contract(topic.name).encode(record | {"lane": ISPB, "client_id": client})
    headers = orders.sign(value, client, "1", lane.setup.client_keys[client, "1"])
    lane.write(Output(lane.lane.name(topic), value, b"", 0, headers))
    lane.settle()


def instruct(lane, name, body, **fields):
    record = {"instruction_id": name, "issued_at": lane.now, "body": (f"cabine.{body}", fields)}
    write(lane, topics.instructions, "core", record)


def charge(**changes):
    return {
        "recurrence_id": f"RR{ISPB}2027010100000000001",
        "transaction_id": "a" * 26,
        "amount_cents": 99_90,
        "due_date": "2027-02-01",
        "payer_document": "00000000191",
        "payer_ispb": people.OTHER_BANK,
        "receiver_ispb": ISPB,
        "receiver_document": documents.with_check_digits("123456780001"),
        "receiver_account": "1",
    } | changes


def states(lane):
    return [(each["state"], each["message"], each["instruction_id"]) for each in lane.read("notices")]


def test_an_instruction_is_sent_once_and_its_answer_is_matched_and_told_once(lane):
    for _ in range(2):
        instruct(lane, "a", "Charge", **charge())
    instruct(lane, "b", "Charge", **charge(receiver_ispb=people.OTHER_BANK))
    instruct(lane, "a", "Charge", **charge(amount_cents=1))
    [[sent]] = [body.transactions for body in lane.bodies("pain.013")]
    fields = {name: getattr(sent, name) for name in ("transaction_id", "end_to_end_id", "receiver_ispb")}
    reply = pain014.ChargeAnswer(status="ACSP", decided_at=lane.now, receiver_document=sent.receiver_document, **fields)
    for _ in range(2):
        lane.from_spi(pain014.TYPE, partial(pain014.ChargeAnswers, transactions=[reply]))
    lane.advance(3 * HOUR)
    assert states(lane) == [("queued", "pain.013", "a"), ("refused", "pain.013", "b"), ("received", "pain.014", "a")]
    assert (lane.causes(), lane.alerts()) == (["order_id_reused"], ["parked"])


def test_a_request_that_the_core_leaves_unanswered_alerts_before_its_deadline(lane):
    theirs = pain013.Charge(**charge(end_to_end_id=lane.mint("E"), payer_ispb=ISPB, receiver_ispb=people.OTHER_BANK))
    lane.from_spi(pain013.TYPE, partial(pain013.Charges, transactions=[theirs]))
    lane.advance(89 * MINUTE)
    assert (states(lane), lane.alerts()) == ([("received", "pain.013", None)], [])
    lane.advance(2 * MINUTE)
    assert lane.alerts() == ["deadline_near"]


def test_a_book_transfer_is_reported_moves_the_position_and_has_its_receipt_watched(lane):
    fields = people.payment(lane.random, payer_ispb=ISPB, receiver_ispb=INDIRECT, amount_cents=7)
    del fields["payer_name"], fields["description"]
    instruct(lane, "with no id", "BookTransfer", settled_at=lane.now, **fields)
    fields |= {"settled_at": lane.now, "end_to_end_id": lane.mint("E", ISPB)}
    instruct(lane, "a", "BookTransfer", **fields)
    [report] = lane.bodies("trck.002")
    lane.advance(299 * SECOND)
    receipt = camt025.Receipt(report.message_id, report.transactions[0].end_to_end_id, "RJCT", "DT02")
    lane.from_spi(camt025.TYPE, partial(camt025.Receipts, transactions=[receipt]))
    assert lane.alerts() == ["deadline_near", "report_refused"]
    instruct(lane, "again", "BookTransfer", **fields)
    assert len(lane.sent("trck.002")) == 2
    assert [each["balance_cents"] for each in lane.read("positions")] == [7]


def test_only_the_gateway_answers_a_liquidity_request_and_only_its_first_answer_counts():
    lane = MemoryLane(3, setup={"str_gateway": "other"})
    number = lane.by_two(RequestLiquidity("LPI0001", 500_00))["control_number"]
    lane.advance(5 * MINUTE)
    assert lane.alerts() == ["approval_needed", "liquidity_unanswered"]
    reply = {"control_number": number, "str_number": "STR1", "situation": "", "at": lane.now}
    for client, settled in (("core", True), ("other", True), ("other", True), ("other", False)):
        write(lane, topics.str_replies, client, reply | {"settled": settled})
    lane.order("by the gateway", client="other")
    assert [(each["reference"], each["amount_cents"]) for each in lane.read("positions")] == [("STR1", 500_00)]
    assert lane.causes() == ["unauthenticated", "unknown_operation", "unauthenticated"]


def test_a_give_back_that_overtakes_its_order_leaves_the_position_whole(lane):
    lane.by_two(FundParticipant(INDIRECT, 1000))
    payment = lane.payment(amount_cents=100, payer_ispb=INDIRECT, end_to_end_id=lane.mint("E", ISPB))
    lane.publish(topics.treasury, keys.treasury_key(payment.end_to_end_id), GiveBack(lane.now))
    lane.settle()
    lane.order("overtaken", payment)
    assert [each["balance_cents"] for each in lane.read("positions")] == [1000]
