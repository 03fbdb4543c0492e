"""An order that has waited, for its batch, its approvers or its date, is judged as it leaves."""

from datetime import datetime

import pytest

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import (
    Approve,
    Cancel,
    FundParticipant,
    Refuse,
    Resume,
    SetControls,
    SetCustomerLimit,
    Stop,
)
from cabine.pix import brasilia
from cabine.pix.controls import Brake, Cap, Controls, Regulatory, Rule
from cabine.pix.facts import Screened
from cabine.pix.screening import NO_VERDICT
from cabine.pix.time import DAY, HOUR, MINUTE, SECOND, from_datetime
from cabine.pix.transfers import Context
from tests.harness import INDIRECT, MemoryLane

ACCOUNT = {"payer_document": "00000000191", "payer_branch": "0001", "payer_account": "001230"}
TO_PERSON = {"receiver_document": "12345678909"}
PAIR = {"batch_id": "pair", "batch_size": 2}


def at(text):
    return from_datetime(datetime.fromisoformat(f"2027-{text}").replace(tzinfo=brasilia.ZONE))


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def new_lane(request):
    def make(start="01-05 10:00", policy=None, **controls):
        return MemoryLane(
            request.param,
            start=at(start),
            controls=Controls(**controls),
            policy={"has_secondary": True} | (policy or {}),
            stuck_after_ms=10**12,
        )

    return make


def order(lane, order_id, cents, fields=None, **context):
    priority = "PAGAGD" if "send_at" in context else "PAGPRI"
    payment = lane.payment(amount_cents=cents, priority=priority, **ACCOUNT | (fields or {}))
    return lane.order(order_id, payment, context=Context(**context))


def states(lane):
    """Each order's cause of rejection or, without one, its status."""
    return {event["order_id"]: event["cause"] or event["status"] for event in lane.read("events")}


def decide(lane, action, actor="first"):
    return lane.command(action, actor, operation_key=lane.views("hold")[action.operation_id]["key"])


def wait_until(lane, text):
    lane.advance(at(text) - lane.now)


def test_a_batch_that_is_completed_at_night_meets_the_night_limit(new_lane):
    lane = new_lane("01-05 19:50")
    order(lane, "big", 50_000_00, TO_PERSON, **PAIR)
    wait_until(lane, "01-06 03:00")
    order(lane, "cent", 1, TO_PERSON, **PAIR)
    order(lane, "the whole night limit", 1000_00, TO_PERSON)
    assert states(lane) == {"big": "limit", "cent": "batch", "the whole night limit": "queued"}


def test_a_batch_is_charged_to_the_day_on_which_it_leaves(new_lane):
    lane = new_lane("01-05 23:00", regulatory=Regulatory(company_daily_cents=1000))
    order(lane, "before midnight", 600, **PAIR)
    wait_until(lane, "01-06 01:00")
    order(lane, "after midnight", 300, **PAIR)
    order(lane, "over", 101)
    order(lane, "the rest", 100)
    assert list(states(lane).values()) == ["queued", "queued", "limit", "queued"]


def test_a_limit_that_is_lowered_rejects_a_scheduled_order_when_it_is_due(new_lane):
    lane = new_lane()
    order(lane, "scheduled", 50_000_00, send_at=lane.now + 2 * DAY)
    lane.command(SetCustomerLimit(limit="daily", value=0, **ACCOUNT))
    lane.advance(2 * DAY - 1)
    assert states(lane) == {"scheduled": "scheduled"}
    lane.advance(SECOND)
    assert (states(lane), lane.sent("pacs")) == ({"scheduled": "limit"}, [])


def test_a_raise_that_will_be_in_force_by_its_date_lets_an_order_be_scheduled(new_lane):
    lane = new_lane()
    lane.command(SetCustomerLimit(limit="daily", value=1, **ACCOUNT))
    lane.command(SetCustomerLimit(limit="daily", value=500, **ACCOUNT))
    order(lane, "a", 500, send_at=lane.now + 2 * DAY)
    lane.advance(2 * DAY)
    assert states(lane) == {"a": "queued"}


def test_a_scheduled_order_is_not_counted_twice_on_its_date(new_lane):
    lane = new_lane(regulatory=Regulatory(company_daily_cents=1000))
    order(lane, "scheduled", 1000, send_at=lane.now + HOUR)
    order(lane, "meanwhile", 1)
    lane.advance(HOUR)
    order(lane, "afterwards", 1)
    assert states(lane) == {"scheduled": "queued", "meanwhile": "limit", "afterwards": "limit"}


@pytest.mark.parametrize(("ordered", "result"), [("01-05 19:59", "queued"), ("01-05 20:00", "limit")])
def test_only_what_was_scheduled_by_day_is_outside_the_night_limit(new_lane, ordered, result):
    lane = new_lane(ordered)
    order(lane, "a", 5000_00, TO_PERSON, send_at=at("01-06 03:00"))
    wait_until(lane, "01-06 03:01")
    assert states(lane) == {"a": result}


def test_a_date_in_the_day_does_not_exempt_a_batch_that_leaves_at_night(new_lane):
    lane = new_lane("01-05 19:50")
    order(lane, "big", 5000_00, TO_PERSON, send_at=at("01-05 19:51"), **PAIR)
    wait_until(lane, "01-06 03:00")
    order(lane, "cent", 1, **PAIR)
    assert states(lane) == {"big": "limit", "cent": "batch"}


def test_a_rule_that_came_meanwhile_holds_a_scheduled_batch_until_it_is_approved(new_lane):
    lane = new_lane()
    big = order(lane, "big", 2000, send_at=lane.now + 5 * DAY, **PAIR)
    order(lane, "small", 1, send_at=lane.now + 5 * DAY, **PAIR)
    lane.by_two(SetControls(Controls(rules=[Rule(name="new", maximum_cents=1000, approvals=1)])))
    lane.advance(5 * DAY + HOUR)
    assert states(lane) == {"big": "held", "small": "held"}
    assert len(lane.read("alerts", kind="approval_needed", subject=big)) == 1
    decide(lane, Approve(big))
    assert states(lane) == {"big": "queued", "small": "queued"}


def test_an_order_needs_the_approvers_that_its_rule_has_come_to_ask_for(new_lane):
    lane = new_lane(rules=[Rule(name="large", maximum_cents=1000, approvals=1)])
    name = order(lane, "a", 2000)
    lane.by_two(SetControls(Controls(rules=[Rule(name="large", maximum_cents=1000, approvals=2)])))
    assert decide(lane, Approve(name))["needed"] == 2
    assert states(lane) == {"a": "held"}
    decide(lane, Approve(name), "second")
    assert states(lane) == {"a": "queued"}


def test_an_approved_member_does_not_push_the_rest_of_its_batch_over_their_rule(new_lane):
    lane = new_lane(rules=[Rule(name="daily", daily_cents=1000, approvals=1)])
    big = order(lane, "big", 2000, **PAIR)
    order(lane, "small", 500, **PAIR)
    decide(lane, Approve(big))
    assert states(lane) == {"big": "queued", "small": "queued"}


def test_the_last_approval_fails_while_the_lane_is_stopped_and_the_order_stays_held(new_lane):
    lane = new_lane(rules=[Rule(name="large", maximum_cents=1, approvals=2)])
    name = order(lane, "a", 2000)
    lane.command(Stop("a theft"))
    assert decide(lane, Approve(name), "first")["state"] == "done"
    assert "stays held" in decide(lane, Approve(name), "second")["reason"]
    assert states(lane) == {"a": "held"}
    lane.by_two(Resume("over"))
    assert decide(lane, Approve(name), "second")["state"] == "done"
    assert states(lane) == {"a": "queued"}


def test_the_last_approval_fails_outside_the_lanes_hours(new_lane):
    lane = new_lane("01-05 17:00", rules=[Rule(name="large", maximum_cents=1, approvals=1)], brake=Brake(end="18:00"))
    name = order(lane, "a", 2000)
    lane.advance(HOUR)
    assert "pays only from 00:00 to 18:00" in decide(lane, Approve(name))["reason"]
    assert states(lane) == {"a": "held"}


def test_a_position_that_covers_half_a_batch_pays_none_of_it(new_lane):
    lane = new_lane()
    lane.by_two(FundParticipant(INDIRECT, 100_00))
    for name in "ab":
        order(lane, name, 100_00, {"payer_ispb": INDIRECT}, **PAIR)
    for name in "cd":
        order(lane, name, 50_00, {"payer_ispb": INDIRECT}, batch_id="fits", batch_size=2)
    assert states(lane) == {"a": "position", "b": "position", "c": "queued", "d": "queued"}
    lane.status(lane.read("events", order_id="c")[0]["operation_id"], "RJCT", "AC03")
    assert [each["balance_cents"] for each in lane.read("positions")] == [100_00, 50_00, 0, 50_00]


@pytest.mark.parametrize("cap", [{"amount_cents": 199}, {"count": 1}], ids=str)
@pytest.mark.parametrize("days_ahead", [0, 3])
def test_a_cap_that_covers_half_a_batch_pays_none_of_it(new_lane, cap, days_ahead):
    lane = new_lane(brake=Brake(caps=[Cap(window_seconds=3600, **cap)]))
    for name in "ab":
        order(lane, name, 100, send_at=lane.now + days_ahead * DAY, **PAIR)
    lane.advance(days_ahead * DAY)
    assert (states(lane), lane.sent("pacs")) == ({"a": "stopped", "b": "stopped"}, [])


def test_a_largest_payment_that_came_meanwhile_fails_the_whole_batch(new_lane):
    lane = new_lane()
    order(lane, "big", 2000, **PAIR)
    lane.by_two(SetControls(Controls(brake=Brake(largest_cents=1000))))
    order(lane, "small", 1, **PAIR)
    assert states(lane) == {"big": "brake", "small": "batch"}


def test_a_batch_from_different_accounts_is_refused_at_once(new_lane):
    lane = new_lane()
    for number, account in enumerate("1213"):
        order(lane, str(number), 1, {"payer_account": account}, batch_id="mixed", batch_size=4)
        assert len(lane.read("rejected", cause="batch")) == (number + 1 if number else 0)
    assert {each["detail"] for each in lane.read("rejected")} == {
        "the orders of its batch are not all from one payer account"
    }


def test_a_batch_that_lacks_an_order_for_ten_minutes_raises_one_alert_and_then_expires(new_lane):
    lane = new_lane()
    for name in ("a", "b"):
        order(lane, name, 1, **PAIR)
    order(lane, "alone", 1, batch_id="other", batch_size=2)
    lane.advance(10 * MINUTE - SECOND)
    assert "batch_incomplete" not in lane.alerts()
    lane.advance(8 * HOUR)
    assert (lane.alerts().count("batch_incomplete"), states(lane)["alone"]) == (1, "expired")


def test_accounts_may_use_one_batch_id_in_turn(new_lane):
    lane = new_lane()
    for number, account in enumerate("1122"):
        order(lane, str(number), 1, {"payer_account": account}, **PAIR)
    assert list(states(lane).values()) == ["queued"] * 4


@pytest.mark.parametrize("invalid_first", [False, True])
def test_an_invalid_member_fails_its_batch_at_once(new_lane, invalid_first):
    lane = new_lane()
    for name, cents in [("valid", 1), ("invalid", 0)][:: -1 if invalid_first else 1]:
        order(lane, name, cents, **PAIR)
    assert states(lane) == {"valid": "batch", "invalid": "invalid_order"}


def test_a_member_that_antifraud_stops_fails_its_batch_at_once(new_lane):
    lane = new_lane(policy={"antifraud_deadline_ms": 2 * SECOND})
    passed, stopped = (order(lane, name, 1, **PAIR) for name in "ab")
    lane.publish(topics.operations, passed, Screened("antifraud"))
    lane.publish(topics.operations, stopped, Screened("antifraud", NO_VERDICT))
    lane.settle()
    assert states(lane) == {"a": "batch", "b": "antifraud_unavailable"}


def test_a_scheduled_batch_keeps_its_members_when_its_id_is_used_again(new_lane):
    lane = new_lane()
    lane.by_two(FundParticipant(INDIRECT, 100))
    due_at = lane.now + 30 * DAY
    for name in "ab":
        order(lane, name, 100, {"payer_ispb": INDIRECT}, send_at=due_at, **PAIR)
    lane.advance(30 * DAY - MINUTE)
    order(lane, "of another batch", 1, {"payer_ispb": INDIRECT}, **PAIR)
    lane.advance(MINUTE)
    assert states(lane) == {"a": "position", "b": "position", "of another batch": "held"}


def test_one_order_of_a_scheduled_batch_can_be_cancelled_alone(new_lane):
    lane = new_lane()
    first, _ = (order(lane, name, 1, send_at=lane.now + DAY, **PAIR) for name in "ab")
    decide(lane, Cancel(first))
    lane.advance(DAY)
    assert states(lane) == {"a": "cancelled", "b": "queued"}


def test_a_refusal_on_its_date_fails_a_scheduled_batch(new_lane):
    lane = new_lane()
    big = order(lane, "big", 2000, send_at=lane.now + DAY, **PAIR)
    order(lane, "small", 1, send_at=lane.now + DAY, **PAIR)
    lane.by_two(SetControls(Controls(rules=[Rule(name="new", maximum_cents=1000, approvals=1)])))
    lane.advance(DAY)
    decide(lane, Refuse(big, "no"))
    assert states(lane) == {"big": "not_approved", "small": "batch"}


@pytest.mark.parametrize(
    ("later_ms", "size", "result"), [(1, 2, "batch"), (-DAY, 2, "batch"), (0, 3, "batch"), (0, 2, "scheduled")]
)
def test_a_batch_whose_members_differ_in_date_or_size_is_refused_at_once(new_lane, later_ms, size, result):
    lane = new_lane()
    order(lane, "a", 1, send_at=lane.now + DAY, **PAIR)
    order(lane, "b", 1, send_at=lane.now + DAY + later_ms, batch_id="pair", batch_size=size)
    assert states(lane) == {"a": result, "b": result}


def test_an_invalid_first_member_fails_the_second_account_to_use_a_batch_id(new_lane):
    lane = new_lane()
    for name, account, cents in (("a", "1", 1), ("b", "1", 1), ("c", "2", 0), ("d", "2", 1), ("again", "2", 1)):
        order(lane, name, cents, {"payer_account": account}, **PAIR)
    assert list(states(lane).values()) == ["queued", "queued", "invalid_order", "batch", "batch"]


def test_closing_time_does_not_split_a_batch_that_the_treasury_has_passed():
    lane = MemoryLane(4, start=at("01-05 17:00") - SECOND, controls=Controls(brake=Brake(end="17:00")))
    for name in "abcdefgh":
        lane.submit(name, lane.payment(**ACCOUNT), context=Context(batch_id="b", batch_size=8))
    while "queued" not in states(lane).values():
        lane.transact(dict([next(iter(lane.waiting().items()))]))
    assert set(states(lane).values()) != {"queued"}
    lane.now += SECOND
    lane.settle()
    assert set(states(lane).values()) == {"queued"}


def test_nothing_can_be_scheduled_while_the_lane_is_stopped(new_lane):
    lane = new_lane()
    lane.command(Stop("a theft"))
    order(lane, "a", 1, send_at=lane.now + DAY)
    assert states(lane) == {"a": "stopped"}


def test_the_last_approval_says_when_the_order_is_rejected_all_the_same(new_lane):
    rules = [Rule(name="large", maximum_cents=1, approvals=1)]
    lane = new_lane(rules=rules)
    name = order(lane, "a", 2000)
    lane.by_two(SetControls(Controls(rules=rules, brake=Brake(largest_cents=1000))))
    assert decide(lane, Approve(name))["status"] == "rejected"
    assert states(lane) == {"a": "brake"}


@pytest.mark.parametrize(("before", "after"), [(3600, 3601), (3600, 86_400), (86_400, 7200), (60, 7 * 86_400)])
def test_what_has_left_still_counts_when_a_caps_window_changes(new_lane, before, after):
    def capped(seconds):
        return Brake(caps=[Cap(window_seconds=seconds, amount_cents=1000)])

    lane = new_lane(brake=capped(before))
    failed = order(lane, "fails", 400)
    order(lane, "stays", 600)
    lane.advance(min(after * SECOND // 2, 12 * HOUR))
    lane.by_two(SetControls(Controls(brake=capped(after))))
    lane.status(failed, "RJCT", "AC03")
    order(lane, "what was given back", 400)
    order(lane, "over", 1)
    assert list(states(lane).values()) == ["refused", "queued", "queued", "stopped"]
    lane.by_two(Resume("a new window"))
    lane.advance(after * SECOND * 62 // 60)
    order(lane, "in the next window", 1000)
    assert states(lane)["in the next window"] == "queued"


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"payer_branch": None}, "give it, or 0"),
        ({"payer_document": "00000000192"}, "check digits"),
        ({"payer_ispb": "12345678"}, "not this lane"),
        ({"limit": "night", "payer_document": "11222333000181"}, "for people"),
        ({"limit": "late_night", "value": 2}, "1 or 0"),
    ],
)
def test_a_customers_limit_that_could_have_no_effect_is_refused(new_lane, changes, why):
    action = SetCustomerLimit(**{"limit": "daily", "value": 0} | ACCOUNT | changes)
    assert why in new_lane().command(action)["reason"]


def test_a_customers_limit_is_refused_while_such_limits_are_off(new_lane):
    lane = new_lane(regulatory=Regulatory(enabled=False))
    assert "are off" in lane.command(SetCustomerLimit(limit="daily", value=0, **ACCOUNT))["reason"]


def test_the_branch_0_stands_for_an_account_that_has_none(new_lane):
    lane = new_lane()
    lane.command(SetCustomerLimit(limit="daily", value=0, **ACCOUNT | {"payer_branch": "0"}))
    order(lane, "a", 1, {"payer_branch": None})
    assert states(lane) == {"a": "limit"}


@pytest.mark.parametrize(
    ("day", "is_business"),
    [
        *((day, True) for day in ("12-24", "12-31", "02-10", "10-28")),
        *((day, False) for day in ("01-25", "02-08", "02-09", "03-26", "05-27", "11-15", "12-26")),
    ],
)
def test_business_days_are_the_banks_and_a_lane_adds_its_own_holidays(new_lane, day, is_business):
    rule = Rule(name="business", days="business", maximum_cents=1000_00, approvals=1)
    lane = new_lane(f"{day} 10:00", rules=[rule], holidays=[datetime.fromisoformat("2027-01-25").date()])
    order(lane, "a", 50_000_00)
    assert states(lane) == {"a": "held" if is_business else "queued"}


@pytest.mark.parametrize(
    ("send_at", "result"),
    [
        ("06-09 23:59", "invalid_order"),
        ("06-10 00:00", "queued"),
        ("06-10 23:59", "queued"),
        ("06-11 00:00", "invalid_order"),
    ],
)
def test_an_id_stamped_15_00_utc_serves_for_its_whole_day_in_brasilia(new_lane, send_at, result):
    lane = new_lane()
    fields = {"end_to_end_id": "E11222333202706101500abcdefghijk", "initiator_cnpj": "11222333000181"}
    order(lane, "a", 1000, fields, send_at=at(send_at))
    wait_until(lane, send_at)
    assert states(lane) == {"a": result}
    assert all(at(send_at) < message.send_by <= at("06-11 00:00") for message in lane.sent("pacs.008"))
