"""A proposal is checked when it is made, and again against the version of what it changes."""

import pytest

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import (
    AdjustParticipant,
    Cancel,
    Close,
    Confirm,
    FundParticipant,
    RegisterParticipant,
    ReleaseOrphan,
    RequestLiquidity,
    ResolveBreak,
    Resume,
    SetControls,
    Stop,
    SuspendParticipant,
    UpdateContacts,
)
from cabine.agents.contracts.records import CommandReceived
from cabine.pix import documents
from cabine.pix.controls import Brake, Cap, Controls, Rule
from cabine.pix.time import DAY, HOUR, MINUTE
from tests.harness import INDIRECT, MemoryLane

CAPPED = Controls(brake=Brake(caps=[Cap(window_seconds=3600, amount_cents=1000)]))


@pytest.fixture(params=[1, 4], ids=["one partition", "four partitions"])
def lane(request):
    return MemoryLane(request.param, setup={"str_gateway": "other"})


def propose(lane, action, **attached):
    return lane.command(action, **attached)["proposal_id"]


def confirm(lane, proposal):
    return lane.command(Confirm(proposal), "second")


def state(lane):
    return lane.views("lane")["state"]


def test_a_resume_that_was_proposed_for_an_earlier_stop_is_refused(lane):
    lane.command(Stop("routine"))
    first, second = propose(lane, Resume("over")), propose(lane, Resume("over"))
    confirm(lane, first)
    lane.command(Stop("a theft"))
    assert "propose it again" in confirm(lane, second)["reason"]
    assert (state(lane)["state"], lane.views("proposal")) == ("stopped", {})


def test_a_second_stop_keeps_the_first_ones_author_reason_and_time_and_voids_a_resume(lane):
    lane.command(Stop("a theft"), "first")
    stopped = state(lane)
    lane.advance(HOUR)
    proposal = propose(lane, Resume("over"))
    assert lane.command(Stop("another"), "third")["already_stopped_by"] == "first: a theft"
    lane.advance(HOUR)
    lane.restart()
    assert confirm(lane, proposal)["state"] == "refused"
    assert state(lane) == stopped


def test_a_stop_never_queues_behind_the_general_stage():
    lane = MemoryLane(4)
    # As after scaling: `commands` keeps its one partition.
    lane.lane.counts["commands"] = 1
    for _ in range(20):
        lane.give(Stop("a theft"))
        while urgent := {place: n for place, n in lane.waiting().items() if place[0] is not topics.general}:
            lane.transact(urgent)
    assert [each["state"] for each in lane.views("command").values()] == ["done"] * 20


def test_a_command_that_the_general_topic_still_holds_is_obeyed(lane):
    lane.give(Stop("a theft"))
    [(place, _)] = lane.waiting().items()
    command = lane.lane.open(topics.commands, lane.queues[place].pop())
    lane.publish(topics.general, command.id, CommandReceived(command))
    lane.settle()
    assert state(lane)["state"] == "stopped"


def test_controls_that_were_proposed_before_newer_ones_are_refused(lane):
    older = propose(lane, SetControls(Controls(hold_minutes=5)))
    lane.by_two(SetControls(Controls(rules=[Rule(name="newer", maximum_cents=1)])))
    assert confirm(lane, older)["state"] == "refused"
    assert state(lane)["controls"] == {"rules": [{"name": "newer", "maximum_cents": 1}]}


def test_controls_that_were_proposed_before_the_settings_changed_are_refused(lane):
    proposal = propose(lane, SetControls(Controls(hold_minutes=5)))
    lane.setup.controls.rules.append(Rule(name="newer", maximum_cents=1))
    try:
        assert confirm(lane, proposal)["state"] == "refused"
    finally:
        lane.setup.controls.rules.clear()


def test_a_cap_that_was_proposed_before_a_suspension_does_not_lift_it(lane):
    lane.by_two(FundParticipant(INDIRECT, 100))
    proposal = propose(lane, AdjustParticipant(INDIRECT, suspended=False, daily_cap_cents=50))
    lane.command(SuspendParticipant(INDIRECT))
    assert confirm(lane, proposal)["state"] == "refused"
    lane.order("a", lane.payment(amount_cents=1, payer_ispb=INDIRECT))
    assert lane.outcomes(cause="suspended") == [("rejected", "DS02")]


def test_contacts_that_were_proposed_before_newer_ones_are_refused(lane):
    phone, email = "+55-6100000000", "pix@example.com"
    director = {"director_name": "Diretor", "director_cpf": "12345678909", "director_phone": phone}
    action = UpdateContacts(phone=phone, email=email, director_email=email, keyword="chave123", **director)
    older = propose(lane, action)
    lane.by_two(action)
    assert (confirm(lane, older)["state"], len(lane.sent("reda.022"))) == ("refused", 1)


def test_a_close_that_was_proposed_before_a_break_is_refused(lane):
    name = lane.order("a", lane.payment(amount_cents=100))
    lane.advance(13 * HOUR)
    proposal = propose(lane, Close(name, False, "not in the statement"), operation_key=name)
    lane.entry(name, 101, "DBIT", "BOOK")
    assert (confirm(lane, proposal)["state"], lane.outcomes()) == ("refused", [])


def test_a_withdrawal_is_checked_again_when_it_is_confirmed(lane):
    lane.by_two(FundParticipant(INDIRECT, 100))
    first, second = (propose(lane, FundParticipant(INDIRECT, 100, withdrawal=True)) for _ in range(2))
    assert [confirm(lane, each)["state"] for each in (first, second)] == ["done", "refused"]
    assert [each["balance_cents"] for each in lane.read("positions")] == [100, 0]


@pytest.mark.parametrize(
    ("action", "why"),
    [
        (FundParticipant(INDIRECT, 0), "more than zero"),
        (FundParticipant("12345678", 1), "does not settle for"),
        (RequestLiquidity("LPI0001", 0), "needs an amount"),
        (RegisterParticipant("12345678", "12345678000100"), "check digits"),
        (RegisterParticipant("87654321", documents.with_check_digits("123456780001")), "first 8 characters"),
        (SetControls(Controls(rules=[Rule(name="a", minimum_cents=2, maximum_cents=1)])), "above its `maximum_cents`"),
        (SetControls(Controls(brake=Brake(caps=[Cap(window_seconds=1)]))), "a cap needs"),
        (Resume("why not"), "not stopped"),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_a_proposal_that_could_not_be_obeyed_is_refused_when_it_is_made(lane, action, why):
    command_id = lane.give(action)
    lane.settle()
    assert why in lane.views("command")[command_id]["reason"]
    assert (lane.views("proposal"), lane.alerts()) == ({}, [])
    assert confirm(lane, command_id)["state"] == "refused"


def test_checking_a_proposal_leaves_no_trace(lane):
    propose(lane, FundParticipant(INDIRECT, 100))
    propose(lane, RequestLiquidity("LPI0001", 100))
    propose(lane, RegisterParticipant("12345678", documents.with_check_digits("123456780001")))
    assert (lane.read("positions"), lane.read("str-requests"), lane.sent("reda")) == ([], [], [])
    assert lane.views("participant") == {}


def test_a_lapsed_proposal_cannot_be_confirmed_before_its_timer_fires(lane):
    proposal = propose(lane, FundParticipant(INDIRECT, 100))
    lane.now += DAY
    lane.give(Confirm(proposal), "second")
    while lane.waiting():
        lane.transact(lane.waiting())
    assert lane.read("positions") == []


def test_no_replay_on_any_stage_obeys_a_command_twice(lane):
    for _ in range(8):
        lane.by_two(FundParticipant(INDIRECT, 100))
        lane.command(Stop("a theft"))
        lane.by_two(Resume("over"))
    lane.advance(MINUTE)
    for topic in (topics.commands, topics.operations, topics.treasury):
        for record in lane.log[topic]:
            lane.queues[topic, record.partition].append(record)
    lane.settle()
    assert lane.read("positions")[-1]["balance_cents"] == 800
    assert (state(lane)["state"], lane.views("proposal")) == ("running", {})


def test_a_confirmation_that_was_refused_stays_refused_when_it_is_replayed():
    lane = MemoryLane(4)
    for _ in range(6):
        lane.by_two(FundParticipant(INDIRECT, 100))
        first, second = (propose(lane, FundParticipant(INDIRECT, 100, withdrawal=True)) for _ in range(2))
        confirm(lane, first), confirm(lane, second)
    lane.by_two(FundParticipant(INDIRECT, 100))
    for record in lane.log[topics.treasury]:
        lane.queues[topics.treasury, record.partition].append(record)
    lane.settle()
    assert lane.read("positions")[-1]["balance_cents"] == 100


def test_a_break_voids_a_proposal_even_once_it_is_resolved(lane):
    lane.entry(name := lane.mint("E"), 100, "CRDT", "INFO", code="AB03")
    proposal = propose(lane, ReleaseOrphan(name, "it was rejected"), operation_key=name)
    lane.entry(name, 100, "CRDT", "BOOK")
    lane.command(ResolveBreak(name, "seen"))
    assert (confirm(lane, proposal)["state"], lane.outcomes()) == ("refused", [])


def test_operators_cannot_remove_the_last_cap_of_a_lane_that_needs_one():
    lane = MemoryLane(controls=CAPPED, policy={"needs_cap": True})
    assert "pay_without_cap" in lane.by_two(SetControls(Controls()))["reason"]


def test_the_settings_cap_applies_where_stored_controls_have_none():
    before = MemoryLane()
    before.by_two(SetControls(Controls(hold_minutes=5)))
    lane = MemoryLane(controls=CAPPED, policy={"needs_cap": True})
    lane.disks = before.disks
    lane.restart()
    lane.order("a", lane.payment(amount_cents=1001))
    assert lane.outcomes(cause="stopped") == [("rejected", "DS02")]


def test_a_command_whose_arguments_are_malformed_is_refused_and_not_parked():
    lane = MemoryLane()
    result = lane.command(Cancel("no id"))
    assert result["state"] == "refused"
    assert "operation_id" in result["reason"]
    assert lane.parked() == []
