"""What has finished is packed, and is still good for repeats, returns and contradictions."""

from dataclasses import replace

import pytest

from cabine.agents.contracts import topics
from cabine.pix.time import DAY, MINUTE
from cabine.pix.transfers import Return
from cabine.streams.lane import partition_of
from cabine.streams.rows import is_row
from tests.harness import MemoryLane


@pytest.fixture(params=[1, 4])
def lane(request):
    return MemoryLane(request.param)


def tables_in_use(lane):
    return {key.partition(b":")[0].decode() for key in lane.rows() if is_row(key)}


def test_within_two_minutes_only_packs_are_left_and_they_have_no_name(lane):
    name = lane.paid(payer_name="Fulana de Tal")
    lane.credited()
    lane.advance(2 * MINUTE)
    assert tables_in_use(lane) == {"pack.op", "pack.order", "pack.seen", "ref"}
    assert lane.row("operations", name).transfer.payer_name == ""


def test_a_packed_order_absorbs_its_repeat_and_refuses_another_body(lane):
    payment = lane.payment()
    lane.status(lane.order("a", payment), "ACSC")
    lane.advance(99 * DAY)
    lane.order("a", payment)
    lane.order("a", lane.payment())
    assert lane.outcomes() == [("settled", None)]
    assert lane.causes() == ["order_id_reused"]


def test_a_packed_credit_is_answered_again_and_returned_up_to_its_amount(lane):
    payment = lane.incoming(amount_cents=500)
    lane.receive(payment)
    lane.status(payment.end_to_end_id, "ACCC")
    for order_id in ("first", "second"):
        lane.advance(DAY)
        name = lane.order(order_id, Return(300, payment.end_to_end_id))
        if order_id == "first":
            lane.status(name, "ACSC", payment=payment.end_to_end_id)
    lane.advance(DAY)
    lane.receive(payment)
    assert lane.answers() == [("ACSP", None)] * 2
    assert lane.read("settled", order_id="first")[0]["receiver_account"] == payment.payer_account
    assert lane.outcomes(order_id="second") == [("rejected", "AM09")]
    sequences = [event["sequence"] for event in lane.read("events", operation_id=payment.end_to_end_id)]
    assert sequences == list(range(1, len(sequences) + 1))


def test_a_packed_payment_is_contradicted_once_by_a_message_that_comes_twice(lane):
    name = lane.paid()
    lane.advance(DAY)
    contradiction = lane.status(name, "RJCT", "AB03")
    lane.advance(DAY)
    lane.deliver(contradiction)
    lane.settle()
    assert lane.alerts() == ["reconciliation_break"]
    assert lane.outcomes() == [("settled", None)]


def test_raising_the_retention_keeps_what_is_packed_for_longer(lane):
    payment = lane.payment()
    lane.status(lane.order("a", payment), "ACSC")
    lane.advance(DAY)
    later = MemoryLane(lane.lane.partitions, start=lane.now, retention_ms=200 * DAY)
    later.disks, later._sequences = lane.disks, lane._sequences
    later.restart()
    later.advance(150 * DAY)
    later.order("a", payment)
    assert later.read("events") == []
    later.advance(201 * DAY)
    assert later.rows() == []


def test_a_payment_and_its_returns_stay_on_one_partition_when_the_outcomes_topics_grow():
    lane = MemoryLane()
    before = [lane.credited() for _ in range(10)]
    names = [topic.name for topic in topics.OF_OPERATIONS]
    lane.processor.lane = replace(lane.lane, first_counts=dict.fromkeys(names, 1), spread=8)
    after = [lane.credited() for _ in range(10)]
    lane.advance(DAY)
    for name in before + after:
        lane.status(lane.order(f"back-{name}", Return(1, name)), "ACSC", payment=name)
    for topic in (topics.settled, topics.events):
        places = {(record.key.decode(), record.partition) for record in lane.log[topic]}
        assert places == {(name, 0) for name in before} | {(name, partition_of(name.encode(), 8)) for name in after}
