"""What an operation tells the gates that an order must pass: the antifraud, the limits and the treasury."""

from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import BatchMember, Booked, GiveBack, Spent
from cabine.pix import limits, screening
from cabine.pix.facts import Gate, Screening
from cabine.pix.operation import Operation
from cabine.pix.step import OperationStep
from cabine.pix.time import DAY, Instant
from cabine.pix.transfers import Return
from cabine.streams.processor import AnyTopic

# Added to an order's key where money that left by some other way is counted, since its own key has been given back.
_ELSEWHERE = "/elsewhere"


def visit(task: Task, key: str, gate: Gate, step: OperationStep) -> None:
    """Sends an order to a gate, which answers with `Screened`."""
    order = screening.describe(step.operation, step.payment)
    if gate == "antifraud":
        order.deadline_at = screening.due_at(step.operation, task.timing)
    if gate == "limits" and order.context.batch_id:
        _answer_roll_call(task, key, step, order)
    else:
        task.emit(*_address(gate, order), order)


def leave(task: Task, key: str, step: OperationStep) -> None:
    """Tells the gates that have counted an order, and its batch, that it will not be paid."""
    for gate in step.gives_back:
        if gate != "antifraud":
            order = screening.describe(step.operation, step.payment)
            task.emit(*_address(gate, order), GiveBack(task.now))
    _answer_roll_call(task, key, step, order=None)


def count_spent(task: Task, operation: Operation, at: Instant, key_suffix: str = "") -> None:
    """Has the limits count a recent payment that did not leave through them."""
    if task.now - at < DAY and operation.direction == "outgoing" and not isinstance(operation.transfer, Return):
        order = screening.describe(operation, None)
        topic, key = _address("limits", order)
        task.emit(topic, key + key_suffix, Spent(order, at))


def book(task: Task, key: str, operation: Operation) -> None:
    """Has the treasury move an indirect participant's position for a settled operation."""
    transfer = operation.transfer
    if operation.dispute:
        key += _ELSEWHERE
        count_spent(task, operation, at=operation.settled_at or task.now, key_suffix=_ELSEWHERE)
    if operation.direction == "incoming":
        kind, participant, cents = "credit", transfer.receiver_ispb, transfer.amount_cents
    else:
        kind, participant, cents = "payment", transfer.payer_ispb, -transfer.amount_cents
    if participant not in ("", task.ispb):
        booked = Booked(kind, reference=transfer.operation_id, changes=[(participant, cents)], at=task.now)
        task.emit(topics.treasury, keys.treasury_key(key), booked)


def _address(gate: Gate, order: Screening) -> tuple[AnyTopic, str]:
    """The gate's topic, and the order's key there."""
    if gate == "antifraud":
        return topics.fraud_checks, order.operation_key
    if gate == "limits":
        return topics.limits, keys.hold_key(limits.account_key(order.payer), order.operation_key)
    return topics.treasury, keys.treasury_key(order.operation_key)


def _answer_roll_call(task: Task, key: str, step: OperationStep, order: Screening | None) -> None:
    """Tells an order's batch that it has come or, with no `order`, that it has been rejected.

    An order that has passed every gate has no context any more, and its batch hears no more of it.
    """
    operation = step.operation
    context = operation.context
    if not (context and context.batch_id and operation.order):
        return
    has_account = step.payment is not None or not isinstance(operation.transfer, Return)
    member = BatchMember(
        client_id=operation.order.client_id,
        batch_id=context.batch_id,
        account_key=limits.account_key(screening.describe(operation, step.payment).payer) if has_account else None,
        size=max(0, context.batch_size or 0),
        send_at=context.send_at or 0,
        ordered_at=operation.created_at,
        order=order,
    )
    task.emit(topics.limits, keys.roll_member_key(member.client_id, member.batch_id, key), member)
