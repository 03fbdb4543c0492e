"""An order's way from `orders` to the outbox."""

import pytest
from msgspec.structs import replace

from cabine.agents.contracts.actions import FundParticipant, Redrive
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND
from cabine.schemas import orders
from cabine.streams.rows import is_row
from tests.harness import INDIRECT, ISPB, KEY, MemoryLane


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return MemoryLane(request.param)


def test_an_order_is_sent_and_settles_once(lane):
    lane.by_two(FundParticipant(INDIRECT, 1000_00))
    payment = lane.payment(payer_name="Zoë “Z” & 李 🙂", payer_ispb=INDIRECT)
    name = lane.order("a", payment)
    [[sent]] = [body.transactions for body in lane.bodies("pacs.008")]
    assert sent == replace(payment, end_to_end_id=name, accepted_at=lane.now, payer_name='Zoë "Z" & Li')
    assert lane.sent("pacs.008")[0].send_by == lane.now + 30 * SECOND
    lane.report(lane.sent("pacs.008")[0])
    assert lane.outcomes() == []

    lane.status(name, "ACSC")
    lane.status(name, "ACSC")
    [settled] = lane.read("settled")
    assert (settled["order_id"], settled["amount_cents"], settled["direction"]) == (
        "a",
        payment.amount_cents,
        "outgoing",
    )
    assert (settled["settler_ispb"], settled["payer_ispb"], settled["receiver_ispb"]) == (ISPB, INDIRECT, "99999004")
    assert (settled["settled_at"], settled["accounting_date"]) == (lane.now, 20822)
    assert lane.history(name) == ["screened", "cleared", "posted", "settled_by_spi"]


def test_a_repeat_pays_nothing_whatever_its_issue_time_key_or_partition(lane):
    payment = lane.payment()
    lane.submit("a", payment)
    for key_id in ("1", "2", "1", "2"):
        lane.advance(SECOND)
        lane.submit("a", payment, key_id=key_id)
    lane.settle()
    assert (len(lane.sent("pacs.008")), lane.parked()) == (1, [])


def test_two_clients_may_use_one_order_id(lane):
    lane.order("a")
    lane.order("a", client="other")
    assert len({event["operation_id"] for event in lane.read("events")}) == 2


@pytest.mark.parametrize(
    "forgery",
    [{"key_id": "unknown"}, {"client": "stranger"}, {"sign_as": "other"}, {"lane": "11111111"}],
    ids=["unknown key", "unknown client", "another client's key", "another lane's order"],
)
def test_an_unauthenticated_order_is_parked_and_never_rejected(lane, forgery):
    lane.order("a", **forgery)
    assert (lane.causes(), lane.alerts(), lane.outcomes(), lane.sent("pacs")) == (
        ["unauthenticated"],
        ["parked"],
        [],
        [],
    )


def test_an_order_changed_after_signing_is_parked(lane):
    honest, changed = (orders.encode(orders.Order(ISPB, "core", "a", lane.now, lane.payment())) for _ in range(2))
    lane.put_on_orders(changed, orders.sign(honest, "core", "1", KEY))
    lane.put_on_orders(honest[:-3], orders.sign(honest[:-3], "core", "1", KEY))
    lane.settle()
    assert sorted(lane.causes()) == ["not_an_order", "unauthenticated"]


def test_an_order_id_reused_for_another_body_is_parked_and_the_first_goes_on(lane):
    name = lane.order("a")
    lane.order("a")
    lane.status(name, "ACSC")
    assert (lane.causes(), lane.outcomes()) == (["order_id_reused"], [("settled", None)])


def test_an_order_that_supplies_anothers_end_to_end_id_is_rejected_under_its_own_ids(lane):
    name = lane.order("first")
    other = lane.order("second", lane.payment(end_to_end_id=name))
    [rejected] = lane.read("rejected")
    assert (rejected["order_id"], rejected["field"], rejected["operation_id"]) == ("second", "end_to_end_id", other)
    assert other != name
    assert (lane.history(name), len(lane.sent("pacs.008"))) == (["ordered"], 1)


def test_a_bad_order_is_rejected_with_the_field_and_the_reason(lane):
    supplied = lane.mint("E")
    lane.order("a", lane.payment(initiation_form="DICT", end_to_end_id=supplied))
    [rejected] = lane.read("rejected")
    assert {key: rejected[key] for key in ("rejected_by", "cause", "code", "meaning", "field", "detail")} == {
        "rejected_by": "cabine",
        "cause": "invalid_order",
        "code": "CH16",
        "meaning": "The content breaks a business rule",
        "field": "pix_key",
        "detail": "pix_key is required with DICT",
    }
    assert lane.order("corrected", lane.payment(end_to_end_id=supplied)) == supplied


@pytest.mark.parametrize(
    ("order_id", "ahead_ms", "changes", "field", "code"),
    [
        ("", 0, {}, "order_id", "CH16"),
        ("a/\0" * 100, 0, {}, "order_id", "CH16"),
        ("a", HOUR, {}, "issued_at", "DT02"),
        ("a", 0, {"receiver_ispb": ISPB}, "receiver_ispb", "AG12"),
        ("a", 0, {"receiver_ispb": INDIRECT}, "receiver_ispb", "AG12"),
        ("a", 0, {"end_to_end_id": "../x"}, "end_to_end_id", "FF08"),
        ("a", 0, {"accepted_at": 2**62}, "accepted_at", "DT02"),
        ("a", 0, {"amount_cents": -(2**63)}, "amount_cents", "AM01"),
    ],
)
def test_what_cannot_be_sent_is_rejected_here(lane, order_id, ahead_ms, changes, field, code):
    lane.order(order_id, lane.payment(**changes), issued_at=lane.now + ahead_ms)
    assert [(each["order_id"], each["field"], each["code"]) for each in lane.read("rejected")] == [
        (order_id, field, code)
    ]
    assert lane.sent("pacs") == []


@pytest.mark.parametrize(("priority", "good_for_ms"), [("PAGPRI", 30 * SECOND), ("PAGFRD", 10 * MINUTE)])
def test_a_stale_order_is_rejected_here_and_costs_no_token(lane, priority, good_for_ms):
    lane.order("stale", lane.payment(priority=priority), issued_at=lane.now - good_for_ms)
    assert (lane.outcomes(cause="stale"), lane.sent("pacs")) == ([("rejected", "AB11")], [])
    lane.order("fresh", lane.payment(priority=priority), issued_at=lane.now - good_for_ms + 1)
    assert len(lane.sent("pacs")) == 1


def test_a_redrive_checks_the_key_and_the_staleness_again(lane):
    def redrive():
        [parked] = lane.parked()
        return lane.command(Redrive(parked_id=parked.id), parked=parked)

    keys = lane.setup.client_keys
    lane.submit("a", lane.payment())
    key = keys.pop(("core", "1"))
    lane.settle()
    assert "parked again, as unauthenticated" in redrive()["reason"]
    assert (lane.causes(), lane.outcomes()) == (["unauthenticated"], [])
    keys["core", "1"] = key
    lane.advance(MINUTE)
    assert redrive()["state"] == "done"
    assert (lane.causes(), lane.outcomes(cause="stale")) == ([], [("rejected", "AB11")])


def test_a_record_cut_short_cannot_be_redriven(lane):
    lane.put_on_orders(b"x" * 5_000_000, [])
    lane.settle()
    [parked] = lane.parked()
    assert "only the start" in lane.command(Redrive(parked_id=parked.id), parked=parked)["reason"]


def test_an_aborted_transaction_mints_the_same_id_again():
    first, second = MemoryLane(seed=1), MemoryLane(seed=2)
    second.now += 5 * SECOND
    assert first.order("a") == second.order("a", issued_at=first.now)


def test_a_batch_fills_messages_by_priority_and_send_by():
    lane = MemoryLane()
    for number in range(23):
        lane.submit(f"now-{number}", lane.payment())
    lane.submit("old", lane.payment(), issued_at=lane.now - 20 * SECOND)
    lane.submit("slow", lane.payment(priority="PAGFRD"))
    lane.settle()
    found = [
        (len(each.operation_keys), each.tokens, each.send_by - lane.now, each.needs_taking)
        for each in lane.sent("pacs")
    ]
    assert found == [(10, 10, 30_000, False)] * 2 + [
        (3, 3, 30_000, False),
        (1, 1, 10_000, False),
        (1, 1, 600_000, True),
    ]


def test_the_version_to_send_is_a_setting():
    lane = MemoryLane(setup={"versions": {"pacs.008": "1.15"}})
    lane.order("a")
    lane.order("b", lane.payment(purpose="IPRT", root_id=lane.mint("E")))
    assert [each.unsigned.definition for each in lane.sent("pacs")] == ["pacs.008.spi.1.15"]
    assert [each["field"] for each in lane.read("rejected")] == ["root_id"]


def test_finished_rows_leave_and_a_replayed_old_order_still_cannot_pay(lane):
    payment, issued_at = lane.payment(), lane.now
    lane.status(lane.order("a", payment), "ACSC")
    lane.advance(99 * DAY)
    lane.order("a", payment)
    repeated_at = lane.now
    lane.advance(2 * DAY)
    assert [key.partition(b":")[0] for key in lane.rows() if is_row(key)] == [b"pack.order"]
    lane.order("a", payment, issued_at=repeated_at)
    lane.advance(99 * DAY)
    assert lane.rows() == []
    for old in (issued_at, repeated_at):
        lane.order("a", payment, issued_at=old)
    assert (lane.causes(), len(lane.sent("pacs.008")), len(lane.outcomes())) == (["too_old"] * 2, 1, 1)


def test_an_open_operation_and_its_order_never_expire():
    lane = MemoryLane(retention_ms=HOUR)
    payment = lane.payment()
    name = lane.order("a", payment)
    lane.advance(5 * HOUR)
    lane.order("a", payment)
    lane.status(name, "ACSC")
    assert (len(lane.sent("pacs.008")), lane.outcomes()) == (1, [("settled", None)])
