"""Operations: applies each fact to its operation, and is the only writer of `settled` and `rejected`.

An operation is one payment or one return. A fact is anything that the lane learns of it. A payment that goes out
meets these, in this order:

    Ordered        from intake.py                It is accepted, and sent to the first gate that its lane uses.
    Screened       from each gate                After the last, messages.py puts it in a pacs.008, in the outbox.
    SendReported   from inbox/sent_messages.py   The link has posted that message to the SPI.
    Evidence       from inbox/agent.py           The SPI's pacs.002 has come, and the outcome is published.

For each fact, pix/funnel.py decides, and leaves its decisions in an `OperationStep`. `carry_out` acts on them.
"""

from functools import partial
from typing import Any, get_args

from cabine.agents import topology
from cabine.agents.base.task import Task
from cabine.agents.contracts import keys, topics
from cabine.agents.contracts.records import CreditCheck, OperationEnded, OrderImported
from cabine.agents.stages.operations import early_evidence, gates, messages, pacing
from cabine.pix import funnel, inquiry
from cabine.pix.facts import Fact, Imported
from cabine.pix.lifecycle import Status
from cabine.pix.operation import Operation
from cabine.pix.step import OperationStep
from cabine.pix.time import SECOND, Instant
from cabine.pix.transfers import Return, key_of
from cabine.schemas import published
from cabine.streams.lane import Refused
from cabine.streams.processor import AnyTopic, Pace
from cabine.tables import Tables
from cabine.tables.operation_status import Break, Breaks
from cabine.tables.timers import Age, Place, QueuedQuery

# Of one operation. `events` has any beyond this.
_MAX_BREAKS = 100


@topology.operations.on(*get_args(Fact.__value__))
def apply_fact(task: Task, key: str, fact: Fact) -> None:
    operation = task.tables.operations.find(key)
    if operation is None:
        operation = funnel.begin(fact, task.now, task.setup.policy)
        if operation is None:
            early_evidence.keep(task, key, fact)
            return
        operation.spread = task.processor.lane.spread
        early_evidence.release(task, key)
    step = begin_step(task, operation)
    funnel.advance(step, fact)
    carry_out(task, key, step)
    if step.parks:
        task.processor.park(topics.operations, key, fact, Refused(*step.parks))


@topology.general.on(Imported)
def pass_on_import(task: Task, key: str, fact: Imported) -> None:
    """An import comes by way of the general stage, so that it never delays a payment."""
    task.emit(topics.operations, key, fact)


@topology.operations.on_due(Tables.operations)
def on_time(task: Task, key: str, operation: Operation, as_of: Instant) -> None:
    """An operation's timer: a deadline has passed, or it is time to ask the SPI, or to forget the operation."""
    expires_at = funnel.expires_at(operation, task.timing)
    if expires_at is not None and expires_at <= as_of:
        del task.tables.operations[key]
        _tell_intake(task, operation, OperationEnded(operation.changed_at))
        return
    ages_passed = operation.ages_passed
    step = begin_step(task, operation)
    funnel.on_time(step)
    if operation.ages_passed > ages_passed:
        task.emit(topics.general, keys.age_key(key), Age(operation.ages_passed, ended=False, at=task.now))
    carry_out(task, key, step)


@topology.operations.on_finished(Tables.operations)
def pack(task: Task, key: str, operation: Operation) -> None:
    _tell_intake(task, operation, OperationEnded(operation.changed_at))
    operation.condense()
    task.tables.operations.pack(key, operation)


@topology.operations.on_due(Tables.turns, pace=partial(pacing.pace, is_scheduled=False))
@topology.operations.on_due(Tables.scheduled_turns, pace=partial(pacing.pace, is_scheduled=True))
def take_turn(task: Task, key: str, place: Place, as_of: Instant) -> None:
    """Sends an order that has waited for ICOM's budget."""
    pacing.pacer(task, is_scheduled=place.is_scheduled).call(key, place)
    step = begin_step(task, task.tables.operations[key])
    funnel.on_turn(step)
    carry_out(task, key, step)


def _query_pace(task: Task) -> Pace:
    return Pace.per_second(task.setup.queries_per_second / task.processor.lane.partitions)


@topology.operations.on_due(Tables.query_queue, pace=_query_pace)
def ask_the_spi(task: Task, key: str, _: QueuedQuery, as_of: Instant) -> None:
    """Sends a camt.060 about a stuck operation. The rate is the same however many are stuck."""
    del task.tables.query_queue[key]
    if operation := task.tables.operations.find(key):
        step = begin_step(task, operation)
        inquiry.ask(step, as_of)
        carry_out(task, key, step)


def begin_step(task: Task, operation: Operation) -> OperationStep:
    """Gathers all that the funnel needs to decide about an operation."""
    transfer = operation.transfer
    # A return is judged with the payment that it returns.
    payment = task.tables.operations.find(transfer.end_to_end_id) if isinstance(transfer, Return) else None
    state = task.lane_state()
    return OperationStep(
        operation=operation,
        payment=payment,
        now=task.now,
        policy=task.policy(state),
        reserve_message=partial(messages.reserve, task),
        budget=pacing.pacer_of(task, transfer),
        controls=task.controls(state),
        stopped=state.stopped,
        braked_at=state.braked_at,
    )


def carry_out(task: Task, key: str, step: OperationStep) -> None:
    """Stores the operation, and emits all that the funnel has decided."""
    operation = step.operation
    operation_id = operation.transfer.operation_id
    end_to_end_id = operation.transfer.end_to_end_id

    task.tables.operations[key] = operation
    if step.payment is not None and step.events:
        task.tables.operations[end_to_end_id] = step.payment
    for event in step.events:
        _publish(task, topics.events, step, published.event(event))

    # If it has ended.
    if step.imported:
        _tell_intake(task, operation, OrderImported())
        if not operation.rejection:
            gates.count_spent(task, operation, at=operation.created_at)
    elif step.finished:
        _finish(task, key, step)
    elif step.publishes_late:
        _publish_outcome(task, step)
    if step.gives_back or step.finished:
        gates.leave(task, key, step)

    # What operators must know.
    for kind, text in step.alerts:
        task.alert(kind, text, operation_id)
    for text in step.breaks:
        _add_break(task, key, operation_id, text)

    # What happens next.
    for other_key, fact in step.follow_ups:
        task.emit(topics.operations, other_key, fact)
    for asked, is_urgent in step.queries:
        queued_at = 0 if is_urgent else task.now // SECOND * SECOND
        task.tables.query_queue[key_of(asked.transfer)] = QueuedQuery(queued_at)
    if step.checks_credit:
        request = published.credit_check(operation, step.payment)
        task.emit(topics.credit_checks, key, CreditCheck(request, operation.deadline_at, validator=step.checks_credit))
    if step.next_gate:
        gates.visit(task, key, step.next_gate, step)
    if step.message_role:
        # Its message is written to the outbox later in this same transaction.
        messages.place(task, operation, step.message_role)
        pacing.pacer_of(task, operation.transfer).spend(step.message_role)


def _finish(task: Task, key: str, step: OperationStep) -> None:
    operation = step.operation
    if step.publishes_outcome:
        _publish_outcome(task, step)
        if operation.status is Status.SETTLED:
            gates.book(task, key, operation)
    if operation.ages_passed:
        task.emit(topics.general, keys.age_key(key), Age(operation.ages_passed, ended=True, at=task.now))


def _publish_outcome(task: Task, step: OperationStep) -> None:
    operation = step.operation
    if operation.status is Status.SETTLED:
        _publish(task, topics.settled, step, published.settled(operation, step.payment))
    else:
        _publish(task, topics.rejected, step, published.rejected(operation))


def _publish(task: Task, topic: AnyTopic, step: OperationStep, record: dict[str, Any]) -> None:
    """Keeps all of a payment's records, and its returns', on one partition, even if the topic has grown since."""
    key = step.operation.transfer.end_to_end_id
    spread = (step.payment or step.operation).spread
    task.emit(topic, key, record, task.processor.lane.partition_under(spread, topic, key))


def _tell_intake(task: Task, operation: Operation, news: OrderImported | OperationEnded) -> None:
    if order := operation.order:
        task.emit(topics.intake, keys.order_key(order.client_id, order.order_id), news)


def _add_break(task: Task, key: str, operation_id: str, text: str) -> None:
    """Puts on the operators' queue something that the SPI has said against what we hold to be true."""
    task.alert("reconciliation_break", text, operation_id)
    breaks = task.tables.breaks.find(key) or Breaks()
    breaks.found = [*breaks.found[: _MAX_BREAKS - 1], Break(task.now, text)]
    task.tables.breaks[key] = breaks
    all_texts = " ".join(each.text for each in breaks.found)
    task.show("break", operation_id, {"at": breaks.found[0].at, "key": key, "text": all_texts})
