"""What ends an operation, what does not, and when we ask."""

import pytest

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Close, Confirm, ReleaseOrphan
from cabine.pix import lifecycle
from cabine.pix.facts import Taken
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND
from tests.harness import ISPB, MemoryLane


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return MemoryLane(request.param)


def asked(lane):
    return [question.operation_id for question in lane.bodies("camt.060")]


def stuck(lane, **changes):
    name = lane.order("a", lane.payment(amount_cents=100, **changes))
    lane.advance(50 * MINUTE)
    return name


@pytest.mark.parametrize("direction", ["outgoing", "incoming"])
def test_no_query_at_49_59_and_one_at_50_00(lane, direction):
    if direction == "outgoing":
        name = lane.order("a")
    else:
        lane.receive(payment := lane.incoming())
        name = payment.end_to_end_id
    lane.advance(49 * MINUTE + 59 * SECOND)
    lane.restart()
    assert asked(lane) == []
    lane.advance(SECOND)
    [question] = lane.bodies("camt.060")
    assert (question.operation_id, question.owner_ispb, question.wanted) == (name, ISPB, "camt.054")


def test_stuck_after_can_differ_by_priority():
    lane = MemoryLane(policy={"stuck_after_ms_by_priority": {"PAGPRI": 90 * SECOND}})
    name = lane.order("a")
    lane.order("b", lane.payment(priority="PAGFRD"))
    lane.advance(90 * SECOND)
    assert asked(lane) == [name]


def test_no_clock_or_send_error_rejects_a_sent_order(lane):
    name = lane.order("a")
    for result in ("failed", "gave_up"):
        lane.report(lane.sent("pacs.008")[0], result)
    lane.advance(2 * DAY)
    assert lane.outcomes() == []
    assert lane.read("events", event="send_failed")[0]["status_class"] == "intermediate_error"
    lane.status(name, "ACSC")
    assert lane.outcomes() == [("settled", None)]


def test_queries_back_off_are_never_doubled_and_are_each_tracked(lane):
    name = stuck(lane)
    lane.refuse(lane.sent("pacs.008")[0].message_id)
    lane.advance(30 * MINUTE - SECOND)
    assert len(asked(lane)) == 1
    lane.advance(SECOND)
    lane.report(lane.sent("camt.060")[1], "gave_up")
    for wait_ms, count in ((2 * MINUTE, 3), (4 * MINUTE, 4), (8 * MINUTE, 5)):
        lane.advance(wait_ms - SECOND)
        assert len(asked(lane)) == count - 1
        lane.advance(SECOND)
        assert len(asked(lane)) == count
        lane.entry(name, 100, "DBIT", "INFO")
    notes = [event for event in lane.read("events") if event["event"].startswith("query_")]
    states = ["timed_out", "failed_to_send", "answered", "answered", "answered"]
    assert [event["event"] for event in notes] == [f"query_{step}" for state in states for step in ("sent", state)]
    assert all(event["status"] == event["previous_status"] for event in notes)


def test_many_stuck_operations_are_asked_about_within_the_budget(request):
    lane = MemoryLane(stuck_after_ms=MINUTE)
    for number in range(request.config.getoption("--stuck")):
        lane.submit(str(number), lane.payment())
    lane.advance(MINUTE + 10 * SECOND)
    assert 450 <= len(lane.log[topics.general_outbox]) <= 550

    payments = len(lane.log[topics.payments_outbox])
    lane.submit("live", lane.payment())
    lane.transact(lane.waiting())
    assert len(lane.log[topics.payments_outbox]) == payments + 1
    [live] = lane.lane.open(topics.payments_outbox, lane.log[topics.payments_outbox][-1]).operation_keys
    lane.status(live, "RJCT", "ED05")
    lane.advance(SECOND)
    assert live in asked(lane)


@pytest.mark.parametrize(
    ("status", "code", "outcomes"),
    [
        ("BOOK", None, [("settled", None)]),
        ("BOOK", "AB03", [("settled", None)]),
        ("INFO", "AC03", [("rejected", "AC03")]),
        ("INFO", "ZZ99", [("rejected", "ZZ99")]),
        ("INFO", None, []),
        ("PDNG", "AC03", []),
    ],
)
def test_what_a_camt_054_decides(lane, status, code, outcomes):
    lane.entry(stuck(lane), 100, "DBIT", status, code=code)
    assert lane.outcomes() == outcomes
    assert all((each["settled_at"], each["accounting_date"]) == (lane.now, 20823) for each in lane.read("settled"))
    lane.advance(HOUR)
    assert (len(asked(lane)) == 1) == bool(outcomes)


@pytest.mark.parametrize(("cents", "side"), [(101, "DBIT"), (100, "CRDT")])
def test_a_camt_054_of_another_amount_or_direction_is_a_break(lane, cents, side):
    lane.entry(stuck(lane), cents, side, "BOOK")
    assert (lane.outcomes(), lane.alerts().count("reconciliation_break")) == ([], 1)


def test_an_lpi_deposit_credits_no_customer(lane):
    lane.receive(payment := lane.incoming())
    for name in (payment.end_to_end_id, lane.mint("E")):
        lane.entry(name, payment.amount_cents, "CRDT", "BOOK", source="LPI0001")
    assert (lane.outcomes(), lane.alerts()) == ([], [])


def test_whichever_evidence_comes_second_is_a_no_op(lane):
    name = stuck(lane)
    lane.status(name, "ACSC")
    settled = lane.read("settled")
    lane.advance(SECOND)
    lane.entry(name, 100, "DBIT", "BOOK")
    assert lane.read("settled") == settled
    assert {event["settled_at"] for event in lane.read("events", status="settled")} == {settled[0]["settled_at"]}
    assert "reconciliation_break" not in lane.alerts()


@pytest.mark.parametrize(("first", "second"), [(("ACSC",), ("RJCT", "AB03")), (("RJCT", "AB03"), ("ACSC",))])
def test_final_is_final_and_a_contradiction_is_a_break(lane, first, second):
    name = lane.order("a")
    lane.status(name, *first)
    outcomes = lane.outcomes()
    lane.status(name, *second)
    assert (lane.outcomes(), lane.alerts(), lane.history(name)[-1]) == (
        outcomes,
        ["reconciliation_break"],
        "contradicted",
    )


@pytest.mark.parametrize("code", ["AB11", "DT02", "FF08", "ED05", "CH16", "DS0G", "ZZ99", None])
@pytest.mark.parametrize("truth", ["BOOK", "INFO"])
def test_a_rejection_that_may_concern_only_a_copy_is_confirmed_first(lane, code, truth):
    name = lane.order("a", lane.payment(amount_cents=100))
    lane.status(name, "RJCT", code)
    assert (lane.outcomes(), asked(lane)) == ([], [name])
    lane.entry(name, 100, "DBIT", truth, code="ED05" if truth == "INFO" else None)
    assert lane.outcomes() == [("settled", None) if truth == "BOOK" else ("rejected", "ED05")]


@pytest.mark.parametrize(("code", "by"), [("AM04", "spi"), ("AB03", "spi"), ("AC03", "receiver")])
def test_other_rejections_are_final_at_once(lane, code, by):
    lane.status(lane.order("a"), "RJCT", code)
    assert (lane.outcomes(rejected_by=by), asked(lane)) == ([("rejected", code)], [])


def test_no_such_entry_closes_it_and_the_querying_stops(lane):
    stuck(lane)
    lane.no_such_entry("NAO  EXISTE lancamento com o identificador da operacao solicitado.")
    lane.advance(DAY)
    assert (lane.outcomes(cause="not_found", rejected_by="spi"), len(asked(lane))) == ([("rejected", None)], 1)
    assert "message_refused" not in lane.alerts()


def test_no_such_entry_closes_nothing_if_it_was_asked_too_early():
    lane = MemoryLane(stuck_after_ms=69 * SECOND)
    lane.order("a")
    lane.advance(5 * MINUTE)
    lane.no_such_entry()
    assert (lane.outcomes(), len(asked(lane))) == ([], 2)
    lane.no_such_entry()
    assert lane.outcomes() == [("rejected", None)]


def test_no_such_entry_about_anything_but_our_query_closes_nothing(lane):
    stuck(lane)
    lane.refuse(lane.sent("pacs.008")[0].message_id, lane.setup.no_such_entry[0])
    lane.no_such_entry("Erro no processamento")
    assert lane.outcomes() == []


def test_a_camt_054_wins_over_no_such_entry(lane):
    lane.entry(stuck(lane), 100, "DBIT", "INFO")
    lane.no_such_entry()
    assert lane.outcomes() == []


def test_once_the_sender_gives_up_we_ask_as_soon_as_the_answer_can_be_final(lane):
    lane.order("a")
    lane.advance(30 * SECOND)
    lane.report(lane.sent("pacs.008")[0], "gave_up")
    lane.advance(40 * SECOND - 1)
    assert asked(lane) == []
    lane.advance(1)
    lane.no_such_entry()
    assert lane.outcomes() == [("rejected", None)]


@pytest.mark.parametrize("wakes", [True, False])
def test_a_link_that_may_still_post_holds_off_no_such_entry(lane, wakes):
    name = lane.order("a", lane.payment(priority="PAGFRD"))
    [message] = lane.sent("pacs.008")
    for taker in ("paused", "successor"):
        lane.publish(topics.operations, name, Taken(taker))
    lane.report(message, "gave_up", taker="successor")
    started_at = lane.now
    while not lane.outcomes():
        lane.advance(10 * MINUTE)
        if wakes and lane.now == started_at + 2 * HOUR:
            lane.report(message, "gave_up", taker="paused")
        if asked(lane):
            lane.no_such_entry()
    assert lane.now - started_at == (2 if wakes else 12) * HOUR + 10 * MINUTE


@pytest.mark.parametrize("by", ["MsgId", "PI-ResourceId, known first", "PI-ResourceId, known later"])
def test_another_admi_002_alerts_and_queries_every_transaction_of_the_message(by):
    lane = MemoryLane()
    for number in range(3):
        lane.submit(str(number), lane.payment())
    lane.settle()
    [message] = lane.sent("pacs.008")
    if by.endswith("first"):
        lane.report(message, resource_id="a+b/c")
    lane.refuse(message.message_id if by == "MsgId" else "Ra+b/c")
    if by.endswith("later"):
        lane.report(message, resource_id="a+b/c")
    lane.advance(10 * SECOND)
    assert (sorted(asked(lane)), lane.alerts(), lane.outcomes()) == (
        sorted(message.operation_keys),
        ["message_refused"],
        [],
    )


def test_an_admi_002_about_nothing_of_ours_is_parked(lane):
    lane.refuse("Runknown")
    lane.advance(5 * MINUTE)
    assert lane.causes() == ["unknown_message"]


def test_an_orphan_reaches_settled_only_when_two_operators_release_it(lane):
    payment = lane.incoming()
    name = payment.end_to_end_id
    for _ in range(2):
        lane.entry(name, payment.amount_cents, "CRDT", "BOOK")
    lane.receive(payment)
    lane.status(name, "ACCC")
    proposal = lane.command(ReleaseOrphan(name, "line 7"), operation_key=name)["proposal_id"]
    assert lane.command(Confirm(proposal))["reason"] == "whoever proposed it cannot confirm it"
    assert "takes the role `approve`" in lane.command(Confirm(proposal), "second", ["operate"])["reason"]
    assert (lane.outcomes(), lane.alerts(), list(lane.views("proposal"))) == (
        [],
        ["orphan", "approval_needed"],
        [proposal],
    )
    assert lane.command(Confirm(proposal), "second")["status"] == "settled"
    assert (lane.command(Confirm(proposal), "third")["state"], lane.views("proposal")) == ("refused", {})
    assert [(each["amount_cents"], each["accounting_date"]) for each in lane.read("settled")] == [
        (payment.amount_cents, 20823)
    ]


def test_with_no_answer_ever_two_operators_may_close_it_after_twelve_hours(lane):
    name = lane.order("a")
    lane.advance(12 * HOUR)
    close = Close(name, False, "not in the statement of 2027-01-04")
    assert "may still settle" in lane.by_two(close, operation_key=name)["reason"]
    lane.advance(MINUTE)
    assert "accounting date" in lane.by_two(Close(name, True, "line 7"), operation_key=name)["reason"]
    assert lane.outcomes() == []
    lane.by_two(close, operation_key=name)
    assert lane.outcomes(rejected_by="operators") == [("rejected", None)]


def test_one_alert_counts_all_that_are_open_past_10_and_30_minutes(lane):
    def ageing():
        return [alert["text"] for alert in lane.read("alerts", kind="operations_ageing")]

    names = [lane.order(str(number)) for number in range(5)]
    lane.status(names.pop(), "ACSC")
    lane.advance(15 * MINUTE)
    assert ageing() == ["Operations with no outcome: 4 for over 10 minutes, 0 for over 30 minutes."]
    lane.status(names.pop(), "ACSC")
    lane.advance(20 * MINUTE)
    assert ageing()[2:] == ["Operations with no outcome: 3 for over 10 minutes, 3 for over 30 minutes."]
    for name in names:
        lane.status(name, "ACSC")
    lane.advance(HOUR)
    assert len(ageing()) == 3


def test_an_operation_keeps_its_ids_and_its_clock_only_advances():
    lane = MemoryLane()
    name, started_at = lane.order("a"), lane.now
    [message] = lane.sent("pacs.008")
    lane.now -= MINUTE
    lane.report(message, resource_id="first")
    lane.now += 2 * MINUTE
    lane.report(message, resource_id="second")
    lane.status(name, "ACSC")
    operation = lane.tables.operations[name]
    assert (operation.status, operation.sent_at) == (lifecycle.Status.SETTLED, started_at - MINUTE)
    assert (operation.resource_ids[:2], len(operation.message_ids)) == (["first", "second"], 2)
    assert [event["occurred_at"] - started_at for event in lane.read("events")] == [0, 0, MINUTE]
