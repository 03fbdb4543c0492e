"""Maker-checker, antifraud, stopping a lane, changing its controls, and choosing a validator."""

import pytest

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Approve, Cancel, Confirm, Refuse, Resume, SetControls, Stop
from cabine.pix.codes import Rejection
from cabine.pix.controls import Brake, Cap, Controls, Regulatory, Rule
from cabine.pix.facts import Screened
from cabine.pix.policy import Validator
from cabine.pix.time import HOUR, MINUTE, SECOND
from cabine.pix.transfers import Context, Return
from tests.harness import INDIRECT, MemoryLane

ACCOUNT = {"payer_document": "00000000191", "payer_account": "77"}
RULES = Controls(
    rules=[Rule(name="large", maximum_cents=1000, approvals=2)], regulatory=Regulatory(company_daily_cents=10_000)
)


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return MemoryLane(request.param, controls=RULES)


def order(lane, order_id="a", cents=2000, **context):
    return lane.order(order_id, lane.payment(amount_cents=cents, **ACCOUNT), context=Context(**context))


def decide(lane, action, *actors):
    key = lane.views("hold")[action.operation_id]["key"]
    return [lane.command(action, actor, operation_key=key)["state"] for actor in actors]


def causes(lane):
    return {each["order_id"]: each["cause"] for each in lane.read("rejected")}


def test_it_takes_different_approvers_never_the_maker_and_the_last_sets_the_time_of_acceptance(lane):
    name = order(lane, user="Maker")
    assert lane.alerts() == ["approval_needed"]
    lane.advance(HOUR)
    assert decide(lane, Approve(name), "maker", "first", "first") == ["refused", "done", "refused"]
    assert (lane.sent("pacs"), lane.alerts()) == ([], ["approval_needed"])
    assert decide(lane, Approve(name), "second", "third") == ["done", "refused"]
    assert [each.accepted_at for body in lane.bodies("pacs.008") for each in body.transactions] == [lane.now]
    assert (lane.history(name), lane.views("hold")) == (["screened", "held", "still_held", "released", "cleared"], {})


def test_a_return_can_be_held_and_its_reservation_is_given_back(lane):
    payment = lane.credited(amount_cents=5000)
    name = lane.order("r", Return(5000, payment))
    lane.order("second", Return(1, payment))
    decide(lane, Refuse(name, "no"), "first")
    lane.order("third", Return(1, payment))
    assert (causes(lane), len(lane.sent("pacs.004"))) == ({"second": "not_returnable", "r": "not_approved"}, 1)


def test_a_hold_expires_before_its_id_does_and_a_late_approval_loses(lane):
    old_id = lane.mint("E")
    lane.advance(10 * HOUR)
    lane.order("old", lane.payment(amount_cents=2000, end_to_end_id=old_id))
    name = order(lane)
    decide(lane, Approve(name), "first")
    lane.advance(2 * HOUR - MINUTE)
    assert causes(lane) == {"old": "expired"}
    lane.now += 6 * HOUR + MINUTE
    assert decide(lane, Approve(name), "second") == ["refused"]
    assert (causes(lane)["a"], lane.sent("pacs")) == ("expired", [])


def test_an_approval_does_not_lift_a_limit_that_was_spent_meanwhile(lane):
    names = [order(lane, order_id, 6000) for order_id in "ab"]
    for name in names:
        decide(lane, Approve(name), "first", "second")
    assert (causes(lane), len(lane.sent("pacs"))) == ({"b": "limit"}, 1)


def test_a_batch_leaves_only_when_all_of_it_is_approved(lane):
    names = [order(lane, str(n), cents, batch_id="pay/roll", batch_size=3) for n, cents in enumerate((500, 2000, 500))]
    lane.advance(MINUTE)
    assert lane.sent("pacs") == []
    decide(lane, Approve(names[1]), "first", "second")
    assert sorted(key for each in lane.sent("pacs") for key in each.operation_keys) == sorted(names)
    order(lane, "one too many", 1, batch_id="pay/roll", batch_size=3)
    assert causes(lane) == {"one too many": "batch"}


def test_a_batch_fails_whole_and_its_limits_are_given_back(lane):
    names = [order(lane, str(n), 1000, batch_id="b", batch_size=11) for n in range(10)]
    decide(lane, Cancel(names[3]), "first")
    order(lane, "late", 1, batch_id="b", batch_size=11)
    assert sorted(causes(lane).values()) == ["batch"] * 10 + ["cancelled"]
    for number in range(10):
        order(lane, f"after {number}", 1000)
    assert len(lane.sent("pacs")) == 10


def test_a_control_that_is_not_used_costs_no_hop():
    lane = MemoryLane(4)
    for number in range(20):
        lane.order(str(number))
    assert [len(lane.log[topic]) for topic in (topics.limits, topics.treasury, topics.fraud_checks)] == [0, 0, 0]
    assert {event["event"] for event in lane.read("events")} == {"ordered"}


@pytest.mark.parametrize("fails_open", [False, True])
def test_antifraud_sees_payments_and_returns_first_and_its_first_verdict_wins(fails_open):
    lane = MemoryLane(policy={"antifraud_deadline_ms": 2 * SECOND, "antifraud_fails_open": fails_open})
    payment = lane.credited(receiver_account="555")
    lane.order("approved"), lane.order("refused", Return(1, payment)), lane.order("silent")
    approved, refused, _ = lane.opened(topics.fraud_checks)
    assert (refused.kind, refused.payer.account, lane.sent("pacs.008")) == ("return", "555", [])
    fraud = Rejection("antifraud", "antifraud", "FRAD")
    for check, verdicts in ((approved, (None, fraud)), (refused, (fraud, None))):
        for verdict in verdicts:
            lane.publish(topics.operations, check.operation_key, Screened("antifraud", verdict))
    # No edge reports on the third, as when none is running. It waits for as long as it can still be sent.
    lane.advance(25 * SECOND)
    assert (causes(lane), len(lane.sent("pacs.008"))) == ({"refused": "antifraud"}, 1)
    lane.advance(SECOND)
    assert causes(lane) == {"refused": "antifraud"} | ({} if fails_open else {"silent": "antifraud_unavailable"})
    assert (len(lane.sent("pacs.008")), lane.sent("pacs.004")) == (1 + fails_open, [])


def test_anyone_stops_the_lane_two_resume_it_and_a_replay_resumes_nothing(lane):
    credit = lane.incoming()
    lane.command(Stop("a theft"), roles=["view"])
    for number in range(8):
        order(lane, str(number), 1)
    lane.receive(credit)
    assert (set(causes(lane).values()), len(causes(lane)), lane.answers()) == ({"stopped"}, 8, [("ACSP", None)])

    lane.advance(SECOND)
    proposal = lane.command(Resume("over"))["proposal_id"]
    assert lane.views("lane")["state"]["state"] == "stopped"
    lane.command(Confirm(proposal), "second")
    order(lane, "after", 1)
    lane.advance(SECOND)
    lane.command(Stop("again"))
    for topic in (topics.commands, topics.general, topics.treasury, topics.operations):
        for record in lane.log[topic]:
            lane.queues[topic, record.partition].append(record)
    order(lane, "replayed", 1)
    assert (len(lane.sent("pacs.008")), causes(lane)["replayed"]) == (1, "stopped")


def test_passing_a_cap_on_the_count_stops_the_lane_and_alerts():
    lane = MemoryLane(4, controls=Controls(brake=Brake(caps=[Cap(window_seconds=60, count=3)])))
    for number in range(10):
        lane.submit(str(number), lane.payment())
    lane.settle()
    assert sum(len(each.operation_keys) for each in lane.sent("pacs")) <= 3
    assert (lane.alerts(), lane.opened(topics.lane_state)[-1].stopped) == (["lane_stopped"], True)


def test_new_controls_take_a_second_person_need_no_restart_and_are_audited(lane):
    proposal = lane.command(SetControls(Controls(rules=[Rule(name="none", maximum_cents=0)])))["proposal_id"]
    order(lane, "before", 1)
    lane.command(Confirm(proposal), "second")
    lane.restart()
    for number in range(8):
        lane.order(str(number))
    assert list(causes(lane).values()) == ["rule"] * 8
    assert [(each["actor"], each["result"]) for each in lane.read("audit", action="set-controls")] == [
        ("first", "proposed"),
        ("second", "done"),
    ]


def test_the_first_validator_that_fits_checks_a_credit():
    validators = (
        Validator("indirect", ispbs=[INDIRECT]),
        Validator("savings", branches=[7], account_types=["SVGS"]),
    )
    lane = MemoryLane(policy={"validators": validators})
    savings = {"receiver_branch": "0007", "receiver_account_type": "SVGS"}
    for changes in (savings | {"receiver_ispb": INDIRECT}, savings, {"receiver_branch": "7"}):
        lane.receive(lane.incoming(**changes))
    assert [each.validator for each in lane.opened(topics.credit_checks)] == ["indirect", "savings"]
    assert lane.answers() == [("ACSP", None)]
