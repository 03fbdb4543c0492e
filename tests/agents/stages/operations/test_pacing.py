"""More orders than ICOM's budget lets out at once."""

import gc
import weakref
from collections import Counter
from random import Random

import pytest

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import RemainingLimits, Resume, SetControls, Stop
from cabine.pix import documents
from cabine.pix.controls import Brake, Controls, Hours, Rule
from cabine.pix.time import MINUTE, SECOND
from cabine.pix.transfers import Context
from cabine.pix.turns import FairQueue
from cabine.spi.bucket import Rate, Rates
from tests.harness import START, MemoryLane

# Payments may take 40 at once, and then 10 a second: 348 in a PAGPRI's 30 seconds and a late turn.
BUCKET = [Rate(Hours(), capacity=50, refill_per_second=10)]


def paced(partitions=1, rates=None, **options):
    return MemoryLane(partitions, setup={"rates": rates or Rates(primary=BUCKET)}, **options)


def payer(number):
    return {"payer_document": documents.with_check_digits(f"{number + 1:09d}"), "payer_account": str(number + 1)}


def burst(lane, name, count, *, whose=0, **changes):
    for number in range(count):
        lane.submit(f"{name}-{number}", lane.payment(**payer(number if whose is None else whose) | changes))
    lane.settle()


def left(lane, name=""):
    """For each order that has reached an outbox, how long it waited."""
    events = [each for each in lane.read("events") if each["event"] in ("ordered", "cleared")]
    return [each["occurred_at"] - each["issued_at"] for each in events if each["order_id"].startswith(name)]


def causes(lane):
    return Counter(each["cause"] for each in lane.read("rejected"))


def waiting_rows(lane):
    return [key for key in lane.rows() if key.startswith((b"turn:", b"scheduled-turn:"))]


@pytest.mark.parametrize("whose", [0, None], ids=["one payer", "many payers"])
def test_what_cannot_leave_in_time_is_rejected_at_once_and_the_rest_uses_the_whole_budget(whose):
    lane = paced()
    burst(lane, "burst", 600, whose=whose)
    assert causes(lane) == {"overloaded": 252}
    assert {(each["rejected_by"], each["code"]) for each in lane.read("rejected")} == {("cabine", "AB11")}
    lane.advance(32 * SECOND)
    assert len(left(lane)) == 348
    assert causes(lane) == {"overloaded": 600 - len(left(lane))}
    assert all(
        message.created_at + 2 * SECOND <= message.send_by < START + 34 * SECOND for message in lane.sent("pacs.008")
    )
    assert lane.alerts() == ["overloaded"]
    assert not waiting_rows(lane)


@pytest.mark.parametrize("priority", ["PAGPRI", "PAGFRD"])
@pytest.mark.parametrize("partitions", [1, 3])
def test_a_payroll_does_not_hold_up_another_customer(priority, partitions):
    lane = paced(partitions, Rates(primary=[Rate(Hours(), 100, 60)]))
    burst(lane, "payroll", 700, priority=priority)
    for second in range(8):
        lane.order(f"other-{second}", lane.payment(**payer(1)))
        lane.advance(SECOND)
    lane.advance(10 * SECOND)
    assert len(left(lane, "other")) == 8
    assert max(left(lane, "other")) <= 1100
    assert (len(left(lane)), causes(lane)) == (708, {})


def test_two_payrolls_share_the_budget_whichever_came_first():
    lane = paced()
    burst(lane, "first", 400)
    burst(lane, "second", 400, whose=1)
    lane.advance(32 * SECOND)
    assert abs(len(left(lane, "first")) - 40 - len(left(lane, "second"))) < 20
    assert len(left(lane)) + causes(lane)["overloaded"] == 800


def test_the_nearer_deadline_goes_first_and_a_far_one_draws_near():
    lane = paced()
    burst(lane, "patient", 100, whose=None, priority="PAGFRD")
    # From here on, one payer's urgent orders could take the whole budget.
    for number in range(21):
        burst(lane, f"urgent-{number}", 300, whose=500)
        lane.advance(29 * SECOND)
    assert len(left(lane, "patient")) == 100
    assert 9.5 * MINUTE <= max(left(lane, "patient")) < 10 * MINUTE


def test_answers_never_wait_and_payments_make_room_for_them():
    lane = paced()
    burst(lane, "burst", 348)
    for _ in range(100):
        lane.receive(lane.incoming())
        lane.advance(250)
    assert len(lane.answers()) == 100
    lane.advance(7 * SECOND)
    # Each answer has taken a fifth of a token, of the 355 that there are up to the last late turn.
    assert 333 <= len(left(lane)) <= 335


def test_waiting_orders_outlive_their_worker():
    lane = paced()
    burst(lane, "burst", 200)
    lane.advance(3 * SECOND)
    lane.restart()
    before = len(left(lane))
    lane.advance(SECOND)
    assert len(left(lane)) - before <= 10
    lane.advance(20 * SECOND)
    assert (len(left(lane)), causes(lane), waiting_rows(lane)) == (200, {}, [])


def test_a_pacer_goes_with_its_partition():
    lane = paced()
    burst(lane, "burst", 50)
    state = weakref.ref(lane.processor.state)
    del lane
    gc.collect()
    assert state() is None


def test_a_stop_rejects_what_waits_for_the_budget():
    lane = paced()
    burst(lane, "burst", 200)
    lane.command(Stop("a suspicion"))
    lane.advance(10 * SECOND)
    assert (len(left(lane)), causes(lane)) == (40, {"stopped": 160})


def test_what_waited_through_a_stop_stays_unsent_after_it():
    lane = paced(rates=Rates(secondary=BUCKET), policy={"has_secondary": True})
    burst(lane, "burst", 400, priority="PAGAGD")
    lane.command(Stop("a leaked key"))
    lane.advance(2 * SECOND)
    lane.by_two(Resume("the key is revoked"))
    lane.advance(MINUTE)
    assert (len(left(lane)), causes(lane)) == (40, {"stopped": 360})


def test_an_order_that_waits_meets_a_brake_that_was_set_meanwhile():
    lane = paced()
    burst(lane, "burst", 60, amount_cents=500)
    lane.by_two(SetControls(Controls(brake=Brake(largest_cents=499))))
    lane.advance(10 * SECOND)
    assert causes(lane) == {"brake": 20}


def test_a_restart_does_not_put_newcomers_before_those_that_were_waiting():
    lane = paced()
    burst(lane, "payroll", 300, priority="PAGFRD")
    lane.advance(25 * SECOND)
    burst(lane, "earlier", 100, whose=None, priority="PAGFRD")
    lane.restart()
    for second in range(14):
        burst(lane, f"later-{second}", 12, whose=500, priority="PAGFRD")
        lane.advance(SECOND)
    assert len(left(lane, "earlier")) == 100


def test_orders_with_time_to_spare_do_not_crowd_out_a_pagpri():
    lane = paced(rates=Rates(primary=[Rate(Hours(), 10, 2)]))
    burst(lane, "patient", 1100, whose=None, priority="PAGFRD")
    lane.advance(8 * MINUTE + 5 * SECOND)
    for number in range(8):
        lane.order(f"urgent-{number}", lane.payment(**payer(2000 + number)))
        lane.advance(5 * SECOND)
    lane.advance(2 * MINUTE)
    assert (len(left(lane)), causes(lane)) == (1108, {})


@pytest.mark.parametrize(("ahead", "size", "sent"), [(0, 400, 0), (320, 50, 0), (280, 50, 50)])
def test_a_batch_leaves_whole_or_not_at_all(ahead, size, sent):
    lane = paced()
    burst(lane, "ahead", ahead, whose=None)
    for number in range(size):
        lane.submit(f"batch-{number}", lane.payment(**payer(900)), context=Context(batch_id="all", batch_size=size))
    lane.advance(SECOND)
    # These would take the turns of its last orders.
    burst(lane, "later", 100, whose=None)
    lane.advance(35 * SECOND)
    assert len(left(lane, "batch")) == sent
    rejected = [each["cause"] for each in lane.read("rejected") if each["order_id"].startswith("batch")]
    assert (rejected, waiting_rows(lane)) == (["overloaded"] * (size - sent), [])


def test_an_order_that_gets_no_turn_gives_back_its_limit():
    lane = paced(controls=Controls(rules=[Rule(name="daily", daily_cents=10_000, approvals=1)]))
    burst(lane, "burst", 400, amount_cents=10)
    lane.advance(32 * SECOND)
    remaining = lane.command(RemainingLimits(payer_branch="1", **payer(0)))["remaining_cents"]
    assert causes(lane)["overloaded"] == 52
    assert remaining["rule daily"] == 10_000 - 10 * len(left(lane))


def test_an_order_that_will_be_held_is_not_refused_for_the_budget_of_today():
    lane = paced(policy={"has_secondary": True})
    burst(lane, "burst", 400)
    name = lane.order("later", lane.payment(**payer(0)), context=Context(batch_id="pair", batch_size=2))
    assert lane.history(name)[-1] == "held"


def test_a_late_order_is_overloaded_only_if_the_budget_was_taken_in_its_time():
    lane = paced()
    burst(lane, "burst", 400)
    lane.advance(32 * SECOND)
    lane.order("behind the burst", issued_at=lane.now - 32 * SECOND)
    lane.order("old", issued_at=lane.now - 10 * MINUTE)
    assert [each["cause"] for each in lane.read("rejected")[-2:]] == ["overloaded", "stale"]


def test_the_secondary_channel_and_the_institutions_own_rate_are_paced_too():
    rates = Rates(primary=[Rate(Hours(), 1000, 1000)], secondary=BUCKET, own=[Rate(Hours(), 100, 20)])
    lane = paced(rates=rates, policy={"has_secondary": True})
    burst(lane, "scheduled", 100, priority="PAGAGD")
    burst(lane, "urgent", 100, whose=1)
    assert (len(left(lane, "scheduled")), len(left(lane, "urgent"))) == (40, 60)
    lane.advance(20 * SECOND)
    assert (len(left(lane)), causes(lane)) == (200, {})


def test_one_payers_burst_is_set_aside_while_the_lane_is_behind():
    lane = MemoryLane()
    for number in range(400):
        lane.submit(f"payroll-{number}", lane.payment(**payer(0)))
    lane.submit("other", lane.payment(**payer(1)))
    lane.now += SECOND
    lane.transact(lane.waiting())
    assert (len(left(lane, "other")), len(lane.queues[topics.bulk, 0])) == (1, 100)
    lane.settle()
    assert len(left(lane)) == 401


@pytest.mark.parametrize("seed", range(30))
def test_the_queue_never_overstates_what_is_ahead(seed):
    """If it did, an order that could have left would be refused."""
    random = Random(seed)
    queue = FairQueue()
    waiting = []
    for number in range(600):
        if random.random() < 0.6:
            payer_id = str(random.choice([0, 0, 0, 1, 1, random.randrange(50)]))
            ahead = queue.ahead_of(payer_id)
            place = queue.join(str(number), payer_id), number
            assert ahead <= sum(other < place for other in waiting)
            waiting.append(place)
        elif waiting:
            has_its_turn = random.random() < 0.8
            place = min(waiting) if has_its_turn else random.choice(waiting)
            waiting.remove(place)
            if has_its_turn:
                queue.begin_round(place[0])
            queue.leave(str(place[1]))
        assert len(queue) == len(waiting)
