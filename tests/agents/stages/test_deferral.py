"""After an outage, what still has time goes before what has none."""

from cabine.agents.contracts import topics
from cabine.pix.time import MINUTE, SECOND
from tests.harness import MemoryLane


def while_down(lane, act):
    """Does something that would settle the lane, and leaves its records waiting."""
    lane.settle = lambda: None
    result = act()
    del lane.settle
    return result


def test_a_live_order_is_sent_before_dead_ones_are_taken_in():
    lane = MemoryLane()
    for number in range(5):
        lane.submit(f"dead-{number}", lane.payment())
    lane.submit("patient", lane.payment(priority="PAGFRD"))
    lane.now += MINUTE
    lane.submit("live", lane.payment())
    lane.transact(lane.waiting())
    assert {event["order_id"] for event in lane.read("events")} == {"patient", "live"}
    lane.settle()
    assert lane.outcomes() == [("rejected", "AB11")] * 5


def test_a_live_credit_is_answered_before_dead_ones_and_their_rejections_are_read():
    lane = MemoryLane(checks_credits=True)
    dead = lane.incoming()
    while_down(lane, lambda: lane.receive(dead))
    lane.now += 40 * SECOND
    while_down(lane, lambda: lane.status(dead.end_to_end_id, "RJCT", "AB03"))
    live = lane.incoming()
    while_down(lane, lambda: lane.receive(live))
    lane.now += 20 * SECOND
    lane.transact(lane.waiting())
    assert {event["operation_id"] for event in lane.read("events")} == {live.end_to_end_id}
    assert len(lane.queues[topics.bulk, 0]) == 2
    lane.settle()
    assert lane.outcomes() == [("rejected", "AB03")]
    assert len(lane.read("archive")) == 3


def test_a_late_settlement_is_not_lost_on_the_way():
    lane = MemoryLane(partitions=3)
    end_to_end_id = lane.order("paid")
    while_down(lane, lambda: lane.status(end_to_end_id, "ACSC"))
    lane.now += MINUTE
    lane.settle()
    assert lane.log[topics.bulk]
    assert lane.outcomes() == [("settled", None)]
