"""Operations share messages, and a record that fails or is redriven leaves none of them out."""

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Redrive
from cabine.pix.facts import Ordered, Received
from tests.agents.stages.operations.test_dead_ends import failing_once, work
from tests.harness import MemoryLane


def test_an_order_that_fails_after_it_was_packed_is_taken_out_of_the_message():
    lane = MemoryLane()
    handle = lane.processor.handlers[topics.operations]

    def fail_after_handling(key, record):
        handle(key, record)
        if isinstance(record, Ordered) and record.order.order_id in ("first", "third"):
            raise RuntimeError

    lane.processor.handlers[topics.operations] = fail_after_handling
    for cents, order_id in enumerate(["first", "second", "third", "fourth"], start=1):
        lane.submit(order_id, lane.payment(amount_cents=cents))
    lane.settle()

    [message] = lane.bodies("pacs.008")
    assert [payment.amount_cents for payment in message.transactions] == [2, 4]
    assert lane.causes() == ["error", "error"]


def test_a_redriven_repeat_of_a_credit_does_not_swallow_the_next_answer():
    lane = MemoryLane()
    payment = lane.incoming()
    lane.receive(payment)
    with failing_once(lane, topics.operations, Received):
        lane.receive(payment)
    assert work(lane, Redrive)["state"] == "done"

    following = lane.incoming()
    lane.receive(following)
    answered = [status.end_to_end_id for body in lane.bodies("pacs.002") for status in body.transactions]
    assert answered == [payment.end_to_end_id, payment.end_to_end_id, following.end_to_end_id]
