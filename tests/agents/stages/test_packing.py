"""Operations share messages, and a record that fails or is redriven leaves none of them out."""

from cabine.agents.contracts import topics
from cabine.agents.contracts.actions import Redrive
from cabine.agents.stages.operations import messages
from cabine.pix.facts import Ordered, Received
from cabine.pix.transfers import Context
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


def test_an_answer_that_cannot_be_made_parks_its_credit_and_stops_nothing(monkeypatch):
    lane = MemoryLane()
    monkeypatch.setattr(messages, "_answer", lambda task, operation: 1 / 0)
    lane.receive(lane.incoming())
    assert lane.causes() == ["error"]
    assert lane.sent("pacs.002") == []


def test_orders_that_come_in_different_rounds_of_a_transaction_share_a_message():
    """A batch goes by way of the limits, and so comes some rounds later."""
    lane = MemoryLane()
    lane.submit("straight", lane.payment())
    lane.submit("through the limits", lane.payment(), context=Context(batch_id="b", batch_size=1))
    lane.settle()
    assert [len(message.transactions) for message in lane.bodies("pacs.008")] == [2]
